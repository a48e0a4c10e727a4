"""Rebalances that go astray in the Kafka client, on real Kafka."""

import threading
import time
from contextlib import ExitStack, closing
from unittest.mock import Mock

import pytest
from confluent_kafka import Consumer
from confluent_kafka.admin import NewPartitions, NewTopic

from driftknn.kafka.admin import TopicInfo
from driftknn.kafka.connection import Connection
from driftknn.kafka.settings import KafkaSettings
from driftknn.kafka.topics import TopicLayout
from driftknn.service.consumer_loop import ConsumerLoop
from driftknn.service.monitoring.health import Health
from tests.support import topics
from tests.support.processes import wait_until


class Group:
    """A `ConsumerLoop` whose restores never end, and plain consumers, on a topic with two partitions."""

    def __init__(self, bootstrap, prefix, stack):
        settings = KafkaSettings(bootstrap=bootstrap, prefix=prefix)
        self._connection = Connection(settings, {"topic.metadata.refresh.interval.ms": 200})
        self._stack, self._health, self._others, self._restoring = stack, Health(), [], None
        self._admin, self._topic = topics.admin_of(bootstrap), self._connection.topics.input
        self._admin.create_topics([NewTopic(self._topic, 2)])[self._topic].result()

    def add_member(self, kind=ConsumerLoop):
        layout = TopicLayout(self._connection.topics, {self._topic: TopicInfo(None, 2)}, {})
        member = kind(
            self._connection, Mock(layout=layout, poll=lambda: None), Mock(), self, self._health, Mock()
        )
        return self._stack.enter_context(closing(member))

    def serve(self, member):
        thread = threading.Thread(target=member.run)
        thread.start()
        self._stack.callback(thread.join)
        self._stack.callback(self._health.stopping.set)
        return thread

    def restore(self, consumer, partitions):
        self._restoring = partitions
        return (time.sleep(0.01) for _ in iter(int, 1))

    def join(self, name):
        """Partitions are assigned in the order of the client ids. The `ConsumerLoop` has "driftknn"."""
        properties = {"group.id": self._connection.prefix, "client.id": name, "heartbeat.interval.ms": 100}
        properties["partition.assignment.strategy"] = "range"
        self._others.append(self._stack.enter_context(closing(self._connection.open(Consumer, properties))))
        self._others[-1].subscribe([self._topic])

    def add_partition(self):
        self._admin.create_partitions([NewPartitions(self._topic, 3)])[self._topic].result()

    def wait_for_state(self, size, state):
        def reached():
            (found,) = self._admin.describe_consumer_groups([self._connection.prefix]).values()
            group = None if found.exception() else found.result()
            return group and (len(group.members), group.state.name) == (size, state)

        wait_until(reached, what=f"{size} members, {state}")

    def wait_for_assignments(self, *wanted):
        """`wanted` has the partitions of each plain consumer, and then those of the `ConsumerLoop`."""

        def reached():
            for other in self._others:
                other.poll(0.02)
            assignments = [[place.partition for place in other.assignment()] for other in self._others]
            return (*assignments, self._restoring) == wanted

        wait_until(reached, 30, f"the assignments {wanted}")


@pytest.fixture
def group(bootstrap, prefix):
    with ExitStack() as stack:
        yield Group(bootstrap, prefix, stack)


def test_an_assignment_that_comes_without_a_revocation_replaces_the_last(group):
    member = group.add_member()
    group.wait_for_state(1, "STABLE")
    group.join("a")
    group.wait_for_state(2, "PREPARING_REBALANCING")
    group.add_partition()  # the client rejoins by itself, with its first assignment still unpolled
    group.wait_for_assignments([0, 1], None)
    group.serve(member)
    group.wait_for_assignments([0, 1], [2])
    group.join("b")
    group.wait_for_assignments([0], [1], [2])


def test_a_consumer_that_holds_up_its_group_is_replaced(group, monkeypatch, caplog):
    class Stuck(ConsumerLoop):
        def _on_revoke(self, consumer, places):
            consumer.assign([])  # where the client waits for `unassign`

    monkeypatch.setattr("driftknn.service.consumer_loop.STUCK_SECONDS", 2)
    member = group.add_member(Stuck)
    thread = group.serve(member)
    group.wait_for_assignments([0, 1])
    group.join("a")
    thread.join(30)
    assert not thread.is_alive()
    assert "stuck in wait-unassign-call" in caplog.text
    member.close()
    group.wait_for_assignments([0, 1], [0, 1])
