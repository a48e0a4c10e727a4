"""Creates and repairs the topics, at the start and while the worker runs, and notices when one changes."""

import logging
import time

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import NewPartitions  # type: ignore[attr-defined]

from driftknn.core.errors import InputError
from driftknn.kafka.admin import Admin, DescribeRequest, TopicInfo
from driftknn.kafka.connection import Connection, error_in, error_of
from driftknn.kafka.settings import DEFAULT_PARTITIONS
from driftknn.kafka.timeouts import Steps, sleep
from driftknn.kafka.topics import TopicLayout, create_topics
from driftknn.service import topic_settings
from driftknn.service.monitoring.health import Health
from driftknn.service.settings import WorkerSettings

log = logging.getLogger("driftknn.worker")

_QUIET_SECONDS = 8
"""Errors are not logged for this long, since a new cluster or topic cannot be described at once."""
_POLL_SECONDS = 0.5


class TopicManager:
    layout: TopicLayout
    """The topics as of the last `prepare`. Set by `start`."""

    def __init__(
        self, connection: Connection, admin: Admin, settings: WorkerSettings, health: Health
    ) -> None:
        self._connection, self.admin, self._settings, self._health = connection, admin, settings, health
        self._outputs = list(dict.fromkeys(source.output for source in settings.sources.values()))
        self._names = [*connection.topics, *self._outputs]
        self._started, self._settings_checked = False, True
        self._poll_request: DescribeRequest | None = None
        self.partitions_needed = 0
        """How many partitions hold streams. It is 0 until a restore has read that from the state."""
        self.has_served = False
        """Once set, an unusable topic is waited for and ends no worker, which may hold the only models."""

    def start(self) -> None:
        # Twice, to measure the round trip: the first answer's time includes opening a connection.
        self.wait_until_prepared()
        self.wait_until_prepared()

    def wait_until_prepared(self) -> None:
        for _ in self.prepare():
            self._health.sleep(0)

    def prepare(self) -> Steps[TopicLayout]:
        """Create missing topics and repair the others. Raises `InputError` if that takes an operator."""
        connection, began = self._connection, time.monotonic()
        while True:
            request = self.admin.describe(self._names)
            while not request.ready(0.02):
                yield
            pause = 0.1
            try:
                if self._repair_step(self.admin.result_of(request)):
                    self._poll_request = None  # its answer may be older than this one
                    return self.layout
            except KafkaException as exception:
                connection.check_authorized(error := error_of(exception), "describe its topics")
                if time.monotonic() - began > _QUIET_SECONDS:
                    connection.warn_throttled("waiting for Kafka to describe the topics", error.str())
            except InputError as problem:
                if not self.has_served:
                    raise
                at_risk = self.state_is_gone(self.layout.state.id)
                warning = " (do not restart this worker, which has the only copy of its models)" * at_risk
                connection.warn_throttled(f"waiting for an operator{warning}", problem)
                pause = 1
            yield from sleep(pause)

    def state_is_gone(self, state_id: str | None) -> bool:
        """Whether Kafka's latest answer lacked the state topic with this id."""
        state = self.admin.last_found.get(self._connection.topics.state)
        return state is None or state.id != state_id

    def recheck_settings(self) -> None:
        """Have the next `prepare` read the topics' settings again."""
        self._settings_checked = False

    def poll(self) -> dict[str, TopicInfo] | None:
        """Describe the topics in the background. Returns them about once a second, and otherwise None."""
        if (request := self._poll_request) is None:
            self._poll_request = self.admin.describe(self._names)
        elif request.ready() and time.monotonic() - request.sent_at > _POLL_SECONDS:
            self._poll_request = None
            try:
                return self.admin.result_of(request)
            except KafkaException as exception:
                log.debug("the topics could not be described: %s", error_of(exception).str())
        return None

    def _repair_step(self, found: dict[str, TopicInfo]) -> bool:
        """Make the next repair that the topics need. Returns True if they need none."""
        topics, admin = self._connection.topics, self.admin.client
        if missing := [name for name in self._names if name not in found]:
            self._create(missing, found)
            return False
        for name in (topics.input, topics.state):
            if found[name].partitions < self.partitions_needed:
                self._add_partitions(name, found[name].partitions)
                return False
        if not (self._started and self._settings_checked and found == self.layout.found):
            replaced = self._started and found[topics.state].id != self.layout.state.id
            may_alter = replaced and self._settings.service.create_topics
            sizes = topic_settings.check(self._connection, admin, self._settings, may_alter)
            if not self._started:
                topic_settings.check_replicas(self._connection, admin, self._settings)
            self.layout, self._started, self._settings_checked = TopicLayout(topics, found, sizes), True, True
        return True

    def _create(self, missing: list[str], found: dict[str, TopicInfo]) -> None:
        topics, service = self._connection.topics, self._settings.service
        counts = [found[name].partitions for name in (topics.state, topics.input) if name in found]
        partitions = self.partitions_needed or next(iter(counts), service.partitions or DEFAULT_PARTITIONS)
        if not self._started and topics.state in missing and service.partitions not in (None, partitions):
            raise InputError(
                f"{topics.input} has {partitions} partitions, and --partitions says {service.partitions}: "
                "leave the option out, or start again under a new --prefix"
            )
        if not service.create_topics:
            raise InputError(
                f"these topics are missing or hidden from this user: {', '.join(missing)}. Have them made as "
                "docs/operations.md says, or leave out --no-create-topics"
            )
        # The input goes first and alone: if a client wins the race to create it, the rest must match it.
        names = [topics.input] if topics.input in missing else missing
        if self._started:
            self._connection.warn_throttled("making deleted topics again", ", ".join(names))
        admin, largest = self.admin.client, self._settings.limits.max_message_bytes
        create_topics(self._connection, admin, names, partitions, service.replication_factor, largest)

    def _add_partitions(self, name: str, count: int) -> None:
        connection, needed = self._connection, self.partitions_needed
        shortage = f"{name} has {count} partitions, and the streams are spread over {needed}"
        tool = f"kafka-topics.sh --bootstrap-server {connection.bootstrap}"
        advice = f"Run: {tool} --alter --topic {name} --partitions {needed}"
        if not self._settings.service.create_topics:
            raise InputError(f"{shortage}. {advice}")
        connection.warn_throttled(shortage, "adding the rest")
        request, timeout = [NewPartitions(name, needed)], connection.timeout(15)
        error = error_in(self.admin.client.create_partitions(request, request_timeout=timeout)[name])
        # INVALID_PARTITIONS means that another worker has added them.
        if error is not None and error.code() != KafkaError.INVALID_PARTITIONS:
            if error.code() in topic_settings.REFUSALS:
                raise InputError(f"{shortage}; Kafka refused to add more ({error.name()}). {advice}")
            raise KafkaException(error)
