"""What a worker does differently on the embedded broker, which keeps no state and has no transactions."""

import logging
from collections.abc import Mapping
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
from driftknn.service.commit import CommitFailed, Committer
from driftknn.service.consumer_loop import ConsumerLoop
from driftknn.service.restore import Restorer
from driftknn.service.settings import WorkerSettings
from driftknn.service.stream_store import StreamStore
from driftknn.service.topic_manager import TopicManager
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
        found = {name: TopicInfo(None, ensure_topic(self._connection, name)) for name in topics}
        self.layout = TopicLayout(topics, found, dict.fromkeys(found, 2 * MIB))

    def prepare(self) -> Steps[TopicLayout]:
        yield from ()
        return self.layout

    def poll(self) -> None:
        return None


class PlainCommitter(Committer):
    """Commits at least once, without a transaction, since this broker discards a transaction's offsets."""

    _hang_seconds = 5

    def open(self) -> None:
        if self._producer is None:
            self._producer = self._new_producer({"message.timeout.ms": 10_000})

    def commit(self, store: StreamStore, consumer: Consumer, group_metadata: Any) -> None:
        self.open()
        assert self._producer is not None
        store.encode_changes()  # never written, but this frees reset streams and measures the state
        try:
            self._produce(self._producer, chain(*store.pending.outputs.values()))
            if self._producer.flush(self._hang_seconds):
                raise CommitFailed("the broker did not confirm the outputs")
            self._first_writes.confirm()
            consumer.commit(offsets=self._offsets(store), asynchronous=False)
        except KafkaException as exception:
            raise CommitFailed(error_of(exception).str()) from None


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
