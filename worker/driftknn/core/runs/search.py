"""The predictions of a run. Each row is searched for in the window as it was when the row came."""

from typing import NamedTuple

import numpy as np

from driftknn.core.learner import Learner
from driftknn.core.memory.window import LABEL, LONG_WINDOW, Window
from driftknn.core.model.context import ScaledRows
from driftknn.core.model.distances import DISTANCES, USE_SPREAD
from driftknn.core.model.vote import equal_vote
from driftknn.core.quality.drift import Drift, DriftMeter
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


def predict_and_learn(learner: Learner, meter: DriftMeter, slots: Ints, codes: Ints) -> Answers:
    """Predict the rows of the steps whose code is NONE, and add those of the others to the window."""
    settings, window, is_label = learner.config.settings, learner.history.window, codes != NONE
    row_slots, label_slots, labels = slots[~is_label], slots[is_label], codes[is_label]
    labels_before = is_label.cumsum()[~is_label]
    # Under other settings, the distance between two rows depends on the rest of the window.
    is_pairwise = settings.normalization == "none" and settings.distance not in USE_SPREAD
    if len(row_slots) and is_pairwise and settings.k <= len(window) < LONG_WINDOW:
        learned = label_slots[: learner.window_room] if settings.training == "frozen" else label_slots
        ends = len(window) + np.minimum(labels_before, len(learned))
        if answers := _together(learner, meter, row_slots, learned, labels[: len(learned)], ends):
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
    answers = Answers(np.empty(len(row_slots), np.int64), np.empty(len(row_slots)), [], [])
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
) -> Answers | None:
    """Each row's window is a stretch, up to its end, of the present window and the rows to be `learned`."""
    assert learner.schema is not None
    window, table, config = learner.history.window, learner.table, learner.config
    queries, rows = table.values[row_slots], np.concatenate([window.values, table.values[learned]])
    if (filled := _without_gaps(queries, rows, learner.schema.categorical)) is None:
        return None
    starts, classes = np.maximum(ends - config.predictor.capacity, 0), learner.classes.count
    neighbours, distances = _nearest_within(filled, starts, ends, config.settings)
    records = np.zeros((len(rows), LABEL + 1), np.int64)
    records[:, LABEL] = np.concatenate([window.records[:, LABEL], labels])
    vote = equal_vote(neighbours, distances, Window(rows, records, len(rows)), classes)
    for row in np.flatnonzero(vote.confidence <= 0.5).tolist():  # a tie depends on the classes in the window
        one, start, end = slice(row, row + 1), starts.item(row), ends.item(row)
        its_window = Window(rows[start:end], records[start:end], end)
        vote.classes[one] = equal_vote(neighbours[one] - start, distances[one], its_window, classes).classes
    drifts = meter.measure_each(
        queries, rows, starts, ends, distances, learner.schema, config.predictor.drift_basis
    )
    return Answers(vote.classes, vote.confidence, drifts, (ends - starts).tolist())


def _without_gaps(queries: Floats, rows: Floats, categorical: Flags) -> ScaledRows | None:
    """None unless only whole columns are missing. Any other gap takes a mean that moves with the window."""
    if statistics.has_gaps(rows) or statistics.has_gaps(queries):
        summary = statistics.summarize(rows)
        is_known = summary[statistics.KNOWN] > 0
        if (summary[statistics.KNOWN, is_known] < len(rows)).any() or np.isnan(queries[:, is_known]).any():
            return None
        queries, rows = (statistics.fill_gaps(each, summary, categorical) for each in (queries, rows))
        categorical = categorical & is_known
    return ScaledRows(queries, rows, categorical, rows)


def _nearest_within(
    scaled: ScaledRows, starts: Ints, ends: Ints, settings: ModelSettings
) -> tuple[Ints, Floats]:
    """Each query's k nearest among the rows from its start up to its end.

    All the rows are searched for more than k, and the search is widened for queries with too few in reach.
    """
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
