"""`auto` is as causal, repeatable and crash-safe as a fixed model, and stays within its stated sizes."""

import hashlib

import numpy as np
import pytest

from driftknn.core import search
from driftknn.core.events import Configure, NewLabels
from driftknn.core.model.auto import answer, predictor, views
from driftknn.wire.state.changelog import Changelog
from tests.auto.running import events, mixed, predicted, restored, run
from tests.core.driving import batch, published, saved, stream_with


def learned(stream):
    state = stream.learner.config.predictor.save()
    arrays = [state[name] for name in ("weights", "loss_scale", "loss_runs", "column_weights")]
    return [*arrays, np.array([state["adapted_at"]])]


def latest_trials(stream):
    trials = stream.learner.table.attachments["trials"]
    return trials.pool[trials.used - 20 : trials.used]


@pytest.mark.parametrize(("size", "delay"), [(300, 1), (300, 3), (25, 2)])
def test_later_rows_and_labels_never_change_an_earlier_prediction(size, delay):
    (features, labels), (other_features, other_labels) = mixed(3000), mixed(3000, seed=1)
    last = 1800 // size  # its own labels, and those of the batches just before it, have not come yet
    rows, known = (last + 1) * size, (last + 1 - delay) * size
    changed = features[:rows] + other_features[rows:], np.append(labels[:known], other_labels[known:])
    one, other = (
        predicted(run(*data, size, delay, explain=True)[1]) for data in ((features, labels), changed)
    )
    cut = [result.batch for result in one].index(last) + 1
    assert published(one[:cut]) == published(other[:cut])
    assert published([one[cut]]) != published([other[cut]])


def test_a_stream_restored_after_every_message_gives_the_same_bytes():
    (features, labels), random = mixed(5200), np.random.default_rng(0)
    sent, unlabelled, at = [], [], 0
    for number, size in enumerate([400, 1, 1, 30, 900, 1, 2300, 5, 700, 1, 1, 60, 800]):
        sent.append(batch(number, features[at : at + size], ids=list(range(at, at + size))))
        unlabelled = random.permutation([*unlabelled, *range(at, at + size)]).tolist()
        ids, unlabelled = unlabelled[len(unlabelled) // 3 :], unlabelled[: len(unlabelled) // 3]
        sent.append(NewLabels([None if row % 17 == 0 else int(labels[row]) for row in ids], None, ids))
        at += size
    steady, log, topic = stream_with(auto=True), Changelog("s", stream_with(auto=True)), {}
    for event in sent:
        assert published(log.stream.handle(event)) == published(steady.handle(event))
        log.write(topic)
        log = restored(topic)
    assert steady.learner.history.window.start > 0


NEW_VIEW = views.View("manhattan", "current", "robust", 2000, views.VIEWS[1].learning)


@pytest.mark.parametrize(
    "later_views",
    [(NEW_VIEW, *views.VIEWS), views.VIEWS[1:], views.VIEWS[::-1]],
    ids=["added", "removed", "reordered"],
)
def test_a_stream_carries_on_in_a_release_with_other_views(monkeypatch, later_views):
    sent, log, topic = list(events(*mixed(4000), 200, delay=3)), Changelog("s", stream_with(auto=True)), {}
    for event in sent[:20]:
        log.stream.handle(event)
    log.write(topic)
    before, waiting = (
        log.stream.learner.config.predictor.save(),
        latest_trials(log.stream),
    )
    monkeypatch.setattr(predictor, "VIEWS", later_views)
    log = restored(topic)
    after, moved = (
        log.stream.learner.config.predictor.save(),
        latest_trials(log.stream),
    )

    def of(view, state, table):
        return table.reshape(*table.shape[:-1], len(state["views"]), -1)[..., state["views"].index(view), :]

    ratios = []
    for view in set(before["views"]) & set(after["views"]):
        ratios += [*of(view, after, after["weights"]) / of(view, before, before["weights"])]
        for table in (lambda state: state["column_weights"].ravel(), lambda state: state["loss_runs"]):
            np.testing.assert_array_equal(of(view, after, table(after)), of(view, before, table(before)))
        np.testing.assert_array_equal(of(view, after, moved[:, 8:]), of(view, before, waiting[:, 8:]))
    np.testing.assert_allclose(ratios, ratios[0])
    assert after["weights"].sum() == pytest.approx(1)
    # Each commit stores the new names, and so must store the trials that go with them.
    steady = restored(topic).stream
    for event in sent[20:]:
        assert published(log.stream.handle(event)) == published(steady.handle(event))
        log.write(topic)
        log = restored(topic)
    assert steady.learner.scoreboard.rows == 3800
    assert steady.learner.scoreboard.correct / 3800 > 0.7


def test_what_it_has_learned_outlasts_being_switched_off():
    log, topic = Changelog("s", run(*mixed(2000))[0]), {}
    before = learned(log.stream)
    log.stream.handle(Configure({"auto": False}))
    log.write(topic)
    stream = restored(topic).stream
    stream.handle(Configure({"auto": True}))
    np.testing.assert_equal(learned(stream), before)


def test_the_bits_are_the_same_on_every_machine_and_thread_count():
    """The input is whole numbers from a fixed formula. A change to the method changes the digest."""
    cells = (np.arange(20_000, dtype=np.uint64) ** 3 * 0x9E3779B97F4A7C15 >> 54).reshape(-1, 4).astype(int)
    features = [[a, b / 7, c - 500, f"kind {d % 5}"] for a, b, c, d in cells.tolist()]
    labels = (cells[:, 0] + cells[:, 1] + 300 * (cells[:, 3] % 5) + cells[:, 3] // 4) // 1200
    for threads in (3, 1, None):
        search.set_threads(threads)
        stream, results = run(features, labels, 1000)
        arrays = [*learned(stream), *(each.confidence for each in predicted(results))]
        assert (
            hashlib.sha256(b"".join(map(np.ndarray.tobytes, arrays))).hexdigest()[:16] == "cf3fa50fbf924a98"
        )


def test_predicting_changes_nothing_and_the_probabilities_agree_with_the_answer():
    features, labels = mixed(6500)
    stream, _ = run(features[:2000], labels[:2000])
    stream.handle(batch("large", features[2000:]))
    before, learner = saved(stream), stream.learner
    first, again = (learner.vote(learner.table.slots_of(learner.history.received - 1)) for _ in range(2))
    assert saved(stream) == before
    table = first.probabilities()
    np.testing.assert_array_equal(table, again.probabilities())
    np.testing.assert_allclose(table.sum(axis=1), 1)
    np.testing.assert_array_equal(table.max(axis=1), first.confidence)
    np.testing.assert_array_equal(table[np.arange(4500), first.classes], first.confidence)
    assert (np.array(stream.learner.classes.decode(first.classes)) == labels[2000:]).mean() > 0.7


@pytest.mark.parametrize(("classes", "options"), [(2, {}), (12, {"positive": 1})])
def test_the_probabilities_of_a_large_batch_need_no_second_vote(monkeypatch, classes, options):
    monkeypatch.setattr(answer, "_ROWS_AT_ONCE", 50)
    rows, stream = np.random.default_rng(0).random((150, 3)), stream_with(auto=True, **options)
    stream.handle(batch(0, rows, [row % classes for row in range(150)]))
    stream.handle(batch(1, rows + 0.01))
    vote = stream.learner.vote(np.arange(150, 300))
    monkeypatch.setattr(answer.Answer, "_vote_on", None)
    assert (vote.probabilities().argmax(axis=1) == vote.classes).all()


def test_class_names_do_not_matter():
    features, labels = mixed(2000)
    names = np.array(["z", "a", "m"])
    plain, renamed = (predicted(run(features, each)[1]) for each in (labels, names[labels]))
    assert [names[result.predictions].tolist() for result in plain] == [each.predictions for each in renamed]


def test_explained_neighbours_are_the_rows_that_were_found():
    features = np.random.default_rng(0).normal(size=(5000, 3))
    stream, _ = run(features, (features[:, 0] > 0).astype(int), explain=True)
    (result,) = stream.handle(batch("again", features[4500:]))
    nearest = [(row[0]["batch"], row[0]["row"]) for row in result.explanation["neighbours"]]
    assert np.mean([found == (9, row) for row, found in enumerate(nearest)]) > 0.9


def test_the_state_and_the_trials_are_small():
    stream, _ = run(*mixed(1000))
    stream.handle(batch("waiting", mixed(5000)[0]))
    assert sum(array.nbytes for array in learned(stream)) < 1024
    assert stream.learner.table.attachments["trials"].pool.nbytes <= 8 * 6000
    assert stream.learner.table.attachments["member_votes"].pool.shape[1] == 18


@pytest.mark.parametrize("size", [1, 1000])
def test_no_prediction_searches_more_than_is_stated(monkeypatch, size):
    random, pairs = np.random.default_rng(0), []

    def counting(queries, window, *args, **options):
        pairs.append(len(queries) * len(window))
        return search.nearest(queries, window, *args, **options)

    stream, _ = run(random.normal(size=(5000, 4)), random.integers(2, size=5000), 1000)
    monkeypatch.setattr(views, "nearest", counting)
    for number in range(10):
        pairs.clear()
        stream.handle(batch(f"next {number}", random.normal(size=(size, 4))))
        assert 0 < sum(pairs) <= predictor.SEARCHES * size * views.LONG
    assert len(stream.learner.history.window) == views.LONG
    assert len(stream.learner.history.window._copies) == stream.learner.config.predictor.scaled_copies


ODD_TABLES = {
    "one column": lambda random: random.normal(size=(900, 1)),
    "constant": lambda random: np.full((900, 3), 0.3),
    "zeros": lambda random: np.zeros((900, 2)),
    "all missing": lambda random: np.full((900, 2), np.nan),
    "huge": lambda random: random.uniform(-1, 1, (900, 3)) * 1.7e308,
    "tiny": lambda random: random.integers(4, size=(900, 3)) * 5e-324,
    "every size": lambda random: random.normal(size=(900, 3)) * 10.0 ** random.integers(-300, 300, (900, 3)),
    "only text": lambda random: random.integers(3, size=(900, 2)).astype(str).tolist(),
    "text that starts late": lambda random: [[row % 7, None if row < 400 else "a"] for row in range(900)],
    "4,096 columns": lambda random: random.normal(size=(320, 4096)),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ODD_TABLES)
def test_odd_tables_give_sound_votes_and_a_sound_state(name):
    random = np.random.default_rng(0)
    features = ODD_TABLES[name](random)
    stream, results = run(features, random.integers(3, size=len(features)), 150)
    confidence = np.concatenate([result.confidence for result in predicted(results)])
    assert ((confidence >= 1 / 3 - 1e-9) & (confidence <= 1)).all()
    state = stream.learner.config.predictor.save()
    assert all(np.isfinite(array).all() for array in learned(stream))
    assert state["weights"].sum() == pytest.approx(1)
    assert (state["column_weights"] > 0).all()


def test_ten_thousand_classes():
    centres = np.random.default_rng(0).normal(size=(10_000, 8))
    stream, _ = run(centres, np.arange(10_000), 2500)
    (result,) = stream.handle(batch("again", centres[-300:] + 1e-3))
    assert np.mean(np.array(result.predictions) == np.arange(9700, 10_000)) > 0.95


@pytest.mark.parametrize("window", [1, 2, 150])
def test_it_can_be_switched_on_over_any_window(window):
    features, labels = mixed(1200)
    stream, results = stream_with(window=window), []
    for step, event in enumerate(events(features, labels, 200, delay=2)):
        if step == 6:
            stream.handle(Configure({"auto": True}))
            stream.handle(batch("unknown", features[:1], labels=[None]))
        results += stream.handle(event)
    assert len(predicted(results)[-1].model["leaders"]) == 3
    assert stream.learner.scoreboard.rows == 1000
