"""Records that go through the stages together come out as they would have one by one."""

import itertools
import tracemalloc

import numpy as np
import pytest

from driftknn.service import pipeline
from driftknn.wire.encoding import encode_batch
from tests.support.offline_worker import OfflineWorker
from tests.support.workload import mixed_traffic, undisturbed


@pytest.mark.parametrize(("decode", "apply"), [(60, 60), (60, 1e-4), (1e-4, 60), (1e-4, 1e-4)])
def test_the_outputs_do_not_depend_on_how_many_records_share_a_turn(monkeypatch, decode, apply):
    monkeypatch.setattr(pipeline, "_DECODE_SECONDS", decode)
    monkeypatch.setattr(pipeline, "_APPLY_SECONDS", apply)
    records, worker = list(itertools.islice(mixed_traffic(5), 400)), OfflineWorker()
    for start in range(0, len(records), 200):
        assert len(worker.commit(*records[start : start + 200]).stats.durations) == 200
        worker.restore()
    assert worker.outputs == undisturbed(records)


def test_outputs_that_wait_for_a_commit_take_little_more_than_their_size():
    rows, worker = np.random.default_rng(0).random((1000, 2)), OfflineWorker()
    records = [encode_batch("s", number, rows, labels=["up", "down"] * 500) for number in range(52)]
    worker.commit(*records[:2])
    tracemalloc.start()
    outputs = worker.commit(*records[2:]).outputs[0]
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 2 * sum(len(output.value or b"") for output in outputs)
