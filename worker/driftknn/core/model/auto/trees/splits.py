"""Random splits. Each is drawn between two rows of different classes, so it falls where the classes meet.

Random numbers come from a seed and a count of draws (SplitMix64), so no generator's state has to be saved.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from driftknn.core.jit import inlined
from driftknn.core.types import NONE, Flags, Floats, Ints

Rows: TypeAlias = NDArray[np.int16]
"""Indices into the long-term memory, which holds under 2**15 rows."""

_MOST_COLUMNS_TRIED = 96


class Examples(NamedTuple):
    """The arrays of the long-term memory, as kernels take them."""

    values: Floats
    labels: Ints
    positions: Ints
    categorical: Flags


@inlined
def uniform(draw: int) -> float:
    """A number in [0, 1) that depends on nothing but `draw`."""
    bits = np.uint64(draw) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(bits >> np.uint64(11)) / 2**53


@inlined
def goes_right(value: float, threshold: float, is_category: bool) -> bool:
    """A missing cell goes left."""
    return (value == threshold) & is_category | (value > threshold) & (not is_category)


@inlined
def draw_split(examples: Examples, one: int, other: int, by_age: bool, draw: int) -> tuple[int, float]:
    """A column and a threshold that part two rows, or NONE. It uses under 128 draws from `draw` on.

    With `by_age`, the column after the last stands for the rows' positions.
    """
    values, width = examples.values, examples.values.shape[1]
    share = uniform(draw)
    for attempt in range(min(3 * (width + by_age), _MOST_COLUMNS_TRIED)):
        column = int(uniform(draw + 1 + attempt) * (width + by_age))
        if column == width:
            return column, _between(float(examples.positions[one]), float(examples.positions[other]), share)
        first, second = values[one, column], values[other, column]
        if first == second or (np.isnan(first) and np.isnan(second)):
            continue
        if examples.categorical[column]:
            return column, first if np.isnan(second) or (share < 0.5 and not np.isnan(first)) else second
        if np.isnan(first) or np.isnan(second):
            return column, -np.inf
        return column, _between(first, second, share)
    return NONE, 0.0


@inlined
def _between(first: float, second: float, share: float) -> float:
    """At least the lower value and under the higher. It has few digits if it can, to be stored small."""
    low, high = min(first, second), max(first, second)
    threshold = low * (1 - share) + high * share
    short = float(np.float64(np.float32(threshold)))
    return short if low <= short < high else threshold if low <= threshold < high else low
