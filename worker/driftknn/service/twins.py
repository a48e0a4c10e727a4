"""Finds another running worker with this one's instance id. The two would fence each other for good.

Each worker signs the offsets that it commits. A predecessor cannot commit once this worker has started its
producer, so a new signature with this worker's id, from another process, proves that a twin is running.
The one that started later gives way, so that a mistaken start does not end the worker that was serving.
"""

import logging
import threading
import time
from contextlib import closing

from confluent_kafka import Consumer, KafkaException, TopicPartition

from driftknn.core.errors import InputError
from driftknn.kafka.connection import CONSUMER, STUCK_SECONDS, Connection, error_of
from driftknn.service.monitoring.health import Health
from driftknn.service.topic_keeper import TopicKeeper

log = logging.getLogger("driftknn.worker")

_LOOK_SECONDS = 2


def _now() -> str:
    """As text that sorts as the times do."""
    return f"{time.time_ns():020}"


class Identity:
    """Tells this process from any other with the same instance id."""

    def __init__(self, instance_id: str) -> None:
        self.instance_id = instance_id
        self._started = _now()

    def signature(self) -> str:
        return f"{self.instance_id} {self._started} {_now()}"

    def is_of_older_twin(self, signature: str) -> bool:
        """The commit's own time counts too, since a broker that is starting can answer with old offsets."""
        match signature.split(" "):
            case [self.instance_id, started, committed]:
                return started < self._started < committed
        return False


class TwinWatch:
    """Make it after the producer has started, and before the group is joined."""

    def __init__(
        self, connection: Connection, keeper: TopicKeeper, identity: Identity, health: Health
    ) -> None:
        self._connection, self._keeper, self._identity = connection, keeper, identity
        self._before: set[str] | None = None
        self._found, self._looked, self._closed = False, threading.Event(), threading.Event()
        self._failure: InputError | None = None
        self._thread = threading.Thread(target=self._watch, name="twin-watch", daemon=True)
        self._thread.start()
        try:
            while not self._looked.wait(0.02):
                health.pause(0)
        except BaseException:
            self.close()
            raise

    def check(self) -> None:
        if self._failure:
            raise self._failure
        if self._found:
            raise InputError(
                f"another worker is running with the instance id {self._identity.instance_id}, and goes on "
                "serving; give each worker an --instance-id of its own"
            )

    def close(self) -> None:
        self._closed.set()
        self._thread.join(self._connection.allow(3))

    def _watch(self) -> None:
        # A consumer, since librdkafka's admin client crashes if the group's coordinator is not ready.
        properties = {**CONSUMER, "group.id": self._connection.prefix, "isolation.level": "read_uncommitted"}
        try:
            while not self._closed.is_set():
                with closing(self._connection.open(Consumer, properties)) as consumer:
                    self._watch_while_answered(consumer)
        except InputError as failure:
            self._failure = failure
            self._looked.set()

    def _watch_while_answered(self, consumer: Consumer) -> None:
        connection, heard = self._connection, time.monotonic()
        while time.monotonic() - heard < connection.allow(STUCK_SECONDS):
            layout = self._keeper.layout
            places = [TopicPartition(layout.topics.input, each) for each in range(layout.input.partitions)]
            try:
                consumer.poll(0)  # or its log lines would pile up
                offsets = consumer.committed(places, connection.allow(2))
                if error := next((each.error for each in offsets if each.error), None):
                    raise KafkaException(error)
            except KafkaException as exception:
                connection.check_allowed(error_of(exception), "read its group's offsets")
                log.debug("the group's offsets could not be read: %s", error_of(exception).str())
            else:
                heard, signatures = time.monotonic(), {each.metadata or "" for each in offsets}
                self._before = signatures if self._before is None else self._before
                self._found |= any(map(self._identity.is_of_older_twin, signatures - self._before))
                self._looked.set()
            if self._closed.wait(_LOOK_SECONDS if self._looked.is_set() else 0.1):
                return
