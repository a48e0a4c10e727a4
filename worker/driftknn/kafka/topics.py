"""The topics' layout, and their creation. A worker creates all five, and a client only the input."""

import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from itertools import repeat
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException, murmur2
from confluent_kafka.admin import AdminClient, NewTopic  # type: ignore[attr-defined]

from driftknn.core.errors import InputError
from driftknn.core.settings import MIB
from driftknn.kafka.admin import TopicInfo
from driftknn.kafka.connection import RECORD_OVERHEAD, Connection, Topics, error_in

log = logging.getLogger("driftknn.kafka")

Choices = Mapping[str, Sequence[object]]
"""The acceptable values of each topic setting, best first. A managed service may refuse some or all."""

STATE_SEGMENT_BYTES = 16 * MIB
_STATE_CHOICES: Choices = {
    # The active segment is never compacted, and a restore reads all of it.
    "segment.bytes": (STATE_SEGMENT_BYTES, 50 * MIB, 100 * MIB),
    "segment.ms": (10 * 60_000, 4 * 60 * 60_000),
    "min.cleanable.dirty.ratio": (0.2,),
    # A restore must be over before the tombstones that it has yet to read are dropped.
    "delete.retention.ms": (30 * 60_000,),
}
_COMMON_MESSAGE_CAPS = (8 * MIB, 2 * MIB)

_REFUSED_SETTINGS = {KafkaError.INVALID_CONFIG, KafkaError.POLICY_VIOLATION, KafkaError.INVALID_REQUEST}
_REFUSALS = {
    *_REFUSED_SETTINGS,
    KafkaError.INVALID_REPLICATION_FACTOR,
    KafkaError.INVALID_PARTITIONS,
    KafkaError.TOPIC_EXCEPTION,
}


def source_group(prefix: str, source: str) -> str:
    """Each source has a consumer group of its own, so several can read one topic."""
    return f"{prefix}.source.{source}"


def ledger_topic(prefix: str) -> str:
    """Where `redrive` records the dead letters that it has sent. No worker uses it."""
    return f"{prefix}.redriven"


class TopicLayout(NamedTuple):
    """The topics' ids, partition counts and size limits."""

    topics: Topics
    found: Mapping[str, TopicInfo]
    max_bytes: Mapping[str, int]
    """The size of the largest record that may be written, by topic."""

    @property
    def input(self) -> TopicInfo:
        return self.found[self.topics.input]

    @property
    def state(self) -> TopicInfo:
        return self.found[self.topics.state]

    def output_partition(self, topic: str, key: bytes | None, input_partition: int) -> int:
        count = self.found[topic].partitions
        return murmur2(key, count) if key else input_partition % count

    def output_partitions(self, topic: str, keys: Sequence[bytes | None], input_partition: int) -> list[int]:
        """`output_partition` for many keys."""
        count = self.found[topic].partitions
        if all(keys):
            return list(map(murmur2, keys, repeat(count)))  # type: ignore[arg-type]
        return [murmur2(key, count) if key else input_partition % count for key in keys]


def create_topics(
    connection: Connection,
    admin: AdminClient,
    names: Sequence[str],
    partitions: int,
    replication: int | None,
    max_message_bytes: int,
) -> None:
    """Create each topic with the best settings that the cluster allows.

    A topic that another process has just created is accepted. A temporary error raises KafkaException.
    """
    largest = max_message_bytes + RECORD_OVERHEAD
    sizes = {"max.message.bytes": (largest, *(cap for cap in _COMMON_MESSAGE_CAPS if cap < largest))}

    compacted = connection.topics.state, ledger_topic(connection.prefix)

    def choices(name: str) -> Choices:
        return _STATE_CHOICES if name == connection.topics.state else sizes

    def request(name: str, settings: Mapping[str, object], validate_only: bool = False) -> Future[None]:
        config = {"cleanup.policy": "compact" if name in compacted else "delete"}
        config |= {key: str(value) for key, value in settings.items()}
        topic = NewTopic(name, partitions, replication or -1, config=config)
        timeouts = {"request_timeout": connection.timeout(15), "operation_timeout": 10}
        return admin.create_topics([topic], validate_only=validate_only, **timeouts)[name]

    def allowed_settings(name: str) -> dict[str, object]:
        trials = [
            (key, value, request(name, {key: value}, validate_only=True))
            for key, values in choices(name).items()
            for value in values
        ]
        allowed: dict[str, object] = {}
        for key, value, trial in trials:
            if _refusal(connection, name, trial) is None:
                allowed.setdefault(key, value)
        return allowed

    best = {name: request(name, {key: values[0] for key, values in choices(name).items()}) for name in names}
    for name, future in best.items():
        refusal = _refusal(connection, name, future)
        if refusal is not None and refusal.code() in _REFUSED_SETTINGS:
            settings = allowed_settings(name)
            log.info("Kafka refused the settings of %s (%s); trying %s", name, refusal.str(), settings)
            refusal = _refusal(connection, name, request(name, settings))
        if refusal is not None:
            raise InputError(f"Kafka refused to create the topic {name}: {refusal.str()}")


def _refusal(connection: Connection, name: str, creation: Future[None]) -> KafkaError | None:
    """Wait for a request to create a topic. Returns the error if asking again would not help."""
    if (error := error_in(creation)) is None:
        return None
    connection.check_authorized(error, f"create or see the topic {name}")
    if error.code() in _REFUSALS:
        return error
    if error.code() != KafkaError.TOPIC_ALREADY_EXISTS:
        raise KafkaException(error)
    return None
