"""Reads the latest records of a topic, outside any group, so that it changes nothing."""

import time
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, Consumer, KafkaError, Message, TopicPartition

from driftknn.kafka.connection import CONSUMER, Connection
from driftknn.service.sources.errors import SourceBlocked
from driftknn.service.sources.survey import offsets_at, places_of


def sample(connection: Connection, topic: str, count: int, seconds: float) -> list[Message]:
    """About `count` records, shared among the partitions. Raises `SourceBlocked` or KafkaException."""
    properties = {"group.id": f"{connection.prefix}.reader", "enable.partition.eof": True}
    properties |= {"fetch.wait.max.ms": 10, "auto.offset.reset": "earliest"}
    with closing(connection.open(Consumer, {**CONSUMER, **properties})) as consumer:
        places = places_of(connection, consumer, [topic])
        firsts = offsets_at(connection, consumer, places, OFFSET_BEGINNING)
        ends = offsets_at(connection, consumer, places, OFFSET_END)
        ends = {place: end for place, end in ends.items() if end > firsts.get(place, end)}
        share = count // max(len(ends), 1) + 1
        consumer.assign([TopicPartition(*at, max(end - share, firsts[at])) for at, end in ends.items()])
        unfinished = {place.partition: end for place, end in ends.items()}
        messages, deadline = [], time.monotonic() + connection.timeout(seconds)
        while unfinished and time.monotonic() < deadline:
            for message in consumer.consume(count, 0.05):
                error, partition = message.error(), message.partition() or 0
                if error is None and (message.offset() or 0) < unfinished.get(partition, 0):
                    messages.append(message)
                elif error is None or error.code() == KafkaError._PARTITION_EOF:
                    unfinished.pop(partition, None)
                elif error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                    raise SourceBlocked(f"this user may not read the topic {topic}; see docs/security.md")
        return messages
