"""Each step of the commit fails in turn, on real Kafka, and the outputs are those of an undisturbed run."""

import itertools
import json
import time
from pathlib import Path

import pytest

from driftknn.service.transactions import TRANSACTION_TIMEOUT_MS
from tests.support import faulty_worker, topics
from tests.support.workload import traffic, undisturbed

ROOT = Path(__file__).parents[2]


class Run:
    def __init__(self, bootstrap, prefix, start_worker, trap):
        self._place, self._start_worker, self._trap = (bootstrap, prefix), start_worker, trap
        self._traffic, self.sent = traffic("previous", 3), []
        self.start()
        self.send(10)
        self.wait()

    def start(self):
        self.worker = self._start_worker(
            *("--partitions", 1, "-X", "session.timeout.ms=2000"),
            instance_id="same",
            program=faulty_worker.program(self._trap),
            cwd=ROOT,
        )

    def send(self, count):
        records = list(itertools.islice(self._traffic, count))
        self.sent += records
        topics.send(*self._place, records)

    def fail(self, step, action):
        self._trap.write_text(f"{step} {action}")
        self.send(4)
        self.worker.wait_until(lambda: not self._trap.exists(), what=f"the step {step}")

    def wait(self):
        topics.wait_until_handled(*self._place)

    def check(self):
        self.send(4)
        self.wait()
        assert topics.published(*self._place) == undisturbed(self.sent)


@pytest.fixture
def run(bootstrap, prefix, start_worker, tmp_path):
    return Run(bootstrap, prefix, start_worker, tmp_path / "trap")


@pytest.mark.parametrize("error", ["abortable", "fatal", "unflagged"])
def test_an_error_at_each_step(run, error):
    for step in faulty_worker.STEPS:
        run.fail(step, error)
        run.wait()
    run.check()
    assert run.worker.metric("driftknn_aborts_total") >= len(faulty_worker.STEPS)


def test_a_call_that_timed_out_is_repeated_and_not_aborted(run):
    for step in ("offsets", "commit", "committed"):
        run.fail(step, "retriable")
        run.wait()
    run.check()
    assert run.worker.metric("driftknn_aborts_total") == 0


def test_a_call_that_never_returns_is_left_behind(run):
    run.fail("offsets", "hang")
    run.check()
    assert run.worker.terminate() == 0


def test_an_idle_worker_has_no_transaction_that_could_time_out(run):
    time.sleep(TRANSACTION_TIMEOUT_MS / 1000 + 2)
    run.check()
    assert run.worker.metric("driftknn_aborts_total") == 0


def test_a_crash_at_each_step(run):
    for step in faulty_worker.STEPS:
        run.fail(step, "kill")
        run.worker.wait()
        run.start()
        run.wait()
    run.check()


def test_counters_leave_out_work_that_was_aborted(run):
    run.fail("commit", "abortable")
    run.check()
    rows = sum(
        len(json.loads(each)["predictions"]) for each in undisturbed(run.sent)["predictions", b"previous"]
    )
    run.worker.wait_until(lambda: run.worker.metric("driftknn_rows_predicted_total") >= rows)
    assert run.worker.metric("driftknn_rows_predicted_total") == rows
