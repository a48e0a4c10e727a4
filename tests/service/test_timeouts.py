"""A call to Kafka ends in time, delays no other call, and does not keep its client alive."""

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


def test_a_call_that_hangs_is_a_fatal_error_and_blocks_no_later_call():
    release = threading.Event()
    calls = [Call(release.wait) for _ in range(20)]
    for call in calls:
        with pytest.raises(KafkaException) as raised:
            call.wait(0.001)
        assert call.hung
        assert raised.value.args[0].fatal()
    Call(release.set).wait(30)


def test_calls_that_follow_one_another_start_no_more_threads():
    Call(int).wait(30)
    before = set(threading.enumerate())
    for _ in range(200):
        Call(int).wait(30)
    assert not [thread for thread in set(threading.enumerate()) - before if thread.name == "kafka-call"]


@pytest.mark.parametrize("awaited", [True, False])
def test_a_client_whose_call_failed_is_freed_without_the_garbage_collector(awaited):
    client = Client()
    alive = weakref.ref(client)
    gc.disable()
    try:
        if awaited:
            with pytest.raises(KafkaException):
                Call(client.fail).wait(30)
        else:
            Call(client.fail)
        del client
        assert wait_until(lambda: alive() is None, 5)
    finally:
        gc.enable()
