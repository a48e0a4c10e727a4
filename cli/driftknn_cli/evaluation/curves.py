"""Precision-recall and calibration curves, from the negative and positive rows at each level of a score."""

from typing import NamedTuple

import numpy as np

from driftknn.core.quality.levels import LEVELS
from driftknn.core.types import Floats

_GROUP_EDGES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97)
_FEWEST_ROWS = 20
"""A group with fewer rows is joined to the next."""


class PrecisionRecall(NamedTuple):
    """For each threshold that makes a difference, highest first."""

    thresholds: Floats
    recall: Floats
    precision: Floats

    @classmethod
    def of(cls, counts: Floats) -> "PrecisionRecall":
        levels = np.flatnonzero(counts.any(axis=0))[::-1]
        negatives, positives = counts[:, levels].cumsum(axis=1)
        return cls(LEVELS[levels], positives / max(counts[1].sum(), 1), positives / (positives + negatives))

    def best_f1(self) -> int:
        """The index of the threshold with the highest F1."""
        return int(f1(self.recall, self.precision).argmax())


def f1(recall: Floats | float, precision: Floats | float) -> Floats:
    return np.asarray(2 * recall * precision / np.maximum(recall + precision, 1e-12))


class Calibration(NamedTuple):
    """For each group of rows with a like score."""

    said: Floats
    observed: Floats
    rows: Floats

    @classmethod
    def of(cls, counts: Floats) -> "Calibration":
        rows, groups = counts.sum(axis=0), np.searchsorted(_GROUP_EDGES, LEVELS, side="right")
        sums = np.array([np.bincount(groups, each) for each in (rows * LEVELS, counts[1], rows)]).T
        joined = [np.zeros(3)]
        for group in sums[sums[:, 2] > 0]:
            if joined[-1][2] < _FEWEST_ROWS:
                joined[-1] += group
            else:
                joined.append(group)
        if len(joined) > 1 and joined[-1][2] < _FEWEST_ROWS:
            joined[-2:] = [joined[-2] + joined[-1]]
        said, positives, sizes = np.array(joined).T
        return cls(said / sizes, positives / sizes, sizes)


def brier_score(counts: Floats) -> float:
    return float((counts[0] @ LEVELS**2 + counts[1] @ (1 - LEVELS) ** 2) / counts.sum())
