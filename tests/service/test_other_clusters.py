"""Clusters unlike the shared broker: managed, making topics unasked, or slow to ready a partition."""

import itertools
import json
import threading
import time
from pathlib import Path

import psutil
import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import ConfigResource, NewTopic, ResourceType

from driftknn import Client
from tests.support import topics
from tests.support.kafka import Cluster
from tests.support.proxy import DESCRIBE_CONFIGS, METADATA, PRODUCE, unchanged
from tests.support.topics import done
from tests.support.workload import traffic, undisturbed

RECORDS = list(itertools.islice(traffic("plain", 0), 18))
POLICY = Path(__file__).parents[1] / "support" / "ManagedTopicPolicy.java"


@pytest.fixture(scope="module")
def running():
    properties = {"create.topic.policy.class.name": POLICY.stem, "auto.create.topics.enable": "true"}
    with Cluster(properties=properties, proxied=True, plugins=[POLICY]) as cluster:
        yield cluster


@pytest.fixture
def bootstrap(running):
    return running.bootstrap


@pytest.fixture
def proxy(running):
    yield running.proxy
    running.proxy.round_trip, running.proxy.on_request, running.proxy.on_response = 0, unchanged, unchanged


def setting(admin, topic, name):
    (config,) = done(admin.describe_configs([ConfigResource(ResourceType.TOPIC, topic)]))
    return config[name].value


def assert_serves(bootstrap, prefix, records=RECORDS):
    topics.send(bootstrap, prefix, records)
    topics.wait_until_handled(bootstrap, prefix)
    assert topics.published(bootstrap, prefix) == undisturbed(RECORDS)


@pytest.mark.parametrize(
    ("service", "segment", "message"), [("cloud", 50 << 20, 16_793_600), ("serverless", 1 << 30, 8 << 20)]
)
def test_topics_get_the_best_settings_that_a_service_allows(
    admin, bootstrap, start_worker, service, segment, message
):
    topics.send(bootstrap, service, RECORDS[:3])  # so a client makes the input
    start_worker(prefix=service)
    assert_serves(bootstrap, service, RECORDS[3:])
    assert setting(admin, f"{service}.state", "cleanup.policy") == "compact"
    assert setting(admin, f"{service}.state", "segment.bytes") == str(segment)
    for name in ("input", "predictions"):
        assert setting(admin, f"{service}.{name}", "max.message.bytes") == str(message)


def test_a_broker_may_hide_its_topics_settings(bootstrap, prefix, proxy, start_worker):
    def hide(api_key, frame):
        for name in (b"segment.bytes", b"max.message.bytes", b"cleanup.policy"):
            frame = frame.replace(name, name.upper()) if api_key == DESCRIBE_CONFIGS else frame
        return frame

    proxy.on_response = hide
    assert "does not show the cleanup.policy" in start_worker().log()
    assert_serves(bootstrap, prefix)


def test_a_deleted_state_topic_is_not_left_to_the_broker_to_make(admin, bootstrap, prefix, start_worker):
    worker, state = start_worker(), f"{prefix}.state"
    topics.send(bootstrap, prefix, RECORDS[:6])
    topics.wait_until_handled(bootstrap, prefix)
    process = psutil.Process(worker.pid)
    threads, descriptors = process.num_threads(), process.num_fds()
    for count, record in enumerate(RECORDS[6:9], 1):
        topics.delete(admin, state)
        topics.send(bootstrap, prefix, [record])
        worker.wait_until(lambda: worker.metric("driftknn_topics_replaced_total") == count)  # noqa: B023
    assert_serves(bootstrap, prefix, RECORDS[9:])
    assert setting(admin, state, "cleanup.policy") == "compact"
    worker.wait_until(lambda: process.num_threads() <= threads + 2 and process.num_fds() <= descriptors + 2)


class TestAFirstWriteThatComesBeforeItsPartitionIsReady:
    """The proxy has the broker refuse one request, as it does just after a topic is made (KAFKA-15591)."""

    @pytest.fixture
    def refuse_first(self, proxy):
        def install(topic):
            name, refused = topic.encode(), []

            def on_request(api_key, frame):
                if api_key == PRODUCE and name in frame and not refused:
                    refused.append(frame)
                    return frame.replace(name, name.upper(), 1)
                return frame

            proxy.on_request, proxy.on_response = (
                on_request,
                lambda _, frame: frame.replace(name.upper(), name),
            )
            proxy.round_trip = 0.02  # so that a second request is under way before the first is answered
            return refused

        return install

    def test_is_lost_by_a_plain_idempotent_producer(self, admin, bootstrap, prefix, refuse_first):
        done(admin.create_topics([NewTopic(prefix, 1)]))
        refuse_first(prefix)
        errors, properties = [], {"enable.idempotence": True, "batch.num.messages": 1}
        producer = Producer({"bootstrap.servers": bootstrap, **properties, **topics.QUIET})
        for value in (b"1", b"2", b"3"):
            producer.produce(prefix, value, on_delivery=lambda error, _: errors.append(error))
        producer.flush(30)
        assert errors == [None] * 3
        assert [message.value() for message in topics.read(bootstrap, prefix)] == [b"2", b"3"]

    def test_is_kept_by_a_client(self, bootstrap, prefix, refuse_first):
        refused = refuse_first(f"{prefix}.input")
        with Client(bootstrap, prefix, kafka={"batch.num.messages": 1}) as client:
            for batch in range(3):
                client.send_batch("s", batch, [[1]])
        assert refused
        assert [json.loads(each.value())["batch"] for each in topics.read(bootstrap, f"{prefix}.input")] == [
            0,
            1,
            2,
        ]

    def test_is_kept_by_a_worker(self, bootstrap, prefix, refuse_first, start_worker):
        refused = refuse_first(f"{prefix}.state")
        options = ("--partitions", 1, "-X", "batch.num.messages=1")
        assert start_worker(*options).terminate() == 0
        assert refused
        keys = {message.key() for message in topics.read(bootstrap, f"{prefix}.state")}
        assert keys == {b"placement/0/", b"options/0/", b"checkpoint"}


def without_brokers(frame):
    """A Metadata response that lists one broker with no rack, as it would be if it listed none."""
    start = 13  # after the length, the correlation id, the header's tags and the throttle time
    end = start + 1 + 4 + frame[start + 5] + 4 + 1 + 1  # the count, id, host, port, rack and tags
    body = frame[4:start] + b"\x01" + frame[end:]
    return len(body).to_bytes(4) + body


def test_a_client_that_is_left_with_no_brokers_reconnects(
    bootstrap, prefix, proxy, start_worker, monkeypatch
):
    for module in ("ordered_producer", "reading"):
        monkeypatch.setattr(f"driftknn.kafka.{module}.STUCK_SECONDS", 1)
    start_worker()
    starting, emptied = threading.Event(), []

    def on_response(api_key, frame):
        if api_key == METADATA and starting.is_set():
            emptied.append(frame)
            return without_brokers(frame)
        return frame

    proxy.on_response = on_response
    # librdkafka usually bootstraps again by itself. Turning that off stands for the times when it does not.
    often = {"topic.metadata.refresh.interval.ms": 200, "metadata.recovery.strategy": "none"}
    with (
        Client(bootstrap, prefix, kafka=often, timeout=15) as client,
        client.predictions("s", timeout=20) as records,
    ):
        client.send_batch("s", 0, [[1], [9]], labels=["low", "high"])
        client.configure("s", k=1)
        client.send_batch("s", 1, [[8]])
        client.flush()
        assert next(records)["predictions"] == ["high"]
        starting.set()
        time.sleep(2)
        starting.clear()
        assert len(emptied) >= 2
        client.send_batch("s", 2, [[2]])
        client.flush()
        assert next(records)["predictions"] == ["low"]
