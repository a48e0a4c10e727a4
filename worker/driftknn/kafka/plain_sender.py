"""Sends plain records to topics that a source reads, as a user's own application would."""

import threading
import time
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import closing

from confluent_kafka import Consumer, KafkaException, Message, TopicPartition, murmur2
from confluent_kafka.admin import AdminClient

from driftknn.core.errors import DeliveryError
from driftknn.core.settings import MIB
from driftknn.kafka.connection import CONSUMER, Connection, error_of
from driftknn.kafka.embedded import client_backend
from driftknn.kafka.ordered_producer import OrderedProducer

_PARTITIONS = 3
_MAX_UNREAD_BYTES = 4 * MIB
"""For each partition of the embedded broker, which silently drops the oldest records past 5 MiB."""
_RECORD_BYTES = 20
"""Kafka's framing of a record, rounded up."""


class PlainSender:
    def __init__(
        self, connection: Connection, topics: Sequence[str], group: str, timeout: float, stop: threading.Event
    ) -> None:
        """Creates the topics that are missing. On the embedded broker, `send` waits for `group` to read.

        That wait has no time limit, since a worker may be started later. Setting `stop` ends it.
        """
        self._stop = stop
        self._connection, self._group, self._timeout = connection, group, timeout
        with connection.open(AdminClient) as admin:
            backend = client_backend(connection, admin, timeout)
            self._partitions = {topic: backend.create_if_missing(topic, _PARTITIONS, MIB) for topic in topics}
        self._drops_unread = backend.drops_unread
        self._producer = OrderedProducer(connection, timeout, self._on_delivered, {})
        self._unread: dict[tuple[str, int], deque[tuple[int, int]]] = {}  # offset and size
        self._unread_bytes: Counter[tuple[str, int]] = Counter()

    def send(self, topic: str, key: bytes, value: bytes) -> None:
        partition = murmur2(key, self._partitions[topic])
        if self._drops_unread:
            self._unread_bytes[topic, partition] += len(key) + len(value) + _RECORD_BYTES
            if self._unread_bytes[topic, partition] > _MAX_UNREAD_BYTES:
                self._wait_for_source(topic, partition)
        self._producer.produce(topic, partition, key, value)

    def flush(self) -> None:
        """Wait until the broker has confirmed everything."""
        self._producer.flush()

    def close(self) -> None:
        """Drop whatever is not confirmed yet."""
        self._producer.close()

    def _wait_for_source(self, topic: str, partition: int) -> None:
        """Wait until half of the partition's room is free."""
        self.flush()
        place, began = (topic, partition), time.monotonic()
        unread = self._unread.get(place, deque())
        with closing(self._connection.open(Consumer, {**CONSUMER, "group.id": self._group})) as consumer:
            while unread and self._unread_bytes[place] > _MAX_UNREAD_BYTES // 2:
                try:
                    (read,) = consumer.committed([TopicPartition(*place)], self._timeout)
                except KafkaException as exception:
                    raise DeliveryError(f"the embedded broker is gone: {error_of(exception).str()}") from None
                while unread and unread[0][0] < read.offset:
                    self._unread_bytes[place] -= unread.popleft()[1]
                if time.monotonic() - began > 3:
                    advice = "the embedded broker is full; run `driftknn worker --config FILE`"
                    self._connection.warn_throttled(f"waiting for a worker to read {topic}", advice)
                if self._stop.wait(0.02) and time.monotonic() - began > 3:
                    raise DeliveryError(f"stopped while waiting for a worker to read {topic}")

    def _on_delivered(self, message: Message) -> None:
        if self._drops_unread:
            size = len(message.key() or b"") + len(message) + _RECORD_BYTES
            unread = self._unread.setdefault((message.topic() or "", message.partition() or 0), deque())
            unread.append((message.offset() or 0, size))
