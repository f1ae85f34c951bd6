"""A bounded record of the messages that a virtual host let go of."""

from ..protocol.message import Message


class Dropped:
    def __init__(self) -> None:
        self.totals: dict[str, int] = {}

    def record(self, reason: str, queue: str | None, message: Message, now_ms: int) -> None:
        """`reason` is "unroutable", with no queue, or one of those in `dead_letter`."""
        self.totals[reason] = self.totals.get(reason, 0) + 1
