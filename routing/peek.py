"""Looks at a queue's messages and changes nothing. The queue may be used meanwhile."""

from collections.abc import Iterator
from typing import NamedTuple

from ..protocol.message import Message
from .entry import Entry
from .queue import Queue
from .session import Session

UNACKED = "unacked"
READY = "ready"
DELAYED = "delayed"  # Requeued, and waiting for its retry.
STATES = (UNACKED, READY, DELAYED)


class Sighting(NamedTuple):
    entry: Entry
    holder: Session | None = None
    due_ms: int | None = None


def sightings(queue: Queue, state: str) -> Iterator[Sighting]:
    """The unacknowledged by how long they have been held, and the others in their order."""
    if state == UNACKED:
        found = (Sighting(entry, holder) for entry, holder in _unacked(queue))
    elif state == READY:
        found = (Sighting(entry) for entry in queue.lanes.entries())
    else:
        found = (Sighting(entry, None, due_ms) for due_ms, _, entry in sorted(queue.waiting))
    while not queue.deleted and (sighting := next(found, None)):
        yield sighting


def _unacked(queue: Queue) -> list[tuple[Entry, Session]]:
    held = [
        (entry, session)
        for session in (queue.vhost.sessions if queue.unacked else ())
        for entry in session.unacked.values()
        if entry.lane.queue is queue
    ]
    return sorted(held, key=lambda each: each[0].delivered_ms)


def read(queue: Queue, entry: Entry) -> Message | None:
    """None if it has been settled since it was seen. OSError if it can't be read for now."""
    if queue.deleted or (entry.run is not None and not entry.run.is_live(entry.position)):
        return None
    return queue.vhost.bodies.load(entry)
