"""An operator deletes, replaces or changes topics under running workers."""

import itertools

import pytest
from confluent_kafka.admin import NewPartitions, NewTopic

from tests.support import topics
from tests.support.topics import done
from tests.support.workload import STREAMS, mixed_traffic, undisturbed

RECORDS = list(itertools.islice(mixed_traffic(2), 360))
BEFORE, DURING, AFTER = RECORDS[:120], RECORDS[120:300], RECORDS[300:]


class Service:
    """Workers that have handled BEFORE."""

    def __init__(self, bootstrap, prefix, start_worker):
        self.place, self._start_worker = (bootstrap, prefix), start_worker

    def start(self, *args, count=1):
        self.workers = [self._start_worker(*args, ready=False) for _ in range(count)]
        for worker in self.workers:
            worker.wait_ready()
        for worker in self.workers:
            worker.wait_until(lambda: worker.metric("driftknn_partitions") == 6 / count)  # noqa: B023
        self.handle(BEFORE)
        return self.workers[0]

    def send(self, records):
        topics.send(*self.place, records)

    def handle(self, records=()):
        self.send(records)
        topics.wait_until_handled(*self.place, meanwhile=self._check)

    def assert_a_new_worker_goes_on_exactly(self, expected=RECORDS):
        for worker in self.workers:
            assert worker.terminate() == 0
        self.workers = [self._start_worker()]
        self.handle(AFTER)
        assert topics.published(*self.place) == undisturbed(expected)

    def _check(self):
        for worker in self.workers:
            assert worker.running, worker.log_tail()


@pytest.fixture
def service(bootstrap, prefix, start_worker):
    return Service(bootstrap, prefix, start_worker)


def test_an_input_that_is_replaced_unseen_is_read_from_its_start(admin, prefix, service):
    worker = service.start("-X", "session.timeout.ms=60000")
    worker.pause()
    topics.delete(admin, f"{prefix}.input")
    service.send(DURING)  # more than the old topic had, so the worker's offsets are valid on the new one
    worker.resume()
    service.handle()
    assert worker.metric("driftknn_topics_replaced_total", topic=f"{prefix}.input") == 1
    service.assert_a_new_worker_goes_on_exactly()


def test_an_input_that_is_made_again_without_its_added_partitions(admin, prefix, service):
    worker = service.start("-X", "session.timeout.ms=60000")
    done(admin.create_partitions([NewPartitions(f"{prefix}.input", 9)]))
    worker.wait_until(lambda: worker.metric("driftknn_partitions") == 9)
    worker.pause()
    topics.delete(admin, f"{prefix}.input")
    service.send(DURING)
    worker.resume()
    service.handle()
    assert topics.published(*service.place) == undisturbed(BEFORE + DURING)


def test_an_input_that_is_made_again_with_too_few_partitions_gets_the_rest(admin, prefix, service):
    worker = service.start("-X", "session.timeout.ms=60000")
    worker.pause()
    topics.delete(admin, f"{prefix}.input")
    done(admin.create_topics([NewTopic(f"{prefix}.input", 1)]))
    service.send(DURING)
    worker.resume()
    service.handle()
    service.assert_a_new_worker_goes_on_exactly()


def test_each_worker_writes_its_streams_to_a_state_topic_that_was_deleted_under_traffic(
    admin, prefix, service
):
    service.start(count=2)
    service.send(DURING[:90])
    topics.delete(admin, f"{prefix}.state")
    service.handle(DURING[90:])
    for worker in service.workers:
        worker.wait_until(lambda: worker.metric("driftknn_topics_replaced_total") == 1)  # noqa: B023
    service.assert_a_new_worker_goes_on_exactly()


def test_an_idle_worker_repairs_a_state_topic_that_was_made_again_with_kafkas_defaults(
    admin, prefix, service
):
    worker = service.start("-X", "session.timeout.ms=60000")
    worker.pause()
    topics.delete(admin, f"{prefix}.state")
    done(admin.create_topics([NewTopic(f"{prefix}.state", 1)]))
    worker.resume()
    worker.wait_until(lambda: worker.metric("driftknn_topics_replaced_total") == 1)
    service.assert_a_new_worker_goes_on_exactly(BEFORE + AFTER)


def test_a_worker_that_may_not_make_topics_holds_its_streams_until_it_has_one(admin, prefix, service):
    plain = [NewTopic(f"{prefix}.{name}", 6) for name in ("input", *topics.OUTPUTS)]
    state = NewTopic(f"{prefix}.state", 6, config={"cleanup.policy": "compact"})
    done(admin.create_topics([*plain, state]))
    worker = service.start("--no-create-topics")
    topics.delete(admin, state.topic)
    service.send(DURING)
    worker.wait_for_log("waiting for an operator")
    assert worker.status("/readyz") == 503
    done(admin.create_topics([state]))
    service.handle()
    service.assert_a_new_worker_goes_on_exactly()


def test_a_worker_with_the_only_copy_of_its_models_says_so_and_names_what_a_stop_loses(
    admin, prefix, service
):
    worker = service.start("-X", "session.timeout.ms=60000")
    worker.pause()
    for name in ("input", "state"):
        topics.delete(admin, f"{prefix}.{name}")
    done(admin.create_topics([NewTopic(f"{prefix}.input", 6, config={"cleanup.policy": "compact"})]))
    worker.resume()
    worker.wait_for_log("do not restart this worker")
    assert worker.terminate() == 0
    assert f"the models of {len(STREAMS)} streams are lost" in worker.log()


def test_added_partitions_change_no_output(admin, bootstrap, prefix, service):
    service.start(count=2)
    done(admin.create_partitions([NewPartitions(f"{prefix}.input", 11)]))
    topics.produce(bootstrap, f"{prefix}.input", DURING, partitioner="murmur2_random")
    service.handle()
    assert sum(worker.metric("driftknn_forwarded_messages_total") for worker in service.workers) > 90
    for worker in service.workers:
        assert worker.wait_until(lambda: worker.metric("driftknn_streams")) > 0  # noqa: B023
    service.assert_a_new_worker_goes_on_exactly()


def test_an_output_topic_that_is_deleted_is_made_again(admin, bootstrap, prefix, service):
    service.start()
    earlier = topics.published(bootstrap, prefix)
    topics.delete(admin, f"{prefix}.scores")
    service.handle(DURING)
    found = topics.published(bootstrap, prefix)
    found |= {place: earlier.get(place, []) + found[place] for place in found if place[0] == "scores"}
    assert found == undisturbed(BEFORE + DURING)
