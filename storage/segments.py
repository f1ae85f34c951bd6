"""Segment files: their names, and the summary that ends a sealed one."""

import re
from collections.abc import Iterator
from typing import Final

from librt.strings import BytesWriter

from . import records
from .disk import File

# A segment is `.new` until everything before it is synced, and `.log` from then on.
NEW: Final = "new"
LOG: Final = "log"
COMPACTING: Final = "tmp"
HEAD: Final = "head"  # An empty file that names the newest `.log`, so that its loss is noticed.

_NAME: Final = re.compile(r"(\d{10})\.(\w+)")
_TRAILER_SIZE: Final = records.PREFIX + records.TRAILER_FIELDS.size

# A run's track and first position, and its slots.
RunIndex = tuple[int, int, bytes]


def file_name(number: int, suffix: str = LOG) -> str:
    return f"{number:010d}.{suffix}"


def numbers(names: list[str], suffix: str) -> list[int]:
    matches = [_NAME.fullmatch(name) for name in names]
    return sorted([int(match[1]) for match in matches if match and match[2] == suffix])


def summary(indexes: list[RunIndex], offset: int, salt: int) -> bytes:
    """The summary of a segment whose other records end at `offset`."""
    buffer = BytesWriter()
    entries = [bytes([records.DIRECTORY])]
    for track, first, slots in indexes:
        start = len(buffer)
        records.write(buffer, records.INDEX_FIELDS.pack(records.INDEX, track, first) + slots, salt)
        size = len(buffer) - start
        entries.append(records.DIRECTORY_ENTRY.pack(track, first, offset + start, size))
    start = len(buffer)
    records.write(buffer, b"".join(entries), salt)
    trailer = records.TRAILER_FIELDS.pack(records.TRAILER, offset + start, len(buffer) - start)
    records.write(buffer, trailer, salt)
    return buffer.getvalue()


def salvage(data: bytes, salt: int) -> Iterator[tuple[int, bytes]]:
    """The offset and payload of every whole record in a segment, stepping over damage."""
    at = records.SEGMENT_HEADER.size
    end = len(data.rstrip(b"\0"))
    while at < end:
        plausible = at + records.PREFIX < len(data) and 0 < data[at + 8] <= records.TRAILER
        payload = records.read(data, at, salt) if plausible else None
        if payload is None:
            at += 1
        else:
            yield at, payload
            at += records.PREFIX + len(payload)


class SegmentFile:
    """An open segment, for reading."""

    def __init__(self, file: File, salt: int) -> None:
        self.file = file
        self.salt = salt
        self._directory: bytes | None = None

    def record(self, offset: int, size: int) -> bytes | None:
        return records.read(self.file.read(offset, size), 0, self.salt)

    def slots(self, track: int, first: int, count: int) -> bytes:
        """A run's slots in order. Those of messages that compaction left out are missing."""
        slots = self.summarised_slots(track, first)
        return self._salvaged_slots(track, first, count) if slots is None else slots

    def summarised_slots(self, track: int, first: int) -> bytes | None:
        """A run's slots as the summary has them, or None if that is damaged."""
        if self._directory is None:
            self._directory = self._read_directory()
        key = records.INDEX_FIELDS.pack(records.INDEX, track, first)
        at = self._directory.find(key[1:])
        while at >= 0 and (at - 1) % records.DIRECTORY_ENTRY.size:
            at = self._directory.find(key[1:], at + 1)
        if at < 0:
            return None
        _, _, offset, size = records.DIRECTORY_ENTRY.unpack_from(self._directory, at)
        payload = self.record(offset, size)
        return payload[len(key) :] if payload is not None and payload.startswith(key) else None

    def _read_directory(self) -> bytes:
        trailer = self.record(max(0, self.file.size() - _TRAILER_SIZE), _TRAILER_SIZE)
        if trailer is None or trailer[0] != records.TRAILER:
            return b""
        _, offset, size = records.TRAILER_FIELDS.unpack(trailer)
        return self.record(offset, size) or b""

    def _salvaged_slots(self, track: int, first: int, count: int) -> bytes:
        """A summary only repeats what the records say, so damage to it loses nothing."""
        slots = BytesWriter()
        message_at = 0
        message = b""
        end = 0
        for offset, payload in salvage(self.file.read(0, self.file.size()), self.salt):
            if payload[0] == records.MESSAGE:
                message_at, message = offset, payload
            elif payload[0] != records.PLACE or offset != end:
                message = b""  # A PLACE beyond a hole may be that of a message in the hole.
            end = offset + records.PREFIX + len(payload)
            if message:
                _, owner, position = records.PLACE_FIELDS.unpack_from(payload)
                if owner == track and first <= position < first + count:
                    size = records.PREFIX + len(message)
                    decoded = records.decode_message(message)
                    records.write_slot(slots, position - first, message_at, size, decoded)
        return slots.getvalue()
