"""A month of payments as a backlog, with chargebacks up to a week later: every row gets its true label."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka.admin import NewPartitions

from tests.support import events, topics
from tests.support.payments import STREAM, Payments


@pytest.fixture(scope="module")
def payments(data_dir):
    return Payments(data_dir)


class Run:
    def __init__(self, payments, bootstrap, prefix, start_worker, folder):
        self.payments, self.bootstrap, self.prefix, self.workers = payments, bootstrap, prefix, []
        self.events, self.labels, self.output = (
            f"{prefix}-{name}" for name in ("events", "labels", "output")
        )
        events.create(bootstrap, {self.events: 3, self.labels: 2})
        sources = {"payments": payments.source(self.events, self.labels, self.output)}
        self._config = events.config_file(folder / "c.toml", sources=sources, streams={"payments": STREAM})
        self._start_worker = start_worker

    def start(self, count=1):
        self.workers = [self._start_worker(*self._config, "--threads=1", ready=False) for _ in range(count)]

    def send_events(self):
        events.produce(self.bootstrap, self.events, self.payments.events)

    def send_labels(self, labels=None):
        events.produce(self.bootstrap, self.labels, self.payments.chargebacks if labels is None else labels)

    def wait_until_read(self, *names):
        events.wait_until_read(self.bootstrap, self.prefix, "payments", *names, timeout=300)

    def total(self, name, **labels):
        return sum(worker.metric(f"driftknn_{name}_total", **labels) for worker in self.workers)

    def check(self):
        """Returns the outputs."""
        truth, honest = self.payments.truth, len(self.payments.truth) - len(self.payments.chargebacks)
        self.wait_until_read(self.events, self.labels)
        events.produce(self.bootstrap, self.events, self.payments.later_events())
        self.workers[0].wait_until(lambda: self.total("labels", outcome="defaulted") >= honest, 120)
        topics.wait_until_handled(self.bootstrap, self.prefix)

        outputs = events.documents(self.bootstrap, self.output)
        assert sorted(each["id"] for each in outputs) == [-2, -1, *sorted(truth)]
        scores = events.documents(self.bootstrap, f"{self.prefix}.scores")
        scored = [pair for each in scores for pair in zip(each["ids"], each["labels"], strict=True)]
        assert len(dict(scored)) == len(scored)
        assert dict(scored).items() <= truth.items()
        assert {each["id"] for each in outputs if each["prediction"]} - {-2, -1} <= dict(scored).keys()
        # The first rows to be learned have no prediction and so no score. These counts cover them too.
        assert self.total("labels", outcome="defaulted") == honest
        assert self.total("labels", outcome="corrected") == self.total("rows_expired") == 0
        assert topics.read(self.bootstrap, f"{self.prefix}.dead-letter") == []
        return outputs


@pytest.fixture
def run(payments, bootstrap, prefix, start_worker, tmp_path):
    return Run(payments, bootstrap, prefix, start_worker, tmp_path)


def test_with_a_partition_of_each_topic_idle_it_learns_as_it_would_have_live(run, admin):
    run.send_events()
    run.send_labels()
    topics.done(admin.create_partitions([NewPartitions(run.events, 4), NewPartitions(run.labels, 3)]))
    run.start()

    unanswered = sum(each["prediction"] is None for each in run.check())
    assert unanswered / len(run.payments.truth) == pytest.approx(7 / 30, abs=0.01)


def test_on_two_workers(run):
    run.send_events()
    run.send_labels()
    run.start(2)

    run.check()


def test_with_the_labels_far_ahead(run):
    run.start()
    run.send_labels()
    run.wait_until_read(run.labels)
    run.send_events()

    run.check()


def test_with_the_labels_far_behind(run):
    """Their producer writes only the first few, slowly, until the worker has read every event."""
    labels, caught_up = iter(run.payments.chargebacks), threading.Event()

    def trickle():
        while not caught_up.wait(0.5):
            run.send_labels([next(labels) | {"partition": partition} for partition in (0, 1)])
        run.send_labels(list(labels))

    run.send_events()
    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(trickle)
        try:
            run.start()
            run.wait_until_read(run.events)
        finally:
            caught_up.set()
        sending.result()

    run.check()
