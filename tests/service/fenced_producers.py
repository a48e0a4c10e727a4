"""Frees producers that have just been fenced, while Kafka's refusals of their records are still arriving.

    python -m tests.service.fenced_producers BOOTSTRAP TOPIC

It runs in a process of its own, since it pins itself to one CPU and, if disposal is unsafe, aborts.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

import psutil
from confluent_kafka import KafkaException, Producer

from driftknn.kafka import disposal
from tests.support.processes import wait_until

PARTITIONS, ROUNDS = 6, 6


def slow_broker_threads():
    """On one CPU, these now give way at once to any thread that they wake."""
    for task in Path("/proc/self/task").iterdir():
        with suppress(OSError):
            if (task / "comm").read_text().startswith("rdk:broker"):
                os.sched_setscheduler(int(task.name), os.SCHED_IDLE, os.sched_param(0))


def fenced(properties, topic):
    def send():
        for partition in range(PARTITIONS):
            producer.produce(topic, b"record", partition=partition)

    producer = Producer(properties)
    producer.list_topics(topic, timeout=30)
    producer.init_transactions(30)
    producer.begin_transaction()
    send()
    producer.flush(30)
    Producer(properties).init_transactions(30)
    slow_broker_threads()
    try:
        send()
        producer.commit_transaction(30)
    except KafkaException:
        return producer
    raise AssertionError("the producer was not fenced")


def main(bootstrap, topic):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    properties = {"bootstrap.servers": bootstrap, "linger.ms": 0, "retry.backoff.ms": 20, "log_level": 0}
    threads = psutil.Process().num_threads()
    for number in range(ROUNDS):
        disposal.close_producer(fenced(properties | {"transactional.id": f"{topic}-{number}"}, topic))
    wait_until(lambda: psutil.Process().num_threads() == threads, what="the producers' threads to end")


if __name__ == "__main__":
    main(*sys.argv[1:])
