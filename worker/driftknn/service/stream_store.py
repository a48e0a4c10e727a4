"""A worker's streams and offsets in memory, with the work that is not committed yet. No Kafka calls."""

import time
from collections.abc import Sequence
from itertools import chain

from driftknn.core.clock import Arrival
from driftknn.core.errors import Rejected
from driftknn.core.events import Event, NewBatch, Result, SnapshotPart
from driftknn.core.runs.plan import OneRow
from driftknn.core.stream import Stream
from driftknn.kafka.topics import TopicLayout
from driftknn.service import dead_letters
from driftknn.service.memory_budget import MemoryBudget
from driftknn.service.monitoring.commit_stats import CommitStats, StreamStats
from driftknn.service.pending import Pending
from driftknn.service.records import InputRecord, OutputRecord, OutputRun
from driftknn.service.settings import WorkerSettings
from driftknn.service.ticker import Place, Ticker
from driftknn.wire.state.changelog import Changelog, Stored
from driftknn.wire.state.partition import Checkpoint, Placement


class SaveFailed(Exception):
    """Our own code failed while it encoded a stream's state."""


class StreamStore:
    def __init__(self, settings: WorkerSettings, layout: TopicLayout, placement: Placement) -> None:
        self.settings, self.layout, self.placement = settings, layout, placement
        self.offsets: dict[int, int] = {}
        self.committed_offsets: dict[int, int] = {}
        self.streams: dict[Place, Changelog] = {}
        self.restored_keys: set[tuple[int, bytes]] = set()
        """The partition and key of each restored stream. It is served there, whatever the placement says."""
        self.state_topic_id = layout.state.id
        """The id of the state topic that has these streams as of their last commit."""
        self.pending = Pending()
        self.memory = MemoryBudget(settings.service.max_memory_bytes)
        self.ticker = Ticker()
        self._changed: dict[Place, Changelog] = {}
        self._sizes: dict[Place, tuple[int, int]] = {}
        """What each stream adds to the two figures of `memory`."""

    def load(self, partition: int, name: str, records: Stored) -> None:
        """Restore a stream from its records."""
        changelog = self._new_stream(name)
        changelog.load(records)
        self.streams[partition, name] = changelog
        self.restored_keys.add((partition, name.encode()))
        self._measure((partition, name), changelog.stream)
        self.ticker.watch((partition, name), changelog.stream)

    def start_at(self, partition: int, offset: int) -> None:
        """Add a partition. The next commit writes its checkpoint, so that any later loss of input shows."""
        self.committed_offsets[partition] = offset
        self.advance(partition, offset)

    def advance(self, partition: int, offset: int) -> None:
        self.offsets[partition] = self.pending.offsets[partition] = offset

    def release(self, partition: int) -> None:
        """Forget a partition, with its streams and its pending work."""
        for place in [place for place in self.streams if place[0] == partition]:
            self._forget(place)
        for table in (self.offsets, self.committed_offsets, self.pending.offsets, self.pending.outputs):
            table.pop(partition, None)

    def move_to(self, layout: TopicLayout) -> None:
        """Switch to a new state topic, to which the next commit writes every stream in full."""
        self.layout = layout
        self.pending.state.clear()
        self.pending.offsets.update(self.offsets)
        for source, outputs in self.pending.outputs.items():  # the output topics may be new as well
            for index, each in enumerate(outputs):
                if isinstance(each, OutputRun):
                    partitions = layout.output_partitions(each.topic, each.keys, source)
                    outputs[index] = each._replace(partitions=partitions)
                elif each.topic != layout.topics.input:  # a forwarded message stays with its stream
                    partition = layout.output_partition(each.topic, each.key, source)
                    outputs[index] = each._replace(partition=partition)
        for place, changelog in self.streams.items():
            self.streams[place] = self._changed[place] = Changelog(place[1], changelog.stream)

    def apply(self, record: InputRecord, name: str, event: Event) -> list[Result]:
        """Give the record's event to its stream. If that raises `Rejected`, nothing has changed."""
        place = record.partition, name
        changelog = self.streams.get(place) or self._new_stream(name)
        try:
            results = changelog.stream.handle(event, record.time, time.time())
        except Rejected:
            if place in self.streams and isinstance(event, SnapshotPart):
                self._note_change(place, changelog, [])  # the parts before it may have been dropped
            elif place in self.streams:
                self.pending.stats.of(name, changelog.stream).add([])  # it has counted any unknown labels
            raise
        stats = self._note_change(place, changelog, results)
        if isinstance(event, NewBatch):
            stats.counts["rows_received"] += len(event.rows.values)
        if self.memory.is_exceeded():
            self._shed(record)
        return results

    def apply_run(
        self, records: Sequence[InputRecord], name: str, events: Sequence[OneRow]
    ) -> list[list[Result]]:
        """As `apply`, for as many of the first records as make a run. Returns the results of each."""
        place, now = (records[0].partition, name), time.time()
        if (changelog := self.streams.get(place)) is None:
            return []
        arrivals = [Arrival(record.time, now) for record in records]
        if results := changelog.stream.handle_run(events, arrivals, self.memory.free):
            stats = self._note_change(place, changelog, list(chain.from_iterable(results)))
            stats.counts["rows_received"] += sum(
                isinstance(each, NewBatch) for each in events[: len(results)]
            )
        return results

    def has_positive(self, partition: int, name: str) -> bool:
        held, defaults = (
            self.streams.get((partition, name)),
            self.settings.streams.get(name, self.settings.model),
        )
        return (held.stream.learner.config.settings if held else defaults).positive is not None

    def add_ticks(self) -> None:
        """Add a tick to the pending work for each idle stream whose time has come."""
        for partition, tick in self.ticker.due_ticks():
            self.pending.add_output(
                partition, OutputRecord(self.layout.topics.input, partition, tick.key, tick.value)
            )
            self.advance(partition, self.offsets[partition])

    def unsaved_rows(self) -> int:
        """About how much work `encode_changes` has."""
        return sum(changelog.unsaved_rows() for changelog in self._changed.values())

    def encode_changes(self) -> None:
        """Encode what has changed in the streams into `pending.state`, and forget those that were reset."""
        for place, changelog in list(self._changed.items()):
            try:
                self.ticker.watch(place, changelog.stream)
                changelog.write(self.pending.state[place[0]])
            except MemoryError:
                raise
            except Exception as error:
                raise SaveFailed(f"the stream {place[1]!r} could not be saved: {error!r}") from error
            if changelog.stream.is_blank:
                self._forget(place)
        self._changed.clear()

    def state_records(self) -> list[OutputRecord]:
        """The records for the state topic, which must be committed together with the pending work."""
        self.encode_changes()
        layout, placement, pending = self.layout, self.placement, self.pending
        for partition, offset in pending.offsets.items():
            checkpoint = Checkpoint(offset, placement.partitions, (layout.input.id, layout.state.id))
            checkpoint.write(pending.state[placement.state_partition(partition)], partition)
        records = [
            OutputRecord(layout.topics.state, partition, key, value)
            for partition, changes in pending.state.items()
            for key, value in changes.items()
        ]
        pending.stats.counts["output_bytes", layout.topics.state] = sum(len(r.value or b"") for r in records)
        return records

    def committed(self) -> CommitStats:
        """Call this once Kafka has committed the pending work."""
        done, self.pending = self.pending, Pending()
        self.committed_offsets.update(done.offsets)
        self.state_topic_id = self.layout.state.id
        return done.stats

    def named_streams(self) -> list[tuple[str, Stream]]:
        return [(name, changelog.stream) for (_, name), changelog in self.streams.items()]

    def gauges(self) -> dict[str, int]:
        """By their names in `SERVICE_METRICS`."""
        return {
            "state_bytes": sum(changelog.size for changelog in self.streams.values()),
            "memory_used_bytes": self.memory.used,
            "streams": len(self.streams),
            "partitions": len(self.offsets),
        }

    def _new_stream(self, name: str) -> Changelog:
        defaults = self.settings.streams.get(name, self.settings.model)
        return Changelog(name, Stream(defaults, self.settings.limits, self.memory.check_claim))

    def _forget(self, place: Place) -> None:
        del self.streams[place]
        self._changed.pop(place, None)
        self.ticker.forget(place)
        used, flexible = self._sizes.pop(place)
        self.memory.add(-used, -flexible)

    def _measure(self, place: Place, stream: Stream) -> None:
        used_before, flexible_before = self._sizes.get(place, (0, 0))
        used, flexible = self._sizes[place] = stream.memory_bytes()
        self.memory.add(used - used_before, flexible - flexible_before)

    def _note_change(self, place: Place, changelog: Changelog, results: list[Result]) -> StreamStats:
        self.streams[place] = self._changed[place] = changelog
        self._measure(place, changelog.stream)
        stats = self.pending.stats.of(place[1], changelog.stream)
        stats.add(results)
        return stats

    def _shed(self, cause: InputRecord) -> None:
        """The stream that can give back the most does so, so that it cannot crowd out the others."""
        while self.memory.is_exceeded():
            place = max(self._sizes, key=lambda each: self._sizes[each][1])
            changelog, before = self.streams[place], self._sizes[place]
            results = changelog.stream.shed()
            self._note_change(place, changelog, list(results))
            self.advance(place[0], self.offsets[place[0]])  # so that the commit includes this partition
            for unused in results:
                dead_letters.add_unused(self.pending, self.layout, cause, place[1], unused)
            if self._sizes[place] == before:
                return  # the next message tries again
