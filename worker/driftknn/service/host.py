"""The streams of one worker: records in, and the contents of the next transaction out. No Kafka calls."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from confluent_kafka import murmur2

from driftknn.core.errors import Reason, Rejected
from driftknn.core.events import Event, NewBatch, Noted, Predicted, Result
from driftknn.core.stream import Stream
from driftknn.service.settings import WorkerSettings
from driftknn.service.tally import Tally
from driftknn.wire.connection import RECORD_OVERHEAD, Topics
from driftknn.wire.decoding import decode
from driftknn.wire.publishing import encode_result
from driftknn.wire.state.changelog import CHECKPOINT_KEY, Changelog, Changes, Checkpoint, Stored

log = logging.getLogger("driftknn.worker")

WINDOWS_SHARE = 0.75
"""How much of the memory budget full windows may claim. The rest is always there for waiting rows."""
_LONGEST_DETAIL = 1000


class Input(NamedTuple):
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    content_type: bytes | None = None
    time: float = 0.0


class Output(NamedTuple):
    topic: str
    key: bytes | None
    value: bytes | None
    partition: int = -1
    """-1 places it by its key."""
    headers: list[tuple[str, str | bytes | None]] | None = None


Request = tuple[str, Event]
Answer = tuple[str, list[Result]]
"""Each has the stream's name first."""


class Layout(NamedTuple):
    """What the topics are like."""

    topics: Topics
    partitions: int
    max_bytes: Mapping[str, int]
    """The largest record of each output topic."""
    durable: bool = True
    """False on the embedded broker, which can neither keep state nor commit atomically."""


@dataclass
class Pending:
    """Work that is done but not committed."""

    outputs: list[Output] = field(default_factory=list)
    offsets: dict[int, int] = field(default_factory=dict)
    """The next offset of each partition that has changed in any way."""
    size: int = 0
    """The bytes read and written."""
    tally: Tally = field(default_factory=Tally)


class Host:
    def __init__(self, settings: WorkerSettings, layout: Layout) -> None:
        self._settings, self._layout = settings, layout
        self.offsets: dict[int, int] = {}
        self.streams: dict[tuple[int, str], Changelog] = {}
        self.pending = Pending()
        self.claimed = self.waiting = 0
        """Bytes of memory: for full windows, and in use by waiting rows."""
        self._budget = settings.service.max_memory_bytes
        self._reserve = self._budget * (1 - WINDOWS_SHARE)
        self._changed: dict[tuple[int, str], Changelog] = {}

    def adopt(self, partition: int, offset: int, stored: Mapping[str, Stored]) -> None:
        """Take on a partition, with the records of its streams."""
        self.offsets[partition] = offset
        for name, records in stored.items():
            changelog = self.streams[partition, name] = self._new_stream(name)
            changelog.load(records)
            self.claimed += changelog.stream.footprint
            self.waiting += changelog.stream.model.history.waiting.bytes

    def read(self, record: Input) -> Request | Rejected:
        """The first of a record's three steps. It depends on no state, and changes none."""
        try:
            return decode(record.key, record.value, record.content_type, self._settings.limits)
        except Rejected as rejection:
            return rejection.with_traceback(None)

    def apply(self, record: Input, request: Request | Rejected) -> Answer | None:
        """Apply a record or make it a dead letter. The answer must be published before the work is sealed."""
        if isinstance(request, Rejected):
            self._refuse(record, request)
            return None
        name, event = request
        try:
            place = record.partition, name
            changelog = self.streams.get(place) or self._new_stream(name)
            stream = changelog.stream
            claimed, waiting = stream.footprint, stream.model.history.waiting.bytes
            results = stream.handle(event, record.time)
        except Rejected as rejection:
            self._refuse(record, rejection)
            return None
        if place not in self.streams:
            self._check_placement(name, record.partition)
        self.streams[place] = self._changed[place] = changelog
        self.claimed += stream.footprint - claimed
        self.waiting += stream.model.history.waiting.bytes - waiting
        activity = self.pending.tally.of(name, stream)
        if isinstance(event, NewBatch):
            activity.counts["rows_received"] += len(event.rows.values)
        for result in results:
            activity.add(result)
        self._consumed(record)
        self._keep_to_budget()
        return name, results

    def publish(self, record: Input, answer: Answer) -> None:
        topics, (name, results) = self._layout.topics, answer
        for result in results:
            if not isinstance(result, Noted):
                topic = topics.predictions if isinstance(result, Predicted) else topics.scores
                for value in encode_result(name, result, self._room(topic)):
                    self._emit(Output(topic, record.key, value))

    def _refuse(self, record: Input, rejection: Rejected) -> None:
        topics, detail = self._layout.topics, str(rejection)[:_LONGEST_DETAIL]
        origin = f"{topics.input}/{record.partition}/{record.offset}"
        headers: list[tuple[str, str | bytes | None]] = [
            ("reason", rejection.reason.value),
            ("detail", detail.encode(errors="backslashreplace")),
            ("origin", origin),
        ]
        if record.content_type and len(record.content_type) < _LONGEST_DETAIL:
            headers.append(("content-type", record.content_type))
        key, value = record.key, record.value
        if len(key or b"") + len(value or b"") > self._room(topics.dead_letter) + RECORD_OVERHEAD // 4:
            key, value = key if len(key or b"") <= RECORD_OVERHEAD // 4 else None, None
            headers.append(("omitted", "too large"))
        self._emit(Output(topics.dead_letter, key, value, headers=headers))
        self.pending.tally.refusals.append((rejection.reason, origin, detail))
        self._consumed(record)

    def advance(self, partition: int, offset: int) -> None:
        """Move past offsets that hold no message, such as a producer's transaction markers."""
        self.offsets[partition] = self.pending.offsets[partition] = offset

    def seal(self) -> Pending:
        """Hand over the pending work, with the state records that go with it."""
        changes: dict[int, Changes] = {partition: {} for partition in self.pending.offsets}
        for (partition, name), changelog in self._changed.items():
            changelog.write(changes[partition])
            if changelog.stream.is_blank:
                self.claimed -= changelog.stream.footprint
                del self.streams[partition, name]
        for partition, records in changes.items() if self._layout.durable else ():
            records[CHECKPOINT_KEY] = Checkpoint(self.offsets[partition], self._layout.partitions).encode()
            for key, value in records.items():
                self._emit(Output(self._layout.topics.state, key, value, partition))
        sealed, self.pending, self._changed = self.pending, Pending(), {}
        return sealed

    def _new_stream(self, name: str) -> Changelog:
        defaults = self._settings.streams.get(name, self._settings.model)
        return Changelog(name, Stream(defaults, self._settings.limits, self._check_growth))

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
            place, changelog = max(
                self.streams.items(), key=lambda item: item[1].stream.model.history.waiting.bytes
            )
            waiting = changelog.stream.model.history.waiting
            self.waiting -= waiting.oldest().cost
            self.pending.tally.of(place[1], changelog.stream).add(changelog.stream.shed())
            self._changed[place] = changelog
            self.advance(place[0], self.offsets[place[0]])

    def _check_placement(self, name: str, partition: int) -> None:
        if (expected := murmur2(name.encode(), self._layout.partitions)) != partition:
            log.warning(
                "the stream %r came on partition %d, where murmur2 gives %d. It is served, but a producer "
                "that uses murmur2 would feed a second model: set partitioner=murmur2_random",
                *(name, partition, expected),
            )

    def _room(self, topic: str) -> int:
        return self._layout.max_bytes[topic] - RECORD_OVERHEAD

    def _emit(self, output: Output) -> None:
        size = len(output.value or b"")
        self.pending.outputs.append(output)
        self.pending.size += size
        self.pending.tally.written[output.topic] += size

    def _consumed(self, record: Input) -> None:
        pending, size = self.pending, len(record.value or b"")
        self.advance(record.partition, record.offset + 1)
        pending.size += size
        pending.tally.read += size
        pending.tally.sent_at.append(record.time)
