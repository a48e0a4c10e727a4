"""Read the committed records of an output topic, outside any consumer group."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Literal

import orjson
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Message, TopicPartition
from confluent_kafka.admin import AdminClient

from driftknn.core.errors import DeliveryError, InputError
from driftknn.kafka.connection import CONSUMER, STUCK_SECONDS, Connection
from driftknn.kafka.embedded import ClientBackend, client_backend
from driftknn.kafka.end_offsets import end_offsets
from driftknn.kafka.letters import DeadLetter

OutputKind = Literal["predictions", "scores", "dead-letter"]
Record = dict[str, Any]
_MOST_OTHER_STREAMS = 10_000


class Reader(Iterator[Record], AbstractContextManager["Reader"]):
    """An iterator of records as dicts. It holds a connection until it is exhausted or closed."""

    def __init__(
        self,
        connection: Connection,
        kind: OutputKind,
        *,
        stream: str | None = None,
        from_end: bool = False,
        idle_seconds: float | None,
        timeout: float,
    ) -> None:
        """Iteration ends once it has caught up and nothing has come for `idle_seconds`, or never if None."""
        self._connection, self._kind, self._topic = connection, kind, f"{connection.prefix}.{kind}"
        self._stream, self._key = stream, None if stream is None else stream.encode()
        self._idle_seconds, self._timeout = idle_seconds, timeout
        self.other_streams: set[str] = set()
        """Streams whose records were passed over, of which one may be the stream that was meant."""
        self._consumer: Consumer | None = None
        self._answered_at = self._checked_at = time.monotonic()
        with connection.open(AdminClient) as admin:
            backend = client_backend(connection, admin, timeout)
            partitions = self._wait_for_topic(backend)
        properties = {"group.id": f"{connection.prefix}.reader", "enable.partition.eof": True}
        properties |= backend.reader_properties
        self._new_consumer = partial(connection.open, Consumer, {**CONSUMER, **properties})
        self._consumer = self._new_consumer()
        self._ends = self._find_ends(partitions)
        self._reached = dict(self._ends) if from_end else dict.fromkeys(partitions, 0)
        self._assign(self._consumer)

    def __next__(self) -> Record:
        if (record := self._next(self._idle_seconds)) is None:
            self.close()
            raise StopIteration
        return record

    def next_committed(self) -> Record | None:
        """The next record, or None once all that were there at the start have been read. It stays open."""
        return self._next(0)

    def _next(self, idle_seconds: float | None) -> Record | None:
        began = time.monotonic()
        while self._consumer is not None:
            if (record := self.poll(0.02)) is not None:
                return record
            if idle_seconds is None or time.monotonic() - began < idle_seconds:
                continue
            if all(self._reached[partition] >= end for partition, end in self._ends.items()):
                break
            silence = time.monotonic() - max(self._answered_at, began)
            if self._idle_seconds is not None and silence > self._timeout:
                self.close()
                cause = self._connection.last_failure()
                raise DeliveryError(f"{self._topic} could not be read to its end: {cause}")
        return None

    def __exit__(self, *_: object) -> None:
        self.close()

    def poll(self, timeout: float) -> Record | None:
        """The next record, if one comes in about that time."""
        while self._consumer is not None and (message := self._consumer.poll(timeout)) is not None:
            partition, offset, error = message.partition() or 0, message.offset() or 0, message.error()
            if error is not None and error.code() != KafkaError._PARTITION_EOF:
                self._on_error(error)
                return None
            self._answered_at, self._reached[partition] = time.monotonic(), offset + (error is None)
            if error is None and self._kind == "dead-letter":
                if self._stream in (None, (letter := DeadLetter.from_message(message)).stream):
                    return letter.as_record()
                self._note_other(letter.stream)
            elif error is None:
                if self._key in (None, key := message.key()):
                    return self._parse(message)
                self._note_other((key or b"").decode(errors="replace"))
            timeout = 0
        if (
            self._consumer is not None
            and time.monotonic() - max(self._answered_at, self._checked_at) > STUCK_SECONDS
        ):
            if self._connection.is_cut_off(self._consumer, self._topic):
                self.close()
                self._consumer = self._new_consumer()
                self._assign(self._consumer)
            self._checked_at = time.monotonic()
        return None

    def rest(self) -> Iterator[Record]:
        """The unread records that are committed by now. Iteration ends after the last of them."""
        self._ends, self._idle_seconds = self._find_ends(list(self._ends)), 0
        return self

    def close(self) -> None:
        if self._consumer is not None:
            self._consumer.close()
            self._consumer = None

    def _note_other(self, stream: str | None) -> None:
        if stream and len(self.other_streams) < _MOST_OTHER_STREAMS:
            self.other_streams.add(stream)

    def _assign(self, consumer: Consumer) -> None:
        starts = [(partition, offset or OFFSET_BEGINNING) for partition, offset in self._reached.items()]
        consumer.assign([TopicPartition(self._topic, *start) for start in starts])

    def _wait_for_topic(self, backend: ClientBackend) -> list[int]:
        deadline = time.monotonic() + self._timeout
        while not (count := backend.partition_counts(self._topic).get(self._topic)):
            absent = f"the topic {self._topic} does not exist, or this user may not see it"
            if time.monotonic() > deadline:
                raise InputError(f"{absent}; a worker makes it when it starts, so check the prefix")
            self._connection.warn_throttled("waiting for a worker", absent)
            time.sleep(0.2)
        return list(range(count))

    def _find_ends(self, partitions: list[int]) -> dict[int, int]:
        assert self._consumer is not None
        return end_offsets(self._connection, self._consumer, self._topic, partitions, self._timeout)

    def _on_error(self, error: KafkaError) -> None:
        if error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
            return  # librdkafka requires a group id, but a reader never joins that group
        self._connection.check_authorized(error, f"read {self._topic}")
        if error.fatal() or error.code() == KafkaError._AUTO_OFFSET_RESET:
            raise DeliveryError(f"records of {self._topic} were lost before they were read: {error.str()}")
        self._connection.warn_throttled(f"reading {self._topic}", error.str())

    def _parse(self, message: Message) -> Record:
        try:
            record = orjson.loads(message.value() or b"")
        except orjson.JSONDecodeError:
            record = None
        if not isinstance(record, dict) or not {"stream", "predictions"} <= record.keys():
            origin = f"{self._topic}/{message.partition()}/{message.offset()}"
            raise InputError(f"{origin} was not written by a worker")
        return record
