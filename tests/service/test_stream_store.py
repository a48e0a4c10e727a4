"""What a worker does with each message, short of Kafka."""

import numpy as np
import orjson
import pytest

from driftknn.wire.encoding import encode_batch, encode_message
from tests.support.bad_messages import BAD, PRELUDE, batch, message, raw
from tests.support.hosting import Bench

ROWS = np.random.default_rng(0).random((1000, 8))
LABELS = [0, 1] * 500


def records(bench, kind, key=b"s"):
    return [orjson.loads(value) for value in bench.outputs[kind, key]]


@pytest.mark.parametrize("case", BAD)
def test_a_bad_message_is_a_dead_letter_and_changes_nothing(case):
    record, reason, word = BAD[case]
    bench, twin = Bench(), Bench()
    for each in (bench, twin):
        each.commit(*PRELUDE)
    bench.commit(record)

    (letter,) = bench.letters
    assert (letter["key"], letter["value"]) == record[:2]
    assert (letter["reason"], letter["origin"]) == (reason, "t.input/0/2")
    assert word in letter["detail"].decode()
    for each in (bench, twin):
        each.commit(message("labels", batch=1, labels=["x", "y"]), batch())
        del each.state[b"checkpoint"]
    assert bench.state == twin.state
    assert records(bench, "predictions") == records(twin, "predictions")
    assert records(bench, "scores") == records(twin, "scores")


def test_a_refused_first_message_leaves_no_stream():
    bench = Bench()
    bench.commit(batch(labels=[1, 2]), message("reset"))
    assert (bench.host.streams, bench.host.claimed, list(bench.state)) == ({}, 0, [b"checkpoint"])


def test_a_message_past_the_size_limit_is_refused():
    bench = Bench(max_message_bytes=65536)
    bench.commit(raw(b" " * 65537))
    assert "--max-message-bytes" in bench.letters[0]["detail"].decode()


def test_only_the_origin_goes_where_the_bytes_cannot_fit():
    bench = Bench(topic_bytes=100_000)
    bench.commit(raw(b"x" * 100_000))
    (letter,) = bench.letters
    assert (letter["key"], letter["value"], letter["origin"]) == (b"s", None, "t.input/0/0")


def test_a_search_that_would_hold_up_other_streams_is_refused():
    bench = Bench(max_work=10**6)
    bench.commit(encode_batch("s", 0, ROWS, labels=LABELS), encode_batch("s", 1, ROWS))
    assert "--max-work" in bench.letters[0]["detail"].decode()


def test_an_output_too_large_for_its_topic_is_split_by_rows():
    whole, split = Bench(), Bench(topic_bytes=60_000)
    ids = [f"{row:0100}" for row in range(1000)]
    for bench in (whole, split):
        bench.commit(*(encode_batch("s", number, ROWS, ids=ids, labels=LABELS) for number in range(2)))
    for kind in ("predictions", "scores"):
        (one,), parts = records(whole, kind), records(split, kind)
        assert max(map(len, split.outputs[kind, b"s"])) < 60_000
        assert [each for part in parts for each in part["ids"]] == ids
        assert [each for part in parts for each in part["predictions"]] == one["predictions"]
        assert [part["part"]["first_row"] for part in parts] == [0, 250, 500, 750]
    assert sum(part["correct"] for part in parts) == one["correct"]


def test_a_stream_past_the_memory_budget_is_refused_and_the_others_go_on():
    bench = Bench(service={"max_memory_bytes": 2 << 20})
    bench.commit(*(encode_batch(f"s{index}", 0, ROWS, labels=LABELS) for index in range(10)))
    served = len(bench.host.streams)
    assert 0 < served < 10
    assert [letter["reason"] for letter in bench.letters] == ["memory"] * (10 - served)

    bench.commit(encode_batch("s0", 1, ROWS), encode_message("reset", "s1"))
    bench.commit(encode_batch("s9", 0, ROWS, labels=LABELS))
    assert len(records(bench, "predictions", b"s0")) == 1
    assert (0, "s9") in bench.host.streams


def test_the_stream_that_hoards_unlabelled_rows_is_the_one_that_loses_them():
    bench = Bench(service={"max_memory_bytes": 4 << 20})
    bench.commit(encode_batch("modest", 0, ROWS))
    tally = bench.commit(*(encode_batch("hoarder", number, ROWS) for number in range(100))).tally
    assert tally.streams["hoarder"].counts["rows_expired"] > 50_000
    assert bench.host.claimed + bench.host.waiting <= 4 << 20

    counted = bench.host.claimed, bench.host.waiting
    bench.restore()
    assert (bench.host.claimed, bench.host.waiting) == counted
    bench.commit(encode_message("labels", "modest", batch=0, labels=LABELS))
    assert not bench.letters


@pytest.mark.parametrize("restored", [False, True])
def test_a_missing_cell_in_the_window_is_filled_for_a_batch_that_has_none(restored):
    bench = Bench()
    bench.commit(message("configure", settings={"k": 1, "distance": "manhattan"}))
    bench.commit(batch([[0], [None], [10]], batch=0, labels=["low", "mean", "high"]))
    if restored:
        bench.restore()
    bench.commit(batch([[1], [6], [9]]))
    assert records(bench, "predictions")[0]["predictions"] == ["low", "mean", "high"]
