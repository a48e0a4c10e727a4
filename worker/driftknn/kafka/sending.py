"""Put records on the input topic, in order. Each is confirmed, or the sender fails."""

import time
from collections import deque
from collections.abc import Callable

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition, murmur2
from confluent_kafka.admin import AdminClient

from driftknn.core.errors import DeliveryError, InputError
from driftknn.core.settings import MIB, Limits
from driftknn.kafka.connection import CONSUMER, PRODUCER, RECORD_OVERHEAD, Connection, error_of, is_embedded
from driftknn.kafka.first_writes import FirstWrites
from driftknn.kafka.settings import DEFAULT_PARTITIONS
from driftknn.kafka.topics import create_topics, embedded_partitions
from driftknn.wire.encoding import Encoded

EMBEDDED_BACKLOG_BYTES = 2 * MIB
"""The embedded broker keeps 5 MiB a partition and drops the oldest in silence, so a sender stays this close
to the worker. That leaves room for a second sender on the same partition."""


class Sender:
    def __init__(self, connection: Connection, timeout: float, max_message_bytes: int) -> None:
        """Connects, and makes the input topic if no worker has. `timeout` bounds each wait, in seconds."""
        self._connection, self._timeout, self._topic = connection, timeout, connection.topics.input
        self._limits = Limits(max_message_bytes=max_message_bytes)
        self._failure: KafkaError | None = None
        self._unread: deque[tuple[int, int, int]] = deque()  # partition, offset and size
        self._unread_bytes = 0
        self.while_waiting: Callable[[], None] = lambda: None
        """Called now and then while the sender waits for a worker."""
        self._first_writes = FirstWrites()
        with connection.open(AdminClient) as admin:
            # The count is kept even if partitions are added, so that a stream's messages stay in one order.
            self._partitions, embedded = self._find_topic(admin)
        self._watcher = (
            connection.open(Consumer, {**CONSUMER, "group.id": connection.prefix}) if embedded else None
        )
        properties = {
            "message.max.bytes": max_message_bytes + RECORD_OVERHEAD,
            "batch.size": 900_000,
            "queue.buffering.max.kbytes": max(64 * MIB, 2 * max_message_bytes) // 1024,
            "message.timeout.ms": max(int(timeout * 1000), 100),
            "linger.ms": 1,
            "on_delivery": self._on_delivery,
        }
        self._producer = connection.open(Producer, {**PRODUCER, **properties})

    def send(self, record: Encoded) -> None:
        """Queue a record. Raises if an earlier one has failed, since this one would then leave a gap."""
        self._limits.check("max_message_bytes", len(record.value), "bytes in a message")
        if self._watcher:
            self.wait_for_worker(EMBEDDED_BACKLOG_BYTES - len(record.value))
            self._unread_bytes += len(record.value)
        headers = {"content-type": record.content_type} if record.content_type else None
        partition = murmur2(record.key or b"", self._partitions)
        while not self._first_writes.admit(self._topic, partition):
            self.flush()
        while True:
            self._producer.poll(0)
            self._check()
            try:
                self._producer.produce(self._topic, record.value, record.key, partition, headers=headers)  # type: ignore[arg-type]
                return
            except BufferError:
                self._producer.poll(0.05)
            except KafkaException as exception:
                self._failure = error_of(exception)

    def flush(self) -> None:
        """Wait until the broker has confirmed everything."""
        while self._producer.flush(0.2):
            self._check()
        self._check()
        self._first_writes.confirm()

    def wait_for_worker(self, unread_bytes: int = 0) -> None:
        """On the embedded broker, wait until a worker has handled all but so much."""
        deadline = time.monotonic() + self._timeout
        while self._watcher and self._unread_bytes > max(unread_bytes, 0):
            self.flush()
            places = [
                TopicPartition(self._topic, partition) for partition in {each[0] for each in self._unread}
            ]
            try:
                done = {
                    place.partition: place.offset for place in self._watcher.committed(places, self._timeout)
                }
            except KafkaException as exception:
                raise DeliveryError(f"the embedded broker is gone: {error_of(exception).str()}") from None
            if done[self._unread[0][0]] <= self._unread[0][1]:
                if time.monotonic() > deadline:
                    raise DeliveryError(
                        f"no worker has read from {self._topic} for {self._timeout:g} s, and the embedded "
                        "broker would drop what follows; start `driftknn worker` with the same --bootstrap "
                        "and --prefix"
                    )
                self.while_waiting()
                time.sleep(0.003)
            while self._unread and done[self._unread[0][0]] > self._unread[0][1]:
                self._unread_bytes -= self._unread.popleft()[2]
                deadline = time.monotonic() + self._timeout

    def close(self) -> None:
        """Drop whatever is not confirmed yet."""
        self._producer.purge()
        self._producer.flush(0)
        if self._watcher:
            self._watcher.close()
            self._watcher = None

    def _find_topic(self, admin: AdminClient) -> tuple[int, bool]:
        """Returns how many partitions hold streams, and whether the broker is the embedded one."""
        connection, deadline = self._connection, time.monotonic() + self._timeout
        while not is_embedded(metadata := connection.reach_within(admin, self._timeout)):
            counts = {name: len(topic.partitions) for name, topic in metadata.topics.items()}
            # Partitions that were added to the input hold no streams, and the state topic lacks them.
            with_state = counts.get(connection.topics.state)
            if partitions := counts.get(self._topic):
                return min(partitions, with_state or partitions), False
            if time.monotonic() > deadline:
                raise DeliveryError(f"the topic {self._topic} does not exist and could not be made")
            try:
                count, size = with_state or DEFAULT_PARTITIONS, self._limits.max_message_bytes
                create_topics(connection, admin, [self._topic], count, None, size)
            except KafkaException as exception:
                connection.complain(f"making {self._topic}", error_of(exception).str())
            time.sleep(0.1)
        return embedded_partitions(connection, self._topic), True

    def _on_delivery(self, error: KafkaError | None, message: Message) -> None:
        if error is not None:
            self._failure = self._failure or error
        elif self._watcher:
            self._unread.append((message.partition() or 0, message.offset() or 0, len(message)))

    def _check(self) -> None:
        if (failure := self._failure) is None:
            return
        self._producer.purge()
        self._connection.check_allowed(failure, f"write to {self._topic}")
        if failure.code() == KafkaError.MSG_SIZE_TOO_LARGE:
            raise InputError(
                f"a message is too large for {self._topic}: send smaller batches, or raise max.message.bytes"
            )
        raise DeliveryError(
            f"a message was not delivered to {self._topic}: {self._connection.redact(failure.str())}"
        )
