"""How good the published predictions were, over the stream's life and lately."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from driftknn.core.jit import compiled
from driftknn.core.memory.records import Records
from driftknn.core.quality.class_rates import ClassRates, add_events
from driftknn.core.quality.fading import FADING_ROWS, weights_of
from driftknn.core.quality.positive import PositiveClass, average_precision
from driftknn.core.types import NONE, Floats, Ints, Name, State

SPANS = ("lifetime", "recent")
FIGURES = (
    "accuracy",
    "majority",
    "no_change",
    "kappa",
    "kappa_m",
    "kappa_t",
    "macro_f1",
    "balanced_accuracy",
)
REPORTED_CLASSES = 20
"""Figures by class are reported for this many classes, the first to appear, and for the positive class."""

_PREDICTED, _MAJORITY, _NO_CHANGE = range(3)
"""The columns of `totals`, before _ROWS."""
_ACTUAL, _CHOSEN, _HITS = range(3)
_ROWS = 3
_PER_CLASS = 4


@dataclass(slots=True)
class Quality:
    """The figures at one moment, NaN where undefined."""

    table: Floats
    """For each span: FIGURES, and for each class its recall, its precision and the rows behind each."""
    classes: list[Name]
    average_precision: list[float] | None
    """By span, if there is a positive class."""

    def describe(self) -> dict[str, dict[str, object]]:
        """This is much of the cost of a one-row message, so it is written for speed."""
        lifetime, recent = self.table.tolist()
        return {"lifetime": self._describe_span(0, lifetime), "recent": self._describe_span(1, recent)}

    def _describe_span(self, span: int, line: list[Any]) -> dict[str, object]:
        if math.isnan(sum(line)):
            line = [value if value == value else None for value in line]
        figures: dict[str, object] = {  # in the order of FIGURES
            "accuracy": line[0],
            "majority": line[1],
            "no_change": line[2],
            "kappa": line[3],
            "kappa_m": line[4],
            "kappa_t": line[5],
            "macro_f1": line[6],
            "balanced_accuracy": line[7],
        }
        if self.average_precision:
            value = self.average_precision[span]
            figures["average_precision"] = value if value == value else None
        recalls, precisions, support, place = [], [], [], len(FIGURES)
        for label in self.classes:
            recall, precision, labelled, predicted = line[place : (place := place + _PER_CLASS)]
            if recall is not None:
                recalls.append({"label": label, "recall": recall})
            if precision is not None:
                precisions.append({"label": label, "precision": precision})
            support.append({"label": label, "labelled": labelled, "predicted": predicted})
        figures["recall"], figures["precision"], figures["support"] = recalls, precisions, support
        return figures


@dataclass(eq=False)
class Scoreboard:
    totals: Floats = field(default_factory=lambda: np.zeros((2, 4)))
    """By span: right answers of the model and of each baseline, then rows."""
    by_class: Floats = field(default_factory=lambda: np.zeros((2, 3, 0)))
    """By span and class: how often it was the label, the prediction, and both."""
    last_seen: Floats = field(default_factory=lambda: np.zeros((2, 0)))
    """By class: how many rows had been scored when it was last a label, and last a scored prediction."""
    found: ClassRates = field(default_factory=ClassRates)
    """The right predictions of each class, among the scored rows."""
    label_counts: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    last_label: int = NONE
    leaks_future: bool = False
    """Whether any prediction behind the totals was made with the policy `full`."""

    def save(self) -> State:
        return vars(self) | {"found": self.found.save()}

    @classmethod
    def restore(cls, saved: State) -> "Scoreboard":
        board = cls(**saved)
        board.found = ClassRates(**saved["found"])
        board.found.widen(board.by_class.shape[2])
        return board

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
            self.label_counts = np.concatenate([self.label_counts, np.zeros(new, np.int64)])
        self.last_label, known = _count_labels(self.label_counts, codes, self.last_label)
        return known

    def score(self, records: Records, slots: Ints, codes: Ints, classes: int) -> tuple[Ints, int, int, int]:
        """Returns the rows' predictions, and how many rows were scored, were right, and had no prediction."""
        self._widen(classes)
        found = self.found
        return _add(
            self.totals, self.by_class, self.last_seen, found.rows, found.by_class, records, slots, codes
        )

    def follow(self, records: Records, slots: Ints, codes: Ints, classes: list[Name]) -> list[Quality]:
        """Row by row: one whose code is NONE gets the `baselines`, and any other is scored and counted.

        Returns the `quality` after each label. Each class must have been a label before, and none positive.
        """
        if labels := np.count_nonzero(codes != NONE):
            self.count_labels(codes[:0], len(classes))
            self._widen(len(classes))
        named, found = classes[:REPORTED_CLASSES], self.found
        tables = np.empty((labels, len(SPANS), len(FIGURES) + _PER_CLASS * len(named)))
        sums = self.totals, self.by_class, self.last_seen, found.rows, found.by_class, self.label_counts
        self.last_label = _follow(sums, self.last_label, records, slots, codes, NONE, tables)
        self._hide_lone_f1(tables)
        return [Quality(table, named, None) for table in tables]

    def correct_labels(self, before: Records, codes: Ints, classes: int) -> None:
        """Make the figures what they would be, had the rows with these records had these codes at first."""
        self.count_labels(codes[:0], classes)
        self._widen(classes)
        np.add.at(self.label_counts, codes, 1)
        np.add.at(self.label_counts, before["label"], -1)
        np.maximum(self.label_counts, 0, out=self.label_counts)  # those of a snapshot may lack these rows
        rows, codes = before[before["predicted"] != NONE], codes[before["predicted"] != NONE]
        faded, hits = weights_of(rows, self.rows, float(FADING_ROWS)), self.by_class[0, _HITS].copy()
        for span, weights in enumerate((np.ones(len(rows)), faded)):
            for labels, signed in ((codes, weights), (rows["label"], -weights)):
                np.add.at(self.by_class[span, _ACTUAL], labels, signed)
                np.add.at(self.by_class[span, _HITS], labels, signed * (rows["predicted"] == labels))
                for column, answer in enumerate(("predicted", "majority", "no_change")):
                    right = rows[answer] == labels.astype(rows[answer].dtype)
                    self.totals[span, column] += math.fsum(signed[right].tolist())
        for table in (self.totals, self.by_class):  # rounding may leave a faded count just below zero
            np.maximum(table, 0, out=table)
        later_rows = (self.rows - rows["scored"].astype(np.int64)) % 2**32
        np.maximum.at(self.last_seen[_ACTUAL], codes, self.rows - later_rows)
        add_events(self.found.rows, self.found.by_class, (self.by_class[0, _HITS] - hits).astype(np.int64), 0)

    def _widen(self, classes: int) -> None:
        if (new := classes - self.by_class.shape[2]) > 0:
            self.by_class = np.pad(self.by_class, ((0, 0), (0, 0), (0, new)))
            self.last_seen = np.pad(self.last_seen, ((0, 0), (0, new)))
            self.found.widen(classes)

    def _hide_lone_f1(self, tables: Floats) -> None:
        """An F1 of 1.0 would hide that no other class is ever labelled."""
        if self.labelled_classes == 1:
            tables[..., FIGURES.index("macro_f1")] = np.nan

    def quality(self, classes: list[Name], positive: PositiveClass | None) -> Quality:
        scored, code = self.by_class.shape[2], positive.code if positive else NONE
        named = classes[: min(scored, REPORTED_CLASSES)]
        if len(named) <= code < scored:
            named.append(classes[code])
        table = np.empty((len(SPANS), len(FIGURES) + _PER_CLASS * len(named)))
        _figures(self.totals, self.by_class, self.last_seen, code, table)
        self._hide_lone_f1(table)
        if positive is None:
            return Quality(table, named, None)
        lifetime, recent = map(average_precision, positive.counts)
        is_recent = 0 <= code < scored and self.rows - self.last_seen[_ACTUAL, code] < FADING_ROWS
        return Quality(table, named, [lifetime, recent if is_recent else math.nan])


@compiled
def _count_labels(counts: Ints, codes: Ints, last: int) -> tuple[int, int]:
    """Add the known labels to `counts`. Returns the last of them or else `last`, and how many they are."""
    known = 0
    for code in codes:
        if code != NONE:
            counts[code] += 1
            last, known = code, known + 1
    return last, known


@compiled
def _add(
    totals: Floats,
    by_class: Floats,
    last_seen: Floats,
    found_rows: Floats,
    found: Floats,
    records: Records,
    slots: Ints,
    labels: Ints,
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
            majority += record["majority"] == np.int16(label)
            no_change += record["no_change"] == np.int16(label)
            counts[_ACTUAL, label] += 1
            counts[_CHOSEN, predicted[row]] += 1
            counts[_HITS, label] += right
    for span, kept in enumerate((1.0, fade)):
        for column, count in enumerate((correct, majority, no_change, rows)):
            totals[span, column] = totals[span, column] * kept + count
        for kind in range(3):
            for code in range(by_class.shape[2]):
                by_class[span, kind, code] = by_class[span, kind, code] * kept + counts[kind, code]
    for kind in (_ACTUAL, _CHOSEN):
        for code in range(by_class.shape[2]):
            if counts[kind, code]:
                last_seen[kind, code] = totals[0, _ROWS]
    add_events(found_rows, found, counts[_HITS], rows)
    return predicted, rows, correct, unpredicted


@compiled
def _gain(accuracy: float, baseline: float) -> float:
    """The share of the baseline's errors that the model avoids."""
    return (accuracy - baseline) / (1 - baseline) if baseline < 1 - 1e-9 else np.nan


@compiled
def _share_of_hits(
    totals: Floats, by_class: Floats, last_seen: Floats, span: int, kind: int, code: int
) -> float:
    """A class's recall or its precision.

    While a class is absent its hits and its rows fade alike, and their ratio would stay as it last was. So it
    has no recent figure once FADING_ROWS rows have been scored without it.
    """
    is_stale = span == 1 and totals[0, _ROWS] - last_seen[kind, code] >= FADING_ROWS
    rows = by_class[span, kind, code]
    return np.nan if is_stale or rows < 0.25 else min(by_class[span, _HITS, code] / rows, 1.0)


@compiled
def _figures(totals: Floats, by_class: Floats, last_seen: Floats, positive: int, table: Floats) -> None:
    for span in range(2):
        rows, line = totals[span, _ROWS], table[span]
        chance, f1, present, recalls, labelled = 0.0, 0.0, 0, 0.0, 0
        for code in range(by_class.shape[2]):
            actual, chosen = by_class[span, _ACTUAL, code], by_class[span, _CHOSEN, code]
            chance += (actual / rows) * (chosen / rows)
            if actual + chosen >= 0.5:  # else the class has faded from the span
                f1 += 2 * by_class[span, _HITS, code] / (actual + chosen)
                present += 1
            recall = _share_of_hits(totals, by_class, last_seen, span, _ACTUAL, code)
            if recall == recall:
                recalls, labelled = recalls + recall, labelled + 1
            if code < REPORTED_CLASSES or code == positive:
                precision = _share_of_hits(totals, by_class, last_seen, span, _CHOSEN, code)
                place = len(FIGURES) + _PER_CLASS * min(code, REPORTED_CLASSES)
                for column, figure in enumerate((recall, precision, actual, chosen)):
                    line[place + column] = figure
        accuracy, majority = totals[span, _PREDICTED] / rows, totals[span, _MAJORITY] / rows
        no_change = totals[span, _NO_CHANGE] / rows
        kappas = _gain(accuracy, chance), _gain(accuracy, majority), _gain(accuracy, no_change)
        # The recall of the only class that is labelled would pass for a fine balanced accuracy.
        means = f1 / np.float64(present), recalls / labelled if labelled > 1 else np.nan
        for column, figure in enumerate((accuracy, majority, no_change, *kappas, *means)):
            line[column] = figure  # in the order of FIGURES
        for column in range(len(line)):
            line[column] = np.rint(line[column] * 1e6) / 1e6


@compiled
def _follow(
    sums: tuple[Floats, Floats, Floats, Floats, Floats, Ints],
    last_label: int,
    records: Records,
    slots: Ints,
    codes: Ints,
    positive: int,
    tables: Floats,
) -> int:
    (totals, by_class, last_seen, found_rows, found, label_counts), labels = sums, 0
    for step, code in enumerate(codes):
        record, label = records[slots[step]], codes[step : step + 1]
        if code == NONE:
            record["majority"], record["no_change"] = label_counts.argmax(), last_label
        else:
            _add(totals, by_class, last_seen, found_rows, found, records, slots[step : step + 1], label)
            last_label = _count_labels(label_counts, label, last_label)[0]
            record["scored"] = int(totals[0, _ROWS]) % 2**32
            _figures(totals, by_class, last_seen, positive, tables[labels])
            labels += 1
    return last_label
