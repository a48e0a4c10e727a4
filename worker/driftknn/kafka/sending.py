"""Sends records to the input topic, in order. The sender raises if Kafka does not confirm one of them."""

import time
from functools import partial

from confluent_kafka import KafkaError, KafkaException, Message, Producer, murmur2
from confluent_kafka.admin import AdminClient

from driftknn.core.errors import DeliveryError, InputError
from driftknn.core.settings import MIB, Limits
from driftknn.kafka.connection import PRODUCER, RECORD_OVERHEAD, STUCK_SECONDS, Connection, error_of
from driftknn.kafka.embedded import Callback, client_backend
from driftknn.kafka.first_writes import FirstWrites
from driftknn.kafka.settings import DEFAULT_PARTITIONS
from driftknn.kafka.topics import create_topics
from driftknn.wire.encoding import Encoded


class Sender:
    def __init__(self, connection: Connection, timeout: float, max_message_bytes: int) -> None:
        """Connects, and creates the input topic if no worker has. `timeout` bounds each wait, in seconds."""
        self._connection, self._timeout, self._topic = connection, timeout, connection.topics.input
        self._limits = Limits(max_message_bytes=max_message_bytes)
        self._failure: KafkaError | None = None
        self.while_waiting: Callback = lambda: None
        """Called repeatedly while the sender waits for a worker."""
        self._first_writes = FirstWrites()
        with connection.open(AdminClient) as admin:
            self._backend = client_backend(connection, admin, timeout)
            # The count is kept even if partitions are added, so that a stream's messages stay in one order.
            self._partitions = self._ensure_topic(admin)
        properties = {
            "message.max.bytes": max_message_bytes + RECORD_OVERHEAD,
            "batch.size": 900_000,
            "queue.buffering.max.kbytes": max(64 * MIB, 2 * max_message_bytes) // 1024,
            "message.timeout.ms": max(int(timeout * 1000), 100),
            "linger.ms": 1,
            "on_delivery": self._on_delivery,
        }
        self._new_producer = partial(connection.open, Producer, {**PRODUCER, **properties})
        self._producer, self._sent_at = self._new_producer(), time.monotonic()

    def send(self, record: Encoded) -> None:
        """Queue a record. Raises if an earlier one has failed, since this one would then leave a gap."""
        self._limits.check("max_message_bytes", len(record.value), "bytes in a message")
        # Only a producer with nothing unconfirmed is replaced, since a new one could write a record twice.
        was_idle = time.monotonic() - self._sent_at > STUCK_SECONDS and not self._producer.flush(0)
        if was_idle and self._connection.is_cut_off(self._producer, self._topic):
            self._producer, self._first_writes = self._new_producer(), FirstWrites()
        self._sent_at = time.monotonic()
        self._backend.before_send(len(record.value), self.flush, self.while_waiting)
        headers = {"content-type": record.content_type} if record.content_type else None
        partition = murmur2(record.key or b"", self._partitions)
        while not self._first_writes.may_produce(self._topic, partition):
            self.flush()
        while True:
            self._producer.poll(0)
            self._raise_if_failed()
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
            self._raise_if_failed()
        self._raise_if_failed()
        self._first_writes.confirm()

    def wait_for_worker(self) -> None:
        """Wait until a worker has handled everything, if the broker is one that drops unread records."""
        self._backend.wait_for_worker(0, self.flush, self.while_waiting)

    def close(self) -> None:
        """Drop whatever is not confirmed yet."""
        self._producer.purge()
        self._producer.flush(0)
        self._backend.close()

    def _ensure_topic(self, admin: AdminClient) -> int:
        """Create the input topic if it is missing. Returns how many of its partitions hold streams."""
        connection, deadline = self._connection, time.monotonic() + self._timeout
        while True:
            counts = self._backend.partition_counts(self._topic)
            # Partitions that were added to the input hold no streams, and the state topic lacks them.
            with_state = counts.get(connection.topics.state)
            if partitions := counts.get(self._topic):
                return min(partitions, with_state or partitions)
            if time.monotonic() > deadline:
                raise DeliveryError(f"the topic {self._topic} does not exist and could not be made")
            try:
                count, size = with_state or DEFAULT_PARTITIONS, self._limits.max_message_bytes
                create_topics(connection, admin, [self._topic], count, None, size)
            except KafkaException as exception:
                connection.warn_throttled(f"creating {self._topic}", error_of(exception).str())
            time.sleep(0.1)

    def _on_delivery(self, error: KafkaError | None, message: Message) -> None:
        if error is not None:
            self._failure = self._failure or error
        else:
            self._backend.on_delivered(message)

    def _raise_if_failed(self) -> None:
        if (failure := self._failure) is None:
            return
        self._producer.purge()
        self._connection.check_authorized(failure, f"write to {self._topic}")
        if failure.code() == KafkaError.MSG_SIZE_TOO_LARGE:
            raise InputError(
                f"a message is too large for {self._topic}: send smaller batches, or raise max.message.bytes"
            )
        cause = self._connection.redact(failure.str())
        raise DeliveryError(f"a message was not delivered to {self._topic}: {cause}")
