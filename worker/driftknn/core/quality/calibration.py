"""From the positive class's share of the vote to its probability, by isotonic regression on scored rows."""

import numpy as np

from driftknn.core.memory.records import Records
from driftknn.core.quality.fading import FADING_ROWS, fade, weights_of
from driftknn.core.quality.levels import LEVELS, count_levels, level_of, restore_counts, save_counts
from driftknn.core.types import Flags, Floats, Ints, State

RARER_ROWS = 300
"""The calibration remembers as many rows as hold about so many of the rarer outcome."""
LONGEST_MEMORY = 10_000_000
_EVIDENCE_PER_STEP = 30
"""About how many rows of its rarer outcome a step needs."""

_PRIOR_LEVELS = level_of(np.array([0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0]))
"""One imagined row at each of these shares lies between it and the base rate, by the trust in the vote.

So a stream with no scored rows gives about the share itself, and a few rows cannot make it certain.
"""
_FIRST_TRUST, _LEAST_TRUST = 0.9, 0.02


class Calibrator:
    def __init__(self, saved: State | None = None) -> None:
        self._counts = restore_counts(saved) if saved else np.zeros((2, len(LEVELS)))
        """The faded counts of negative and of positive rows, by the level of their share."""

    def save(self) -> State:
        return save_counts(self._counts)

    def calibrate(self, shares: Ints, base_rate: float) -> Ints:
        """The level of the probability for each level of the share."""
        # SciPy takes a third of a second to import, which a stream with no positive class is spared.
        from scipy.optimize import isotonic_regression

        rows, positives = self._counts[0] + self._counts[1], self._counts[1].copy()
        trust = _trust(rows, positives)
        rows[_PRIOR_LEVELS] += 1
        positives[_PRIOR_LEVELS] += trust * LEVELS[_PRIOR_LEVELS] + (1 - trust) * base_rate
        used = np.flatnonzero(rows > 1e-9)
        rows, positives = rows[used], positives[used]
        starts = isotonic_regression(positives / rows, weights=rows).blocks[:-1]
        # Steps would tie rows that the vote tells apart, so a line is drawn through the steps' centres.
        # `bincount` adds in order, and so gives the same bits on every CPU.
        steps = np.searchsorted(starts, np.arange(len(used)), side="right") - 1
        steps = _merged(steps, rows, positives)
        sizes = np.bincount(steps, rows)
        x, y = np.bincount(steps, rows * LEVELS[used]) / sizes, np.bincount(steps, positives) / sizes
        ends = y[0] * (1 - x[0]), y[-1] + trust * (1 - y[-1]) * (1 - x[-1])
        x, y = np.concatenate(([0.0], x, [1.0])), np.concatenate((ends[:1], y, ends[1:]))
        return level_of(np.interp(LEVELS[shares], x, y))

    def add(self, shares: Ints, is_positive: Flags, base_rate: float) -> None:
        self._counts *= fade(len(shares), _memory(base_rate))
        self._counts += count_levels(shares, is_positive)

    def correct(self, before: Records, is_positive: Flags, base_rate: float, scored: int) -> None:
        """Move rows to the other outcome. Their weights are worked out as if the base rate had not moved."""
        weights, now = weights_of(before, scored, _memory(base_rate)), is_positive.astype(np.int64)
        move(self._counts, before["share_level"], now, weights)


def _trust(rows: Floats, positives: Floats) -> float:
    """How much of a share's distance from the base rate has come true, as the slope of a fitted line.

    It decides what a share means that few rows have had. `cumsum` adds in order, unlike `sum`.
    """
    rate = positives.cumsum().item(-1) / max(rows.cumsum().item(-1), 1e-9)
    gaps = LEVELS - rate
    came_true, claimed = ((gaps * each).cumsum().item(-1) for each in (positives - rate * rows, gaps * rows))
    return min(max((came_true + _FIRST_TRUST) / (claimed + 1), _LEAST_TRUST), _FIRST_TRUST)


def _merged(steps: Ints, rows: Floats, positives: Floats) -> Ints:
    """Each level's step, once those between the first and the last are merged until they have evidence.

    A step that rests on a few rows moves with each label, which shuffles the order of rows across batches.
    """
    evidence = np.minimum(np.bincount(steps, positives), np.bincount(steps, rows - positives))
    groups = (evidence.cumsum() - evidence / 2) // _EVIDENCE_PER_STEP
    groups[0], groups[-1] = -1, np.inf
    return np.unique(groups, return_inverse=True)[1][steps]


def move(counts: Floats, levels: Ints, outcomes: Ints, weights: Floats) -> None:
    """Count rows under these outcomes, 0 or 1, and no longer under the other."""
    np.add.at(counts, (outcomes, levels), weights)
    np.add.at(counts, (1 - outcomes, levels), -weights)
    np.maximum(counts, 0, out=counts)


def _memory(base_rate: float) -> float:
    rarer = max(min(base_rate, 1 - base_rate), RARER_ROWS / LONGEST_MEMORY)
    return max(RARER_ROWS / rarer, float(FADING_ROWS))
