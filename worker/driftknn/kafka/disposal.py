"""Closes Kafka clients safely. Left to Python's reference counts, they leak threads or crash the process.

Each is closed in a thread of its own, since librdkafka may wait for a broker that is gone.
"""

import threading
from collections.abc import Callable, Collection
from concurrent import futures
from contextlib import suppress
from typing import Any

from confluent_kafka import KafkaException, Producer
from confluent_kafka.admin import AdminClient

_THREAD_NAME = "kafka-disposal"
_WAIT_SECONDS = 3


def close_producer(producer: Producer) -> None:
    """Release a transactional producer once no record is outstanding. Do not use it again.

    librdkafka 2.16 frees a failed transaction's error text when the producer is destroyed, and frees it again
    if a broker's refusal of a record arrives after that. One `purge` does not wait for those refusals.
    """
    _in_background(lambda: _drain(producer))


def close_hung_producer(producer: Producer, topic: str) -> None:
    """Release a producer whose call never returned. A new producer must have fenced it already.

    A call that waits for a coordinator which has gone ends only with a fatal error. So the producer is given
    a record, which Kafka refuses since the producer is fenced.
    """

    def end() -> None:
        with suppress(KafkaException, BufferError):
            producer.produce(topic, partition=0)
            producer.flush(_WAIT_SECONDS)
        _drain(producer)

    _in_background(end)


def close_admin(admin: AdminClient, requests: Collection[futures.Future[Any]]) -> None:
    """Close an admin client, if possible after its requests have ended.

    Otherwise a failed request's traceback keeps it alive, or has its own thread destroy it, which aborts.
    """

    def end() -> None:
        with admin:
            futures.wait(requests, _WAIT_SECONDS)

    _in_background(end)


def wait_for_all() -> None:
    """Wait for the clients that are being closed. Call this before the process exits."""
    for thread in threading.enumerate():
        if thread.name == _THREAD_NAME:
            thread.join(_WAIT_SECONDS)


def _in_background(end: Callable[[], None]) -> None:
    threading.Thread(target=end, name=_THREAD_NAME, daemon=True).start()


def _drain(producer: Producer) -> None:
    while True:
        producer.purge()
        with suppress(KafkaException):  # its fatal error
            producer.poll(0.005)
        if len(producer) == 0:
            return
