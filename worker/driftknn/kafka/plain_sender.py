"""Sends plain records to topics that a source reads, as a user's own application would."""

import threading
import time
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import closing

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition, murmur2
from confluent_kafka.admin import AdminClient

from driftknn.core.errors import DeliveryError
from driftknn.core.settings import MIB
from driftknn.kafka.connection import CONSUMER, PRODUCER, Connection, error_of
from driftknn.kafka.embedded import ensure_topic, is_embedded
from driftknn.kafka.first_writes import FirstWrites
from driftknn.kafka.topics import create_topics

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
            self._embedded = is_embedded(connection.wait_for_metadata(admin, timeout))
            self._partitions = {topic: self._ensure_topic(admin, topic) for topic in topics}
        properties = {"message.timeout.ms": max(int(timeout * 1000), 100), "on_delivery": self._on_delivery}
        self._producer = connection.open(Producer, {**PRODUCER, **properties})
        self._first_writes = FirstWrites()
        self._failure: tuple[KafkaError, str] | None = None
        self._unread: dict[tuple[str, int], deque[tuple[int, int]]] = {}  # offset and size
        self._unread_bytes: Counter[tuple[str, int]] = Counter()

    def send(self, topic: str, key: bytes, value: bytes) -> None:
        partition = murmur2(key, self._partitions[topic])
        while not self._first_writes.may_produce(topic, partition):
            self.flush()
        if self._embedded:
            self._unread_bytes[topic, partition] += len(key) + len(value) + _RECORD_BYTES
            if self._unread_bytes[topic, partition] > _MAX_UNREAD_BYTES:
                self._wait_for_source(topic, partition)
        while True:
            self._producer.poll(0)
            self._raise_if_failed()
            try:
                self._producer.produce(topic, value, key, partition)
                return
            except BufferError:
                self._producer.poll(0.05)
            except KafkaException as exception:
                self._failure = error_of(exception), topic

    def flush(self) -> None:
        """Wait until the broker has confirmed everything."""
        while self._producer.flush(0.2):
            self._raise_if_failed()
        self._raise_if_failed()
        self._first_writes.confirm()

    def close(self) -> None:
        """Drop whatever is not confirmed yet."""
        self._producer.purge()
        self._producer.flush(0)

    def _ensure_topic(self, admin: AdminClient, topic: str) -> int:
        """Returns its partition count."""
        connection, deadline = self._connection, time.monotonic() + self._timeout
        if self._embedded:
            return ensure_topic(connection, topic)
        while True:
            found = connection.wait_for_metadata(admin, self._timeout).topics.get(topic)
            if found and found.partitions:
                return len(found.partitions)
            if time.monotonic() > deadline:
                raise DeliveryError(f"the topic {topic} does not exist and could not be made")
            try:
                create_topics(connection, admin, [topic], _PARTITIONS, None, MIB)
            except KafkaException as exception:
                connection.warn_throttled(f"creating {topic}", error_of(exception).str())
            time.sleep(0.1)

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

    def _on_delivery(self, error: KafkaError | None, message: Message) -> None:
        topic = message.topic() or ""
        if error is not None:
            self._failure = self._failure or (error, topic)
        elif self._embedded:
            size = len(message.key() or b"") + len(message) + _RECORD_BYTES
            unread = self._unread.setdefault((topic, message.partition() or 0), deque())
            unread.append((message.offset() or 0, size))

    def _raise_if_failed(self) -> None:
        if self._failure is not None:
            error, topic = self._failure
            self._connection.check_authorized(error, f"write to {topic}")
            raise DeliveryError(
                f"a record was not delivered to {topic}: {self._connection.redact(error.str())}"
            )
