"""What a restore does to the stream that takes it, and that it does all of that or nothing."""

import itertools

import orjson
import pytest

from driftknn import StreamClassifier
from driftknn.service.monitoring.quality_metrics import QualitySnapshot
from driftknn.wire.encoding import encode_message
from driftknn.wire.schema import OUTPUT
from driftknn.wire.snapshot import part_bytes
from tests.snapshots.moving import Worker, file_of, frames, parts_of, trained
from tests.support.offline_worker import SENT
from tests.support.workload import STREAMS, traffic

BIG = file_of(trained(frames([1000]), k=5))
ROWS, LABELS = next(frames([40], seed=3))


def file_with(rows, labels, **options):
    return file_of(trained([(rows, labels)], **{"k": 1, "distance": "manhattan"} | options))


def live(**options):
    """It has scored one row rightly, and waits for the labels of the batch `late`."""
    worker = Worker(**options)
    worker.send("configure", settings={"k": 1, "distance": "manhattan"})
    worker.batch([[0, 0], [9, 9]], ["low", "high"], batch="first", columns=["a", "b"], ids=["r0", "r9"])
    worker.batch([[1, 1]], ["low"], batch="second", ids=["r1"])
    worker.batch([[2, 2], [8, 8]], batch="late", ids=["r2", "r8"])
    return worker


def answer(worker, *rows, **fields):
    return worker.batch(list(rows), **fields)[0]["predictions"]


def uploaded(worker):
    return [key for key in worker.state if key.startswith(b"upload.")]


def test_waiting_rows_are_scored_by_what_was_published_and_then_learned():
    worker = live()
    worker.send("labels", ids=["r5"], labels=["low"])
    worker.take(file_with([[0, 0], [9, 9]], ["new", "low"]))
    worker.restore()
    (score,) = worker.send("labels", batch="late", labels=["low", "high"])

    assert (score["predictions"], score["total"]) == (["low", "high"], {"rows": 3, "correct": 3})
    assert score["label_delay"] == 1
    assert score["labelled"]["share"] == 1
    support = {each["label"]: each["labelled"] for each in score["quality"]["lifetime"]["support"]}
    assert support == {"new": 0, "low": 2, "high": 1}
    assert answer(worker, [0, 0], [2, 2], [8, 8], [9, 9]) == ["new", "low", "high", "low"]
    assert worker.batch([[5, 5]], ids=["r5"])[1]["labels"] == ["low"]  # the held label stayed too


def test_rows_that_had_no_model_are_answered_at_once():
    worker = Worker()
    worker.batch([[1, 1], [8, 8]], batch="early")
    (record,) = worker.take(file_with([[0, 0], [9, 9]], ["low", "high"]))

    assert (record["batch"], record["predictions"]) == ("early", ["low", "high"])


def test_it_pins_the_settings_that_differ_and_keeps_the_rules_for_labels():
    worker = live()
    worker.send("configure", settings={"label_timeout": "1h", "explain": True, "positive": "low", "p": 3})
    worker.take(file_with([[0, 0]], ["x"], distance="cosine", label_timeout="9d", default_label="x"))
    worker.send("configure", settings={"window": 7})
    worker.restore()
    kept, taken = {"label_timeout": "1h", "explain": True}, {"distance": "cosine", "p": 1.5, "positive": None}

    assert worker.stream().learner.config.pinned == {"k": 1, "window": 7} | kept | taken
    OUTPUT.validate_json(orjson.dumps(worker.batch([[1, 1]])[0]))


def test_waiting_rows_move_to_the_snapshots_columns_by_name():
    worker = live()
    worker.take(file_with({"kind": ["u", "v"], "b": [0, 50]}, ["x", "y"]))
    worker.send("labels", ids=["r8"], labels=["high"])

    assert answer(worker, ["u", 0], ["u", 8], columns=["kind", "b"]) == ["x", "high"]
    assert worker.batch([[1, 1]], columns=["a", "b"]) == []
    assert "missing: 'kind'; new: 'a'" in worker.refusals()[0][1]


@pytest.mark.parametrize("rows", [{"x": [1], "y": [1]}, [[1, 2, 3]], {"a": ["text"]}])
def test_waiting_rows_are_never_emptied(rows):
    worker = live()
    worker.take(file_with(rows, ["x"]))
    ((reason, detail),) = worker.refusals()
    assert (reason, "2 waiting rows, whose columns ('a', 'b')" in detail) == ("columns", True)

    worker.send("labels", batch="late", labels=["low", "high"])
    worker.take(file_with(rows, ["x"]))
    assert worker.batch(rows)[0]["predictions"] == ["x"]


@pytest.mark.parametrize("target", [{"ids": ["r1"]}, {"batch": "second"}])
def test_after_a_rollback_a_correction_reaches_the_model_and_the_totals(target):
    worker = live()
    good = file_of(worker.stream())
    worker.send("labels", batch="late", labels=["high", "high"])
    for _ in range(2):
        worker.take(good)
    worker.restore()
    assert worker.send("labels", ids=["r0"], labels=["low"]) == []
    (score,) = worker.send("labels", labels=["mid"], **target)

    assert (score["correction"], score["total"]) == (True, {"rows": 3, "correct": 1})
    assert answer(worker, [1, 1], [2, 2]) == ["mid", "mid"]
    assert (worker.refusals(), worker.counts["labels_repeated"]) == ([], 1)


def test_wrong_labels_that_come_again_after_a_rollback_stay_out_of_the_model():
    worker = live()
    worker.send("configure", settings={"label_timeout": "1h"})
    good = file_of(worker.stream())
    worker.send("labels", batch="late", labels=["high", "high"])
    worker.take(good)

    assert worker.send("labels", batch="late", labels=["high", "high"]) == []
    assert answer(worker, [2, 2]) == ["low"]
    assert worker.send("labels", ids=["r2"], labels=["low"])[0]["total"] == {"rows": 3, "correct": 3}


def test_a_wrong_correction_is_rolled_back_and_a_right_one_can_be_sent_again():
    worker = live()
    good = file_of(worker.stream())
    worker.send("labels", ids=["r1"], labels=["mid"])
    worker.take(good)
    assert answer(worker, [1, 1]) == ["low"]

    assert worker.send("labels", ids=["r1"], labels=["mid"]) == []  # the totals have it already
    assert answer(worker, [1, 1]) == ["mid"]


def test_another_streams_ids_mean_nothing_here():
    other, worker = Worker(), live()
    other.send("configure", settings={"k": 1})
    other.batch([[3, 3], [7, 7]], ["x", "y"], batch="late", ids=["r2", "r7"])
    other.batch([[4, 4]], ["x"], batch="next", ids=["r1"])
    worker.take(file_of(other.stream()))

    assert worker.send("labels", batch="late", labels=["low", "high"])[0]["ids"] == ["r2", "r8"]
    assert worker.send("labels", ids=["r7"], labels=["z"]) == []  # it is held for a row to come
    assert answer(worker, [4, 4], batch="next", ids=["r1"]) == ["x"]
    assert answer(worker, [7, 7]) == ["y"]


def test_nothing_changes_until_the_last_part_whatever_comes_between():
    worker, twin, parts = Worker(), Worker(), parts_of(BIG, part_bytes=5000)
    assert len(parts) > 4
    for part, (rows, labels) in zip(parts[:-1], frames(itertools.repeat(10), seed=5), strict=False):
        worker.commit(part, part)  # a producer may send one twice
        worker.restore()
        assert worker.batch(rows, labels, batch=str(rows)[:99]) == twin.batch(rows, labels, str(rows)[:99])
    worker.commit(parts[-1])
    twin.take(BIG)

    assert worker.batch(ROWS, batch=0) == twin.batch(ROWS, batch=0)
    assert worker.stream().learner.history.labelled_rows == 1000
    assert (uploaded(worker), worker.refusals()) == ([], [])


@pytest.mark.parametrize("meanwhile", ["a gap", "a reset", "another restore", "an hour"])
def test_a_file_that_lost_parts_is_one_dead_letter(meanwhile):
    worker, parts = Worker(), parts_of(BIG, part_bytes=5000)
    worker.commit(*parts[: 1 if meanwhile == "a gap" else 2])
    if meanwhile == "a reset":
        worker.send("reset")
    elif meanwhile == "another restore":
        worker.take(file_with(ROWS, LABELS))
    elif meanwhile == "an hour":
        worker.commit(encode_message("configure", "s", settings={}), sent=SENT + 3600)
    worker.commit(*parts[2:])

    assert ["Restore it again" in detail for _, detail in worker.refusals()] == [True]
    assert not any(stream.learner.history.labelled_rows > 40 for _, stream in worker.store.named_streams())


def test_an_idle_stream_gives_up_the_parts_of_a_command_that_was_killed():
    worker = Worker()
    worker.commit(*parts_of(BIG)[:-1])
    assert worker.store.memory.used > len(BIG)
    worker._wall_clock += 3600
    ((_, tick),) = worker.store.ticker.due_ticks()
    worker.commit(tick, sent=SENT + 3600)

    assert (list(worker.state), worker.store.memory.used) == ([b"checkpoint"], 0)


@pytest.mark.parametrize(
    ("data", "options", "reason", "words"),
    [
        (BIG[:-1] + bytes([BIG[-1] ^ 1]), {}, "malformed", "checksum"),
        (BIG[:-1], {}, "malformed", "cut short"),
        (file_of(StreamClassifier()), {}, "invalid", "learned nothing"),
        (file_with([[1, 1]], ["x" * 257]), {}, "labels", "over 256 characters"),
        (BIG, {"service": {"max_memory_bytes": 2**20}}, "memory", "raise --max-memory-bytes"),
        (BIG, {"max_columns": 3}, "limit", "--max-columns"),
        (BIG, {"max_window_bytes": 20_000}, "limit", "--max-window-bytes"),
        (BIG, {"max_classes": 2}, "limit", "--max-classes"),
        (file_with([[1, 1]], ["x"]), {"max_classes": 2}, "limit", "3 classes in a stream"),
        (
            file_with([[1, 1]], ["x"], window=10**6),
            {"service": {"max_memory_bytes": 2**24}},
            "memory",
            "raise",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refused_file_leaves_nothing_behind(data, options, reason, words):
    worker = live(**options)
    worker.stream().clock.idle_at = 0.0  # else it is noted with the first part
    worker.send("configure", settings={})
    before, used = dict(worker.state), worker.store.memory.used
    for part in parts_of(data):
        worker.commit(part)

    assert [(found, words in detail) for found, detail in worker.refusals()] == [(reason, True)]
    assert worker.state | {b"checkpoint": None} == before | {b"checkpoint": None}
    assert worker.store.memory.used == used


def test_a_file_beyond_the_memory_budget_is_refused_at_its_first_part():
    worker = Worker(service={"max_memory_bytes": 2**24})
    worker.send("restore", upload="u", offset=0, size=2**24, data="AAAA" * 400)

    assert [reason for reason, _ in worker.refusals()] == ["memory"]
    assert list(worker.state) == [b"checkpoint"]


def test_restores_amid_any_traffic_give_the_same_outputs_after_a_crash():
    """Each stream takes its own earlier model, and then its neighbour's."""
    names, worker, crashing = [name for name in STREAMS if name != "rolled back"], Worker(), Worker()
    sources = {name: traffic(name, 1) for name in names}

    def both(records):
        worker.commit(*records)
        crashing.commit(*records)
        crashing.restore()

    def run(count):
        both([record for name in names for record in itertools.islice(sources[name], count)])

    run(14)
    files = [file_of(worker.stream(name)) for name in names]
    for turn in range(2):
        run(5)
        both([part for place, name in enumerate(names) for part in parts_of(files[place - turn], name)])
    run(8)

    assert worker.outputs == crashing.outputs
    assert all(list(QualitySnapshot(stream.learner).samples()) for _, stream in worker.store.named_streams())
    assert worker.counts["models_restored"] == 2 * len(names)
    assert "internal" not in dict(worker.refusals())


def test_the_parts_fit_the_least_limit_on_messages_under_the_longest_name():
    name, data = "\x01" * 256, file_of(trained(frames([4000]), window=4000))
    worker = Worker(max_message_bytes=65536)
    worker.commit(*parts_of(data, name, part_bytes(65536)))

    assert len(data) > 65536
    assert worker.stream(name).learner.history.labelled_rows == 4000
