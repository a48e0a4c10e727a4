"""What a worker does with each message, short of Kafka."""

import numpy as np
import orjson
import pytest

from driftknn.wire.encoding import encode_batch, encode_message
from tests.support.bad_messages import BAD, PRELUDE, batch, message, raw
from tests.support.offline_worker import OfflineWorker

ROWS = np.random.default_rng(0).random((1000, 8))
LABELS = [0, 1] * 500


def records(worker, kind, key=b"s"):
    return [orjson.loads(value) for value in worker.outputs[kind, key]]


@pytest.mark.parametrize("case", BAD)
def test_a_bad_message_is_a_dead_letter_and_changes_nothing(case):
    record, reason, word = BAD[case]
    worker, control = OfflineWorker(), OfflineWorker()
    for each in (worker, control):
        each.commit(*PRELUDE)
    worker.commit(record)

    (letter,) = worker.dead_letters
    assert (letter["key"], letter["value"]) == record[:2]
    assert (letter["reason"], letter["origin"]) == (reason, "t.input/0/2")
    assert word in letter["detail"].decode()
    for each in (worker, control):
        each.commit(message("labels", batch=1, labels=["x", "y"]), batch())
        del each.state[b"checkpoint"]
    assert worker.state == control.state
    assert records(worker, "predictions") == records(control, "predictions")
    assert records(worker, "scores") == records(control, "scores")


def test_a_refused_first_message_leaves_no_stream():
    worker = OfflineWorker()
    worker.commit(batch(labels=[1, 2]), message("reset"))
    assert (worker.store.streams, worker.store.memory.used, list(worker.state)) == ({}, 0, [b"checkpoint"])


def test_a_message_past_the_size_limit_is_refused():
    worker = OfflineWorker(max_message_bytes=65536)
    worker.commit(raw(b" " * 65537))
    assert "--max-message-bytes" in worker.dead_letters[0]["detail"].decode()


def test_only_the_origin_goes_where_the_bytes_cannot_fit():
    worker = OfflineWorker(topic_bytes=100_000)
    worker.commit(raw(b"x" * 100_000))
    (letter,) = worker.dead_letters
    assert (letter["key"], letter["value"], letter["origin"]) == (b"s", None, "t.input/0/0")


def test_a_search_that_would_hold_up_other_streams_is_refused():
    worker = OfflineWorker(max_work=10**6)
    worker.commit(encode_batch("s", 0, ROWS, labels=LABELS), encode_batch("s", 1, ROWS))
    assert "--max-work" in worker.dead_letters[0]["detail"].decode()


def test_an_output_too_large_for_its_topic_is_split_by_rows():
    whole, split = OfflineWorker(), OfflineWorker(topic_bytes=60_000)
    ids = [f"{row:0100}" for row in range(1000)]
    for worker in (whole, split):
        worker.commit(
            *(encode_batch("s", number, ROWS + number, ids=ids, labels=LABELS) for number in range(2))
        )
    for kind in ("predictions", "scores"):
        (one,), parts = records(whole, kind), records(split, kind)
        assert max(map(len, split.outputs[kind, b"s"])) < 60_000
        assert [each for part in parts for each in part["ids"]] == ids
        assert [each for part in parts for each in part["predictions"]] == one["predictions"]
        assert [part["part"]["first_row"] for part in parts] == [0, 250, 500, 750]
    assert sum(part["correct"] for part in parts) == one["correct"]


def test_a_stream_past_the_memory_budget_is_refused_and_the_others_go_on():
    worker = OfflineWorker(service={"max_memory_bytes": 2 << 20})
    worker.commit(*(encode_batch(f"s{index}", 0, ROWS, labels=LABELS) for index in range(10)))
    served = len(worker.store.streams)
    assert 0 < served < 10
    assert [letter["reason"] for letter in worker.dead_letters] == ["memory"] * (10 - served)

    worker.commit(encode_batch("s0", 1, ROWS), encode_message("reset", "s1"))
    worker.commit(encode_batch("s9", 0, ROWS, labels=LABELS))
    assert len(records(worker, "predictions", b"s0")) == 1
    assert (0, "s9") in worker.store.streams


def test_the_stream_that_hoards_unlabelled_rows_is_the_one_that_loses_them():
    worker = OfflineWorker(service={"max_memory_bytes": 4 << 20})
    worker.commit(encode_batch("modest", 0, ROWS))
    stats = worker.commit(*(encode_batch("hoarder", number, ROWS) for number in range(100))).stats
    assert stats.streams["hoarder"].counts["rows_expired"] > 50_000
    assert worker.store.memory.used <= 4 << 20

    counted = worker.store.memory.used, worker.store.memory.flexible
    worker.restore()
    assert (worker.store.memory.used, worker.store.memory.flexible) == counted
    worker.commit(encode_message("labels", "modest", batch=0, labels=LABELS))
    assert not worker.dead_letters


@pytest.mark.parametrize("restored", [False, True])
def test_a_missing_cell_in_the_window_is_filled_for_a_batch_that_has_none(restored):
    worker = OfflineWorker()
    worker.commit(message("configure", settings={"k": 1, "distance": "manhattan"}))
    worker.commit(batch([[0], [None], [10]], batch=0, labels=["low", "mean", "high"]))
    if restored:
        worker.restore()
    worker.commit(batch([[1], [6], [9]]))
    assert records(worker, "predictions")[0]["predictions"] == ["low", "mean", "high"]
