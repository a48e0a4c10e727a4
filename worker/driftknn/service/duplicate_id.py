"""Detects another running worker with the same instance id. The two would keep fencing each other.

Each worker tags the offsets that it commits. An earlier process with the same id cannot commit once this
worker has started its producer, so a new tag with this id from another process proves that it still runs.
The worker that started later exits, so that a mistaken start does not end the one that was serving.
"""

import logging
import re
import threading
import time
from contextlib import closing

from confluent_kafka import Consumer, KafkaException

from driftknn.core.errors import InputError
from driftknn.kafka.connection import CONSUMER, STUCK_SECONDS, Connection, error_of
from driftknn.service.monitoring.health import Health
from driftknn.service.topic_manager import TopicManager

log = logging.getLogger("driftknn.worker")

_CHECK_SECONDS = 2


def _now() -> str:
    """The time, padded so that it sorts correctly as text."""
    return f"{time.time_ns():020}"


def is_worker_tag(metadata: str | None) -> bool:
    return re.fullmatch(r"\S+ \d{20} \d{20}", metadata or "") is not None


class ProcessIdentity:
    """Distinguishes this process from any other with the same instance id."""

    def __init__(self, instance_id: str) -> None:
        self.instance_id = instance_id
        self._started = _now()

    def offset_tag(self) -> str:
        return f"{self.instance_id} {self._started} {_now()}"

    def is_older_duplicate(self, tag: str) -> bool:
        """The commit must be later than our start, since a starting broker can return old offsets."""
        match tag.split(" "):
            case [self.instance_id, started, committed]:
                return started < self._started < committed
        return False


class DuplicateIdWatch:
    """Create this after the producer has started, and before the worker joins its group."""

    def __init__(
        self, connection: Connection, topics: TopicManager, identity: ProcessIdentity, health: Health
    ) -> None:
        self._connection, self._topics, self._identity = connection, topics, identity
        self._tags_at_start: set[str] | None = None
        self._checked, self._closed = threading.Event(), threading.Event()
        self._failure: InputError | None = None
        self._thread = threading.Thread(target=self._watch, name="duplicate-id", daemon=True)
        self._thread.start()
        try:
            while not self._checked.wait(0.02):
                health.sleep(0)
        except BaseException:
            self.close()
            raise

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def close(self) -> None:
        self._closed.set()
        self._thread.join(self._connection.timeout(3))

    def _watch(self) -> None:
        # A consumer, since librdkafka's admin client crashes if the group's coordinator is not ready.
        properties = {**CONSUMER, "group.id": self._connection.prefix, "isolation.level": "read_uncommitted"}
        try:
            while not self._closed.is_set():
                with closing(self._connection.open(Consumer, properties)) as consumer:
                    self._watch_while_answered(consumer)
        except InputError as failure:
            self._failure = failure
            self._checked.set()

    def _watch_while_answered(self, consumer: Consumer) -> None:
        connection, answered_at = self._connection, time.monotonic()
        while time.monotonic() - answered_at < connection.timeout(STUCK_SECONDS):
            try:
                consumer.poll(0)  # or its log lines would pile up
                offsets = connection.committed(consumer, range(self._topics.layout.input.partitions), 2)
            except KafkaException as exception:
                connection.check_authorized(error_of(exception), "read its group's offsets")
                log.debug("the group's offsets could not be read: %s", error_of(exception).str())
            else:
                answered_at, tags = time.monotonic(), {each.metadata or "" for each in offsets}
                self._tags_at_start = tags if self._tags_at_start is None else self._tags_at_start
                if any(map(self._identity.is_older_duplicate, tags - self._tags_at_start)):
                    raise InputError(
                        f"another worker is running with the instance id {self._identity.instance_id}, and "
                        "goes on serving; give each worker an --instance-id of its own"
                    )
                self._checked.set()
            if self._closed.wait(_CHECK_SECONDS if self._checked.is_set() else 0.1):
                return
