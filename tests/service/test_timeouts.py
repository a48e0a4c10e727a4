"""A call to Kafka ends in time, and holds on to no client."""

import gc
import threading
import weakref

import pytest
from confluent_kafka import KafkaError, KafkaException

from driftknn.kafka.timeouts import Call
from tests.support.processes import wait_until


class Client:
    def fail(self):
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT))


def test_a_call_that_hangs_is_a_fatal_error():
    release = threading.Event()
    with pytest.raises(KafkaException) as raised:
        Call(release.wait).wait(0.01)
    release.set()
    assert raised.value.args[0].fatal()


def test_a_client_whose_call_failed_is_freed_without_the_garbage_collector():
    client = Client()
    alive = weakref.ref(client)
    gc.disable()
    try:
        with pytest.raises(KafkaException):
            Call(client.fail).wait(30)
        del client
        assert wait_until(lambda: alive() is None, 5)
    finally:
        gc.enable()
