"""Slows the guessing of passwords, and leaves alone those who know theirs."""

from collections import OrderedDict
from typing import NamedTuple, TypeVar

FREE_FAILURES = 3  # Of one user name from one address.
FREE_FAILURES_PER_ADDRESS = 20  # Whatever the names.
FIRST_DELAY_MS = 250
MAX_DELAY_MS = 2000
MAX_WAIT_MS = 6000  # In the line. Clients give up on a handshake after about 10 s.
FORGET_AFTER_MS = 60_000
MAX_ENTRIES = 4096  # In each table; the longest unused goes first.

K = TypeVar("K")
V = TypeVar("V")
_Key = tuple[str, int | None]  # An address, and the hash of a name: a client chooses its length.


class Verdict(NamedTuple):
    delay_ms: int  # How long the answer must wait.
    heard: bool = True  # If not, it is refused whatever its password.


class Throttle:
    def __init__(self) -> None:
        self._failures: OrderedDict[_Key, tuple[int, int]] = OrderedDict()  # Count, last time.
        self._last_answer_ms: OrderedDict[_Key, int] = OrderedDict()
        self._proven: OrderedDict[_Key, None] = OrderedDict()

    def judge(self, address: str, name: str, right: bool, now_ms: int) -> Verdict:
        """Record a login. Those of one name from one address are answered one after another."""
        pair = (address, hash(name))
        if right and pair in self._proven:  # It has shown the password before: nothing to learn.
            _remember(self._proven, pair, None)
            return Verdict(0)
        # A right guess waits like a wrong one, or silence would tell the guesser to hang up.
        wait_ms = _delay_ms(self._count(pair, now_ms) + 1 - FREE_FAILURES)
        wait_ms += max(0, self._last_answer_ms.get(pair, now_ms) - now_ms)
        if wait_ms > MAX_WAIT_MS:
            return Verdict(MAX_DELAY_MS, heard=False)
        if right:
            _remember(self._proven, pair, None)
            return Verdict(wait_ms)
        _remember(self._last_answer_ms, pair, now_ms + wait_ms)
        self._fail(pair, now_ms)
        from_address = self._fail((address, None), now_ms)
        return Verdict(max(wait_ms, _delay_ms(from_address - FREE_FAILURES_PER_ADDRESS)))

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
