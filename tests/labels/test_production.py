"""Traffic as production has it, under default settings or with a limit scaled down."""

import time
import uuid
from collections import Counter

import numpy as np
import orjson
import pytest

from driftknn import StreamClassifier
from driftknn.core.events import Configure, NewBatch, NewLabels, Predicted, Scored, Tick, Unused
from driftknn.core.learner import STEP_BATCHES
from driftknn.core.settings import Limits
from driftknn.wire.encoding import encode_batch, encode_message
from driftknn.wire.state.changelog import Changelog
from driftknn.wire.state.partition import PartitionState
from tests.core.driving import batch, drifting, stream_with
from tests.support.offline_worker import OfflineWorker


def of_kind(kind, results):
    return [result for result in results if isinstance(result, kind)]


def uuids(count, start=0):
    return [
        str(uuid.UUID(int=number * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128))
        for number in range(start, start + count)
    ]


def curved(rows, seed=0):
    values = np.random.default_rng(seed).random((rows, 8))
    return values, (np.sin(6 * values[:, 0]) / 2 + values[:, 1] + values[:, 2] > 1).astype(int).tolist()


def seeded(limits=None, **options):
    stream = stream_with(limits, **options)
    stream.handle(batch("seed", *curved(2, seed=1)[:1], [0, 1]))
    return stream


def test_a_waiting_row_with_two_uuids_is_charged_under_200_bytes_so_5_million_fit():
    stream, values = seeded(), curved(3000)[0]
    for batch_id, row_id, row in zip(uuids(3000, 5000), uuids(3000), values, strict=True):
        stream.handle(batch(batch_id, [row], ids=[row_id]))
    each = stream.learner.waiting.bytes / 3000
    assert each <= 200
    assert 5_000_000 * each < Limits().max_waiting_bytes
    (scored,) = stream.handle(NewLabels([0] * 3000, ids=uuids(3000)))
    assert (scored.rows, scored.ids) == (3000, uuids(3000))


def test_5000_one_row_streams_are_served_and_none_stops_once_admitted():
    worker, row = OfflineWorker(), np.ones((1, 8))
    worker.commit(*(encode_batch(f"s{number}", 0, row, labels=[0]) for number in range(5000)))
    assert (len(worker.store.streams), worker.dead_letters) == (5000, [])

    full = OfflineWorker(service={"max_memory_bytes": 1 << 20})
    full.commit(*(encode_batch(f"s{number}", 0, row, labels=[0]) for number in range(5)))
    refused = len(full.dead_letters)
    assert 0 < refused < 5
    long_ids = [f"{number:0250}" for number in range(2000)]
    for number, row_id in enumerate(long_ids[:1000], 1):
        full.commit(
            encode_batch("s0", number, row, ids=[row_id]),
            encode_message("labels", "s0", ids=[row_id], labels=[0]),
        )
    full.commit(encode_batch("s0", "larger", np.ones((1000, 8)), ids=long_ids[1000:], labels=[0] * 1000))
    assert (len(full.dead_letters), full.counts["rows_scored"]) == (refused, 2000)


@pytest.mark.parametrize("size", [1, 10])
def test_past_the_budget_labels_of_every_age_find_rows(size):
    stream, rows = seeded({"max_waiting_bytes": 300_000}), 10_000
    values, ids = curved(rows)[0], uuids(rows)
    for start in range(0, rows, size):
        stream.handle(batch(start, values[start : start + size], ids=ids[start : start + size]))
    kept = stream.learner.waiting.rows
    assert stream.learner.waiting.bytes <= 300_000
    assert (stream.counts["rows_dropped"], stream.counts["rows_expired"]) == (rows - kept, rows - kept)
    found = set(of_kind(Scored, stream.handle(NewLabels([0] * rows, ids=ids)))[0].ids)
    by_age = np.array([row_id in found for row_id in ids]).reshape(5, -1).sum(axis=1)
    assert by_age.sum() == kept > 1400
    assert by_age.max() < 1.6 * by_age.min()


def test_prompt_labels_are_not_lost_to_rows_that_never_get_one():
    stream, values, ids = seeded({"max_waiting_bytes": 200_000}), curved(8000)[0], uuids(8000)
    for number, row_id in enumerate(ids):
        stream.handle(batch(number, values[number : number + 1], ids=[row_id]))
        if number >= 100 and number % 10 == 0:
            stream.handle(NewLabels([number % 20 // 10], ids=[ids[number - 100]]))
    assert stream.counts["rows_dropped"] > 5000
    assert stream.learner.scoreboard.rows == 790


def test_a_label_for_a_dropped_row_says_that_memory_may_be_the_cause():
    stream = seeded({"max_waiting_bytes": 100_000})
    for number in range(10):
        stream.handle(batch(number, np.ones((400, 8)), ids=uuids(400, 400 * number)))
    results = stream.handle(NewLabels([0] * 4000, ids=uuids(4000))) + stream.handle(
        NewLabels([0], ids=["x"]), 3600
    )
    at_once, later = of_kind(Unused, results)
    assert "raise --max-waiting-bytes" in at_once.detail
    assert "expired at a memory limit" in later.detail
    assert len(at_once.labels.ids + later.labels.ids) == stream.counts["rows_dropped"]


def test_noise_that_is_sent_twice_scores_as_noise():
    stream, random = stream_with(), np.random.default_rng(0)
    for number in range(30):
        event = batch(number, random.random((300, 4)), random.integers(2, size=300).tolist())
        assert len(stream.handle(event)) == (2 if number else 0)
        assert stream.handle(event) == []
    assert stream.learner.scoreboard.rows == 29 * 300
    assert stream.learner.scoreboard.correct / (29 * 300) == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("inline", [True, False])
def test_a_producer_that_resends_its_last_large_batches_changes_nothing(inline):
    (batches, labels), worker = drifting([1000] * 40), OfflineWorker()
    for number in [*range(40), *range(10, 40)]:
        worker.commit(encode_batch("s", number, batches[number], labels=labels[number] if inline else None))
        if not inline:
            worker.commit(encode_message("labels", "s", batch=number, labels=labels[number]))
        if number == 39:
            worker.restore()
    counted = [worker.counts[what] for what in ("rows_scored", "batches_repeated", "labels_repeated")]
    assert (counted, worker.dead_letters) == ([39_000, 30, 30_000], [])
    worker.commit(encode_batch("s", 10, batches[11], labels=labels[10]))
    assert worker.counts["rows_scored"] == 40_000


def test_what_differs_in_the_forgotten_part_of_a_batch_is_not_taken_for_a_repeat():
    (rows, *later), (labels, *_) = drifting([3000, 600, 600])
    stream = stream_with()
    for event in batch(0, rows, labels), batch(1, later[0]), batch(2, later[1]):
        stream.handle(event)
    (letter,) = stream.handle(NewLabels(["other", *labels[1:]], 0))
    assert (letter.labels.labels[:2], "can no longer be corrected" in letter.detail) == (
        ["other", labels[1]],
        True,
    )
    rows[0] += 1
    assert len(of_kind(Predicted, stream.handle(batch(0, rows)))) == 1


def test_labels_with_no_time_leave_the_clock_to_the_batches_that_have_one():
    stream, now = stream_with(label_timeout="7d", default_label="ok"), 1_700_000_000
    stream.handle(NewBatch(0, batch(0, np.ones((5, 1))).rows, list(range(5)), time=now - 30 * 86_400), now)
    for row in range(3):
        assert stream.handle(NewLabels(["fraud"], ids=[row]), now) == []
    assert (stream.learner.waiting.rows, stream.learner.waiting.labelled) == (5, 3)


@pytest.mark.parametrize("has_ids", [True, False])
def test_labels_whose_rows_are_dropped_before_their_timeout_are_given_back(has_ids):
    stream, results = seeded({"max_waiting_bytes": 50_000}, label_timeout="1h", default_label=0), []
    for number in range(100):
        results += stream.handle(
            batch(number, np.ones((10, 8)), ids=uuids(10, 10 * number) if has_ids else None)
        )
        results += stream.handle(NewLabels([1] + [None] * 9, number))
    results += stream.handle(Tick(stream.clock.messages, stream.clock.idle_since, 3600))
    scored = sum(score.labels.count(1) for score in of_kind(Scored, results))
    returned = sum(letter.labels.labels.count(1) for letter in of_kind(Unused, results))
    assert (scored + returned, returned) == (100, stream.counts["rows_dropped"] // 10)
    assert 20 < scored < 40


def frauds_alone(**options):
    """Payments in batches a minute apart, whose frauds are reported 5 minutes later."""
    stream, values = stream_with(**options), np.random.default_rng(0).random((8000, 2))
    results, frauds = [], np.flatnonzero(values[:, 0] > 0.98)
    for minute, start in enumerate(range(0, 8000, 100)):
        results += stream.handle(
            batch(minute, values[start : start + 100], ids=list(range(start, start + 100))), 60 * minute
        )
        if ids := frauds[frauds // 100 == minute - 5].tolist():
            results += stream.handle(NewLabels(["fraud"] * len(ids), ids=ids), 60 * minute)
    return of_kind(Scored, results)[-1], Counter(of_kind(Predicted, results)[-1].predictions)


def test_labels_for_frauds_alone_show_in_the_figures():
    score, predicted = frauds_alone()
    assert predicted == {"fraud": 100}
    assert (score.labelled_classes, score.labelled_share) == (1, pytest.approx(0.02, abs=0.005))
    assert score.quality.describe()["lifetime"]["macro_f1"] is None


def test_a_default_label_is_the_cure():
    score, predicted = frauds_alone(label_timeout="10m", default_label="ok", distance="manhattan")
    assert predicted["ok"] > 90
    assert (score.labelled_classes, score.labelled_share, score.total_rows) == (2, 1, 6900)
    recall = {each["label"]: each["recall"] for each in score.quality.describe()["lifetime"]["recall"]}
    assert min(recall.values()) > 0.5


def test_a_backlog_from_before_the_first_label_is_released_as_the_window_fills():
    delay, stream, (values, labels), said = 20_000, stream_with(), curved(23_000), {}
    for number in range(len(values)):
        results = stream.handle(batch(number, values[number : number + 1], ids=[number]))
        if number >= delay:
            results += stream.handle(NewLabels([labels[number - delay]], ids=[number - delay]))
        assert len(results) <= 2 * STEP_BATCHES + 3
        for result in of_kind(Predicted, results):
            assert result.batch not in said
            said[result.batch] = result.predictions[0] == labels[result.batch]
    assert sorted(said) == list(range(1, len(values)))
    backlog, later = (
        np.mean([said[row] for row in rows]) for rows in (range(1, delay), range(21_000, 23_000))
    )
    assert backlog > later - 0.05 > 0.65


def test_a_backlog_is_released_on_an_idle_stream_and_after_an_hour_with_no_more_labels():
    values, labels = curved(2000)
    for known, at_once in ((1000, 1000), (5, 100)):
        worker = OfflineWorker()
        worker.commit(*(encode_batch("s", number, values[number : number + 1]) for number in range(1000)))
        worker.commit(encode_batch("s", "first", values[-known:], labels=labels[-known:]))
        worker.idle(2)
        assert worker.counts["rows_predicted"] == at_once
        worker.idle(3700)
        assert [orjson.loads(value)["batch"] for _, value in worker.published] == list(range(1000))


def test_many_timeouts_end_in_bounded_steps():
    worker = OfflineWorker()
    worker.commit(encode_message("configure", "s", settings={"label_timeout": "1m", "default_label": 0}))
    worker.commit(*(encode_batch("s", number, [[number]]) for number in range(1000)))
    assert len(worker.idle(62)) == -(-1000 // STEP_BATCHES)
    assert (worker.counts["labels_defaulted"], worker.idle(10_000)) == (1000, [])


def test_a_tick_that_a_message_has_overtaken_does_nothing():
    stream = seeded(label_timeout="1m", default_label=0)
    stream.handle(batch(0, np.ones((1, 8))))
    tick = Tick(stream.clock.messages, stream.clock.idle_since, 100)
    stream.handle(batch(1, np.zeros((1, 8))))
    assert stream.handle(tick) == []
    tick = Tick(stream.clock.messages, stream.clock.idle_since, 100)
    assert [len(stream.handle(tick)) for _ in range(2)] == [2, 0]


@pytest.mark.parametrize("ahead", [300, 86_400, 10**9])
def test_one_message_that_is_ahead_of_its_own_timestamp_times_nothing_out(ahead):
    stream, now = stream_with(label_timeout="90s"), 1_700_000_000
    for number in range(8):
        event = NewLabels([None], ids=["nobody"], time=now + ahead) if number == 4 else batch(number, [[1]])
        stream.handle(event, now + number)
    assert (stream.learner.waiting.rows, stream.clock.now) == (7, now + 7)


@pytest.mark.parametrize(("second_ahead", "expired"), [(0, 0), (1, 4)], ids=["sent twice", "two records"])
def test_a_clock_that_was_moved_past_the_timestamps_comes_back(second_ahead, expired):
    stream, now = stream_with(label_timeout="90s"), 1_700_000_000
    for number in range(4):
        stream.handle(batch(number, [[1]]), now + number)
    for step in (0, second_ahead):
        stream.handle(NewLabels([None], ids=["nobody"], time=now + 10**6 + step), now + 4)
    stream.handle(batch("sound", [[1]]), now + 5)
    assert (stream.counts["rows_expired"], stream.clock.now) == (expired, now + 5)
    stream.handle(batch("later", [[1]]), now + 95)
    assert (stream.counts["rows_expired"], stream.learner.waiting.rows) == (5, 1)


@pytest.mark.parametrize("ahead", [7200, 10**6, 10**10])
@pytest.mark.parametrize("backlog", [False, True])
def test_timestamps_from_the_future_do_not_stall_the_timeouts_of_a_busy_stream(ahead, backlog):
    worker, now = OfflineWorker(), time.time()
    start = now - (10**7 if backlog else 40)
    worker.commit(encode_message("configure", "s", settings={"label_timeout": "25s"}))
    for number, sent in enumerate([start, start + 10, now + ahead, now + ahead + 1]):
        worker.commit(encode_batch("s", number, [[number]]), sent=sent)
    for second in range(41, 100):
        worker.commit(encode_batch("s", second, [[second]]), sent=start + second)
    assert worker.store.streams[0, "s"].stream.learner.waiting.rows == 25


def test_timestamps_from_the_future_time_nothing_out_in_live_traffic():
    worker, now = OfflineWorker(), time.time()
    worker.commit(encode_message("configure", "s", settings={"label_timeout": "1h"}))
    for number, ahead in enumerate([0, 0, 0, 10**6, 10**6 + 1, 0]):
        worker.commit(encode_batch("s", number, [[number]]), sent=now + ahead)
    assert worker.counts["rows_expired"] == 0


def test_repeats_and_corrections_are_recognized_for_one_more_timeout():
    stream, values = seeded(label_timeout="100s", default_label=0, window=10), curved(6000)[0]
    for second in range(0, 300, 5):
        rows = range(20 * second, 20 * second + 100)
        stream.handle(batch(second, values[rows], ids=list(rows)), second)
    (corrected,) = stream.handle(NewLabels([1, 0, 1], ids=[2000, 2001, 1999]), 295)
    assert (corrected.ids, corrected.previous_labels) == ([2000], [0])
    assert (stream.counts["labels_repeated"], list(stream.early.by_id)) == (1, [1999])


def test_scattered_corrections_outlast_restores_and_the_retries_of_their_first_labels():
    worker, random = OfflineWorker(), np.random.default_rng(0)
    worker.commit(encode_message("configure", "s", settings={"label_timeout": "1d", "window": 10}))
    worker.commit(encode_batch("s", 0, np.ones((20_000, 1)), ids=range(20_000), labels=[0] * 20_000, time=0))
    parts = random.permutation(20_000)[:3000].reshape(30, -1).tolist()
    for label, given in ((1, 2), (0, 1)):
        for step, ids in enumerate(parts):
            worker.commit(encode_message("labels", "s", ids=ids, labels=[label] * 100, time=given))
            if step % 9 == 0:
                worker.restore()
    assert (worker.counts["labels_corrected"], worker.counts["labels_repeated"]) == (3000, 3000)


def test_corrections_give_the_figures_of_labels_that_were_right_at_first():
    (batches, labels), random = drifting([200] * 30), np.random.default_rng(0)
    right, corrected = (stream_with(training="frozen", window=200, label_timeout="1d") for _ in range(2))
    for number, rows in enumerate(batches):
        (*_, expected) = right.handle(batch(number, rows, labels[number])) or [None]
        corrected.handle(batch(number, rows, random.integers(4, size=200).tolist() if number else labels[0]))
    for number in random.permutation(range(1, 30)).tolist():
        (found,) = corrected.handle(NewLabels(labels[number], number))
    assert (found.total_rows, found.total_correct) == (expected.total_rows, expected.total_correct)
    for span, figures in expected.quality.describe().items():
        for name in ("accuracy", "kappa", "macro_f1"):  # the baselines' answers did follow the wrong labels
            assert found.quality.describe()[span][name] == pytest.approx(figures[name], abs=2e-6)
        assert found.quality.describe()[span]["recall"] == figures["recall"]


def test_previous_uses_the_batch_before_though_that_got_only_null_labels():
    (batches, labels), answers = drifting([1000] * 4), []
    for second_labels in ([None] * 1000, None):
        stream = stream_with(normalization="previous", distance="euclidean")
        for number, rows in enumerate(batches):
            stream.handle(batch(number, rows, second_labels if number == 1 else None))
        answers.append({each.batch: each.predictions for each in stream.handle(NewLabels(labels[0], 0))}[2])
    assert answers[0] == answers[1]


def test_held_labels_give_way_when_the_worker_is_short_of_memory():
    worker = OfflineWorker(service={"max_memory_bytes": 1 << 20})
    worker.commit(encode_message("labels", "s", ids=uuids(5000), labels=[0] * 5000))
    returned = [row_id for letter in worker.dead_letters for row_id in orjson.loads(letter["value"])["ids"]]
    assert returned + list(worker.store.streams[0, "s"].stream.early.by_id) == uuids(5000)
    assert 0 < len(returned) < 4000
    assert worker.store.memory.used <= 1 << 20


def test_a_dead_letter_of_labels_is_split_to_fit_and_can_be_sent_again():
    worker, ids = OfflineWorker(topic_bytes=60_000), uuids(4000)
    worker.commit(encode_message("labels", "s", ids=ids, labels=[0, 1] * 2000))
    worker.idle(3700)
    letters = [(letter["key"], letter["value"], None) for letter in worker.dead_letters]
    assert len(letters) > 1
    worker.commit(encode_batch("s", 0, curved(4000)[0], ids=ids), *letters)
    assert (worker.counts["labels_used"], len(worker.dead_letters)) == (4000, len(letters))


def test_a_pinned_default_label_outlasts_a_worker_option_that_it_relied_on():
    stream, topic = stream_with(label_timeout="1m"), {}
    stream.handle(Configure({"default_label": "ok"}))
    Changelog("s", stream).write(topic)
    restored = Changelog("s", stream_with())
    restored.load(PartitionState(0, topic).streams["s"])
    assert restored.stream.learner.config.timeout == 60


def test_the_classifier_gives_the_default_to_rows_with_no_label():
    model = StreamClassifier(k=1, label_timeout="7d", default_label="ok")
    model.learn([[1], [9]], [None, "fraud"])
    assert model.predict([[1], [9]]).tolist() == ["ok", "fraud"]
    with pytest.warns(UserWarning, match="label_timeout has no effect"):
        StreamClassifier(label_timeout="7d")
