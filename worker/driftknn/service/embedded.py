"""What a worker does differently on the embedded broker, which keeps no state and has no transactions."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

from confluent_kafka import Consumer, KafkaException, TopicPartition

from driftknn.core.settings import MIB
from driftknn.core.warmup import rehearse
from driftknn.kafka.admin import TopicInfo
from driftknn.kafka.connection import error_of
from driftknn.kafka.embedded import ensure_topic
from driftknn.kafka.timeouts import Steps
from driftknn.kafka.topics import TopicLayout
from driftknn.service.commit import Committer
from driftknn.service.consumer_loop import ConsumerLoop
from driftknn.service.records import Output, OutputRecord
from driftknn.service.restore import Restorer
from driftknn.service.settings import WorkerSettings
from driftknn.service.sources.reader import SourceReader
from driftknn.service.sources.writer import SourceWriter
from driftknn.service.stream_store import StreamStore
from driftknn.service.topic_manager import TopicManager
from driftknn.service.transactions import CommitFailed, TransactionalProducer
from driftknn.wire.state.partition import Placement

log = logging.getLogger("driftknn.worker")


def warm_up(settings: WorkerSettings) -> None:
    """Load only the kernels that the worker's own settings use, so that a first trial starts quickly."""
    rehearse({settings.model, *settings.streams.values()})


class FixedTopics(TopicManager):
    """With no admin API, the topics can be neither changed nor described."""

    def start(self) -> None:
        log.info("this is the embedded broker: no state is kept, and nothing is exactly-once")
        topics = self._connection.topics
        found = {name: TopicInfo(None, ensure_topic(self._connection, name)) for name in self._names}
        self.layout = TopicLayout(topics, found, dict.fromkeys(found, 2 * MIB))

    def prepare(self) -> Steps[TopicLayout]:
        yield from ()
        return self.layout

    def poll(self) -> None:
        return None


class _PlainProducer(TransactionalProducer):
    """Commits at least once, without a transaction, since this broker discards a transaction's offsets."""

    _hang_seconds = 5

    def open(self) -> None:
        if self._producer is None:
            self._producer = self._new_producer({"message.timeout.ms": 10_000})

    def _write_then_commit(
        self, records: Iterable[Output], offsets: list[TopicPartition], consumer: Consumer
    ) -> None:
        self.open()
        assert self._producer is not None
        try:
            self._produce(self._producer, records)
            if self._producer.flush(self._hang_seconds):
                raise CommitFailed("the broker did not confirm the outputs")
            self._first_writes.confirm()
            consumer.commit(offsets=offsets, asynchronous=False)
        except KafkaException as exception:
            raise CommitFailed(error_of(exception).str()) from None


class PlainCommitter(_PlainProducer, Committer):
    def commit(self, store: StreamStore, consumer: Consumer, group_metadata: Any) -> None:
        store.encode_changes()  # never written, but this frees reset streams and measures the state
        self._write_then_commit(chain(*store.pending.outputs.values()), self._offsets(store), consumer)


class PlainSourceWriter(_PlainProducer, SourceWriter):
    """Its limits keep a source's unread messages well within the 5 MiB that this broker holds."""

    max_unread_bytes, max_cells = MIB, 100_000

    def commit(
        self, records: Sequence[OutputRecord], offsets: list[TopicPartition], consumer: Consumer, group: Any
    ) -> None:
        self._write_then_commit(records, offsets, consumer)


class EmptyRestorer(Restorer):
    """Starts with no streams, at the group's offsets or at the oldest record that the broker still has."""

    def retain(self, store: StreamStore) -> None:
        pass

    def _attempt(self, consumer: Consumer, layout: TopicLayout, partitions: list[int]) -> Steps[StreamStore]:
        yield from ()
        store = StreamStore(self._settings, layout, Placement(layout.input.partitions))
        for partition, offset in self._committed(consumer, partitions).items():
            first, _ = consumer.get_watermark_offsets(TopicPartition(layout.topics.input, partition), 5)
            store.start_at(partition, max(offset or 0, first))
        return store


class Loop(ConsumerLoop):
    """Uses the incremental group protocol, since this broker takes seconds over a classic join."""

    # The broker answers a waiting fetch only when the wait is over, so the wait must be short.
    _GROUP_PROPERTIES: Mapping[str, object] = {"group.protocol": "consumer", "fetch.wait.max.ms": 5}

    def _on_assign(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        kept = [TopicPartition(self._connection.topics.input, partition) for partition in self._partitions]
        super()._on_assign(consumer, kept + places)

    def _on_revoke(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        kept = set(self._partitions) - {place.partition for place in places}
        super()._on_revoke(consumer, places)
        if kept and not self._closed:
            self._partitions = sorted(kept)
            self._restore()

    def _assign(self, places: list[TopicPartition]) -> None:
        self._consumer.incremental_unassign(self._consumer.assignment())
        self._consumer.incremental_assign(places)


class Reader(SourceReader):
    """Uses the incremental group protocol, as `Loop` does."""

    _GROUP_PROPERTIES = Loop._GROUP_PROPERTIES
    _kept: frozenset[tuple[str, int]] = frozenset()

    def _on_assign(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        self._kept |= {(place.topic, place.partition) for place in places}
        super()._on_assign(consumer, [TopicPartition(*place) for place in self._kept])

    def _on_revoke(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        self._kept -= {(place.topic, place.partition) for place in places}
        self._on_assign(consumer, [])

    def _assign(self, places: list[TopicPartition]) -> None:
        self.consumer.incremental_unassign(self.consumer.assignment())
        self.consumer.incremental_assign(places)
