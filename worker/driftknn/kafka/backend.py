"""What a sender or a reader does differently on different brokers. `embedded.client_backend` chooses."""

from collections.abc import Callable, Mapping

from confluent_kafka import Message
from confluent_kafka.admin import AdminClient

from driftknn.kafka.connection import Connection

Callback = Callable[[], None]


class ClientBackend:
    """Real Kafka. It keeps unread records, so a sender never has to wait for the workers."""

    reader_properties: Mapping[str, object] = {}

    def __init__(self, connection: Connection, admin: AdminClient, timeout: float) -> None:
        self._connection, self._admin, self._timeout = connection, admin, timeout

    def partition_counts(self, wanted: str) -> dict[str, int]:
        """By topic. The topic `wanted` is included if it exists. The admin client must still be open."""
        metadata = self._connection.wait_for_metadata(self._admin, self._timeout)
        return {name: len(topic.partitions) for name, topic in metadata.topics.items()}

    def before_send(self, size: int, flush: Callback, while_waiting: Callback) -> None:
        """Wait until the input topic has room for a record of this size."""

    def on_delivered(self, message: Message) -> None:
        """Called for each record that the broker has confirmed."""

    def wait_for_worker(self, unread_bytes: int, flush: Callback, while_waiting: Callback) -> None:
        """Wait until no more than `unread_bytes` of the sent records could still be dropped unread."""

    def close(self) -> None:
        """Close the clients that the backend has opened."""
