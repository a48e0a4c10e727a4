"""Writes a source's messages and dead letters, with its offsets, in one transaction."""

from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from driftknn.core.settings import MIB
from driftknn.kafka.connection import Connection
from driftknn.kafka.producer import Producer
from driftknn.kafka.timeouts import Call
from driftknn.service.monitoring.health import Health
from driftknn.service.records import OutputRecord
from driftknn.service.sources.survey import open_observer
from driftknn.service.transactions import KnownTopics, TransactionalProducer


class SourceWriter(TransactionalProducer):
    max_unread_bytes = 64 * MIB
    """How far the source may be ahead of the model. The rest of a backlog stays on the user's own topics."""
    max_cells = 1_000_000
    """About the most cells in one transaction."""

    def __init__(self, connection: Connection, topics: KnownTopics, name: str, health: Health) -> None:
        super().__init__(connection, topics, name, health)
        self._unread: deque[tuple[int, int, int]] = deque()  # partition, offset and size
        self._unread_bytes = 0
        self._observer: Consumer | None = None

    def commit(
        self, records: Sequence[OutputRecord], offsets: list[TopicPartition], consumer: Consumer, group: Any
    ) -> None:
        """Kafka fences a zombie by `group`, its metadata at assignment. Raises `CommitFailed`."""
        self._run(partial(self._transact, records, offsets, group))

    def has_room(self) -> bool:
        """Whether the model has read enough of what this writer put on the input topic."""
        if self._unread_bytes > self.max_unread_bytes:
            self._observer = self._observer or open_observer(self._connection, self._connection.prefix)
            try:
                self._observer.poll(0)  # or its log lines would pile up
                (read,) = self._connection.committed(self._observer, [self._unread[0][0]], 2)
            except KafkaException:
                self._close_observer()
                return False
            while self._unread and self._unread[0][0] == read.partition and self._unread[0][1] < read.offset:
                self._unread_bytes -= self._unread.popleft()[2]
        return self._unread_bytes <= self.max_unread_bytes

    def close(self) -> None:
        super().close()
        self._close_observer()

    def _close_observer(self) -> None:
        if self._observer is not None:
            self._observer.close()
            self._observer = None

    def _transact(self, records: Sequence[OutputRecord], offsets: list[TopicPartition], group: Any) -> None:
        producer, seconds = self._producer, self._attempt_seconds
        assert producer is not None
        Call(producer.begin_transaction).wait(self._hang_seconds)
        self._produce(producer, records)
        self._complete(Call(partial(producer.send_offsets_to_transaction, offsets, group, seconds)))
        self._complete(Call(partial(producer.commit_transaction, seconds)))
        self._first_writes.confirm()

    def _new_producer(self, properties: dict[str, Any]) -> Producer:
        # The input topic may be a new one, in which the old offsets mean nothing.
        self._unread, self._unread_bytes = deque(), 0
        return super()._new_producer({**properties, "on_delivery": partial(self._on_delivery, self._unread)})

    def _on_delivery(self, unread: object, error: KafkaError | None, message: Message) -> None:
        """`unread` is the queue of the producer that reports, which may have been replaced since."""
        if error is None and unread is self._unread and message.topic() == self._connection.topics.input:
            partition, offset, size = message.partition() or 0, message.offset() or 0, len(message)
            self._unread_bytes += size
            if self._unread and self._unread[-1][0] == partition and self._unread[-1][2] < MIB // 16:
                size += self._unread.pop()[2]  # small messages share an entry, which bounds the queue
            self._unread.append((partition, offset, size))
