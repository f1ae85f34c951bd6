"""The ready messages of one priority, in order: requeued ones, those in memory, those on disk."""

from bisect import bisect_right
from collections.abc import Iterator
from heapq import heappop, heappush
from operator import itemgetter
from typing import TYPE_CHECKING

from ..protocol.message import NEVER, Message
from ..storage.catalog import Run, Track
from .backlog import Backlog, Cursor
from .entry import Bodies, Entry

if TYPE_CHECKING:
    from .queue import Queue


class Lane:
    def __init__(self, queue: "Queue", bodies: Bodies, priority: int, track_id: int) -> None:
        self.queue = queue
        self.priority = priority
        self.track_id = track_id
        self.track: Track | None = None
        self.count = 0
        self._bodies = bodies
        self._spill_track: Track | None = None
        self._requeued: list[tuple[int, Entry]] = []  # A heap, by order.
        self._first: Entry | None = None
        self._last: Entry | None = None
        self._backlog: Backlog | None = None
        self._order = 0

    def recover(self, track: Track) -> int:
        """Take in what a restart found. Returns the bytes of the bodies."""
        self.track = track
        self.count = sum([run.live for run in track.runs])
        if self.count:
            self._backlog = Backlog()
            self._backlog.recover(Cursor(self._bodies.log, track, 0), self.count)
        return sum([run.body_bytes for run in track.runs])

    def store(self, message: Message) -> Run:
        log = self._bodies.log
        track = self.track
        if track is None:
            track = self.track = log.catalog.track(self.track_id)
        return log.append(track, message)

    def entry(self, message: Message, run: Run | None) -> Entry:
        """An entry for a message that has just arrived, and just been stored if it has a run."""
        entry = Entry(self, len(message.body), message.enqueued_ms, message.expiration_ms)
        self._order += 1
        entry.order = self._order
        if run is not None:
            entry.run = run
            entry.position = run.track.next_position - 1
        return entry

    def add(self, message: Message, run: Run | None, busy: bool, deliveries: int = 0) -> None:
        self.count += 1
        bodies = self._bodies
        log = bodies.log
        if self._backlog is None and bodies.memory.has_room(len(message.body), busy):
            entry = self.entry(message, run)
            entry.deliveries = deliveries
            entry.redelivered = deliveries > 0
            bodies.keep(entry, message)
            self._link(entry)
        else:
            if run is None:
                log = bodies.memory.spill
                if self._spill_track is None:
                    self._spill_track = bodies.memory.new_track()
                run = log.append(self._spill_track, message)
            if self._backlog is None:
                self._backlog = Backlog()
            self._backlog.add(log, run.track, log is not bodies.log)
        if deliveries and run is not None:
            log.note_attempt(run, run.track.next_position - 1, deliveries, NEVER)

    def requeue(self, entry: Entry) -> None:
        self.count += 1
        heappush(self._requeued, (entry.order, entry))

    def head(self) -> Entry:
        """The lane must not be empty. OSError if an index can't be read for now."""
        if self._requeued:
            return self._requeued[0][1]
        entry = self._first
        if entry is None:
            backlog = self._backlog
            assert backlog is not None
            entry = backlog.next(self)
            assert entry is not None
            if backlog.count == 0:
                self._backlog = None
            self._order += 1
            entry.order = self._order
            self._link(entry)
        return entry

    def pop(self) -> None:
        """Remove what `head` has just returned."""
        self.count -= 1
        if self._requeued:
            heappop(self._requeued)
            return
        entry = self._first
        assert entry is not None
        self._first = entry.next
        entry.next = None
        if self._first is None:
            self._last = None

    def _link(self, entry: Entry) -> None:
        if self._last is None:
            self._first = entry
        else:
            self._last.next = entry
        self._last = entry

    def _resident(self) -> list[Entry]:
        entries = [pair[1] for pair in sorted(self._requeued)]
        entry = self._first
        while entry is not None:
            entries.append(entry)
            entry = entry.next
        return entries

    def entries(self) -> Iterator[Entry]:
        """A look at each in order. If the lane changes meanwhile, some may already be settled."""
        backlog = None if self._backlog is None else self._backlog.copy()
        yield from self._resident()
        while backlog is not None and backlog.count:
            entry = backlog.next(self)
            if entry is not None:
                yield entry

    def begun_runs(self) -> list[tuple[Cursor, list[Entry]]]:
        """All the reading that a purge needs, so that it can fail before anything has changed."""
        cursors = [] if self._backlog is None else self._backlog.cursors()
        return [(cursor, cursor.finish_run(self)) for cursor in cursors]

    def purge(self, begun_runs: list[tuple[Cursor, list[Entry]]]) -> None:
        for entry in self._resident():
            self._bodies.settle(entry)
        for cursor, begun in begun_runs:
            cursor.settle_rest(begun)
        self.release()

    def drop(self) -> None:
        """The queue is deleted: its unacknowledged messages go from the logs too."""
        if self.track is not None:
            self._bodies.log.drop(self.track)
        if self._spill_track is not None:
            self._bodies.memory.spill.drop(self._spill_track)
        for entry in self._resident():
            self._bodies.settle(entry)
        self.release()

    def release(self) -> None:
        """Let go of all that is in memory, and leave the logs as they are."""
        for entry in self._resident():
            self._bodies.unload(entry)
            entry.next = None  # One by one: freeing a long chain at once would overflow the stack.
        self._requeued = []
        self._first = self._last = None
        self._backlog = None
        self.count = 0


class Sieve:
    """Goes through a lane in order, and can take out the entry in hand. One to a lane at a time.

    The lane may be used between slices, each of which begins with `resume`.
    """

    def __init__(self, lane: Lane) -> None:
        self.lane = lane
        self._left = lane.count  # So that it ends, however fast the lane is filled.
        self._in_requeued = True
        self._order = -(1 << 61)  # Of the last requeued entry that it gave.
        self._linked: Entry | None = None  # The last linked entry that it gave and that stayed,
        self._before: Entry | None = None  # and the one before that.
        self._backlogs: tuple[Backlog, Backlog] | None = None  # The lane's, and a copy ahead of it.

    def resume(self) -> None:
        if self._in_requeued:
            self.lane._requeued.sort(key=itemgetter(0))  # A sorted list is still a heap.

    def next(self) -> Entry | None:
        """OSError if an index can't be read for now."""
        entry = self._find() if self._left else None
        if entry is not None:
            self._left -= 1
        return entry

    def _requeued_end(self) -> int:
        return bisect_right(self.lane._requeued, self._order, key=itemgetter(0))

    def _find(self) -> Entry | None:
        lane = self.lane
        if self._in_requeued:
            at = self._requeued_end()
            if at < len(lane._requeued):
                self._order, requeued = lane._requeued[at]
                return requeued
            self._in_requeued = False
        if self._backlogs is not None:
            backlog, twin = self._backlogs
            if backlog.taken <= twin.taken:
                return twin.next(lane) if twin.count and backlog is lane._backlog else None
            self._backlogs = None  # Consumers have overtaken it.
        before = self._linked
        if before is not None and before.next is None and before is not lane._last:
            before = None  # It has left the lane, and so have all that were ahead of it.
        entry = lane._first if before is None else before.next
        if entry is not None:
            self._before, self._linked = before, entry
        elif lane._backlog is not None:
            self._backlogs = (lane._backlog, lane._backlog.copy())
            return self._find()
        return entry

    def remove(self, entry: Entry) -> None:
        """Only for `Lanes.remove`."""
        lane = self.lane
        lane.count -= 1
        if self._in_requeued:
            del lane._requeued[self._requeued_end() - 1]
        elif self._backlogs is not None:
            backlog, twin = self._backlogs
            backlog.leave_out(twin)
            if backlog.count == 0:
                lane._backlog = None
        else:
            before = self._linked = self._before
            if before is None:
                lane._first = entry.next
            else:
                before.next = entry.next
            if lane._last is entry:
                lane._last = before
            entry.next = None
