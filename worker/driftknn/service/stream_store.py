"""A worker's streams and offsets in memory, with the work that is not committed yet. No Kafka calls."""

from collections import defaultdict
from dataclasses import dataclass, field

from driftknn.core.errors import Reason, Rejected
from driftknn.core.events import Event, NewBatch, Result
from driftknn.core.stream import Stream
from driftknn.kafka.topics import TopicLayout
from driftknn.service.monitoring.commit_stats import CommitStats
from driftknn.service.records import InputRecord, OutputRecord
from driftknn.service.settings import WorkerSettings
from driftknn.wire.state.changelog import Changelog, Changes, Stored
from driftknn.wire.state.partition import Checkpoint, Placement

WINDOWS_SHARE = 0.75
"""The share of the budget that full windows may claim. The rest is reserved for waiting rows."""


class MemoryBudget:
    """The memory that all of a worker's streams share: --max-memory-bytes."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.claimed = self.waiting = 0
        """The bytes that streams have claimed for full windows, and the bytes that their waiting rows use."""

    def add(self, claimed: int, waiting: int) -> None:
        self.claimed += claimed
        self.waiting += waiting

    def check_claim(self, size: int) -> None:
        if self.claimed + size > self._limit * WINDOWS_SHARE:
            raise Rejected(
                Reason.MEMORY,
                f"the stream needs {size:,} more bytes, and this worker's streams have claimed "
                f"{self.claimed:,} of {int(self._limit * WINDOWS_SHARE):,}; choose a smaller window, raise "
                "--max-memory-bytes, or make room by adding workers or resetting other streams",
            )

    def too_many_waiting(self) -> bool:
        """Waiting rows keep their reserve even if restored streams have claimed more than their share."""
        return self.waiting > self._limit * (1 - WINDOWS_SHARE) and self.waiting + self.claimed > self._limit


class SaveFailed(Exception):
    """Our own code failed while it encoded a stream's state."""


@dataclass
class Pending:
    """Work that is done but not committed: the contents of the next transaction."""

    outputs: defaultdict[int, list[OutputRecord]] = field(default_factory=lambda: defaultdict(list))
    """By the input partition that caused them."""
    state: defaultdict[int, Changes] = field(default_factory=lambda: defaultdict(dict))
    """By state partition."""
    offsets: dict[int, int] = field(default_factory=dict)
    """The next offset of each input partition whose offset or state has changed."""
    input_bytes: int = 0
    output_bytes: int = 0
    stats: CommitStats = field(default_factory=CommitStats)

    def add_output(self, input_partition: int, output: OutputRecord) -> None:
        self.outputs[input_partition].append(output)
        self.output_bytes += (size := len(output.value or b""))
        self.stats.counts["output_bytes", output.topic] += size


class StreamStore:
    def __init__(self, settings: WorkerSettings, layout: TopicLayout, placement: Placement) -> None:
        self.settings, self.layout, self.placement = settings, layout, placement
        self.offsets: dict[int, int] = {}
        self.committed_offsets: dict[int, int] = {}
        self.streams: dict[tuple[int, str], Changelog] = {}
        self.restored_keys: set[tuple[int, bytes]] = set()
        """The partition and key of each restored stream. It is served there, whatever the placement says."""
        self.state_topic_id = layout.state.id
        """The id of the state topic that has these streams as of their last commit."""
        self.pending = Pending()
        self.memory = MemoryBudget(settings.service.max_memory_bytes)
        self._changed: dict[tuple[int, str], Changelog] = {}

    def load(self, partition: int, name: str, records: Stored) -> None:
        """Restore a stream from its records."""
        changelog = self._new_stream(name)
        changelog.load(records)
        self.streams[partition, name] = changelog
        self.restored_keys.add((partition, name.encode()))
        self.memory.add(changelog.stream.reservation.bytes, changelog.stream.waiting.bytes)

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
                if each.topic != layout.topics.input:  # a forwarded message stays with its stream
                    partition = layout.output_partition(each.topic, each.key, source)
                    outputs[index] = each._replace(partition=partition)
        for place, changelog in self.streams.items():
            self.streams[place] = self._changed[place] = Changelog(place[1], changelog.stream)

    def apply(self, record: InputRecord, name: str, event: Event) -> list[Result]:
        """Give the record's event to its stream. If that raises `Rejected`, nothing has changed."""
        place = record.partition, name
        changelog = self.streams.get(place) or self._new_stream(name)
        stream = changelog.stream
        claimed, waiting = stream.reservation.bytes, stream.waiting.bytes
        results = stream.handle(event, record.time)
        self.streams[place] = self._changed[place] = changelog
        self.memory.add(stream.reservation.bytes - claimed, stream.waiting.bytes - waiting)
        stats = self.pending.stats.of(name, stream)
        if isinstance(event, NewBatch):
            stats.counts["rows_received"] += len(event.rows.values)
        for result in results:
            stats.add(result)
        self._shed_waiting_rows()
        return results

    def encode_changes(self) -> None:
        """Encode what has changed in the streams into `pending.state`, and forget those that were reset."""
        for place, changelog in list(self._changed.items()):
            try:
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
            "memory_used_bytes": self.memory.claimed + self.memory.waiting,
            "streams": len(self.streams),
            "partitions": len(self.offsets),
        }

    def _new_stream(self, name: str) -> Changelog:
        defaults = self.settings.streams.get(name, self.settings.model)
        return Changelog(name, Stream(defaults, self.settings.limits, self.memory.check_claim))

    def _forget(self, place: tuple[int, str]) -> None:
        stream = self.streams.pop(place).stream
        self._changed.pop(place, None)
        self.memory.add(-stream.reservation.bytes, -stream.waiting.bytes)

    def _shed_waiting_rows(self) -> None:
        """The stream with the most waiting rows loses its oldest, so that it cannot crowd out the others."""
        while self.memory.too_many_waiting():
            place, changelog = max(self.streams.items(), key=lambda item: item[1].stream.waiting.bytes)
            self.memory.add(0, -changelog.stream.waiting.oldest().waiting_bytes)
            self.pending.stats.of(place[1], changelog.stream).add(changelog.stream.expire_oldest())
            self._changed[place] = changelog
            self.advance(place[0], self.offsets[place[0]])  # so that the commit includes this partition
