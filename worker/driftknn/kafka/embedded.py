"""The embedded broker, and how senders and readers differ on it. service/embedded.py has the worker's side.

It is librdkafka's mock cluster, on a free loopback port. It has no admin API and no real transactions, and
it keeps only the latest 5 MiB of each partition, in memory.
"""

import time
from collections import deque
from collections.abc import Callable, Mapping

from confluent_kafka import Consumer, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ClusterMetadata  # type: ignore[attr-defined]

from driftknn.core.errors import DeliveryError
from driftknn.core.settings import MIB
from driftknn.kafka.connection import CONSUMER, Connection, error_of
from driftknn.kafka.topics import create_topics

Callback = Callable[[], None]

_MAX_UNREAD_BYTES = 2 * MIB
"""How far a sender may be ahead of the worker. This leaves room for a second sender on the same partition."""


class ClientBackend:
    """Real Kafka. It keeps unread records, so a sender never has to wait for the workers."""

    reader_properties: Mapping[str, object] = {}
    drops_unread = False

    def __init__(self, connection: Connection, admin: AdminClient, timeout: float) -> None:
        self._connection, self._admin, self._timeout = connection, admin, timeout

    def partition_counts(self, wanted: str) -> dict[str, int]:
        """By topic. The topic `wanted` is included if it exists. The admin client must still be open."""
        metadata = self._connection.wait_for_metadata(self._admin, self._timeout)
        return {name: len(topic.partitions) for name, topic in metadata.topics.items()}

    def create_if_missing(self, topic: str, partitions: int, max_message_bytes: int) -> int:
        """Returns the topic's partition count. The admin client must still be open."""
        deadline = time.monotonic() + self._timeout
        while not (count := self.partition_counts(topic).get(topic)):
            if time.monotonic() > deadline:
                raise DeliveryError(f"the topic {topic} does not exist and could not be made")
            try:
                create_topics(self._connection, self._admin, [topic], partitions, None, max_message_bytes)
            except KafkaException as exception:
                self._connection.warn_throttled(f"creating {topic}", error_of(exception).str())
            time.sleep(0.1)
        return count

    def before_send(self, size: int, flush: Callback, while_waiting: Callback) -> None:
        """Wait until the input topic has room for a record of this size."""

    def on_delivered(self, message: Message) -> None:
        """Called for each record that the broker has confirmed."""

    def wait_for_worker(self, unread_bytes: int, flush: Callback, while_waiting: Callback) -> None:
        """Wait until no more than `unread_bytes` of the sent records could still be dropped unread."""

    def close(self) -> None:
        """Close the clients that the backend has opened."""


class EmbeddedBroker:
    """Runs for as long as this object lives."""

    def __init__(self) -> None:
        self._owner = Producer({"test.mock.num.brokers": 1, "log_level": 2})
        (broker,) = self._owner.list_topics(timeout=10).brokers.values()
        self.bootstrap = f"{broker.host}:{broker.port}"


def is_embedded(metadata: ClusterMetadata) -> bool:
    return str(metadata.cluster_id).startswith("mockCluster")


def client_backend(connection: Connection, admin: AdminClient, timeout: float) -> ClientBackend:
    """Wait for a broker, and return the backend that suits it."""
    kind = _EmbeddedBackend if is_embedded(connection.wait_for_metadata(admin, timeout)) else ClientBackend
    return kind(connection, admin, timeout)


def ensure_topic(connection: Connection, topic: str) -> int:
    """Returns the topic's partition count. The broker creates a topic when a client first asks for it."""
    try:
        with connection.open(AdminClient, {"allow.auto.create.topics": True}) as admin:
            return len(admin.list_topics(topic, timeout=10).topics[topic].partitions)
    except KafkaException as exception:
        raise DeliveryError(f"the embedded broker is gone: {error_of(exception).str()}") from None


class _EmbeddedBackend(ClientBackend):
    """Holds a sender back until a worker has caught up, since this broker silently drops old records."""

    reader_properties: Mapping[str, object] = {"fetch.wait.max.ms": 10}
    drops_unread = True

    def __init__(self, connection: Connection, admin: AdminClient, timeout: float) -> None:
        super().__init__(connection, admin, timeout)
        self._unread: deque[tuple[int, int, int]] = deque()  # partition, offset and size
        self._unread_bytes = 0
        self._offsets_reader: Consumer | None = None

    def partition_counts(self, wanted: str) -> dict[str, int]:
        return {wanted: ensure_topic(self._connection, wanted)}

    def before_send(self, size: int, flush: Callback, while_waiting: Callback) -> None:
        self.wait_for_worker(max(_MAX_UNREAD_BYTES - size, 0), flush, while_waiting)
        self._unread_bytes += size

    def on_delivered(self, message: Message) -> None:
        self._unread.append((message.partition() or 0, message.offset() or 0, len(message)))

    def wait_for_worker(self, unread_bytes: int, flush: Callback, while_waiting: Callback) -> None:
        connection, deadline = self._connection, time.monotonic() + self._timeout
        topic, properties = connection.topics.input, {**CONSUMER, "group.id": connection.prefix}
        if self._offsets_reader is None:
            self._offsets_reader = connection.open(Consumer, properties)
        while self._unread_bytes > unread_bytes:
            flush()
            places = [TopicPartition(topic, partition) for partition in {each[0] for each in self._unread}]
            try:
                committed = self._offsets_reader.committed(places, self._timeout)
            except KafkaException as exception:
                raise DeliveryError(f"the embedded broker is gone: {error_of(exception).str()}") from None
            done = {place.partition: place.offset for place in committed}
            if done[self._unread[0][0]] <= self._unread[0][1]:
                if time.monotonic() > deadline:
                    raise DeliveryError(
                        f"no worker has read from {topic} for {self._timeout:g} s, and the embedded broker "
                        "would drop what follows; start `driftknn worker` with the same --bootstrap and "
                        "--prefix"
                    )
                while_waiting()
                time.sleep(0.003)
            while self._unread and done[self._unread[0][0]] > self._unread[0][1]:
                self._unread_bytes -= self._unread.popleft()[2]
                deadline = time.monotonic() + self._timeout

    def close(self) -> None:
        if self._offsets_reader is not None:
            self._offsets_reader.close()
            self._offsets_reader = None
