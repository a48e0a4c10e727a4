"""The predictions of a run. Each row is searched for in the window as it was when the row came."""

from functools import partial
from typing import NamedTuple

import numpy as np

from driftknn.core.learner import Learner
from driftknn.core.memory.window import LABEL, LONG_WINDOW, Window
from driftknn.core.model import indexed
from driftknn.core.model.auto.views import PLAIN
from driftknn.core.model.context import ScaledRows, without_gaps
from driftknn.core.model.distances import DISTANCES, USE_SPREAD
from driftknn.core.model.vote import equal_vote
from driftknn.core.quality.drift import Drift, DriftMeter
from driftknn.core.runs.scan import Scan, table_of
from driftknn.core.scaling import statistics
from driftknn.core.settings import ModelSettings
from driftknn.core.types import NONE, Flags, Floats, Ints

_WIDENING = 4


class Answers(NamedTuple):
    """By row."""

    classes: Ints
    confidence: Floats
    drifts: list[Drift]
    labelled_rows: list[int]
    models: list[dict[str, object]]


class _Stretch(NamedTuple):
    """What the window will be once it has slid over `records`, to reach from `start` up to `end`."""

    window: Window
    records: Ints
    start: int
    end: int

    def class_counts(self, classes: int) -> Ints:
        labels = self.records[:, LABEL]
        joined = np.bincount(labels[len(self.window) : self.end], minlength=classes)
        return (
            self.window.class_counts(classes) + joined - np.bincount(labels[: self.start], minlength=classes)
        )


def predict_and_learn(learner: Learner, meter: DriftMeter, slots: Ints, codes: Ints) -> Answers:
    """Predict the rows of the steps whose code is NONE, and add those of the others to the window."""
    settings, window, is_label = learner.config.settings, learner.history.window, codes != NONE
    row_slots, label_slots, labels = slots[~is_label], slots[is_label], codes[is_label]
    labels_before = is_label.cumsum()[~is_label]
    # Under other settings, the distance between two rows depends on the rest of the window.
    is_pairwise = settings.normalization == "none" and settings.distance not in USE_SPREAD
    if len(window) >= LONG_WINDOW and learner.history.has_gaps:  # its index fills gaps for one row at a time
        is_pairwise &= not (window.has_gaps(len(window)) or statistics.has_gaps(learner.table.values[slots]))
    if len(row_slots) and is_pairwise and settings.k <= len(window):
        learned = label_slots[: learner.window_room] if settings.training == "frozen" else label_slots
        ends = len(window) + np.minimum(labels_before, len(learned))
        answers = _together(learner, meter, row_slots, learned, labels[: len(learned)], ends)
        _learn(learner, label_slots, labels)
        return answers
    return _one_by_one(learner, meter, row_slots, label_slots, labels, labels_before.tolist())


def _learn(learner: Learner, slots: Ints, codes: Ints) -> None:
    if len(slots):
        learner.add_to_window(slots, codes)


def _one_by_one(
    learner: Learner,
    meter: DriftMeter,
    row_slots: Ints,
    label_slots: Ints,
    labels: Ints,
    labels_before: list[int],
) -> Answers:
    assert learner.schema is not None
    window, basis, learned = learner.history.window, learner.config.predictor.drift_basis, 0
    models = [learner.config.predictor.describe()] * len(row_slots)
    answers = Answers(np.empty(len(row_slots), np.int64), np.empty(len(row_slots)), [], [], models)
    for row, before in enumerate(labels_before):
        _learn(learner, label_slots[learned:before], labels[learned:before])
        learned, slot = before, row_slots[row : row + 1]
        vote = learner.vote(slot, values := learner.table.values[slot])
        answers.classes[row], answers.confidence[row] = vote.classes.item(), vote.confidence.item()
        answers.drifts.append(
            meter.measure(values, window.summary(), vote.drift_distances, learner.schema, basis)
        )
        answers.labelled_rows.append(len(window))
    _learn(learner, label_slots[learned:], labels[learned:])
    return answers


def _together(
    learner: Learner, meter: DriftMeter, row_slots: Ints, learned: Ints, labels: Ints, ends: Ints
) -> Answers:
    """Each row's window is a stretch, up to its end, of the present window and the rows to be `learned`."""
    assert learner.schema is not None
    window, table, config = learner.history.window, learner.table, learner.config
    queries, (rows, records) = table.values[row_slots], window.followed_by(table.values[learned], labels)
    starts, classes = np.maximum(ends - config.predictor.capacity, 0), learner.classes.count
    search = _nearest if len(window) < LONG_WINDOW else partial(_nearest_by_index, window)
    neighbours, distances = search(queries, rows, learner.schema.categorical, starts, ends, config.settings)
    vote = equal_vote(neighbours, distances, _Stretch(window, records, 0, len(window)), classes)
    for row in np.flatnonzero(vote.confidence <= 0.5).tolist():  # a tie depends on the classes in the window
        one, its_window = slice(row, row + 1), _Stretch(window, records, starts.item(row), ends.item(row))
        vote.classes[one] = equal_vote(neighbours[one], distances[one], its_window, classes).classes
    windows = window.summaries_ahead(rows, starts, ends)
    drifts = meter.measure_each(queries, windows, distances, learner.schema, config.predictor.drift_basis)
    models = [config.predictor.describe()] * len(drifts)
    return Answers(vote.classes, vote.confidence, drifts, (ends - starts).tolist(), models)


def _nearest_by_index(
    window: Window,
    queries: Floats,
    rows: Floats,
    categorical: Flags,
    starts: Ints,
    ends: Ints,
    settings: ModelSettings,
) -> tuple[Ints, Floats]:
    """As `_nearest` with no cell missing. Of the rows that stay in the window, it reads only candidates."""
    leaving = starts.item(-1)
    if (lasting := indexed.lasting_candidates(queries, window, categorical, settings, leaving)) is None:
        return _nearest_within(ScaledRows(queries, rows, categorical, rows), starts, ends, settings)
    kept = np.concatenate([np.arange(leaving), lasting, np.arange(len(window), len(rows))])
    scaled = ScaledRows(queries, rows.take(kept, axis=0), categorical, rows)
    found, distances = _nearest_within(scaled, kept.searchsorted(starts), kept.searchsorted(ends), settings)
    return kept[found], distances


def _nearest(
    queries: Floats, rows: Floats, categorical: Flags, starts: Ints, ends: Ints, settings: ModelSettings
) -> tuple[Ints, Floats]:
    """Each query's k nearest among the rows from its start up to its end."""
    known = statistics.summarize(rows)[statistics.KNOWN]
    if (known[known > 0] == len(rows)).all() and not np.isnan(queries[:, known > 0]).any():
        return _nearest_within(without_gaps(queries, rows, categorical), starts, ends, settings)
    # A column is missing in some rows only. Its mean fills those, and is another for each query.
    if settings.distance in ("canberra", "manhattan") and (
        table := table_of(queries, rows, np.zeros(len(rows), np.int64), categorical, starts, ends)
    ):
        view = PLAIN._replace(distance=settings.distance, length=len(rows))
        scan = Scan(view, table, categorical, np.ones(queries.shape), np.ones(len(categorical)))
        ages, distances = scan.search(np.arange(len(queries)), settings.k)
        return ends[:, None] - 1 - ages[:, 0], distances[:, 0]
    neighbours, distances = (
        np.empty((len(queries), settings.k), np.int64),
        np.empty((len(queries), settings.k)),
    )
    for row, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        scaled = without_gaps(queries[row : row + 1], rows[start:end], categorical)
        neighbours[row], distances[row] = DISTANCES[settings.distance](scaled, settings.k, settings.p)
    return neighbours + starts[:, None], distances


def _nearest_within(
    scaled: ScaledRows, starts: Ints, ends: Ints, settings: ModelSettings
) -> tuple[Ints, Floats]:
    """Search all the rows for more than k, and widen the search for queries that have too few in reach."""
    k, queries = settings.k, scaled.queries
    neighbours, distances = np.empty((len(queries), k), np.int64), np.empty((len(queries), k))
    out_of_reach = len(scaled.window) - (ends - starts).min().item()
    todo, spare = np.arange(len(queries)), 2 + k
    while len(todo):
        scaled.queries = queries[todo]
        found, lengths = DISTANCES[settings.distance](scaled, k + min(spare, out_of_reach), settings.p)
        in_reach = (starts[todo, None] <= found) & (found < ends[todo, None])
        ranks = in_reach.cumsum(axis=1)
        is_done = ranks[:, -1] >= k
        chosen = in_reach & (ranks <= k) & is_done[:, None]
        neighbours[todo[is_done]] = found[chosen].reshape(-1, k)
        distances[todo[is_done]] = lengths[chosen].reshape(-1, k)
        todo, spare = todo[~is_done], spare * _WIDENING
    return neighbours, distances
