"""A body that arrives in many frames. What memory has no room for waits in the spill log."""

from io import BytesIO
from typing import Final

from ...protocol.errors import InternalError
from ...protocol.message import Message
from ...routing.entry import Memory
from ...storage.catalog import Run

# What may stay outside the memory budget: on one channel, and on each of thousands.
_UNCOUNTED_BYTES: Final = 64 * 1024
_CROWDED_BYTES: Final = 2048


class Assembly:
    def __init__(self, memory: Memory) -> None:
        self.size = 0
        self._memory = memory
        self._spilled: list[tuple[Run, int, int]] = []  # Where each part is, and its size.
        self._rest = BytesIO()  # It hands its buffer over as bytes without a copy.
        self._resident = 0  # How much of the rest the budget knows of.

    def add(self, data: bytes, start: int, end: int, crowded: bool) -> None:
        """`crowded` says that its connection has much else unfinished."""
        self.size += self._rest.write(memoryview(data)[start:end])
        uncounted = self._rest.tell() - self._resident
        if uncounted < (_CROWDED_BYTES if crowded else _UNCOUNTED_BYTES):
            return
        memory = self._memory
        # With no room on disk either it stays, since refusing it would lose what was let in.
        if memory.has_room(uncounted, not crowded) or not memory.spill.has_room(self._rest.tell()):
            self._resident += uncounted
            memory.resident += uncounted
        else:
            self._spill()

    def _spill(self) -> None:
        memory = self._memory
        part = self._rest.getvalue()
        position = memory.parking.next_position
        run = memory.spill.append(memory.parking, Message(b"", b"", b"", part))
        self._spilled.append((run, position, len(part)))
        self._rest = BytesIO()
        memory.resident -= self._resident
        self._resident = 0

    def body(self) -> bytes:
        if not self._spilled:
            return self._rest.getvalue()
        parts = [self._read(run, position) for run, position, _ in self._spilled]
        return b"".join([*parts, self._rest.getvalue()])

    def _read(self, run: Run, position: int) -> bytes:
        message = self._memory.spill.read(run, position)
        if message is None:
            raise InternalError("a part of the message was damaged on disk")
        return message.body

    def release(self) -> None:
        self._memory.resident -= self._resident
        for run, position, size in self._spilled:
            self._memory.spill.settle(run, position, 1, size)
