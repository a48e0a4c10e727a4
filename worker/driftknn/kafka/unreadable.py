"""Tells the operator of a record batch that cannot be decompressed, and of the offset at which to go on.

librdkafka fetches such a batch again for ever. Skipping it loses its records, so a person must decide.
"""

import logging
import threading
from bisect import bisect_left
from contextlib import closing

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from driftknn.kafka.connection import CONSUMER, STUCK_SECONDS, Connection
from driftknn.kafka.timeouts import no_answer

log = logging.getLogger("driftknn.kafka")

_CODES = (KafkaError._BAD_COMPRESSION, KafkaError._NOT_IMPLEMENTED)

Batch = tuple[str, int, int]
"""A topic, a partition, and the batch's first offset."""


def is_unreadable(message: Message) -> bool:
    return (error := message.error()) is not None and error.code() in _CODES


def describe_unreadable(message: Message) -> str:
    place = f"partition {message.partition()} of {message.topic()}"
    return f"{place} is stuck at offset {message.offset()}, where a record batch cannot be decompressed"


class UnreadableBatches:
    def __init__(self, connection: Connection, group: str, last_step: str) -> None:
        """`last_step` says how to start the workers after the group's offset has been moved."""
        self._connection, self._group, self._last_step = connection, group, last_step
        self._ends: dict[Batch, int | None] = {}
        """None while the end is being looked for."""

    def report(self, message: Message) -> None:
        """Call this for each message that `is_unreadable`. They repeat, and so does the warning."""
        topic, partition, first = batch = (
            message.topic() or "",
            message.partition() or 0,
            message.offset() or 0,
        )
        if batch not in self._ends:
            self._ends[batch] = None
            log.error("%s", describe_unreadable(message))
            threading.Thread(target=self._find_end, args=(batch,), name="unreadable", daemon=True).start()
        elif (end := self._ends.get(batch)) is not None:
            self._connection.warn_throttled(
                describe_unreadable(message),
                f"if no replica has a sound copy, give up the offsets {first} to {end - 1}: stop the "
                f"workers, run `kafka-consumer-groups.sh --bootstrap-server {self._connection.bootstrap} "
                f"--group {self._group} --topic {topic}:{partition} --reset-offsets --to-offset {end} "
                f"--execute`, and {self._last_step}",
            )

    def _find_end(self, batch: Batch) -> None:
        """A fetch from any offset within a batch fails with the batch's first offset, so this bisects."""
        topic, partition, first = batch
        seconds = self._connection.timeout(STUCK_SECONDS)
        properties = {**CONSUMER, "group.id": self._group, "isolation.level": "read_uncommitted"}
        properties |= {"enable.partition.eof": True, "fetch.wait.max.ms": 10}

        def is_past(offset: int) -> bool:
            consumer.assign([TopicPartition(topic, partition, offset)])
            if (message := consumer.poll(seconds)) is None or (message.offset() or 0) < first:
                raise no_answer()
            return message.offset() != first

        try:
            with closing(self._connection.open(Consumer, properties)) as consumer:
                _, high = consumer.get_watermark_offsets(TopicPartition(topic, partition), seconds)
                self._ends[batch] = first + 1 + bisect_left(range(first + 1, high), True, key=is_past)
        except KafkaException:
            del self._ends[batch]  # the next report tries again
