"""Slows the guessing of passwords, and leaves alone those who know theirs."""

from collections import OrderedDict
from typing import TypeVar

FREE_FAILURES = 3  # Of one user name from one address.
FREE_FAILURES_PER_ADDRESS = 20  # Whatever the names.
FIRST_DELAY_MS = 250
MAX_DELAY_MS = 2000
FORGET_AFTER_MS = 60_000
MAX_ENTRIES = 4096  # In each table; the longest unused goes first.

K = TypeVar("K")
V = TypeVar("V")
_Key = tuple[str, int | None]  # An address, and the hash of a name: a client chooses its length.


class Throttle:
    def __init__(self) -> None:
        self._failures: OrderedDict[_Key, tuple[int, int]] = OrderedDict()  # Count, last time.
        self._proven: OrderedDict[_Key, None] = OrderedDict()

    def delay_ms(self, address: str, name: str, accepted: bool, now_ms: int) -> int:
        """Record a login, and say how long its answer must wait."""
        pair = (address, hash(name))
        if not accepted:
            return max(
                _delay_ms(self._fail(pair, now_ms) - FREE_FAILURES),
                _delay_ms(self._fail((address, None), now_ms) - FREE_FAILURES_PER_ADDRESS),
            )
        # A right guess waits like a wrong one, or silence would tell the guesser to hang up.
        # An address that has shown the password before has nothing to learn.
        proven = pair in self._proven
        _remember(self._proven, pair, None)
        return 0 if proven else _delay_ms(self._count(pair, now_ms) + 1 - FREE_FAILURES)

    def _count(self, key: _Key, now_ms: int) -> int:
        count, last_ms = self._failures.get(key, (0, now_ms))
        return count if now_ms - last_ms < FORGET_AFTER_MS else 0

    def _fail(self, key: _Key, now_ms: int) -> int:
        count = self._count(key, now_ms) + 1
        _remember(self._failures, key, (count, now_ms))
        return count


def _delay_ms(excess: int) -> int:
    return min(FIRST_DELAY_MS << min(excess - 1, 16), MAX_DELAY_MS) if excess > 0 else 0


def _remember(table: OrderedDict[K, V], key: K, value: V) -> None:
    table[key] = value
    table.move_to_end(key)
    if len(table) > MAX_ENTRIES:
        table.popitem(last=False)
