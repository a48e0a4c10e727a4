"""The figures by which configurations can be ranked, each worked out from counts of scored rows."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from driftknn.core.learner import Learner
from driftknn.core.quality.positive import average_precision
from driftknn.core.types import Floats


class Counts(NamedTuple):
    by_class: Floats
    """(3, classes): how often each was the label, the prediction, and both."""
    by_level: Floats
    """(2, levels): the negative and the positive rows by their probability. Empty with no positive class."""

    @classmethod
    def so_far(cls, learner: Learner) -> "Counts":
        positive = learner.forecast.positive
        by_level = positive.counts[0].copy() if positive else np.zeros((2, 0))
        return cls(learner.scoreboard.by_class[0].copy(), by_level)

    def without(self, earlier: "Counts") -> "Counts":
        missing = self.by_class.shape[1] - earlier.by_class.shape[1]
        by_class = np.pad(earlier.by_class, ((0, 0), (0, missing)))
        return Counts(self.by_class - by_class, self.by_level - earlier.by_level)

    def of_constant_answer(self) -> "Counts":
        """Had the commonest class always been predicted, and every row been given the same probability."""
        by_class, commonest = self.by_class.copy(), self.by_class[0].argmax()
        by_class[1:] = 0
        by_class[1:, commonest] = by_class[0].sum(), by_class[0, commonest]
        return Counts(by_class, self.by_level.sum(axis=1, keepdims=True))


def _accuracy(counts: Counts) -> float:
    labelled, _, hits = counts.by_class
    return float(hits.sum() / labelled.sum())


def _balanced_accuracy(counts: Counts) -> float:
    labelled, _, hits = counts.by_class[:, counts.by_class[0] > 0]
    return math.fsum(hits / labelled) / len(labelled) if len(labelled) > 1 else math.nan


def _macro_f1(counts: Counts) -> float:
    labelled, predicted, hits = counts.by_class[:, counts.by_class.any(axis=0)]
    is_defined = np.count_nonzero(labelled) > 1
    return math.fsum(2 * hits / (labelled + predicted)) / len(labelled) if is_defined else math.nan


class Criterion(NamedTuple):
    key: str
    """In a score's `quality`."""
    title: str
    heading: str
    """For a narrow column."""
    of: Callable[[Counts], float]
    """NaN where it is undefined."""


CRITERIA = {
    "accuracy": Criterion("accuracy", "accuracy", "accuracy", _accuracy),
    "balanced-accuracy": Criterion("balanced_accuracy", "balanced accuracy", "balanced", _balanced_accuracy),
    "macro-f1": Criterion("macro_f1", "macro-F1", "macro-F1", _macro_f1),
    "average-precision": Criterion(
        "average_precision", "average precision", "avg prec", lambda each: average_precision(each.by_level)
    ),
}
"""By the values of --rank-by."""
