"""One source at work, in a thread of its own: poll, merge, commit.

It recovers from every failure in the same way: it drops what is not committed, and reads it again.
"""

import logging
import time
from collections import Counter
from contextlib import closing, suppress

from confluent_kafka import KafkaException, TopicPartition, murmur2

from driftknn.core.rows import listed
from driftknn.kafka.connection import RECORD_OVERHEAD, Connection, error_of
from driftknn.kafka.topics import source_group
from driftknn.service.dead_letters import dead_letter
from driftknn.service.monitoring.health import Health, Stopped
from driftknn.service.monitoring.source_metrics import SourceMetrics
from driftknn.service.records import MAX_HEADER_BYTES, Headers, OutputRecord, headers_of
from driftknn.service.settings import WorkerSettings
from driftknn.service.sources.batching import Batcher
from driftknn.service.sources.decoders import SCHEMA_ID_HEADER, Decoders
from driftknn.service.sources.errors import RegistryUnavailable, SourceBlocked
from driftknn.service.sources.extraction import Extractor, Records, Refusal
from driftknn.service.sources.merge import Merge
from driftknn.service.sources.mistakes import ENOUGH_TO_JUDGE, sign_of_a_mistake, unmatched
from driftknn.service.sources.pacing import Pacing
from driftknn.service.sources.progress import Progress
from driftknn.service.sources.reader import Rejoin, SourceReader
from driftknn.service.sources.sampling import sample
from driftknn.service.sources.survey import Survey, Surveyor, committed, open_observer, places_of
from driftknn.service.sources.writer import SourceWriter
from driftknn.service.transactions import CommitFailed, KnownTopics

log = logging.getLogger("driftknn.worker")

_GATHER_SECONDS = 0.1
"""The longest that a backlog is decoded before a commit. With nothing more to read, a commit is at once."""
_CHECK_SECONDS = 1.0
_RETRY_SECONDS = 2.0
_SAMPLE_RECORDS, _SAMPLE_FOR_WHEN = 200, 10_000
"""The larger sample is for a `when` that picks out none of the smaller."""


class SourceStage:
    def __init__(
        self,
        name: str,
        connection: Connection,
        settings: WorkerSettings,
        decoders: Decoders,
        metrics: SourceMetrics,
    ) -> None:
        """Raises `InputError` if the source cannot work with these settings. This makes no Kafka call."""
        self.name, self._connection, self._metrics = name, connection, metrics
        self._source = source = settings.sources[name]
        self._group, self._limits = source_group(connection.prefix, name), settings.limits
        self._skip_expired = settings.service.on_expired_input == "skip"
        self._extractors = {
            topic: Extractor(source, topic, decoders.for_topic(each)) for topic, each in source.topics.items()
        }
        self._batcher = Batcher(name, source, settings.streams.get(name, settings.model), settings.limits)
        self._tried: set[str] = set()
        """The topics whose latest records these settings have been found to read."""
        self._warned_of: set[str] = set()

    def run(
        self, topics: KnownTopics, writer: SourceWriter, reader: type[SourceReader], health: Health
    ) -> None:
        """Returns when the worker is to stop.

        The source is ready once it has committed where it starts, or has said why it cannot. One that waits
        does not make the worker unready, since that would halt the rollout that corrects it.
        """
        self._topics, self._writer, self._health = topics, writer, health
        with suppress(Stopped), closing(writer):
            while True:
                try:
                    self._check_topics()
                    writer.open()
                    self._join_and_serve(reader)
                except SourceBlocked as problem:
                    self._report(problem)
                    health.sleep(_RETRY_SECONDS)
                except Rejoin as cause:
                    self._connection.warn_throttled(f"the source {self.name} joins its group anew", cause)
                except KafkaException as exception:
                    error = error_of(exception)
                    self._connection.check_authorized(error, f"use the group {self._group}")
                    log.debug("the source %s is waiting for Kafka: %s", self.name, error.str())
                finally:
                    self._metrics.released()
                health.sleep(0.1)

    def _report(self, problem: SourceBlocked) -> None:
        self._connection.warn_throttled(f"the source {self.name} is waiting, and has lost nothing", problem)
        self._health.phase = None

    def _check_topics(self) -> None:
        """Try new settings on each topic's latest records, so that a mistake in them costs none."""
        connection = self._connection
        with closing(open_observer(connection, self._group)) as observer:
            offsets = committed(connection, observer, places_of(connection, observer, self._source.topics))
        for place, offset in offsets.items():
            if Progress.decode(offset.metadata).checksum == self._source.checksum:
                self._tried.add(place.topic)
        for topic, extractor in self._extractors.items():
            from_end = self._source.start == "latest" and all(place.topic != topic for place in offsets)
            if topic not in self._tried and (sign := self._try_on(topic, extractor, from_end)):
                raise SourceBlocked(
                    f"check [sources.{self.name}] in the config file, since on {topic} {sign}"
                )
            self._tried.add(topic)

    def _try_on(self, topic: str, extractor: Extractor, from_end: bool) -> str | None:
        """The sign of a mistake, if there is one. Labels may be rare, so their mere absence is none."""
        source, now = self._source, time.time()
        if not (messages := sample(self._connection, topic, _SAMPLE_RECORDS, 10)):
            return None
        if sign := sign_of_a_mistake(extractor.extract(messages, now), source, now):
            return sign
        for key, settings in (("when", source), ("labels.when", source.labels)):
            if settings and settings.topic == topic and unmatched(settings.when, messages, extractor.decoder):
                messages = sample(self._connection, topic, _SAMPLE_FOR_WHEN, 10) or messages
                if (found := unmatched(settings.when, messages, extractor.decoder)) is None:
                    continue
                # From the topic's end, waiting would save no record, and would pass over the first event.
                if found.is_misspelt or (settings is source and not from_end):
                    return f"{key} picks out nothing: {found.reason}"
                log.warning("%s of [sources.%s] picks out nothing yet: %s", key, self.name, found.reason)
        return None

    def _join_and_serve(self, reader_type: type[SourceReader]) -> None:
        connection, group, source = self._connection, self._group, self._source
        reader = reader_type(connection, group, source, self._extractors, self._skip_expired)
        surveyor = Surveyor(connection, group, source)
        with suppress(RegistryUnavailable), closing(surveyor), closing(reader):
            self._serve(reader, surveyor)
        self._metrics.released()
        # It waits outside the group, which a member that left and joined again each time would keep busy.
        while messages := reader.undecoded:
            try:
                self._extractors[messages[0].topic() or ""].decoder.decode_all(messages)
                return
            except RegistryUnavailable as problem:
                self._report(problem)
            self._health.sleep(_RETRY_SECONDS)

    def _serve(self, reader: SourceReader, surveyor: Surveyor) -> None:
        merge, pacing, checked_at, wait = None, Pacing({}), 0.0, 0.0
        while True:
            self._health.sleep(0)
            began = time.monotonic()
            more = reader.poll(surveyor.latest, wait)
            while more and time.monotonic() - began < _GATHER_SECONDS:
                more = reader.poll(surveyor.latest, 0)
            if reader.merge is not merge:
                merge = reader.merge
                pacing = Pacing(merge.partitions if merge else {})
                self._metrics.released()
            wait, survey = 0.1, surveyor.latest
            if merge is not None and survey is not None:
                if not self._writer.has_room():
                    wait = 0.01
                elif self._commit(reader, merge, pacing, survey):
                    wait = 0.0
                if reader.merge is merge:
                    reader.limit_memory()
            if time.monotonic() - checked_at > _CHECK_SECONDS:
                checked_at = time.monotonic()
                self._periodic_checks(reader, surveyor)

    def _commit(self, reader: SourceReader, merge: Merge, pacing: Pacing, survey: Survey) -> bool:
        """Commit the records that are next in time, or progress alone. Returns whether there were records."""
        if not (partitions := merge.partitions):
            self._health.phase = None
            return False
        records, watermark = merge.release(survey, self._writer.max_cells // self._source.cells, time.time())
        progress_due, watermark_due = pacing.due(survey, watermark)
        if records is None and not (progress_due or watermark_due):
            return False
        outputs = self._outputs(records, watermark, watermark_due)
        offsets = [
            TopicPartition(*at, each.offset, each.progress.encode()) for at, each in partitions.items()
        ]
        try:
            self._writer.commit(outputs, offsets, reader.consumer, reader.group_metadata)
        except CommitFailed as failure:
            log.warning(
                "a transaction of the source %s failed, and will be done again: %s", self.name, failure
            )
            self._metrics.count("aborts")
            reader.rewind()
            return False
        pacing.committed(watermark if watermark_due else None)
        self._health.phase = None
        if records is not None:
            self._count(records)
        return records is not None

    def _outputs(self, records: Records | None, watermark: float, watermark_due: bool) -> list[OutputRecord]:
        layout = self._topics.layout
        topic, key = layout.topics.input, self.name.encode()
        partition = murmur2(key, min(layout.input.partitions, layout.state.partitions))
        # A message must also fit on the dead-letter topic, in case its stream refuses it.
        largest = min(layout.max_bytes[topic], layout.max_bytes[layout.topics.dead_letter])
        max_bytes = min(largest - RECORD_OVERHEAD, self._limits.max_message_bytes)
        messages = [] if records is None else list(self._batcher.messages(records, watermark, max_bytes))
        messages += [self._batcher.watermark(watermark)] if watermark_due else []
        outputs = [
            OutputRecord(topic, partition, key, value, [("content-type", kind)] if kind else None)
            for _, value, kind in messages
        ]
        for refusal in _refusals(records):
            message, rejection = refusal.message, refusal.rejection
            kept = [(name, value) for name, value in headers_of(message) if name == SCHEMA_ID_HEADER]
            headers: Headers = [("source", key), *(h for h in kept[:1] if len(h[1] or "") < MAX_HEADER_BYTES)]
            refused = OutputRecord(topic, message.partition() or 0, message.key(), message.value(), headers)
            outputs.append(dead_letter(layout, refused, _origin(refusal), rejection.reason, str(rejection)))
        return outputs

    def _count(self, records: Records) -> None:
        self._metrics.count("events", int(records.is_event.sum()))
        self._metrics.count("labels", int(records.is_label.sum()))
        refusals = _refusals(records)
        for reason, count in Counter(refusal.rejection.reason for refusal in refusals).items():
            self._metrics.count_refusals(count, reason)
        for refusal in refusals:
            what = f"dead letter of the source {self.name} ({refusal.rejection.reason})"
            self._connection.warn_throttled(what, f"{_origin(refusal)}: {str(refusal.rejection)!r}")

    def _periodic_checks(self, reader: SourceReader, surveyor: Surveyor) -> None:
        self._writer.poll()
        if surveyor.problem:
            raise surveyor.problem
        reader.check(survey := surveyor.latest)
        unseen: list[str] = []
        for topic, extractor in self._extractors.items():
            if extractor.usable >= ENOUGH_TO_JUDGE:
                unseen += extractor.unseen
                if new := [path for path in extractor.unseen if path not in self._warned_of]:
                    self._warned_of.update(new)
                    log.warning(
                        "none of the %d records of %s that this worker has seen has %s, so check "
                        "[sources.%s] in the config file",
                        *(extractor.usable, topic, listed(new), self.name),
                    )
        if surveyor.is_cut_off:
            self._metrics.released()
        elif reader.merge is not None and survey is not None:
            owned = reader.merge.partitions.items()
            lags = {place: max(survey.ends.get(place, 0) - each.offset, 0) for place, each in owned}
            self._metrics.update(lags, min(each.watermark for each in survey.progress.values()), unseen)


def _refusals(records: Records | None) -> list[Refusal]:
    return [] if records is None else list(filter(None, records.refusals.tolist()))


def _origin(refusal: Refusal) -> str:
    return f"{refusal.message.topic()}/{refusal.message.partition()}/{refusal.message.offset()}"
