"""Keeps the topics fit to use, at the start and while the worker runs, and notices when one changes."""

import logging
import time
from collections.abc import Iterable
from concurrent import futures
from dataclasses import astuple

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AdminClient, NewPartitions  # type: ignore[attr-defined]

from driftknn.core.errors import InputError
from driftknn.core.settings import MIB
from driftknn.kafka import disposal
from driftknn.kafka.connection import STUCK_SECONDS, Connection, error_of, is_embedded
from driftknn.kafka.settings import DEFAULT_PARTITIONS
from driftknn.kafka.timeouts import Steps, sleep
from driftknn.kafka.topics import create_topics, embedded_partitions
from driftknn.service import topic_settings
from driftknn.service.monitoring.health import Health
from driftknn.service.settings import WorkerSettings
from driftknn.service.topic_layout import Layout, TopicInfo

log = logging.getLogger("driftknn.worker")

_QUIET_SECONDS = 8
"""A new cluster, or a new topic, takes a moment before it can be described."""
_LOOK_SECONDS = 1
_ANSWER_SECONDS = 2


class Description:
    """A request for the ids and the partition counts of topics, which Kafka answers in the background."""

    def __init__(
        self, connection: Connection, admin: AdminClient, names: Iterable[str], timeout: float
    ) -> None:
        self.asked = asked = time.monotonic()
        self.requests = admin.describe_topics(TopicCollection(list(names)), request_timeout=timeout)
        self._deadline = asked + timeout + 1

        def time_it(future: futures.Future[object]) -> None:
            if future.exception() is None:
                connection.timed(time.monotonic() - asked)

        next(iter(self.requests.values())).add_done_callback(time_it)

    def ready(self, timeout: float = 0) -> bool:
        return not futures.wait(self.requests.values(), timeout).not_done or time.monotonic() > self._deadline

    def result(self) -> dict[str, TopicInfo]:
        """The topics that exist. Raises KafkaException if Kafka does not say."""
        found = {}
        for name, future in self.requests.items():
            try:
                exception = future.exception(max(self._deadline - time.monotonic(), 0))
            except TimeoutError:
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT)) from None
            if exception is None:
                topic = future.result()
                has_id = topic.topic_id.get_most_significant_bits() != 0
                found[name] = TopicInfo(str(topic.topic_id) if has_id else None, len(topic.partitions))
                continue
            assert isinstance(exception, KafkaException)
            if error_of(exception).code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise KafkaException(error_of(exception))
        return found


class TopicKeeper:
    layout: Layout
    """The topics as they were when last found fit. Set by `start`."""

    def __init__(self, connection: Connection, settings: WorkerSettings, health: Health) -> None:
        self._connection, self._settings, self._health = connection, settings, health
        self._names: tuple[str, ...] = astuple(connection.topics)
        self._started = False
        self._look: Description | None = None
        self._latest: Description | None = None
        self._last_found: dict[str, TopicInfo] = {}
        self._checked = True
        self.partitions_needed = 0
        """How many partitions hold streams, once the state has said so."""
        self.has_served = False
        """From then on a topic that will not do is waited for, since the worker may hold the only models."""
        self._heard = time.monotonic()
        self._open_admin()

    def close(self) -> None:
        disposal.end_admin(self._admin, list(self._latest.requests.values()) if self._latest else [])

    def start(self) -> None:
        """Returns once the topics are fit to use, however long Kafka takes to appear."""
        connection = self._connection
        while (metadata := connection.reach(self._admin, connection.allow(1))) is None:
            self._health.connected = False
            connection.complain(f"waiting for Kafka at {connection.bootstrap}", connection.trouble())
            self._on_silence()
            self._health.pause(0.1)
        self._health.connected = True
        if is_embedded(metadata):
            log.info("this is the embedded broker: no state is kept, and nothing is exactly-once")
            found = {name: TopicInfo(None, embedded_partitions(connection, name)) for name in self._names}
            self.layout = Layout(connection.topics, found, dict.fromkeys(found, 2 * MIB), durable=False)
            self._started = True
        for _ in range(
            2
        ):  # the first answer waits for a connection, so only a second one times the round trip
            self.wait_until_fit()

    def wait_until_fit(self) -> None:
        for _ in self.make_fit():
            self._health.pause(0)

    def make_fit(self) -> Steps[Layout]:
        """Make what is missing and mend what can be mended. Raises `InputError` for the rest."""
        connection, began = self._connection, time.monotonic()
        while not self._started or self.layout.durable:
            description = self.describe(self._names)
            while not description.ready(0.02):
                yield
            pause = 0.1
            try:
                if self._mend(self._answer(description)):
                    break
            except KafkaException as exception:
                connection.check_allowed(error_of(exception), "describe its topics")
                if time.monotonic() - began > _QUIET_SECONDS:
                    connection.complain("waiting for Kafka to describe the topics", error_of(exception).str())
            except InputError as fault:
                if not self.has_served:
                    raise
                at_risk = self.state_is_gone(self.layout.state.id)
                warning = " (do not restart this worker, which has the only copy of its models)" * at_risk
                connection.complain(f"waiting for an operator{warning}", fault)
                pause = 1
            yield from sleep(pause)
        self._look = None  # its answer may be older than this one
        return self.layout

    def state_is_gone(self, state_id: str | None) -> bool:
        """Whether Kafka's latest answer lacked the state topic with this id."""
        state = self._last_found.get(self._connection.topics.state)
        return state is None or state.id != state_id

    def recheck_settings(self) -> None:
        """Have the next `make_fit` read the topics' settings again."""
        self._checked = False

    def describe(self, names: Iterable[str]) -> Description:
        self._admin.poll(0)  # or its log lines and statistics would pile up
        # The wait grows while Kafka is silent: a slow broker must answer once for its delay to be known.
        timeout = self._connection.allow(_ANSWER_SECONDS) + min(time.monotonic() - self._heard, STUCK_SECONDS)
        self._latest = Description(self._connection, self._admin, names, timeout)
        return self._latest

    def look(self) -> dict[str, TopicInfo] | None:
        """The topics as they are, about once a second, and otherwise None. It never waits."""
        if not self.layout.durable:
            return None
        look = self._look
        if look is None:
            self._look = self.describe(self._names)
        elif look.ready() and time.monotonic() - look.asked > _LOOK_SECONDS / 2:
            self._look = None
            try:
                return self._answer(look)
            except KafkaException as exception:
                log.debug("the topics could not be described: %s", error_of(exception).str())
        return None

    def _answer(self, description: Description) -> dict[str, TopicInfo]:
        try:
            found = description.result()
        except KafkaException:
            self._on_silence()
            raise
        self._heard, self._last_found = time.monotonic(), found
        return found

    def _on_silence(self) -> None:
        if time.monotonic() - max(self._heard, self._opened) > self._connection.allow(STUCK_SECONDS):
            self.close()
            self._open_admin()

    def _open_admin(self) -> None:
        self._admin = self._connection.open(AdminClient, self._health.statistics_of("admin"))
        self._opened = time.monotonic()

    def _mend(self, found: dict[str, TopicInfo]) -> bool:
        """Takes one step towards fit topics. Returns whether they were fit already."""
        topics = self._connection.topics
        if missing := [name for name in self._names if name not in found]:
            self._make(missing, found)
            return False
        for name in (topics.input, topics.state):
            if found[name].partitions < self.partitions_needed:
                self._add_partitions(name, found[name].partitions)
                return False
        if not (self._started and self._checked and found == self.layout.found):
            replaced = self._started and found[topics.state].id != self.layout.state.id
            may_alter = replaced and self._settings.service.create_topics
            sizes = topic_settings.check(self._connection, self._admin, self._settings, may_alter)
            if not self._started:
                topic_settings.check_replicas(self._connection, self._admin, self._settings)
            self.layout, self._started, self._checked = Layout(topics, found, sizes), True, True
        return True

    def _make(self, missing: list[str], found: dict[str, TopicInfo]) -> None:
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
        # The input goes first and alone: if a client wins the race to make it, the others must match that.
        names = [topics.input] if topics.input in missing else missing
        if self._started:
            self._connection.complain("making deleted topics again", ", ".join(names))
        largest = self._settings.limits.max_message_bytes
        create_topics(self._connection, self._admin, names, partitions, service.replication_factor, largest)

    def _add_partitions(self, name: str, count: int) -> None:
        connection, needed = self._connection, self.partitions_needed
        shortage = f"{name} has {count} partitions, and the streams are spread over {needed}"
        cure = (
            f"Run: kafka-topics.sh --bootstrap-server {connection.bootstrap} --alter --topic {name} "
            f"--partitions {needed}"
        )
        if not self._settings.service.create_topics:
            raise InputError(f"{shortage}. {cure}")
        connection.complain(shortage, "adding the rest")
        request = [NewPartitions(name, needed)]
        exception = self._admin.create_partitions(request, request_timeout=connection.allow(15))[
            name
        ].exception()
        # INVALID_PARTITIONS means that another worker has added them.
        if (
            isinstance(exception, KafkaException)
            and error_of(exception).code() != KafkaError.INVALID_PARTITIONS
        ):
            if error_of(exception).code() in topic_settings.REFUSALS:
                raise InputError(
                    f"{shortage}; Kafka refused to add more ({error_of(exception).name()}). {cure}"
                )
            raise KafkaException(error_of(exception))
