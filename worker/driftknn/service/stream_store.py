"""The streams of one worker: records in, and the contents of the next transaction out. No Kafka calls."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from confluent_kafka import murmur2

from driftknn.core.errors import Reason, Rejected
from driftknn.core.events import Counted, Event, NewBatch, Predicted, Result
from driftknn.core.stream import Stream
from driftknn.kafka.connection import RECORD_OVERHEAD
from driftknn.service.monitoring.commit_stats import Tally
from driftknn.service.records import LONGEST_HEADER, Headers, Input, Output
from driftknn.service.settings import WorkerSettings
from driftknn.service.topic_layout import Layout
from driftknn.wire.decoding import decode
from driftknn.wire.publishing import encode_result
from driftknn.wire.state.changelog import Changelog, Changes, Stored
from driftknn.wire.state.partition import Checkpoint, Placement

WINDOWS_SHARE = 0.75
"""How much of the memory budget full windows may claim. The rest is always there for waiting rows."""

Request = tuple[str, Event]
Answer = tuple[str, list[Result]]
"""Each has the stream's name first."""


class Misplaced(NamedTuple):
    """A message that came on another partition than its stream's."""

    home: int | None
    """None for a copy that was passed on for an earlier state, and whose original is being read again."""


class SaveFailed(Exception):
    """Our own code failed while it encoded a stream's state."""


@dataclass
class Pending:
    """Work that is done but not committed."""

    outputs: defaultdict[int, list[Output]] = field(default_factory=lambda: defaultdict(list))
    """By the input partition that they answer."""
    state: defaultdict[int, Changes] = field(default_factory=lambda: defaultdict(dict))
    """By state partition."""
    offsets: dict[int, int] = field(default_factory=dict)
    """The next offset of each partition that has changed in any way."""
    read: int = 0
    written: int = 0
    """Bytes of input, and of outputs."""
    tally: Tally = field(default_factory=Tally)


class Host:
    def __init__(self, settings: WorkerSettings, layout: Layout, placement: Placement) -> None:
        self._settings, self.layout, self.placement = settings, layout, placement
        self.offsets: dict[int, int] = {}
        self.committed_offsets: dict[int, int] = {}
        self.streams: dict[tuple[int, str], Changelog] = {}
        self.saved_in = layout.state.id
        """The id of the state topic that holds these streams."""
        self.pending = Pending()
        self.claimed = self.waiting = 0
        """Bytes of memory: for full windows, and in use by waiting rows."""
        self._budget = settings.service.max_memory_bytes
        self._reserve = self._budget * (1 - WINDOWS_SHARE)
        self._changed: dict[tuple[int, str], Changelog] = {}
        self._stored_here: set[tuple[int, bytes]] = set()
        """A restored stream is served where it was found, whatever the placement says."""

    def load(self, partition: int, name: str, records: Stored) -> None:
        """Restore a stream from its records."""
        changelog = self._new_stream(name)
        changelog.load(records)
        self.streams[partition, name] = changelog
        self._stored_here.add((partition, name.encode()))
        self.claimed += changelog.stream.reservation.bytes
        self.waiting += changelog.stream.waiting.bytes

    def start_at(self, partition: int, offset: int) -> None:
        """Take on a partition. Its checkpoint is due at once, so that any later loss of input shows."""
        self.committed_offsets[partition] = offset
        self.advance(partition, offset)

    def release(self, partition: int) -> None:
        """Forget a partition, with its streams and its pending work."""
        for place in [place for place in self.streams if place[0] == partition]:
            self._forget(place)
        pending = self.pending
        for table in (self.offsets, self.committed_offsets, pending.offsets, pending.outputs):
            table.pop(partition, None)

    def move_to(self, layout: Layout) -> None:
        """Carry on with a new state topic, to which the next commit writes every stream in full."""
        self.layout = layout
        self.pending.state.clear()
        self.pending.offsets.update(self.offsets)
        for source, outputs in self.pending.outputs.items():  # the other topics may be new as well
            outputs[:] = [
                each._replace(partition=self._partition_on(each.topic, each.key, source)) for each in outputs
            ]
        for place, changelog in self.streams.items():
            self.streams[place] = self._changed[place] = Changelog(place[1], changelog.stream)

    def read(self, record: Input) -> Request | Rejected | Misplaced:
        """The first of a record's three steps. It depends on no stream's state, and changes none."""
        try:
            return self._misplaced(record) or decode(
                record.key, record.value, record.content_type, self._settings.limits
            )
        except Rejected as rejection:
            return rejection.with_traceback(None)

    def apply(self, record: Input, request: Request | Rejected | Misplaced) -> Answer | None:
        """Apply a record, pass it on or make it a dead letter. An answer must be published before `seal`."""
        if isinstance(request, Rejected):
            self._refuse(record, request)
            return None
        if isinstance(request, Misplaced):
            self._forward(record, request.home)
            return None
        name, event = request
        try:
            place = record.partition, name
            changelog = self.streams.get(place) or self._new_stream(name)
            stream = changelog.stream
            claimed, waiting = stream.reservation.bytes, stream.waiting.bytes
            results = stream.handle(event, record.time)
        except Rejected as rejection:
            self._refuse(record, rejection)
            return None
        self.streams[place] = self._changed[place] = changelog
        self.claimed += stream.reservation.bytes - claimed
        self.waiting += stream.waiting.bytes - waiting
        activity = self.pending.tally.of(name, stream)
        if isinstance(event, NewBatch):
            activity.counts["rows_received"] += len(event.rows.values)
        for result in results:
            activity.add(result)
        self._consumed(record)
        self._keep_to_budget()
        return name, results

    def publish(self, record: Input, answer: Answer) -> None:
        topics, (name, results) = self.layout.topics, answer
        for result in results:
            if not isinstance(result, Counted):
                topic = topics.predictions if isinstance(result, Predicted) else topics.scores
                partition = self._partition_on(topic, record.key, record.partition)
                for value in encode_result(name, result, self.layout.max_bytes[topic] - RECORD_OVERHEAD):
                    self._emit(record, Output(topic, partition, record.key, value))

    def advance(self, partition: int, offset: int) -> None:
        """Move past offsets that hold no message, such as a producer's transaction markers."""
        self.offsets[partition] = self.pending.offsets[partition] = offset

    def save(self) -> None:
        """Encode what has changed in the streams, into the pending work."""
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

    def seal(self) -> list[Output]:
        """The state records that go with the pending work. Call `committed` once Kafka has both."""
        self.save()
        layout, placement, pending = self.layout, self.placement, self.pending
        if not layout.durable:
            return []
        for partition, offset in pending.offsets.items():
            checkpoint = Checkpoint(offset, placement.partitions, (layout.input.id, layout.state.id))
            checkpoint.write(pending.state[placement.state_partition(partition)], partition)
        records = [
            Output(layout.topics.state, partition, key, value)
            for partition, changes in pending.state.items()
            for key, value in changes.items()
        ]
        pending.tally.written[layout.topics.state] = sum(len(record.value or b"") for record in records)
        return records

    def committed(self) -> Tally:
        done, self.pending = self.pending, Pending()
        self.committed_offsets.update(done.offsets)
        self.saved_in = self.layout.state.id
        return done.tally

    def _misplaced(self, record: Input) -> Misplaced | None:
        """A message is passed on once at most. One that has no key, or is too large, is refused here."""
        key, value = record.key, record.value or b""
        if origin := record.forwarded_from:
            placement = self.placement
            if origin.state == placement.began_in and record.partition < placement.partitions:
                return None
            reading_began = placement.first_offset(origin.partition, self.layout.input.id)
            read_again = placement.input_id == self.layout.input.id and origin.offset >= reading_began
            if origin.state != placement.began_in and read_again:
                return Misplaced(None)
        if not key or (home := self.placement.home(key)) == record.partition:
            return None
        if (record.partition, key) in self._stored_here:
            return None
        self._settings.limits.check("max_message_bytes", len(value), "bytes in a message")
        topic = self.layout.topics.input
        if len(key) + len(value) + 2 * LONGEST_HEADER > self.layout.max_bytes[topic]:
            raise Rejected(
                Reason.LIMIT,
                f"the message belongs on partition {home}, and is too large to be passed on to it; raise "
                f"max.message.bytes on {topic}, or send it there yourself",
            )
        return Misplaced(home)

    def _forward(self, record: Input, home: int | None) -> None:
        if home is not None:
            headers = record.forwarding_headers(home, self.placement.began_in)
            self._emit(record, Output(self.layout.topics.input, home, record.key, record.value, headers))
            self.pending.tally.forwarded += 1
        self.pending.read += len(record.value or b"")
        self.advance(record.partition, record.offset + 1)

    def _refuse(self, record: Input, rejection: Rejected) -> None:
        topic, detail = self.layout.topics.dead_letter, str(rejection)[:LONGEST_HEADER]
        partition, offset = record.sent_to
        origin = f"{self.layout.topics.input}/{partition}/{offset}"
        headers: Headers = [
            ("reason", rejection.reason.value),
            ("detail", detail.encode(errors="backslashreplace")),
            ("origin", origin),
            *record.kept_headers(),
        ]
        key, value = record.key, record.value
        if len(key or b"") + len(value or b"") > self.layout.max_bytes[topic] - RECORD_OVERHEAD * 3 // 4:
            key, value = key if len(key or b"") <= RECORD_OVERHEAD // 4 else None, None
            headers.append(("omitted", "too large"))
        self._emit(
            record, Output(topic, self._partition_on(topic, key, record.partition), key, value, headers)
        )
        self.pending.tally.refusals.append((rejection.reason, origin, detail))
        self._consumed(record)

    def _new_stream(self, name: str) -> Changelog:
        defaults = self._settings.streams.get(name, self._settings.model)
        return Changelog(name, Stream(defaults, self._settings.limits, self._check_growth))

    def _forget(self, place: tuple[int, str]) -> None:
        stream = self.streams.pop(place).stream
        self._changed.pop(place, None)
        self.claimed -= stream.reservation.bytes
        self.waiting -= stream.waiting.bytes

    def _check_growth(self, size: int) -> None:
        if self.claimed + size > self._budget * WINDOWS_SHARE:
            raise Rejected(
                Reason.MEMORY,
                f"the stream needs {size:,} more bytes, and this worker's streams have claimed "
                f"{self.claimed:,} of {int(self._budget * WINDOWS_SHARE):,}; choose a smaller window, raise "
                "--max-memory-bytes, or make room by adding workers or resetting other streams",
            )

    def _keep_to_budget(self) -> None:
        """The stream with the most unlabelled rows pays, so that it cannot crowd out the others."""
        while self.waiting > self._reserve and self.waiting + self.claimed > self._budget:
            place, changelog = max(self.streams.items(), key=lambda item: item[1].stream.waiting.bytes)
            waiting = changelog.stream.waiting
            self.waiting -= waiting.oldest().waiting_bytes
            self.pending.tally.of(place[1], changelog.stream).add(changelog.stream.expire_oldest())
            self._changed[place] = changelog
            self.advance(place[0], self.offsets[place[0]])

    def _partition_on(self, topic: str, key: bytes | None, input_partition: int) -> int:
        if key and topic == self.layout.topics.input:
            return self.placement.home(key)
        count = self.layout.found[topic].partitions
        return murmur2(key, count) if key else input_partition % count

    def _emit(self, record: Input, output: Output) -> None:
        pending, size = self.pending, len(output.value or b"")
        pending.outputs[record.partition].append(output)
        pending.written += size
        pending.tally.written[output.topic] += size

    def _consumed(self, record: Input) -> None:
        pending, size = self.pending, len(record.value or b"")
        self.advance(record.partition, record.offset + 1)
        pending.read += size
        pending.tally.read += size
        pending.tally.sent_at.append(record.time)
