"""The one class that matters: its probability, the threshold, and how well the probabilities rank rows."""

import difflib
from dataclasses import replace

import numpy as np

from driftknn.core.jit import compiled
from driftknn.core.memory.records import Records
from driftknn.core.model.vote import Prediction
from driftknn.core.quality.calibration import Calibrator, move
from driftknn.core.quality.fading import FADING_ROWS, fade, weights_of
from driftknn.core.quality.levels import LEVELS, count_levels, level_of, restore_counts, save_counts
from driftknn.core.types import NONE, Floats, Ints, Name, State

_NAMED_CLASSES, _COMPARED_CLASSES = 10, 100


def find_class(wanted: Name, names: list[Name]) -> int:
    """The code of the class, or else of one that is only written otherwise: 1, "1", "1.0" and true agree."""
    if wanted in names:
        return names.index(wanted)
    return next((code for code, name in enumerate(names) if _plain(name) == _plain(wanted)), NONE)


def _plain(name: Name) -> str:
    text = str(name).strip().casefold()
    whole, _, fraction = text.removeprefix("+").partition(".")
    if whole.removeprefix("-").isdigit() and not fraction.strip("0"):
        return "-" * whole.startswith("-") + (whole.lstrip("-0") or "0")
    return {"true": "1", "false": "0"}.get(text, text)


def not_among(wanted: Name, names: list[Name]) -> str:
    """Says that `wanted` has not been a label, and what has."""
    by_text = {_plain(name): name for name in names[:_COMPARED_CLASSES]}
    hints = difflib.get_close_matches(_plain(wanted), by_text, 1)
    listed = ", ".join(f"{name!r:.40}" for name in names[:_NAMED_CLASSES])
    listed += f" and {len(names) - _NAMED_CLASSES:,} more" * (len(names) > _NAMED_CLASSES)
    return f"no label has been the positive class {wanted!r}. The classes are {listed}" + (
        f"; is it {by_text[hints[0]]!r}?" if hints else "."
    )


class PositiveClass:
    """Each row keeps its share of the vote and its probability, which are used when its label comes."""

    def __init__(self, name: Name, since: int) -> None:
        self.name, self.code = name, NONE
        """`code` is NONE until the class has been a label."""
        self.since = self._calibrated_since = since
        """The `seq` of the first row with a probability of this class, and of the first from this model."""
        self.counts = np.zeros((2, 2, len(LEVELS)))
        """The scored rows by span, by whether they were positive, and by the level of their probability."""
        self._calibrator = Calibrator()

    def save(self) -> State:
        return {
            "name": self.name,
            "code": self.code,
            "since": [self.since, self._calibrated_since],
            "counts": save_counts(self.counts),
            "calibrator": self._calibrator.save(),
        }

    @classmethod
    def restore(cls, saved: State) -> "PositiveClass":
        positive = cls(saved["name"], 0)
        positive.code, (positive.since, positive._calibrated_since) = saved["code"], saved["since"]
        positive.counts, positive._calibrator = (
            restore_counts(saved["counts"]),
            Calibrator(saved["calibrator"]),
        )
        return positive

    def recalibrate(self, since: int) -> None:
        """Another model votes from this row on, and its shares mean something else."""
        self._calibrator, self._calibrated_since = Calibrator(), since

    def decide(self, vote: Prediction, threshold: float, label_counts: Ints) -> tuple[Prediction, Ints, Ints]:
        """The prediction under the threshold, and the levels of each row's share and of its probability."""
        if not self._labels(label_counts):
            never = np.zeros(len(vote.classes), np.int64)
            return vote, never, never
        table = vote.probabilities()
        shares = level_of(table[:, self.code])
        levels = self._calibrator.calibrate(shares, self._base_rate(label_counts))
        classes = np.where(LEVELS[levels] >= threshold, self.code, vote.classes)
        overruled = np.flatnonzero((vote.classes == self.code) & (LEVELS[levels] < threshold))
        if len(overruled):
            classes[overruled] = self._runners_up(table[overruled], label_counts)
        confidence = np.where(classes == vote.classes, vote.confidence, table[np.arange(len(table)), classes])
        decided = replace(vote, classes=classes, confidence=confidence, probabilities=lambda: table)
        return decided, shares, levels

    def with_probability(self, shares: Floats, probability: Floats, label_counts: Ints) -> Floats:
        """A table of the classes' shares in which this one has its probability, and each row adds up to 1."""
        if not self._labels(label_counts):
            return shares
        table = shares.copy()
        table[:, self.code] = 0
        unanimous = np.flatnonzero(~table.any(axis=1))
        table[unanimous, self._runners_up(table[unanimous], label_counts)] = 1
        table *= ((1 - probability) / table.sum(axis=1))[:, None]
        table[:, self.code] += probability
        return table

    def _runners_up(self, shares: Floats, label_counts: Ints) -> Ints:
        """The other class with the most votes, or else the most labels. With no other class, this one."""
        order = np.argsort(-label_counts, kind="stable")
        others = order[(order != self.code) & (label_counts[order] > 0)]
        if not len(others):
            return np.full(len(shares), self.code)
        best: Ints = others.take(shares[:, others].argmax(axis=1))
        return best

    def add(self, records: Records, slots: Ints, codes: Ints, label_counts: Ints) -> None:
        """The rows in these slots have just been given these codes, which may be NONE."""
        seqs = records["seq"][slots]
        scored = (codes != NONE) & (records["predicted"][slots] != NONE) & (seqs >= self.since)
        is_positive, own = codes == self.code, scored & (seqs >= self._calibrated_since)
        new = count_levels(records["probability_level"][slots[scored]], is_positive[scored])
        self.counts[1] *= fade(int(np.count_nonzero(scored)), float(FADING_ROWS))
        self.counts += new
        self._calibrator.add(
            records["share_level"][slots[own]], is_positive[own], self._base_rate(label_counts)
        )

    def correct(self, before: Records, codes: Ints, label_counts: Ints, scored: int) -> None:
        """The rows that had these records are given other codes."""
        changed = (before["label"] == self.code) != (codes == self.code)
        changed &= (before["predicted"] != NONE) & (before["seq"] >= self.since)
        rows, is_positive = before[changed], codes[changed] == self.code
        for span, weights in enumerate((np.ones(len(rows)), weights_of(rows, scored, float(FADING_ROWS)))):
            move(self.counts[span], rows["probability_level"], is_positive.astype(np.int64), weights)
        own = rows["seq"] >= self._calibrated_since
        self._calibrator.correct(rows[own], is_positive[own], self._base_rate(label_counts), scored)

    def _labels(self, label_counts: Ints) -> int:
        return label_counts.item(self.code) if 0 <= self.code < len(label_counts) else 0

    def _base_rate(self, label_counts: Ints) -> float:
        return self._labels(label_counts) / max(int(label_counts.sum()), 1)


@compiled
def average_precision(counts: Floats) -> float:
    """From the negative and the positive rows at each level. NaN unless there are some of both."""
    positives, negatives, area = 0.0, 0.0, 0.0
    for level in range(counts.shape[1] - 1, -1, -1):
        negatives, positives = negatives + counts[0, level], positives + counts[1, level]
        if counts[1, level]:
            area += counts[1, level] * positives / (positives + negatives)
    return np.rint(area / positives * 1e6) / 1e6 if min(positives, negatives) >= 0.5 else np.nan
