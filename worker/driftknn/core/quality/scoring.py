"""How good the published predictions were, over the stream's life and lately."""

import math
from dataclasses import dataclass, field

import numpy as np

from driftknn.core.jit import compiled
from driftknn.core.memory.records import Records
from driftknn.core.types import NONE, Floats, Ints, Name, State

SPANS = ("lifetime", "recent")
FIGURES = ("accuracy", "majority", "no_change", "kappa", "kappa_m", "kappa_t", "macro_f1")
FADING_ROWS = 5000
"""In the recent figures a row's weight falls by a factor of e with every so many rows scored after it."""
RECALL_CLASSES = 20
"""Recall is reported for this many classes, the first to appear."""

_PREDICTED, _MAJORITY, _NO_CHANGE = range(3)
"""The columns of `totals`, before _ROWS."""
_ACTUAL, _CHOSEN, _HITS = range(3)
_ROWS = 3


@dataclass(slots=True)
class Quality:
    """The figures at one moment: for each span, FIGURES and then each class's recall, NaN if undefined."""

    table: Floats
    classes: list[Name]

    def describe(self) -> dict[str, dict[str, object]]:
        spans: dict[str, dict[str, object]] = {}
        for span, line in zip(SPANS, self.table.tolist(), strict=True):
            figures: dict[str, object] = {
                name: value if value == value else None for name, value in zip(FIGURES, line, strict=False)
            }
            figures["recall"] = [
                {"label": label, "recall": value}
                for label, value in zip(self.classes, line[len(FIGURES) :], strict=False)
                if value == value
            ]
            spans[span] = figures
        return spans


@dataclass(eq=False)
class Scoreboard:
    totals: Floats = field(default_factory=lambda: np.zeros((2, 4)))
    """By span: right answers of the model and of each baseline, then rows."""
    by_class: Floats = field(default_factory=lambda: np.zeros((2, 3, 0)))
    """By span and class: how often it was the label, the prediction, and both."""
    label_counts: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    last_label: int = NONE
    leaks_future: bool = False
    """Whether any prediction behind the totals was made with the policy `full`."""

    def save(self) -> State:
        """Its fields, so `Scoreboard(**saved)` restores it."""
        return dict(vars(self))

    @property
    def rows(self) -> int:
        return int(self.totals.item(_ROWS))

    @property
    def correct(self) -> int:
        return int(self.totals.item(_PREDICTED))

    @property
    def labelled_classes(self) -> int:
        return int(np.count_nonzero(self.label_counts))

    def baselines(self) -> tuple[int, int]:
        """What the majority baseline and the no-change baseline predict now."""
        return int(self.label_counts.argmax()), self.last_label

    def count_labels(self, codes: Ints, classes: int) -> int:
        """Teach the baselines, also by rows that were never predicted. Returns how many labels are known."""
        if (new := classes - len(self.label_counts)) > 0:
            self.label_counts = np.pad(self.label_counts, (0, new))
        self.last_label, known = _count_labels(self.label_counts, codes, self.last_label)
        return known

    def score(self, records: Records, slots: Ints, codes: Ints, classes: int) -> tuple[Ints, int, int, int]:
        """Returns the rows' predictions, and how many rows were scored, were right, and had no prediction."""
        if classes > self.by_class.shape[2]:
            self._widen(classes)
        return _add(self.totals, self.by_class, records, slots, codes)

    def correct_labels(self, before: Records, codes: Ints, classes: int) -> None:
        """Make the figures what they would be, had the rows with these records had these codes at first."""
        self.count_labels(codes[:0], classes)
        self._widen(classes)
        np.add.at(self.label_counts, codes, 1)
        np.add.at(self.label_counts, before["label"], -1)
        rows, codes = before[before["predicted"] != NONE], codes[before["predicted"] != NONE]
        faded = _fade((self.rows - rows["scored"].astype(np.int64)) % 2**32)
        for span, weights in enumerate((np.ones(len(rows)), faded)):
            for labels, signed in ((codes, weights), (rows["label"], -weights)):
                np.add.at(self.by_class[span, _ACTUAL], labels, signed)
                np.add.at(self.by_class[span, _HITS], labels, signed * (rows["predicted"] == labels))
                for column, answer in enumerate(("predicted", "majority", "no_change")):
                    self.totals[span, column] += math.fsum(signed[rows[answer] == labels].tolist())
        for table in (self.totals, self.by_class):  # rounding may leave a faded count just below zero
            np.maximum(table, 0, out=table)

    def _widen(self, classes: int) -> None:
        self.by_class = np.pad(self.by_class, ((0, 0), (0, 0), (0, classes - self.by_class.shape[2])))

    def quality(self, classes: list[Name]) -> Quality:
        named = classes[: min(self.by_class.shape[2], RECALL_CLASSES)]
        table = np.empty((len(SPANS), len(FIGURES) + len(named)))
        _figures(self.totals, self.by_class, table)
        if self.labelled_classes == 1:  # an F1 of 1.0 would hide that no other class is ever labelled
            table[:, FIGURES.index("macro_f1")] = np.nan
        return Quality(table, named)


@compiled
def _count_labels(counts: Ints, codes: Ints, last: int) -> tuple[int, int]:
    """Add the known labels to `counts`. Returns the last of them or else `last`, and how many they are."""
    known = 0
    for code in codes:
        if code != NONE:
            counts[code] += 1
            last, known = code, known + 1
    return last, known


def _fade(later_rows: Ints) -> Floats:
    """Rows' weights in the recent figures. Unlike `np.power`, squaring gives the same bits on every CPU."""
    weights, factor = np.ones(len(later_rows)), 1 - 1 / FADING_ROWS
    for bit in range(int(later_rows.max(initial=0)).bit_length()):
        weights[later_rows >> bit & 1 == 1] *= factor
        factor *= factor
    return weights


@compiled
def _add(
    totals: Floats, by_class: Floats, records: Records, slots: Ints, labels: Ints
) -> tuple[Ints, int, int, int]:
    counts, predicted = np.zeros(by_class.shape[1:], np.int64), np.empty(len(slots), np.int64)
    rows, correct, majority, no_change, unpredicted, fade = 0, 0, 0, 0, 0, 1.0
    for row, label in enumerate(labels):
        record = records[slots[row]]
        predicted[row] = record["predicted"]
        if predicted[row] == NONE:
            unpredicted += 1
        elif label != NONE:
            right = predicted[row] == label
            rows, correct, fade = rows + 1, correct + right, fade * (1 - 1 / FADING_ROWS)
            majority += record["majority"] == label
            no_change += record["no_change"] == label
            counts[_ACTUAL, label] += 1
            counts[_CHOSEN, predicted[row]] += 1
            counts[_HITS, label] += right
    for span, kept in enumerate((1.0, fade)):
        for column, count in enumerate((correct, majority, no_change, rows)):
            totals[span, column] = totals[span, column] * kept + count
        for kind in range(3):
            for code in range(by_class.shape[2]):
                by_class[span, kind, code] = by_class[span, kind, code] * kept + counts[kind, code]
    return predicted, rows, correct, unpredicted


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
            actual, chosen = by_class[span, _ACTUAL, code], by_class[span, _CHOSEN, code]
            chance += (actual / rows) * (chosen / rows)
            if actual + chosen >= 0.5:  # else the class has faded from the span
                f1 += 2 * by_class[span, _HITS, code] / (actual + chosen)
                present += 1
            if actual >= 0.5 and len(FIGURES) + code < len(line):
                line[len(FIGURES) + code] = by_class[span, _HITS, code] / actual
        accuracy, majority = totals[span, _PREDICTED] / rows, totals[span, _MAJORITY] / rows
        no_change = totals[span, _NO_CHANGE] / rows
        kappas = _gain(accuracy, chance), _gain(accuracy, majority), _gain(accuracy, no_change)
        for column, figure in enumerate((accuracy, majority, no_change, *kappas, f1 / np.float64(present))):
            line[column] = figure  # in the order of FIGURES
        for column in range(len(line)):
            line[column] = np.rint(line[column] * 1e6) / 1e6
