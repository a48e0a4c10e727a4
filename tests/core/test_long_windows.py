"""A long window's index and sums change no result. The twin reads the whole window at every step."""

import copy
import tracemalloc

import numpy as np
import pytest

from driftknn import StreamClassifier
from driftknn.core.clock import Arrival
from driftknn.core.events import Configure, NewBatch, NewLabels
from driftknn.core.memory.sliding_summary import SlidingSummary
from driftknn.core.memory.window import LABEL, LONG_WINDOW, Window
from driftknn.core.model import indexed
from driftknn.core.rows import NUMBER, TEXT, Rows
from driftknn.core.scaling.statistics import summarize
from driftknn.core.search import index, set_threads
from tests.core.driving import DISTANCES, POLICIES, SCALERS, published, saved, stream_with
from tests.core.test_causality import restored
from tests.search import cases

WINDOW, SEED = LONG_WINDOW + 100, 0


class Race:
    """Sends each event to a stream and to its twin, and counts the searches that the index served."""

    def __init__(self, monkeypatch, rows, kinds=None, seed=0, **options):
        self.rows, self.kinds, self.random = (
            rows,
            kinds or NUMBER * rows.shape[1],
            np.random.default_rng(seed),
        )
        whole = rows if options.get("normalization") == "full" else None
        options = {"window": WINDOW, "explain": True, **options}
        self.fast, self.twin = (stream_with(whole_stream=whole, **options) for _ in range(2))
        self.sent, self.served, self._is_twin, self.columns = 0, 0, False, None
        through_index, from_sums, from_ends = indexed.nearest, SlidingSummary.of, Window.class_counts

        def nearest(*arguments):
            found = None if self._is_twin else through_index(*arguments)
            self.served += found is not None
            return found

        def summary(sums, values, end):
            return summarize(values) if self._is_twin else from_sums(sums, values, end)

        def class_counts(window, classes):
            counts = from_ends(window, classes)
            np.testing.assert_array_equal(counts, np.bincount(window.records[:, LABEL], minlength=classes))
            return counts

        monkeypatch.setattr(Window, "class_counts", class_counts)
        monkeypatch.setattr(indexed, "nearest", nearest)
        monkeypatch.setattr(SlidingSummary, "of", summary)

    def send(self, event):
        self._is_twin = False
        results = self.fast.handle(event)
        self._is_twin = True
        expected = self.twin.handle(event)
        assert published(results) == published(expected)
        for result, twin in zip(results, expected, strict=True):
            assert getattr(result, "explanation", None) == getattr(twin, "explanation", None)

    def steps(self, *sizes, **more):
        """Returns how many of these batches the index served."""
        before = self.served
        for size in sizes:
            start, self.sent = self.sent, self.sent + size
            rows = Rows(self.rows[start : self.sent].copy(), self.kinds, self.columns)
            labels = self.random.integers(4, size=size).tolist()
            self.send(NewBatch(start, rows, list(range(start, self.sent)), labels, **more))
        return self.served - before

    def fill(self, rows=WINDOW):
        self.steps(rows - 1, 1)


@pytest.fixture
def eager(monkeypatch):
    """The index is used wherever it can be, even where a scan would be faster."""
    monkeypatch.setattr(index, "_scans", lambda queries: 1000 * queries)
    monkeypatch.setattr(index, "_room", lambda rows: 9 * rows)


@pytest.fixture(autouse=True)
def _one_thread():
    set_threads(1)
    yield
    set_threads(None)


EXTREMES = {
    "huge": lambda random, shape: random.normal(size=shape) * 1e18,
    "tiny": lambda random, shape: random.normal(size=shape) * 10.0 ** random.integers(-45, -25, shape[1]),
    "underflowing": lambda random, shape: random.normal(size=shape) * 1e-170,
    "largest": lambda random, shape: np.where(random.random(shape) < 0.001, 1e308, random.normal(size=shape)),
}
SHAPES = cases.SHAPES | EXTREMES


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.usefixtures("eager")
def test_hard_rows(shape):
    random, served = np.random.default_rng([SEED, list(SHAPES).index(shape)]), 0
    for distance, p in cases.DISTANCES:
        rows = SHAPES[shape](random, (WINDOW + 60, random.choice([1, 3, 5, 18], p=[0.1, 0.4, 0.4, 0.1])))
        options = {
            "normalization": "none" if distance == "cosine" else random.choice(["none", "window"]).item(),
            "scaler": random.choice(SCALERS).item(),
            "k": random.choice([1, 3, 10]).item(),
        }
        with pytest.MonkeyPatch.context() as monkeypatch:
            race = Race(monkeypatch, rows, distance=distance, p=p, **options)
            race.fill()
            served += race.steps(1, 4, 1, 4)
    assert served >= 16


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("distance", DISTANCES)
@pytest.mark.usefixtures("eager")
def test_every_distance_and_policy(monkeypatch, distance, policy):
    """Cells are missing in the batch, then in the window too. One column is constant, and one is text."""
    random = np.random.default_rng([SEED, DISTANCES.index(distance), POLICIES.index(policy)])
    rows = random.normal(size=(WINDOW + 300, 5)).round(1) * [1, 30, 0, 0.01, 0] + [0, 50, 7, 0, 0]
    has_text = policy != "full" and distance != "cosine"
    rows[:, 4] = random.integers(1, 4, len(rows))
    gaps = random.random(rows.shape) < 0.2
    gaps[: WINDOW + 145] = False
    spread = "first" if distance == "mahalanobis" else random.choice(["first", "window"]).item()
    options = {"normalization": policy, "scaler": random.choice(SCALERS).item(), "spread": spread}
    kinds = NUMBER * 4 + (TEXT if has_text else NUMBER)
    race = Race(monkeypatch, np.where(gaps, np.nan, rows), kinds, distance=distance, k=4, **options)
    race.fill()
    needs_final_rows = distance in ("cosine", "mahalanobis") or (distance, spread) == ("seuclidean", "window")
    assert race.steps(1, 40, 60, 40, 4) == (0 if needs_final_rows and policy == "window" else 5)
    race.steps(10, 60, 60)
    assert race.steps(1, 8) == (0 if needs_final_rows or policy == "window" else 2)


@pytest.mark.parametrize("options", [{}, {"distance": "seuclidean", "normalization": "previous"}])
def test_a_long_life(monkeypatch, options):
    """The window fills, slides round the index's ring, is corrected, restored, resized and given columns."""
    random = np.random.default_rng(1)
    rows = random.normal(size=(16_000, 2)).round(2) + np.arange(16_000)[:, None] * [0, 0.001]
    race = Race(monkeypatch, rows, **options)
    race.columns = ("a", "b")
    race.send(Configure({"window": WINDOW, "explain": True, **options}))

    def slide(steps):
        assert race.steps(*random.choice([1, 1, 2, 30], steps).tolist()) >= steps - 10

    race.fill(LONG_WINDOW - 20)
    slide(40)
    assert race.steps(*[60] * 90) >= 80
    slide(20)
    race.send(NewLabels([3] * 3000, ids=list(range(race.sent - 3000, race.sent))))
    slide(20)
    race.fast = restored(race.fast)
    slide(20)
    for window in 5000, LONG_WINDOW:
        race.send(Configure({"window": window}))
        slide(25)
    race.columns = ("b", "a")
    race.steps(1, from_source=True)
    slide(20)
    race.send(Configure({"distance": "manhattan"}))
    race.columns = ("b", "c")
    race.steps(1, from_source=True)
    slide(20)


def test_rows_that_the_index_cannot_tell_apart_are_seldom_tried(monkeypatch):
    tries, candidates = [], index.WindowIndex.candidates
    monkeypatch.setattr(index.WindowIndex, "candidates", lambda *given: tries.append(1) or candidates(*given))
    race = Race(monkeypatch, np.ones((WINDOW + 100, 2)))
    race.fill()
    assert race.steps(*[1] * 100) == 0
    assert 0 < len(tries) < 10


@pytest.mark.parametrize("seed", range(4))
def test_a_sliding_summary_has_the_bits_of_a_new_one(seed):
    random, count = np.random.default_rng(seed), 3000
    noise, time = random.normal(size=(count, 9)), np.arange(count)
    columns = [
        noise[:, 0] * 10.0 ** random.integers(-300, 300),
        1e9 + noise[:, 1],
        np.where(noise[:, 2] < 1, noise[:, 3], np.nan),
        np.where((time > 800) & (time < 1000), noise[:, 4], np.nan),
        np.where(time == 900, 2.0, 1.0),
        noise[:, 5].round(),
        time + noise[:, 6] * (seed % 2),
        noise[:, 7] * 1.01 ** (time * (seed // 2)),
    ]
    rows, sums, end = np.column_stack(columns), SlidingSummary(), 400
    while (end := end + random.choice([1, 2, 17, 300], p=[0.8, 0.1, 0.097, 0.003]).item()) < count:
        window = rows[max(end - 700, 0) : end]
        np.testing.assert_array_equal(sums.of(window, end), summarize(window))


@pytest.mark.parametrize("options", [{}, {"distance": "cosine", "normalization": "first"}])
@pytest.mark.parametrize(("window", "columns"), [(LONG_WINDOW, 40), (24_577, 3)])
def test_the_reservation_covers_what_is_kept_between_steps(window, columns, options):
    rows = np.random.default_rng(0).random((window + 400, 1)) * np.ones(columns) + np.arange(columns)
    rows[:, 0] = np.arange(len(rows)) / len(rows)
    stream = stream_with(window=window, **options)
    stream.handle(NewBatch(0, Rows(rows[:window], NUMBER * columns), labels=[0] * window))
    tracemalloc.start()
    for at in range(window, len(rows), 10):
        stream.handle(NewBatch(at, Rows(rows[at : at + 10], NUMBER * columns), labels=[0] * 10))
    held = tracemalloc.get_traced_memory()[0]
    stream.learner.history.window.resize(window)
    caches = held - tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    predictor = stream.learner.config.predictor
    reserved = predictor.own_bytes(columns) + predictor.scaled_copies * 9 * window * columns
    assert reserved / 2 < caches <= reserved


@pytest.mark.parametrize("seed", range(3))
def test_a_large_batch_is_cut_down_as_soon_as_if_it_were_counted_at_every_step(seed):
    random, models = np.random.default_rng(seed), [StreamClassifier(window=1400) for _ in range(2)]
    for size in [301, 1000, *random.choice([1, 1, 1, 2, 9], 150).tolist()]:
        rows, labels = random.random((size, 1)), [None if random.random() < 0.05 else 0 for _ in range(size)]
        for model in models:
            model.learn(rows, labels)
        histories = [model._learner.history for model in models]
        histories[1]._spare_rows = -1
        assert histories[0].save() == histories[1].save()
    assert len(histories[0].table.slots_of(0)) < 150


@pytest.mark.parametrize(
    "options",
    [
        {"k": 4},
        {"distance": "cosine"},
        {"distance": "chebyshev", "training": "frozen", "window": 4500},
    ],
    ids=str,
)
def test_a_run_of_one_row_messages_gives_what_they_give_one_by_one(monkeypatch, options):
    random, served, candidates = np.random.default_rng(len(str(options))), [], indexed.lasting_candidates
    rows = (random.normal(size=(5200, 2)) + np.arange(5200)[:, None] * [0, 0.002]).round(1)
    rows[5000, 0] = np.nan
    events = [
        NewBatch(at, Rows(row[None], NUMBER * 2), labels=[at % 3 if at < 9 else int(random.integers(3))])
        for at, row in enumerate(rows)
    ]
    monkeypatch.setattr(
        indexed, "lasting_candidates", lambda *given: served.append(candidates(*given)) or served[-1]
    )

    def handle_some(stream, at, most):
        offered = events[at : at + most]
        results = stream.handle_run(offered, [Arrival(0.0, np.inf)] * len(offered), 1 << 30)
        return results or [stream.handle(events[at])]

    quick, at = stream_with(**{"window": WINDOW, **options}), 0
    while at < LONG_WINDOW - 50:
        at += len(handle_some(quick, at, min(256, LONG_WINDOW - at)))
    plain = copy.deepcopy(quick)
    while at < len(events):
        for results in handle_some(quick, at, random.choice([1, 9, 20, 90])):
            assert published(results) == published(plain.handle(events[at]))
            at += 1
    assert saved(quick) == saved(plain)
    assert {found is None for found in served} == {True, False}
