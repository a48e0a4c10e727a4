"""The long-term memory: what it keeps, that it stays bounded, and that it survives a restore."""

import numpy as np
import pytest

from driftknn.core.events import Configure, NewLabels
from driftknn.core.memory import long_term
from driftknn.core.memory.long_term import LongTermMemory
from driftknn.core.memory.records import ROWS
from driftknn.wire.state.changelog import Changelog
from driftknn.wire.state.packing import DamagedState
from tests.auto.running import accuracies, events, mixed, restored, run
from tests.core.driving import batch, published, stream_with


@pytest.fixture
def small_memory(monkeypatch):
    """It is first thinned at 5,625 rows."""
    monkeypatch.setattr(long_term, "_MOST_ROWS", 5000)


def filled(labels, size=1000):
    memory = LongTermMemory(1, 4000, 0)
    for end in range(size, len(labels) + 1, size):
        rows = np.arange(end - size, end)
        memory.add(rows[:, None] * 1.0, np.column_stack([rows, rows, labels[rows]]), end, max(end - 4000, 0))
    return memory


@pytest.mark.parametrize("size", [1000, 100_000])
def test_it_keeps_the_window_and_an_ever_thinner_sample_of_the_rest(size):
    memory = filled(np.arange(300_000) % 2, size)
    positions = memory.positions[: memory.count]
    assert 16_000 <= memory.count <= 18_000
    np.testing.assert_array_equal(memory.values[: memory.count, 0], positions)
    assert memory.extremes[:, 0].tolist() == [positions[0], 299_999]
    by_age = np.histogram(299_999 - positions, [0, 4000, 16_000, 64_000, 256_000])
    shares = by_age[0] / np.diff(by_age[1])
    assert shares[0] == 1
    assert (np.diff(shares) < 0).all()
    assert shares[-1] > 0.005


def test_a_rare_class_is_kept_beside_common_rows_of_every_age_and_weighs_no_more_for_it(random):
    labels = (random.random(300_000) < 0.01).astype(int)
    memory = filled(labels)
    held, positions, weights = (
        each[: memory.count] for each in (memory.labels, memory.positions, memory.weights)
    )
    assert np.isin(np.flatnonzero(labels[-80_000:]) + 220_000, positions).all()
    assert np.histogram(positions[held == 0], 6, (0, 300_000))[0].min() > 50
    assert held.mean() > 0.1
    assert np.average(held, weights=weights) == pytest.approx(0.01, rel=0.3)


def test_a_wide_stream_keeps_fewer_rows():
    assert [long_term.most_rows(width, 4000) for width in (8, 256, 512, 4096)] == [18_000, 18_000, 9000, 4500]


def test_rows_that_return_after_the_window_has_lost_them_are_known_at_once(random):
    features = random.normal(size=(13_000, 4))
    labels = (features[:, 0] > features[:, 1]).astype(int)
    features[2000:12_000, 2] += 50
    labels[2000:12_000] = 2 + (features[2000:12_000, 3] > 0)
    stream, results = run(features, labels, 1000, explain=True)
    assert results[-1].correct > 900
    neighbours = [row[0] for row in results[-2].explanation["neighbours"]]
    assert np.mean([each["batch"] < 2 for each in neighbours]) > 0.9
    assert all(each["label"] == labels[1000 * each["batch"] + each["row"]] for each in neighbours)
    assert all(each["by_trees"] and 0 < each["distance"] < 1 for each in neighbours if each["batch"] < 2)
    assert results[-2].labelled_rows == 12_000 == stream.learner.history.long_term.count - 1000


def test_a_row_that_only_the_threshold_makes_positive_is_explained_by_positive_rows(random):
    features = random.normal(size=(6000, 3))
    labels = (random.random(6000) < 0.3 * (features[:, 0] > 1)).astype(int)
    result = run(features, labels, 1000, explain=True, positive=1, threshold=0.2)[1][-2]
    shown = [
        row for row, label in zip(result.explanation["neighbours"], result.predictions, strict=True) if label
    ]
    assert len(shown) > 50
    assert any("by_trees" in row[0] for row in shown)
    assert np.mean([any(each["label"] for each in row) for row in shown]) > 0.95


def test_a_rule_that_returns_is_picked_up_faster_than_it_was_first_learned(random):
    features = random.random((14_000, 6))
    first, second = ((features[:, columns] * 3).astype(int).sum(axis=1) % 2 for columns in ([0, 1], [2, 3]))
    labels = np.where((np.arange(14_000) < 6000) | (np.arange(14_000) >= 12_000), first, second)
    found = accuracies(features, labels, 500)
    assert found[24:26].mean() > found[12:14].mean() + 0.1


@pytest.mark.usefixtures("small_memory")
def test_restores_give_the_same_bytes_through_thinning_corrections_and_settings():
    (features, labels), sent = mixed(9000), []
    for number, at in enumerate(range(0, 9000, 750)):
        ids = list(range(at, at + 750))
        sent += [batch(number, features[at : at + 750], ids=ids), NewLabels(labels[ids].tolist(), number)]
    sent.insert(18, NewLabels([0] * 2000, None, list(range(2000))))
    sent.insert(21, Configure({"explain": True}))
    steady, log, topic = stream_with(auto=True), Changelog("s", stream_with(auto=True)), {}
    for event in sent:
        assert published(log.stream.handle(event)) == published(steady.handle(event))
        log.write(topic)
        log = restored(topic)
    memory = steady.learner.history.long_term
    assert memory.thinned_at > 8000
    assert not memory.labels[: memory.count][memory.positions[: memory.count] < 2000].any()
    assert sum(key.startswith(b"model.") and value is not None for key, value in topic.items()) == 40


@pytest.mark.usefixtures("small_memory")
def test_memory_and_state_stop_growing_and_stay_within_what_was_reserved():
    log, topic, sizes = Changelog("s", stream_with(auto=True)), {}, []
    for event in events(*mixed(24_000), 500):
        log.stream.handle(event)
        log.write(topic)
        sizes.append((log.stream.learner.table.counts[ROWS], log.size, log.stream.memory_bytes()[0]))
    rows, state, counted = np.array(sizes).T
    assert rows.max() < 1.5 * 5625
    assert state[-20:].max() < 1.2 * state[30:50].max()
    assert counted.max() < 1.2 * log.stream.reservation.bytes


def test_switching_auto_off_gives_up_the_memory_and_the_trees():
    log, topic = Changelog("s", run(*mixed(6000), 1000)[0]), {}
    log.write(topic)
    log.stream.handle(Configure({"auto": False}))
    log.write(topic)
    assert log.stream.learner.table.counts[ROWS] <= 2000
    assert log.stream.counts["rows_unlearned"] == 5000
    assert not any(key.startswith(b"model.") and value for key, value in topic.items())
    stream = restored(topic).stream
    stream.handle(Configure({"auto": True}))
    assert stream.handle(batch("next", *mixed(200)[:1], [0] * 200))[0].labelled_rows == 1000
    assert len(stream.learner.config.predictor.parts()) == 40


def test_a_missing_tree_is_reported_as_damage():
    log, topic = Changelog("s", run(*mixed(500), 250)[0]), {}
    log.write(topic)
    del topic[next(key for key in topic if key.startswith(b"model."))]
    with pytest.raises(DamagedState):
        restored(topic)
