"""Records that go through the stages together come out as they would have one by one."""

import itertools
import tracemalloc

import numpy as np
import pytest

from driftknn.service import pipeline
from driftknn.service.faults import FaultTracker, MessageFailed
from driftknn.service.records import InputRecord
from driftknn.service.runs import RunFinder
from driftknn.wire.encoding import Encoded, encode_batch, encode_message
from tests.support.offline_worker import SENT, OfflineWorker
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


def one_row_traffic(rows):
    """Two streams take turns of uneven length, and one message in a hundred is no JSON."""
    random, stream = np.random.default_rng(0), "a"
    for number in range(rows):
        stream = stream if random.random() > 0.02 else "ab"[stream == "a"]
        cells, label = random.random((1, 2)), [int(random.integers(2))]
        yield encode_batch(stream, number, cells, labels=label if number % 2 else None)
        if not number % 2:
            yield encode_message("labels", stream, batch=number, labels=label)
        if random.random() < 0.01:
            yield Encoded(stream.encode(), b"junk")


@pytest.mark.parametrize("memory", [1 << 30, 700_000])
def test_runs_give_the_outputs_the_state_and_the_counts_of_single_messages(monkeypatch, memory):
    records, sizes, apply_from = list(one_row_traffic(700)), [], RunFinder.apply_from

    def served(finder):
        monkeypatch.setattr(RunFinder, "apply_from", finder)
        worker = OfflineWorker(service={"max_memory_bytes": memory})
        stats = [worker.commit(*records[start : start + 400]).stats for start in range(0, len(records), 400)]
        counted = [(each.counts, each.timestamps, len(each.durations)) for each in stats]
        return worker.outputs, worker.state, +worker.counts, counted

    def counting(finder, start):
        sizes.append(run.messages if (run := apply_from(finder, start)) else 0)
        return run

    assert served(counting) == served(lambda finder, start: None)
    assert sum(sizes) > len(records) / 4


def test_a_fault_in_a_run_is_blamed_on_no_message(monkeypatch):
    records, worker, faults = list(one_row_traffic(400)), OfflineWorker(), FaultTracker()
    inputs = [
        InputRecord(0, offset, key, value, None, SENT) for offset, (key, value, _) in enumerate(records)
    ]

    def serve():
        while (done := worker.store.offsets[0]) < len(inputs):
            pipeline.process(worker.store, inputs[done:], faults)

    monkeypatch.setattr("driftknn.core.stream.apply_run", None)
    with pytest.raises(MessageFailed) as failure:
        serve()
    faults.on_message_failed(failure.value)
    worker.restore()
    serve()
    worker.commit()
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
