"""Plain Kafka clients for putting records on topics and reading them back."""

from collections import defaultdict
from contextlib import closing

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    IsolationLevel,
    KafkaError,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    OffsetSpec,
    ResourceType,
)

from driftknn.kafka.connection import Connection
from driftknn.kafka.sending import Sender
from driftknn.kafka.settings import KafkaSettings
from tests.support.processes import wait_until

OUTPUTS = ("predictions", "scores", "dead-letter")
QUIET = {"log_level": 0}


def admin_of(bootstrap):
    return AdminClient({"bootstrap.servers": bootstrap, **QUIET})


def sender_of(bootstrap, prefix, timeout=120, max_message_bytes=16 << 20):
    connection = Connection(KafkaSettings(bootstrap=bootstrap, prefix=prefix))
    return closing(Sender(connection, timeout, max_message_bytes))


def send(bootstrap, prefix, records):
    with sender_of(bootstrap, prefix) as sender:
        for record in records:
            sender.send(record)
        sender.flush()


def ends(admin, topic):
    """Each partition's end, open transactions included."""

    def ask():  # a partition that was just made may have no leader yet
        partitions = admin.list_topics(topic, 30).topics[topic].partitions
        request = {TopicPartition(topic, partition): OffsetSpec.latest() for partition in partitions}
        found = request and admin.list_offsets(request, isolation_level=IsolationLevel.READ_UNCOMMITTED)
        if not any(future.exception() for future in found.values()):
            return {place.partition: future.result().offset for place, future in found.items()}
        return None

    return wait_until(ask, what=f"the ends of {topic}")


def read(bootstrap, topic, isolation="read_committed"):
    """Every message of a topic, once its open transactions have ended."""
    left = {partition: end for partition, end in ends(admin_of(bootstrap), topic).items() if end}
    properties = {"group.id": "reader", "enable.auto.commit": False, "enable.partition.eof": True}
    properties |= {"bootstrap.servers": bootstrap, "isolation.level": isolation, "fetch.wait.max.ms": 10}
    messages = []

    def finished():
        while batch := consumer.consume(5000, 0.05):
            for message in batch:
                error, partition = message.error(), message.partition()
                if error is None:
                    messages.append(message)
                elif error.code() == KafkaError._PARTITION_EOF and message.offset() >= left.get(partition, 0):
                    left.pop(partition, None)
        return not left

    with closing(Consumer(properties | QUIET | {"fetch.queue.backoff.ms": 10})) as consumer:
        consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in left])
        wait_until(finished, 300, f"the end of {topic}")
    return messages


def published(bootstrap, prefix, isolation="read_committed"):
    """The values on the output topics, by (output, key)."""
    outputs = defaultdict(list)
    for kind in OUTPUTS:
        for message in read(bootstrap, f"{prefix}.{kind}", isolation):
            outputs[kind, message.key()].append(message.value())
    return dict(outputs)


def wait_until_handled(bootstrap, prefix, timeout=120, meanwhile=lambda: None):
    """Until the group has committed the whole input, with what the workers have forwarded within it."""
    topic, admin = f"{prefix}.input", admin_of(bootstrap)

    def handled():
        meanwhile()
        wanted = ends(admin, topic)
        places = [TopicPartition(topic, partition) for partition, end in wanted.items() if end]
        offsets = consumer.committed(places, timeout) if places else []
        return all(each.offset >= wanted[each.partition] for each in offsets) and ends(admin, topic) == wanted

    with closing(Consumer({"bootstrap.servers": bootstrap, "group.id": prefix, **QUIET})) as consumer:
        wait_until(handled, timeout, "the workers to handle all input")


def done(futures):
    """The results of an admin call."""
    return [future.result() for future in futures.values()]


def topic_id(admin, topic):
    """None if there is no such topic."""
    (future,) = admin.describe_topics(TopicCollection([topic]), request_timeout=30).values()
    return None if future.exception() else str(future.result().topic_id)


def delete(admin, topic):
    before = topic_id(admin, topic)
    done(admin.delete_topics([topic], operation_timeout=30))
    wait_until(lambda: topic_id(admin, topic) != before, what=f"{topic} to be deleted")


def produce(bootstrap, topic, records, partition=-1, **properties):
    """Send as an application's own producer would, by default with librdkafka's partitioner."""
    producer = Producer({"bootstrap.servers": bootstrap, "enable.idempotence": True, **QUIET, **properties})
    failures = []
    for number, (key, value, content_type) in enumerate(records):
        headers = {"content-type": content_type} if content_type else None
        report = lambda error, _: error and failures.append(error)  # noqa: E731
        producer.produce(topic, value, key, partition, headers=headers, on_delivery=report)
        if number == 0:  # see kafka/first_writes.py
            producer.flush(60)
    assert (producer.flush(120), failures) == (0, [])


def alter(bootstrap, topic, config):
    entries = [
        ConfigEntry(name, str(value), incremental_operation=AlterConfigOpType.SET)
        for name, value in config.items()
    ]
    admin = admin_of(bootstrap)
    resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=entries)
    admin.incremental_alter_configs([resource])[resource].result()
