"""Reads a topic up to a known end, outside any consumer group, for commands that have a time limit."""

import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing
from functools import cached_property

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Message, TopicPartition
from confluent_kafka.admin import AdminClient

from driftknn.core.errors import DeliveryError, InputError
from driftknn.core.settings import MIB
from driftknn.kafka.connection import CONSUMER, Connection
from driftknn.kafka.embedded import is_embedded
from driftknn.kafka.end_offsets import end_offsets
from driftknn.kafka.unreadable import describe_unreadable, is_unreadable

Offsets = Mapping[int, int]
"""By partition."""

_PROPERTIES = {
    **CONSUMER,
    "enable.partition.eof": True,
    "fetch.wait.max.ms": 10,
    "fetch.max.bytes": MIB,
    # Retention may delete the oldest records during a scan, which then goes on with those that are left.
    "auto.offset.reset": "earliest",
}


class Scanner(AbstractContextManager["Scanner"]):
    def __init__(self, connection: Connection, timeout: float) -> None:
        """Waits for a broker. `timeout` bounds each wait for Kafka, in seconds."""
        self.connection, self.timeout = connection, timeout
        self.refresh()
        self._consumers = ExitStack()

    def __exit__(self, *_: object) -> None:
        self._consumers.close()

    @cached_property
    def _reader(self) -> Consumer:
        return self._open("read_committed")

    @cached_property
    def _asker(self) -> Consumer:
        """It asks for ends that include open transactions."""
        return self._open("read_uncommitted")

    def _open(self, isolation: str) -> Consumer:
        own = {"group.id": f"{self.connection.prefix}.reader", "isolation.level": isolation}
        return self._consumers.enter_context(closing(self.connection.open(Consumer, _PROPERTIES | own)))

    def refresh(self) -> None:
        """Find out which topics there are."""
        with self.connection.open(AdminClient) as admin:
            metadata = self.connection.wait_for_metadata(admin, self.timeout)
        self.is_embedded = is_embedded(metadata)
        self._counts = {name: len(topic.partitions) for name, topic in metadata.topics.items()}

    def check_readable(self, topic: str) -> None:
        """Raise `InputError` if this user may see the topic but not read it, which only a fetch can tell."""
        if self.has(topic):
            self._reader.assign([TopicPartition(topic, 0, self.ends(topic, [0], stable=True)[0])])
            deadline = time.monotonic() + self.timeout
            while (message := self._reader.poll(0.1)) is not None or time.monotonic() < deadline:
                if message is not None:
                    if (error := message.error()) is None or error.code() == KafkaError._PARTITION_EOF:
                        break
                    self._on_error(topic, error)
            self._reader.unassign()

    def has(self, topic: str) -> bool:
        return bool(self._counts.get(topic))

    def partitions(self, topic: str) -> range:
        if not self.has(topic):
            raise InputError(
                f"the topic {topic} does not exist, or this user may not see it; a worker makes it when it "
                "starts, so check the prefix"
            )
        return range(self._counts[topic])

    def ends(self, topic: str, partitions: Collection[int], *, stable: bool = False) -> dict[int, int]:
        """Where the partitions end. With `stable`, they end before the first transaction that is open."""
        consumer = self._reader if stable else self._asker
        return end_offsets(self.connection, consumer, topic, partitions, self.timeout)

    def scan(self, topic: str, starts: Offsets, ends: Offsets) -> Iterator[Message]:
        """The committed records from each start up to each end. It waits for open transactions among them."""
        left = {partition: end for partition, end in ends.items() if end > starts.get(partition, 0)}
        if not left:
            return
        reader, answered_at = self._reader, time.monotonic()
        self.ends(topic, list(left)[:1], stable=True)  # else the first fetch waits half a second for a leader
        reader.assign([TopicPartition(topic, each, starts.get(each) or OFFSET_BEGINNING) for each in left])
        while left:
            for message in reader.consume(500, 0.01):
                partition, offset, error = message.partition() or 0, message.offset() or 0, message.error()
                if error is not None and error.code() != KafkaError._PARTITION_EOF:
                    if is_unreadable(message):
                        raise DeliveryError(describe_unreadable(message))
                    self._on_error(topic, error)
                elif partition in left:
                    if error is None and offset < left[partition]:
                        yield message
                    if offset + (error is None) >= left[partition]:
                        del left[partition]
                        reader.incremental_unassign([TopicPartition(topic, partition)])
                    answered_at = time.monotonic()
            if time.monotonic() - answered_at > self.timeout:
                raise DeliveryError(
                    f"{topic} could not be read to its end in {self.timeout:g} s. Kafka is down, or a worker "
                    "has died in a transaction, which Kafka will soon abort; try again"
                )

    def _on_error(self, topic: str, error: KafkaError) -> None:
        if error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
            return  # librdkafka requires a group id, but a scanner never joins that group
        self.connection.check_authorized(error, f"read {topic}")
        if error.fatal():
            raise DeliveryError(f"{topic} cannot be read: {error.str()}")
        self.connection.warn_throttled(f"reading {topic}", error.str())
