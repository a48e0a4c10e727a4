"""Reads the state topic, and asks where partitions begin and end."""

import time
from collections.abc import Collection
from concurrent import futures
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from driftknn.core.settings import MIB
from driftknn.kafka import disposal
from driftknn.kafka.connection import CONSUMER, STUCK_SECONDS, Connection, error_in
from driftknn.kafka.timeouts import Steps, no_answer
from driftknn.wire.state.partition import PartitionState

EARLIEST, LATEST = OffsetSpec.earliest(), OffsetSpec.latest()  # type: ignore[no-untyped-call]
_READER = {
    **CONSUMER,
    "enable.partition.eof": True,
    "fetch.wait.max.ms": 20,
    "fetch.max.bytes": 4 * MIB,  # state records are compressed already, so a fetch hardly grows in memory
}


class StateReader:
    """Use a new one for each attempt at a restore, since an old client keeps asking former leaders."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._topic = connection, connection.topics.state
        self._consumer = connection.open(Consumer, {**_READER, "group.id": connection.prefix})
        self._admin = connection.open(AdminClient)
        self._requests: list[futures.Future[Any]] = []

    def close(self) -> None:
        disposal.close_admin(self._admin, self._requests)
        self._consumer.close()

    def offsets(self, topic: str, partitions: Collection[int], spec: OffsetSpec) -> Steps[dict[int, int]]:
        """Includes open transactions, since committed state may lie after the last stable offset."""
        # The metadata comes first, since `list_offsets` often times out on a client that has yet to connect,
        # and can crash the process if asked for a partition that does not exist.
        known = self._admin.list_topics(topic, timeout=self._connection.timeout(2)).topics[topic].partitions
        if lacking := [each for each in partitions if each not in known or known[each].leader < 0]:
            hint = f"the partitions {lacking} of {topic} have no leader, or do not exist"
            raise KafkaException(KafkaError(KafkaError._UNKNOWN_PARTITION, hint))
        answers = self._admin.list_offsets(
            {TopicPartition(topic, partition): spec for partition in partitions},
            isolation_level=IsolationLevel.READ_UNCOMMITTED,
            request_timeout=self._connection.timeout(2),
        )
        self._requests = list(answers.values())
        deadline = time.monotonic() + self._connection.timeout(3)  # a missing topic would block forever
        while futures.wait(self._requests, 0.02).not_done:
            if time.monotonic() > deadline:
                raise no_answer()
            yield
        for answer in answers.values():
            if (error := error_in(answer)) is not None:
                raise KafkaException(error)
        return {place.partition: answer.result().offset for place, answer in answers.items()}

    def read(
        self, partitions: Collection[int], prefixes: tuple[bytes, ...] = (b"",)
    ) -> Steps[dict[int, PartitionState]]:
        """The last value of each key with one of these prefixes, up to each partition's end."""
        records: dict[int, dict[bytes, bytes]] = {partition: {} for partition in partitions}
        ends = (yield from self.offsets(self._topic, partitions, LATEST)) if partitions else {}
        if ends := {partition: end for partition, end in ends.items() if end}:
            # Without this, the first fetch would wait half a second for a leader.
            self._consumer.list_topics(self._topic, timeout=self._connection.timeout(2))
            self._consumer.assign([TopicPartition(self._topic, each, OFFSET_BEGINNING) for each in ends])
        answered_at = time.monotonic()
        while ends:
            for message in self._consumer.consume(2000, 0.02):
                partition, key, value = message.partition() or 0, message.key() or b"", message.value()
                answered_at = time.monotonic()
                if (error := message.error()) is not None:
                    if error.code() != KafkaError._PARTITION_EOF:
                        raise KafkaException(error)
                    if (message.offset() or 0) >= ends.get(partition, 0):
                        ends.pop(partition, None)
                elif partition not in records or not key.startswith(prefixes):
                    continue
                elif value is None:
                    records[partition].pop(key, None)
                else:
                    records[partition][key] = value
            if time.monotonic() - answered_at > self._connection.timeout(3 * STUCK_SECONDS):
                hint = f"{self._topic} cannot be read to its end; is a transaction hanging?"
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT, hint))
            yield
        return {partition: PartitionState(partition, found) for partition, found in records.items()}
