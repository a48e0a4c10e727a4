"""How good the published predictions were, over the stream's life and lately."""

import math
from dataclasses import dataclass

import numpy as np

from driftknn.core.jit import compiled
from driftknn.core.labels.waiting import Share
from driftknn.core.memory.batch import NONE
from driftknn.core.types import Floats, Ints, Name

SPANS = ("lifetime", "recent")
FIGURES = ("accuracy", "majority", "no_change", "kappa", "kappa_m", "kappa_t", "macro_f1")
RECENT_ROWS = 5000
"""In the recent figures a row's weight falls by a factor of e with every so many rows scored after it."""
RECALL_CLASSES = 20
"""Recall is reported for this many classes, the first to appear."""

PREDICTED, MAJORITY, LATEST = range(3)
"""The rows of `answers`: what the model and the two baselines said."""
_ACTUAL, _CLAIMED, _HITS = range(3)
_ROWS = 3


@dataclass(slots=True)
class Quality:
    """The figures at one moment: for each span, FIGURES and then each class's recall, NaN if undefined."""

    table: Floats
    classes: list[Name]

    def describe(self) -> dict[str, dict[str, object]]:
        spans: dict[str, dict[str, object]] = {}
        for span, line in zip(SPANS, self.table.tolist(), strict=True):
            figures: dict[str, object] = dict(zip(FIGURES, line, strict=False))
            if math.isnan(sum(line)):
                figures = {name: value if value == value else None for name, value in figures.items()}
            figures["recall"] = [
                {"label": label, "recall": value}
                for label, value in zip(self.classes, line[len(FIGURES) :], strict=False)
                if value == value
            ]
            spans[span] = figures
        return spans


class Scoreboard:
    def __init__(self) -> None:
        self.totals: Floats = np.zeros((2, 4))
        """By span: right answers of the model and of each baseline, then rows."""
        self.by_class: Floats = np.zeros((2, 3, 0))
        """By span and class: how often it was the label, the prediction, and both."""

    @property
    def rows(self) -> int:
        return int(self.totals.item(_ROWS))

    @property
    def correct(self) -> int:
        return int(self.totals.item(PREDICTED))

    def add(self, answers: Ints, labels: Ints, classes: int) -> tuple[int, int]:
        """Score (3, n) answers against n class codes. Returns the rows counted and the rows right."""
        if (new := classes - self.by_class.shape[2]) > 0:
            self.by_class = np.pad(self.by_class, ((0, 0), (0, 0), (0, new)))
        return _add(self.totals, self.by_class, answers, labels)

    def quality(self, classes: list[Name]) -> Quality:
        named = classes[: min(self.by_class.shape[2], RECALL_CLASSES)]
        table = np.empty((len(SPANS), len(FIGURES) + len(named)))
        _figures(self.totals, self.by_class, table)
        return Quality(table, named)


def answers_to(shares: list[Share], rows: int) -> Ints:
    """What was said of these predicted rows, in the order of their labels: (3, rows) class codes."""
    answers = np.empty((3, rows), np.int64)
    for batch, places, slots in shares:
        assert batch.guess is not None
        _recall(answers, slots, batch.guess.classes, places, batch.guess.majority, batch.guess.latest)
    return answers


@compiled
def _recall(answers: Ints, slots: Ints, classes: Ints, rows: Ints, majority: int, latest: int) -> None:
    for index, slot in enumerate(slots):
        answers[PREDICTED, slot] = classes[rows[index]]
        answers[MAJORITY, slot], answers[LATEST, slot] = majority, latest


@compiled
def _add(totals: Floats, by_class: Floats, answers: Ints, labels: Ints) -> tuple[int, int]:
    counts = np.zeros(by_class.shape[1:], np.int64)
    rows, correct, majority, latest, fade = 0, 0, 0, 0, 1.0
    for row, label in enumerate(labels):
        if label != NONE:
            right = answers[PREDICTED, row] == label
            rows, correct, fade = rows + 1, correct + right, fade * (1 - 1 / RECENT_ROWS)
            majority += answers[MAJORITY, row] == label
            latest += answers[LATEST, row] == label
            counts[_ACTUAL, label] += 1
            counts[_CLAIMED, answers[PREDICTED, row]] += 1
            counts[_HITS, label] += right
    for span, kept in enumerate((1.0, fade)):
        for column, count in enumerate((correct, majority, latest, rows)):
            totals[span, column] = totals[span, column] * kept + count
        for kind in range(3):
            for code in range(by_class.shape[2]):
                by_class[span, kind, code] = by_class[span, kind, code] * kept + counts[kind, code]
    return rows, correct


@compiled
def _gain(accuracy: float, baseline: float) -> float:
    """The share of the baseline's errors that the model avoids."""
    return (accuracy - baseline) / (1 - baseline) if baseline < 1 - 1e-9 else np.nan


@compiled
def _figures(totals: Floats, by_class: Floats, table: Floats) -> None:
    classes = by_class.shape[2]
    table.fill(np.nan)
    for span in range(2):
        rows, line = totals[span, _ROWS], table[span]
        chance, f1, present = 0.0, 0.0, 0
        for code in range(classes):
            actual, claimed = by_class[span, _ACTUAL, code], by_class[span, _CLAIMED, code]
            chance += (actual / rows) * (claimed / rows)
            if actual + claimed >= 0.5:  # else the class has faded from the span
                f1 += 2 * by_class[span, _HITS, code] / (actual + claimed)
                present += 1
            if actual >= 0.5 and 7 + code < len(line):
                line[7 + code] = by_class[span, _HITS, code] / actual
        for column in range(3):
            line[column] = totals[span, column] / rows
        line[3], line[4], line[5] = _gain(line[0], chance), _gain(line[0], line[1]), _gain(line[0], line[2])
        line[6] = f1 / np.float64(present)
        for column in range(len(line)):
            line[column] = np.rint(line[column] * 1e6) / 1e6
