"""The values that a probability can take: two significant digits of the chance of either outcome.

A row keeps its level in two bytes, and a count for each level gives the exact average precision of any number
of rows. Small probabilities are told apart as finely as large ones, which a rare class needs.
"""

import numpy as np

from driftknn.core.types import Flags, Floats, Ints, State

_BELOW_HALF = [digits * 10**power for power in range(5) for digits in range(10, 100)][:-50]
_MILLIONTHS = [0, *_BELOW_HALF, 500_000, *(1_000_000 - each for each in _BELOW_HALF[:89:-1])]

LEVELS: Floats = np.array(_MILLIONTHS) / 1e6
"""0, 0.00001, 0.000011, ... 0.099, 0.1, 0.11, ... 0.9, 0.901, ... 0.99989, 0.9999"""

_EDGES = np.append(0.0, (LEVELS[1:-1] + LEVELS[2:]) / 2)


def level_of(probabilities: Floats) -> Ints:
    """The index of the nearest level. Only 0 itself has the level 0."""
    return np.searchsorted(_EDGES, probabilities)


def count_levels(levels: Ints, outcomes: Flags) -> Ints:
    """(2, levels): how many rows at each level had a false outcome, and a true one."""
    return np.bincount(levels + outcomes * len(LEVELS), minlength=2 * len(LEVELS)).reshape(2, -1)


def save_counts(counts: Floats) -> State:
    """`counts` has the levels as its last axis. Most levels of most streams are empty, and are left out."""
    used = np.flatnonzero(counts.reshape(-1, len(LEVELS)).any(axis=0))
    return {"levels": used, "counts": counts.take(used, axis=-1)}


def restore_counts(saved: State) -> Floats:
    counts = np.zeros((*saved["counts"].shape[:-1], len(LEVELS)))
    counts[..., saved["levels"]] = saved["counts"]
    return counts
