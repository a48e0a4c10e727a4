"""A stream has one model, whichever partitions its messages are sent to."""

import itertools

import pytest
from confluent_kafka import murmur2
from confluent_kafka.admin import NewTopic

from driftknn import Client
from driftknn.service.faults import FaultTracker
from driftknn.service.pipeline import process
from driftknn.service.records import InputRecord, Origin
from driftknn.service.settings import WorkerSettings
from driftknn.service.stream_store import StreamStore
from driftknn.wire.encoding import Encoded, encode_batch
from driftknn.wire.state.packing import pack
from driftknn.wire.state.partition import Placement
from tests.support import topics
from tests.support.offline_worker import TOPICS, OfflineWorker, layout_of
from tests.support.topics import done
from tests.support.workload import mixed_traffic, undisturbed
from tests.wire import samples
from tests.wire.test_stored_formats import essentials

OWN_PARTITION = murmur2(b"s", 6)
ELSEWHERE = (OWN_PARTITION + 1) % 6


def outputs_of(record):
    store = StreamStore(WorkerSettings(), layout_of(1_000_000, 6), Placement(6))
    process(store, [record], FaultTracker())
    return store.pending.outputs[record.partition]


def test_a_producer_with_another_partitioner_feeds_the_same_models_as_a_client(
    bootstrap, prefix, start_worker
):
    worker, records = start_worker(), list(itertools.islice(mixed_traffic(1), 240))
    topics.send(bootstrap, prefix, records[:120])
    topics.produce(bootstrap, f"{prefix}.input", records[120:])
    topics.wait_until_handled(bootstrap, prefix)
    assert topics.published(bootstrap, prefix) == undisturbed(records)
    assert worker.metric("driftknn_forwarded_messages_total") > 60
    assert worker.metric("driftknn_input_messages_total") == len(records)


def test_input_that_is_read_again_for_a_new_state_has_each_message_once(
    admin, bootstrap, prefix, start_worker
):
    worker, records = start_worker(), list(itertools.islice(mixed_traffic(1), 96))
    topics.produce(bootstrap, f"{prefix}.input", records)
    topics.wait_until_handled(bootstrap, prefix)
    assert worker.terminate() == 0
    topics.delete(admin, f"{prefix}.state")
    done(admin.delete_consumer_groups([prefix]))
    start_worker()
    topics.wait_until_handled(bootstrap, prefix)
    twice = {place: 2 * values for place, values in undisturbed(records).items()}
    assert topics.published(bootstrap, prefix) == twice


def test_a_message_that_was_forwarded_keeps_its_origin_and_its_time(bootstrap, prefix, start_worker):
    worker = start_worker()
    producer = topics.Producer({"bootstrap.servers": bootstrap, "linger.ms": 0})
    sent = [encode_batch("s", 0, [[1]], labels=["a"]), encode_batch("s", 1, [[1]]), Encoded(b"s", b"junk")]
    sent.append(Encoded(b"s", b'{"type": "labels", "stream": "s", "batch": 1, "labels": ["a"]}'))
    for seconds, record in enumerate(sent, 1_700_000_000):
        producer.produce(f"{prefix}.input", record.value, record.key, ELSEWHERE, timestamp=seconds * 1000)
        assert producer.flush(30) == 0
    topics.wait_until_handled(bootstrap, prefix)
    (letter,) = Client(bootstrap, prefix).dead_letters(timeout=0)
    assert letter["origin"] == f"{prefix}.input/{ELSEWHERE}/2"
    assert worker.metric("driftknn_label_delay_seconds") == 2


@pytest.mark.parametrize(
    ("record", "topic"),
    [
        (InputRecord(ELSEWHERE, 0, b"s", b"junk"), TOPICS.input),
        (InputRecord(OWN_PARTITION, 0, b"s", b"junk"), TOPICS.dead_letter),
        (InputRecord(ELSEWHERE, 0, None, b"junk"), TOPICS.dead_letter),
        (InputRecord(ELSEWHERE, 0, b"s", b"junk", forwarded_from=Origin(0, 0, "")), TOPICS.dead_letter),
        (InputRecord(ELSEWHERE, 0, b"s", b" " * 999_000), TOPICS.dead_letter),
    ],
)
def test_a_message_is_forwarded_once_and_only_if_it_can_be(record, topic):
    assert [output.topic for output in outputs_of(record)] == [topic]


def test_streams_that_the_first_release_stored_elsewhere_keep_their_models(
    admin, bootstrap, prefix, start_worker, cli
):
    """The sample's streams are all on partition 4. One has a second, younger model on its own partition."""
    sample = samples.FOLDER / "messages-1-state-1.parquet"
    made = [
        NewTopic(f"{prefix}.input", 6),
        NewTopic(f"{prefix}.state", 6, config={"cleanup.policy": "compact"}),
    ]
    done(admin.create_topics(made))
    younger = OfflineWorker()
    younger.commit(encode_batch("plain", 0, [[1]], labels=["other"]))
    checkpoint = (b"checkpoint", b"\x01" + pack({"offset": 0, "partitions": 6})[1:], None)
    states = {
        4: samples.read(sample, "state"),
        murmur2(b"plain", 6): [(*each, None) for each in younger.state.items()],
    }
    assert len(states) == 2
    for partition, records in states.items():
        topics.produce(bootstrap, f"{prefix}.state", [*records, checkpoint], partition)

    place = ("plain", "--bootstrap", bootstrap, "--prefix", prefix)
    assert '"partition":4' in cli("streams", *place, "--json").out

    after = samples.read(sample, "after")
    first = start_worker()
    assert "'plain' has a model on each of the partitions" in first.log()
    topics.send(bootstrap, prefix, [Encoded(*each) for each in after[:24]])
    topics.wait_until_handled(bootstrap, prefix)
    assert first.terminate() == 0
    start_worker()
    topics.produce(bootstrap, f"{prefix}.input", after[24:])
    topics.wait_until_handled(bootstrap, prefix)

    found = topics.published(bootstrap, prefix)
    for kind in ("predictions", "scores"):
        for key, stored in itertools.groupby(samples.read(sample, kind), lambda each: each[0]):
            assert list(map(essentials, found[kind, key])) == [essentials(each[1]) for each in stored]
    assert '"partition":4' in cli("streams", *place, "--json").out
    assert "the worker refused it" in cli("configure", *place, "--default-label", 1).err  # once forwarded
