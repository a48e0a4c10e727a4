"""What a worker finds when it starts: topics that will not do, offsets that disagree, no broker at all."""

import itertools
from contextlib import closing

import pytest
from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, Producer, TopicPartition
from confluent_kafka.admin import NewPartitions, NewTopic

from tests.support import topics
from tests.support.kafka import Cluster
from tests.support.processes import WorkerProcess, wait_until
from tests.support.workload import traffic, undisturbed

RECORDS = list(itertools.islice(traffic("plain", 0), 18))
COMPACT = {"cleanup.policy": "compact"}


@pytest.fixture
def admin(bootstrap):
    return topics.admin_of(bootstrap)


def done(futures):
    return [future.result() for future in futures.values()]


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
        return worker.log(), topics.published(bootstrap, prefix)

    return run


@pytest.mark.parametrize(
    ("made", "args", "cure"),
    [
        ({"state": (2, {})}, [], "--add-config cleanup.policy=compact"),
        ({"input": (2, COMPACT)}, [], "--add-config cleanup.policy=delete"),
        ({"input": (2, {}), "state": (3, COMPACT)}, [], "they must be equal"),
        ({"input": (2, {})}, ["--partitions", 5], "leave the option out"),
        ({"scores": (1, {"max.message.bytes": "5000"})}, [], "--add-config max.message.bytes="),
        ({"input": (2, {})}, ["--no-create-topics"], "leave out --no-create-topics"),
        ({}, ["--replication-factor", 50], "eplication factor"),
    ],
)
def test_topics_that_will_not_do_are_refused_with_the_cure(admin, prefix, refusal, made, args, cure):
    for name, (partitions, config) in made.items():
        done(admin.create_topics([NewTopic(f"{prefix}.{name}", partitions, config=config)]))
    assert cure in refusal(*args)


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
    def test_a_group_reset_is_loud_and_has_two_ways_on(self, admin, prefix, refusal, finish, follow, handled):
        reset = ConsumerGroupTopicPartitions(prefix, [TopicPartition(f"{prefix}.input", 0, 7)])
        done(admin.alter_consumer_group_offsets([reset]))
        assert "the group is at offset 7, but the state is at offset 10" in refusal()
        assert finish("--on-offset-mismatch", follow)[1] == undisturbed(handled)

    def test_expired_input_is_loud_and_can_be_skipped(self, admin, prefix, refusal, finish):
        done(admin.delete_records([TopicPartition(f"{prefix}.input", 0, 13)]))
        assert "--on-expired-input skip" in refusal()
        assert finish("--on-expired-input", "skip")[1] == undisturbed(RECORDS[:10] + RECORDS[13:])

    def test_added_partitions_are_refused(self, admin, prefix, refusal):
        done(admin.create_partitions([NewPartitions(f"{prefix}.{name}", 3) for name in ("input", "state")]))
        assert "had 1 partitions and now has 3" in refusal()

    def test_state_from_a_newer_release_is_refused(self, bootstrap, prefix, refusal):
        producer = Producer({"bootstrap.servers": bootstrap})
        producer.produce(f"{prefix}.state", b"\x63 from the future", b"checkpoint")
        assert producer.flush(30) == 0
        assert "format version 99" in refusal()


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
