"""A user's own topics: making them, writing events to them, and waiting for a source to read them."""

import json
from contextlib import closing

import orjson
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import NewTopic

from driftknn.kafka.topics import source_group
from driftknn.service.sources.progress import Progress
from tests.support import topics
from tests.support.processes import wait_until


def create(bootstrap, partitions_by_topic):
    """The records stay however old their timestamps are."""
    admin = topics.admin_of(bootstrap)
    new = [
        NewTopic(name, count, config={"retention.ms": "-1"}) for name, count in partitions_by_topic.items()
    ]
    topics.done(admin.create_topics(new))
    for name in partitions_by_topic:
        topics.ends(admin, name)


def produce(bootstrap, topic, records, **properties):
    """Each record is a dict of `Producer.produce`'s arguments. A value that is a dict is sent as JSON."""
    failures = []
    properties |= {
        "enable.idempotence": True,
        "on_delivery": lambda error, _: error and failures.append(error),
    }
    properties |= {"delivery.report.only.error": True, "queue.buffering.max.messages": 1_000_000}
    producer = Producer({"bootstrap.servers": bootstrap, "max.in.flight": 1, **topics.QUIET, **properties})
    for record in records:
        value = record.get("value")
        producer.produce(
            topic, **record | {"value": orjson.dumps(value) if isinstance(value, dict) else value}
        )
    assert (producer.flush(120), failures) == (0, [])


def config_file(path, **tables):
    """Writes nested dicts as a TOML file, and returns the worker's arguments for it."""

    def lines(names, table):
        yield f"[{'.'.join(map(json.dumps, names))}]"
        yield from (f"{json.dumps(k)} = {json.dumps(v)}" for k, v in table.items() if not isinstance(v, dict))
        for name, inner in table.items():
            if isinstance(inner, dict):
                yield from lines([*names, name], inner)

    path.write_text("\n".join(line for name, table in tables.items() for line in lines([name], table)))
    return "--config", path


def wait_until_read(bootstrap, prefix, source, *names, watermark=0, timeout=120, meanwhile=lambda: None):
    """Until the source has committed all of these topics, and has reached `watermark` on each partition."""
    admin, group = topics.admin_of(bootstrap), source_group(prefix, source)

    def read():
        meanwhile()
        ends = {(name, number): end for name in names for number, end in topics.ends(admin, name).items()}
        try:
            offsets = consumer.committed([TopicPartition(*place) for place in ends], timeout)
        except KafkaException:  # a new cluster has no coordinator yet
            return False
        return all(
            each.offset >= ends[each.topic, each.partition]
            and Progress.decode(each.metadata).watermark >= watermark
            for each in offsets
        )

    with closing(Consumer({"bootstrap.servers": bootstrap, "group.id": group, **topics.QUIET})) as consumer:
        wait_until(read, timeout, f"the source {source} to read {', '.join(names)}")


def documents(bootstrap, topic):
    return [orjson.loads(message.value()) for message in topics.read(bootstrap, topic)]
