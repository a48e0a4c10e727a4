"""Where a topic's partitions end, for readers that have a time limit."""

import time
from collections.abc import Iterable

from confluent_kafka import Consumer, KafkaException, TopicPartition

from driftknn.core.errors import DeliveryError
from driftknn.kafka.connection import Connection, error_of


def end_offsets(
    connection: Connection, consumer: Consumer, topic: str, partitions: Iterable[int], timeout: float
) -> dict[int, int]:
    ends, deadline = dict[int, int](), time.monotonic() + timeout
    for partition in partitions:
        while partition not in ends:
            try:
                _, ends[partition] = consumer.get_watermark_offsets(TopicPartition(topic, partition), timeout)
            except KafkaException as exception:  # a new partition has no leader at first
                connection.check_authorized(error := error_of(exception), f"read {topic}")
                if time.monotonic() > deadline:
                    raise DeliveryError(f"{topic} cannot be read: {error.str()}") from None
                time.sleep(0.1)
    return ends
