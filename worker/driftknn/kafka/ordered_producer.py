"""A producer that leaves no gap: once a record has failed, it raises and takes no more."""

import time
from collections.abc import Callable, Mapping
from functools import partial

from confluent_kafka import KafkaError, KafkaException, Message

from driftknn.core.errors import DeliveryError, InputError
from driftknn.kafka import disposal
from driftknn.kafka.connection import PRODUCER, STUCK_SECONDS, Connection, error_of
from driftknn.kafka.first_writes import FirstWrites
from driftknn.kafka.producer import Producer


class OrderedProducer:
    def __init__(
        self,
        connection: Connection,
        timeout: float,
        on_delivered: Callable[[Message], None],
        properties: Mapping[str, object],
    ) -> None:
        """A record fails if Kafka has not confirmed it within `timeout` seconds."""
        self._connection, self._on_delivered = connection, on_delivered
        self._failure: tuple[KafkaError, str] | None = None
        delivery = {"message.timeout.ms": max(int(timeout * 1000), 100), "on_delivery": self._on_delivery}
        self._new_producer = partial(connection.open, Producer, {**PRODUCER, **properties, **delivery})
        self._producer, self._first_writes = self._new_producer(), FirstWrites()
        self._sent_at = time.monotonic()

    def produce(
        self, topic: str, partition: int, key: bytes, value: bytes | None, content_type: str | None = None
    ) -> None:
        """Queue a record. Raises if an earlier one has failed."""
        self._replace_if_cut_off(topic)
        while not self._first_writes.may_produce(topic, partition):
            self.flush()
        headers = {"content-type": content_type} if content_type else None
        while True:
            self._producer.poll(0)
            self._raise_if_failed()
            try:
                self._producer.produce(topic, value, key, partition, headers=headers)  # type: ignore[arg-type]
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
        """Drop whatever is not confirmed yet. Call this only once.

        The producer's threads must end now: one that asked for a token while Python exits would crash it.
        """
        disposal.close_producer(vars(self).pop("_producer"))
        disposal.wait_for_all()

    def _replace_if_cut_off(self, topic: str) -> None:
        """Only a producer with nothing unconfirmed is replaced, as a new one could write a record twice."""
        was_idle = time.monotonic() - self._sent_at > STUCK_SECONDS and not self._producer.flush(0)
        if was_idle and self._connection.is_cut_off(self._producer, topic):
            self._producer, self._first_writes = self._new_producer(), FirstWrites()
        self._sent_at = time.monotonic()

    def _on_delivery(self, error: KafkaError | None, message: Message) -> None:
        if error is None:
            self._on_delivered(message)
        else:
            self._failure = self._failure or (error, message.topic() or "")

    def _raise_if_failed(self) -> None:
        if self._failure is None:
            return
        error, topic = self._failure
        self._producer.purge()
        self._connection.check_authorized(error, f"write to {topic}")
        if error.code() == KafkaError.MSG_SIZE_TOO_LARGE:
            raise InputError(
                f"a message is too large for {topic}: send smaller batches, or raise max.message.bytes"
            )
        raise DeliveryError(f"a message was not delivered to {topic}: {self._connection.redact(error.str())}")
