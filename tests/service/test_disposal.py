"""Clients that have failed end without a crash, and leave no threads behind."""

import gc
import sys
from pathlib import Path

import pytest
from confluent_kafka import KafkaException
from confluent_kafka.admin import NewTopic

from driftknn import Client
from driftknn.kafka import disposal
from driftknn.kafka.producer import Producer
from tests.service.fenced_producers import PARTITIONS
from tests.support.processes import Process, wait_until
from tests.support.topics import done

ROOT = Path(__file__).parents[2]


def test_fenced_producers_are_freed_once(admin, bootstrap, prefix):
    done(admin.create_topics([NewTopic(prefix, PARTITIONS)]))
    notice_double_frees = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    command = (sys.executable, "-m", "tests.service.fenced_producers", bootstrap, prefix)
    with Process(*command, env=notice_double_frees, cwd=ROOT) as process:
        assert process.wait(240) == 0, process.log_tail()


def test_being_fenced_is_a_kafka_error_even_while_deliveries_are_reported(admin, bootstrap, prefix):
    done(admin.create_topics([NewTopic(prefix, 3)]))
    properties = {"bootstrap.servers": bootstrap, "transactional.id": prefix, "retry.backoff.ms": 20}
    callbacks = {"log_level": 0, "error_cb": lambda _: None, "on_delivery": lambda _, message: len(message)}

    def send_until_it_fails(producer):
        for partition in range(3):
            producer.produce(prefix, b"record", partition=partition)
        wait_until(lambda: producer.flush(5) < 0, what="the fatal error")

    for _ in range(4):  # the library's own producer raises SystemError about every other time
        producer = Producer(properties | callbacks)
        producer.init_transactions(30)
        producer.begin_transaction()
        with Producer(properties) as successor:
            successor.init_transactions(30)
        with pytest.raises(KafkaException, match="fenced"):
            send_until_it_fails(producer)
        disposal.close_producer(producer)


def test_a_closed_client_frees_its_producer_without_the_garbage_collector(bootstrap, prefix):
    def producers():
        return {id(each) for each in gc.get_objects() if isinstance(each, Producer)}

    gc.collect()
    before = producers()
    with Client(bootstrap, prefix) as client:
        client.send_batch("s", 0, [[1]])
        (own,) = producers() - before
    assert own not in producers()
