"""What a worker finds when it starts: unusable topics, offsets that disagree, no broker at all."""

import itertools
from contextlib import closing

import pytest
from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, Producer, TopicPartition, murmur2
from confluent_kafka.admin import NewPartitions, NewTopic

from driftknn.service.duplicate_id import ProcessIdentity
from tests.support import topics
from tests.support.kafka import Cluster
from tests.support.processes import WorkerProcess, wait_until
from tests.support.topics import done
from tests.support.workload import traffic, undisturbed

RECORDS = list(itertools.islice(traffic("plain", 0), 18))
LATER = list(itertools.islice(traffic("plain", 0), 18, 30))
COMPACT = {"cleanup.policy": "compact"}


@pytest.fixture
def refusal(start_worker):
    def start(*args):
        worker = start_worker(*args, ready=False)
        assert worker.wait(120) == 2
        assert "Traceback" not in worker.log()
        return worker.log().splitlines()[-1]

    return start


@pytest.fixture
def stopped_midway(bootstrap, prefix, start_worker):
    """A worker has handled ten records and stopped; the rest wait on the topic."""
    worker = start_worker("--partitions", 1)
    topics.send(bootstrap, prefix, RECORDS[:10])
    topics.wait_until_handled(bootstrap, prefix)
    assert worker.terminate() == 0
    topics.send(bootstrap, prefix, RECORDS[10:])


@pytest.fixture
def finish(bootstrap, prefix, start_worker):
    def run(*args):
        worker = start_worker(*args)
        topics.wait_until_handled(bootstrap, prefix)
        assert worker.terminate() == 0
        return worker.log(), topics.published(bootstrap, prefix)

    return run


@pytest.mark.parametrize(
    ("made", "args", "advice"),
    [
        ({"state": (2, {})}, [], "--add-config cleanup.policy=compact"),
        ({"input": (2, COMPACT)}, [], "--add-config cleanup.policy=delete"),
        (
            {name: (2, {}) for name in ("input", *topics.OUTPUTS)} | {"state": (1, COMPACT)},
            ["--no-create-topics"],
            "--partitions 2",
        ),
        ({"input": (2, {})}, ["--partitions", 5], "leave the option out"),
        ({"scores": (1, {"max.message.bytes": "5000"})}, [], "--add-config max.message.bytes="),
        ({"input": (2, {})}, ["--no-create-topics"], "leave out --no-create-topics"),
        ({}, ["--replication-factor", 50], "eplication factor"),
    ],
)
def test_unusable_topics_are_refused_with_advice(admin, prefix, refusal, made, args, advice):
    for name, (partitions, config) in made.items():
        done(admin.create_topics([NewTopic(f"{prefix}.{name}", partitions, config=config)]))
    assert advice in refusal(*args)


def test_an_administrator_may_make_the_topics(admin, bootstrap, prefix, finish):
    plain = [NewTopic(f"{prefix}.{name}", 2) for name in ("input", *topics.OUTPUTS)]
    done(admin.create_topics([*plain, NewTopic(f"{prefix}.state", 2, config=COMPACT)]))
    topics.send(bootstrap, prefix, RECORDS)
    log, outputs = finish("--no-create-topics")
    assert outputs == undisturbed(RECORDS)
    assert "max.message.bytes" in log


@pytest.mark.usefixtures("stopped_midway")
class TestAfterAStop:
    def test_a_deleted_group_resumes_from_the_state(self, admin, prefix, finish):
        done(admin.delete_consumer_groups([prefix]))
        log, outputs = finish()
        assert outputs == undisturbed(RECORDS)
        assert "resuming from the state's" in log

    @pytest.mark.parametrize(
        ("follow", "handled"), [("state", RECORDS), ("group", RECORDS[:10] + RECORDS[7:])]
    )
    def test_a_group_reset_stops_the_worker_until_it_is_told_which_offset_to_follow(
        self, admin, prefix, refusal, finish, follow, handled
    ):
        reset = ConsumerGroupTopicPartitions(prefix, [TopicPartition(f"{prefix}.input", 0, 7)])
        done(admin.alter_consumer_group_offsets([reset]))
        assert "the group is at offset 7, but the state is at offset 10" in refusal()
        assert finish("--on-offset-mismatch", follow)[1] == undisturbed(handled)

    def test_an_outdated_offset_from_kafka_is_no_reset(self, admin, prefix, finish):
        outdated = TopicPartition(f"{prefix}.input", 0, 7, ProcessIdentity("earlier").offset_tag())
        done(admin.alter_consumer_group_offsets([ConsumerGroupTopicPartitions(prefix, [outdated])]))
        assert finish()[1] == undisturbed(RECORDS)

    def test_expired_input_stops_the_worker_and_can_be_skipped(self, admin, prefix, refusal, finish):
        done(admin.delete_records([TopicPartition(f"{prefix}.input", 0, 13)]))
        assert "--on-expired-input skip" in refusal()
        assert finish("--on-expired-input", "skip")[1] == undisturbed(RECORDS[:10] + RECORDS[13:])

    def test_partitions_added_to_both_topics_are_harmless(self, admin, bootstrap, prefix, finish):
        done(admin.create_partitions([NewPartitions(f"{prefix}.{name}", 3) for name in ("input", "state")]))
        topics.produce(bootstrap, f"{prefix}.input", LATER, partition=2)
        assert finish("--partitions", 1)[1] == undisturbed(RECORDS + LATER)

    def test_a_replaced_input_is_read_from_its_start(self, admin, bootstrap, prefix, finish):
        topics.delete(admin, f"{prefix}.input")
        topics.send(bootstrap, prefix, RECORDS[10:] + LATER)
        log, outputs = finish()
        assert outputs == undisturbed(RECORDS + LATER)
        assert "input was replaced" in log

    def test_damaged_state_stops_the_worker_and_can_be_dropped(self, bootstrap, prefix, refusal, finish):
        damage = [(b"profile/0/plain", None, None), (b"stray", b"record", None)]
        topics.produce(bootstrap, f"{prefix}.state", damage)
        assert "--on-damaged-state drop" in refusal()
        before, anew = undisturbed(RECORDS[:10]), undisturbed(RECORDS[10:])
        expected = {place: before.get(place, []) + anew.get(place, []) for place in before | anew}
        log, outputs = finish("--on-damaged-state", "drop")
        assert outputs == expected
        assert "'plain' is damaged" in log
        assert "b'stray' was not written by driftknn" in log
        assert "restored 1 streams" in finish()[0]

    def test_other_options_are_named(self, start_worker):
        worker = start_worker("--distance", "manhattan", "--max-rows", 500)
        assert "distance was canberra and is manhattan; max_rows was 100000 and is 500" in worker.log()
        assert worker.metric("driftknn_option_info", option="distance", value="manhattan") == 1

    def test_state_from_a_newer_release_is_refused(self, bootstrap, prefix, refusal):
        producer = Producer({"bootstrap.servers": bootstrap})
        producer.produce(f"{prefix}.state", b"\x63 from the future", b"checkpoint")
        assert producer.flush(30) == 0
        assert "format version 99" in refusal()


def test_input_lost_from_a_partition_that_was_never_read_stops_the_worker(
    admin, bootstrap, prefix, start_worker, refusal
):
    start_worker("--partitions", 1, "-X", "session.timeout.ms=1000").kill()
    topics.send(bootstrap, prefix, RECORDS)
    done(admin.delete_records([TopicPartition(f"{prefix}.input", 0, 5)]))
    assert "offset 0 on partition 0" in refusal()


def test_what_the_input_lacked_before_the_first_start_is_no_loss(admin, bootstrap, prefix, finish):
    topics.send(bootstrap, prefix, RECORDS)
    done(admin.delete_records([TopicPartition(f"{prefix}.input", murmur2(b"plain", 6), 5)]))
    assert finish()[1] == undisturbed(RECORDS[5:])


def test_a_worker_waits_out_an_absent_broker_and_its_probes_tell_the_truth(prefix, start_worker):
    def waits(worker):
        worker.wait_until(lambda: worker.status("/readyz") == 503)
        assert worker.status("/healthz") == 200

    cluster = Cluster()
    worker, early = (start_worker(bootstrap=cluster.bootstrap, ready=False) for _ in range(2))
    early.wait_for_log(f"waiting for Kafka at {cluster.bootstrap}")
    assert early.terminate() == 0
    waits(worker)
    with cluster:
        worker.wait_ready()
        topics.send(cluster.bootstrap, prefix, RECORDS[:9])
        cluster.kill()
        waits(worker)
        cluster.start()
        topics.send(cluster.bootstrap, prefix, RECORDS[9:])
        topics.wait_until_handled(cluster.bootstrap, prefix)
        assert topics.published(cluster.bootstrap, prefix) == undisturbed(RECORDS)
        worker.wait_ready()
        cluster.kill()
        waits(worker)
        assert worker.terminate() == 0


def test_a_member_that_holds_up_the_group_is_reported(bootstrap, prefix, start_worker):
    worker = start_worker("--partitions", 2)
    properties = {"bootstrap.servers": bootstrap, "group.id": prefix, "enable.auto.commit": False}
    with closing(Consumer(properties)) as idler:
        assert worker.terminate() == 0
        idler.subscribe([f"{prefix}.input"], on_revoke=lambda *_: None)
        wait_until(lambda: idler.poll(0.1) or idler.assignment(), 60, "an assignment")
        with WorkerProcess(bootstrap, prefix) as newcomer:
            newcomer.wait_for_log("still joining the group")
            idler.close()
            newcomer.wait_ready()
