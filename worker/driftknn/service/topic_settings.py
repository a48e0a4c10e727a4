"""Checks the topics' settings. One that would lose data is an error, and a less harmful one a warning."""

import logging

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource  # type: ignore[attr-defined]

from driftknn.core.errors import InputError
from driftknn.kafka.connection import RECORD_OVERHEAD, Connection, error_in
from driftknn.kafka.topics import STATE_SEGMENT_BYTES
from driftknn.service.settings import WorkerSettings

log = logging.getLogger("driftknn.worker")

SMALLEST_TOPIC_LIMIT = 1_000_000
"""The producer packs small records into requests of up to this size."""
REFUSALS = {KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG}
"""The errors with which Kafka refuses to change a topic, and which a retry would not fix."""


def check(
    connection: Connection, admin: AdminClient, settings: WorkerSettings, may_alter_state: bool
) -> dict[str, int]:
    """Returns the largest record that may be written to each topic. A managed service may hide a setting."""
    topics, wanted, sizes = connection.topics, settings.limits.max_message_bytes + RECORD_OVERHEAD, {}
    tool = f"kafka-configs.sh --bootstrap-server {connection.bootstrap}"
    outputs = {source.output for source in settings.sources.values()}
    resources = [ConfigResource("topic", name) for name in (*topics, *outputs)]
    for resource, future in admin.describe_configs(resources, request_timeout=connection.timeout(5)).items():
        if (error := error_in(future)) is not None:
            raise KafkaException(error)
        name, is_state = resource.name, resource.name == topics.state
        config = {key: entry.value for key, entry in future.result().items() if entry.value}
        command = f"{tool} --alter --topic {name} --add-config"
        policy = "compact" if is_state else "delete"
        if "cleanup.policy" not in config:
            log.warning("Kafka does not show the cleanup.policy of %s; make sure that it is %s", name, policy)
        elif config["cleanup.policy"] != policy and not (
            is_state and may_alter_state and _make_compact(connection, admin, name)
        ):
            harm = "old state would be deleted" if is_state else "only a key's last record would stay"
            raise InputError(
                f"{name} has cleanup.policy={config['cleanup.policy']}, so {harm}. "
                f"Run: {command} cleanup.policy={policy}"
            )
        size = int(config.get("max.message.bytes", SMALLEST_TOPIC_LIMIT))
        needed = SMALLEST_TOPIC_LIMIT if is_state or name in outputs else wanted
        advice = (
            f"{name} takes messages of up to {size:,} bytes, not {needed:,}. "
            f"If the cluster allows it, run: {command} max.message.bytes={needed}"
        )
        if size < min(needed, SMALLEST_TOPIC_LIMIT):
            raise InputError(advice)
        if size < needed and "max.message.bytes" in config:
            log.warning("%s", advice)
        if is_state and int(config.get("segment.bytes", 0)) > 16 * STATE_SEGMENT_BYTES:
            log.warning(
                "%s has large segments, which slow restores. If the cluster allows it, run: %s %s",
                *(name, command, f"segment.bytes={STATE_SEGMENT_BYTES}"),
            )
        sizes[name] = min(size, wanted)
    return sizes


def check_replicas(connection: Connection, admin: AdminClient, settings: WorkerSettings) -> None:
    if wanted := settings.service.replication_factor:
        for name, topic in admin.list_topics(timeout=connection.timeout(5)).topics.items():
            if name in connection.topics and topic.partitions:  # noqa: SIM102
                if (replicas := len(topic.partitions[0].replicas)) < wanted:
                    advice = "add more with kafka-reassign-partitions"
                    log.warning("%s has %d replicas, fewer than asked for: %s", name, replicas, advice)


def _make_compact(connection: Connection, admin: AdminClient, name: str) -> bool:
    """Returns whether Kafka allowed it."""
    entry = ConfigEntry("cleanup.policy", "compact", incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource("topic", name, incremental_configs=[entry])
    change = admin.incremental_alter_configs([resource], request_timeout=connection.timeout(15))[resource]
    if (error := error_in(change)) is not None:
        if error.code() in REFUSALS:
            return False
        raise KafkaException(error)
    log.warning("%s was made again without cleanup.policy=compact, which is now set", name)
    return True
