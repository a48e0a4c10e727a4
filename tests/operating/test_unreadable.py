import logging
import socket
import struct
from contextlib import closing

from confluent_kafka import Consumer, TopicPartition

from driftknn.kafka.connection import Connection
from driftknn.kafka.embedded import EmbeddedBroker
from driftknn.kafka.settings import KafkaSettings
from driftknn.kafka.unreadable import UnreadableBatches, is_unreadable
from tests.support import topics
from tests.support.processes import wait_until


def produce_damaged_batch(bootstrap, records):
    """A Produce request of version 3 for t/0, whose batch claims gzip. Real Kafka would refuse it."""
    body = struct.pack(">hiqqqhii", 1, records - 1, 0, 0, -1, -1, -1, records) + b"damaged" * 20
    batch = struct.pack(">qiibI", 0, len(body) + 9, 0, 2, 0) + body
    request = struct.pack(">hhihhhiihciii", 0, 3, 1, -1, -1, 1, 1000, 1, 1, b"t", 1, 0, len(batch)) + batch
    host, port = bootstrap.split(":")
    with socket.create_connection((host, int(port))) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        connection.recv(1000)


def test_the_log_names_the_batch_and_the_offset_after_it(caplog):
    broker = EmbeddedBroker()
    topics.produce(broker.bootstrap, "t", [(None, b"sound", None)], 0)
    for records in (5, 2):
        produce_damaged_batch(broker.bootstrap, records)
    connection = Connection(KafkaSettings(bootstrap=broker.bootstrap))
    batches = UnreadableBatches(connection, "g", "start them again")

    def is_explained():
        if (message := consumer.poll(0.1)) is not None and is_unreadable(message):
            batches.report(message)
        return "--to-offset" in caplog.text

    with caplog.at_level(logging.WARNING), closing(connection.open(Consumer, {"group.id": "g"})) as consumer:
        consumer.assign([TopicPartition("t", 0, 0)])
        wait_until(is_explained)
    assert "partition 0 of t is stuck at offset 1" in caplog.text
    assert "offsets 1 to 5" in caplog.text
    assert "--group g --topic t:0 --reset-offsets --to-offset 6 --execute" in caplog.text
