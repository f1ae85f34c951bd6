"""A body that arrives in many frames. What memory has no room for waits in the spill log."""

from typing import Final

from ...protocol.errors import InternalError
from ...protocol.message import Message
from ...routing.entry import Memory
from ...storage.catalog import Run

# Shorter parts are copied together. A longer one is a view, which pins the read that it came in.
_VIEW_BYTES: Final = 64 * 1024
_CROWDED_BYTES: Final = 2048  # What may stay outside the budget, on each of thousands of channels.


class Assembly:
    def __init__(self, memory: Memory) -> None:
        self.size = 0
        self._memory = memory
        self._resident = 0
        self._parts: list[memoryview | tuple[Run, int, int]] = []  # Or where it is, and its size.
        self._short_parts = bytearray()

    def add(self, data: bytes, start: int, end: int, crowded: bool) -> None:
        """`crowded` says that its connection has much else unfinished."""
        part = memoryview(data)[start:end]
        self.size += end - start
        if end - start >= _VIEW_BYTES and not self._short_parts:
            self._keep(part, len(data), crowded)
            return
        self._short_parts += part
        if len(self._short_parts) >= (_CROWDED_BYTES if crowded else _VIEW_BYTES):
            self._keep(memoryview(self._short_parts), len(self._short_parts), crowded)
            self._short_parts = bytearray()

    def _keep(self, part: memoryview, pinned: int, crowded: bool) -> None:
        memory = self._memory
        if memory.has_room(pinned, not crowded):
            self._parts.append(part)
            self._resident += pinned
            memory.resident += pinned
        elif memory.spill.has_room(len(part)):
            position = memory.parking.next_position
            run = memory.spill.append(memory.parking, Message(b"", b"", b"", bytes(part)))
            self._parts.append((run, position, len(part)))
        else:  # Nowhere to put it, but refusing it would lose a message that was let in.
            self._parts.append(part)

    def body(self) -> bytes:
        pieces: list[bytes | bytearray | memoryview] = []
        for part in self._parts:
            pieces.append(part if isinstance(part, memoryview) else self._read(part[0], part[1]))
        pieces.append(self._short_parts)
        return b"".join(pieces)

    def _read(self, run: Run, position: int) -> bytes:
        message = self._memory.spill.read(run, position)
        if message is None:
            raise InternalError("a part of the message was damaged on disk")
        return message.body

    def release(self) -> None:
        self._memory.resident -= self._resident
        for part in self._parts:
            if not isinstance(part, memoryview):
                self._memory.spill.settle(part[0], part[1], 1, part[2])
