"""Writes the pending work to Kafka in one transaction. `Committer._transact` has the order of the steps."""

from functools import partial
from itertools import chain
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from driftknn.core.settings import MIB
from driftknn.kafka.admin import DescribeRequest
from driftknn.kafka.connection import Connection
from driftknn.kafka.timeouts import Call
from driftknn.kafka.topics import TopicLayout
from driftknn.service.duplicate_id import ProcessIdentity
from driftknn.service.monitoring.health import Health
from driftknn.service.stream_store import StreamStore
from driftknn.service.topic_manager import TopicManager
from driftknn.service.transactions import TransactionalProducer

_SMALL_COMMIT_BYTES, _SMALL_COMMIT_ROWS = MIB, 10_000
"""A smaller commit encodes its state while its offsets are being sent, which cuts latency. A larger one does
so before its transaction opens, which might otherwise time out."""


class Committer(TransactionalProducer):
    """Commits outputs, dead letters, state and offsets together, or none of them."""

    def __init__(
        self, connection: Connection, topics: TopicManager, identity: ProcessIdentity, health: Health
    ) -> None:
        super().__init__(connection, topics, identity.instance_id, health)
        self._identity, self._admin = identity, topics.admin

    def commit(self, store: StreamStore, consumer: Consumer, group_metadata: Any) -> None:
        """Commit the store's pending work. Kafka fences a zombie by its `group_metadata` at assignment."""
        self._run(partial(self._transact, store, group_metadata))

    def _transact(self, store: StreamStore, group_metadata: Any) -> None:
        producer, pending, topics = self._producer, store.pending, store.layout.topics
        assert producer is not None
        size = pending.input_bytes + pending.output_bytes
        small = size < _SMALL_COMMIT_BYTES and bool(pending.stats.durations) and not self._failures
        small = small and store.unsaved_rows() < _SMALL_COMMIT_ROWS
        state = [] if small else store.state_records()
        offsets, seconds = self._offsets(store), self._attempt_seconds
        Call(producer.begin_transaction).wait(self._hang_seconds)
        self._produce(producer, chain(*pending.outputs.values(), state))
        # librdkafka waits a millisecond after the first record. The other steps overlap with that wait.
        sending = Call(partial(producer.send_offsets_to_transaction, offsets, group_metadata, seconds))
        try:
            request = self._admin.describe([topics.input, topics.state])
            if small:
                self._produce(producer, store.state_records())
        finally:
            self._complete(sending)
        self._check_topics(request, store.layout)
        self._complete(Call(partial(producer.commit_transaction, seconds)))
        self._first_writes.confirm()

    def _check_topics(self, request: DescribeRequest, layout: TopicLayout) -> None:
        """The request was sent after the last fetch, so records of a replaced input are never committed."""
        found = request.result()
        for name in (layout.topics.input, layout.topics.state):
            if name not in found or found[name].id != layout.found[name].id:
                raise KafkaException(KafkaError(KafkaError._UNKNOWN_TOPIC, f"{name} was deleted", fatal=True))

    def _offsets(self, store: StreamStore) -> list[TopicPartition]:
        topic, tag = store.layout.topics.input, self._identity.offset_tag()
        return [TopicPartition(topic, *place, tag) for place in store.pending.offsets.items()]
