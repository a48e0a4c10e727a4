import itertools
import random

import numpy as np
import pytest

from driftknn.wire.encoding import encode_batch, encode_message
from driftknn.wire.state.changelog import PART_BYTES
from driftknn.wire.state.packing import VERSION, UnreadableState
from driftknn_producers.sources import delayed
from tests.support.bad_messages import PRELUDE, message
from tests.support.offline_worker import OfflineWorker
from tests.support.workload import STREAMS, traffic, undisturbed


def replayed(batches, rows, columns, encoding="arrow", delay=1):
    rng = np.random.default_rng(0)
    for kind, number, values in delayed((rng.random((rows, columns)) for _ in range(batches)), delay):
        if kind == "batch":
            yield encode_batch("s", number, values, encoding=encoding)
        else:
            yield encode_message(
                "labels", "s", batch=number, labels=(values[:, 0] > 0.5).astype(int).tolist()
            )


@pytest.mark.parametrize("name", STREAMS)
def test_a_stream_restored_after_every_commit_goes_on_as_if_undisturbed(name):
    records, rng, bench = list(itertools.islice(traffic(name, 5), 200)), random.Random(5), OfflineWorker()
    left = iter(records)
    while some := list(itertools.islice(left, rng.choice([1, 1, 2, 7]))):
        bench.commit(*some)
        bench.restore()
    assert bench.outputs == undisturbed(records)


@pytest.mark.parametrize(
    ("rows", "columns", "encoding", "delay"),
    [(1000, 3, "arrow", 1), (1000, 8, "json", 5), (1000, 128, "arrow", 2), (100, 8, "arrow", 1)],
)
def test_state_written_is_at_most_one_and_a_half_times_the_input(rows, columns, encoding, delay):
    records, bench = list(replayed(30, rows, columns, encoding, delay)), OfflineWorker()
    for record in records:
        bench.commit(record)
    assert bench.state_written <= 1.5 * sum(len(record.key + record.value) for record in records)


def test_one_row_messages_do_not_rewrite_the_window():
    records, bench = list(replayed(3000, 1, 8, "json")), OfflineWorker()
    for start in range(0, len(records), 100):
        bench.commit(*records[start : start + 100])
    assert bench.state_written <= 1.5 * sum(len(record.key + record.value) for record in records)


def test_what_a_restore_reads_does_not_grow_with_age():
    bench, sizes = OfflineWorker(), []
    for record in replayed(400, 250, 4):
        bench.commit(record)
        sizes.append(sum(map(len, bench.state.values())))
    assert max(sizes[600:]) <= 1.01 * max(sizes[:300])


@pytest.mark.parametrize("settings", [{}, {"label_timeout": "1d", "default_label": 0}])
def test_labels_scattered_over_many_pages_are_written_once_each_and_survive_restores(settings):
    rng, rows = np.random.default_rng(0), 30_000
    records = [encode_message("configure", "s", settings={"window": 300, **settings})]
    for start in range(0, rows, 1000):
        labels = None if start else [0, 1] * 500
        records.append(
            encode_batch("s", start, rng.random((1000, 2)), ids=range(start, start + 1000), labels=labels)
        )
    bench, journals = OfflineWorker(), []
    bench.commit(*records)
    before = bench.state_written
    for step, ids in enumerate(np.array_split(rng.permutation(range(1000, rows)), 145)):
        ids = [*ids.tolist(), *range(29_000 + step, 29_005 + step)][:: 1 if step % 7 else 60]
        records.append(encode_message("labels", "s", ids=ids, labels=rng.integers(2, size=len(ids)).tolist()))
        records.append(encode_batch("s", f"probe {step}", rng.random((3, 2))))
        bench.commit(*records[-2:])
        journals.append(sum(key.startswith(b"changes.") for key in bench.state))
        if step % 3 == 0:
            bench.restore()
    assert bench.outputs == undisturbed(records)
    assert max(journals) > 10
    assert journals.count(0) > 5
    assert bench.state_written - before < 80 * rows


def test_a_large_batch_is_saved_in_parts_and_a_reset_deletes_them_all():
    records, bench = list(replayed(2, 1000, 200)), OfflineWorker()
    bench.commit(*records[:2])
    assert max(map(len, bench.state.values())) == PART_BYTES
    bench.restore()
    bench.commit(*records[2:], message("reset"))
    assert bench.outputs == undisturbed(records)
    assert list(bench.state) == [b"checkpoint"]


def test_a_newer_version_is_refused():
    bench = OfflineWorker()
    bench.commit(*PRELUDE)
    for key, value in bench.state.items():
        with pytest.raises(UnreadableState, match=f"version {VERSION + 1}.*newer release"):
            OfflineWorker(bench.state | {key: bytes([VERSION + 1]) + value[1:]})


def test_a_missing_or_damaged_record_is_never_passed_over():
    bench = OfflineWorker()
    bench.commit(*PRELUDE)
    for key in bench.state.keys() - {b"checkpoint"}:
        with pytest.raises(UnreadableState):
            OfflineWorker({other: value for other, value in bench.state.items() if other != key})
        with pytest.raises(UnreadableState):
            OfflineWorker(bench.state | {key: bench.state[key][:20]})
