"""Sends records to the input topic, in order. The sender raises if Kafka does not confirm one of them."""

from collections.abc import Callable

from confluent_kafka import Message, murmur2
from confluent_kafka.admin import AdminClient

from driftknn.core.settings import MIB, Limits
from driftknn.kafka.connection import RECORD_OVERHEAD, Connection
from driftknn.kafka.embedded import Callback, client_backend
from driftknn.kafka.ordered_producer import OrderedProducer
from driftknn.kafka.settings import DEFAULT_PARTITIONS
from driftknn.wire.encoding import Encoded


class Sender:
    def __init__(
        self,
        connection: Connection,
        timeout: float,
        max_message_bytes: int,
        on_delivered: Callable[[Message], None] = lambda message: None,
    ) -> None:
        """Connects, and creates the input topic if no worker has. `timeout` bounds each wait, in seconds."""
        self._report = on_delivered
        self._topic, self._limits = connection.topics.input, Limits(max_message_bytes=max_message_bytes)
        self.while_waiting: Callback = lambda: None
        """Called repeatedly while the sender waits for a worker."""
        with connection.open(AdminClient) as admin:
            self._backend = client_backend(connection, admin, timeout)
            # The count is kept even if partitions are added, so that a stream's messages stay in one order.
            self._partitions = self._stream_partitions(connection.topics.state)
        properties = {
            "message.max.bytes": max_message_bytes + RECORD_OVERHEAD,
            "batch.size": 900_000,
            "queue.buffering.max.kbytes": max(64 * MIB, 2 * max_message_bytes) // 1024,
            "linger.ms": 1,
        }
        self._producer = OrderedProducer(connection, timeout, self._on_delivered, properties)

    def send(self, record: Encoded) -> None:
        """Queue a record. Raises if an earlier one has failed, since this one would then leave a gap."""
        self._limits.check("max_message_bytes", len(record.value), "bytes in a message")
        self._backend.before_send(len(record.value), self.flush, self.while_waiting)
        self._producer.produce(self._topic, murmur2(record.key, self._partitions), *record)

    def flush(self) -> None:
        """Wait until the broker has confirmed everything."""
        self._producer.flush()

    def wait_for_worker(self) -> None:
        """Wait until a worker has handled everything, if the broker is one that drops unread records."""
        self._backend.wait_for_worker(0, self.flush, self.while_waiting)

    def close(self) -> None:
        """Drop whatever is not confirmed yet."""
        self._producer.close()
        self._backend.close()

    def _on_delivered(self, message: Message) -> None:
        self._backend.on_delivered(message)
        self._report(message)

    def _stream_partitions(self, state_topic: str) -> int:
        """Create the input topic if it is missing. Returns how many of its partitions hold streams."""
        # Partitions that were added to the input hold no streams, and the state topic lacks them.
        with_state = self._backend.partition_counts(self._topic).get(state_topic)
        count = self._backend.create_if_missing(
            self._topic, with_state or DEFAULT_PARTITIONS, self._limits.max_message_bytes
        )
        return min(count, with_state or count)
