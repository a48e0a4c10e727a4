"""The scalers: `fit` makes a scaling from rows, and `apply` scales any rows by it.

A scaling is a (2, columns) array: centres, then scales. A scale of 0 marks a constant column, which is
shifted and not divided. NaN marks a column that had no known value, whose cells then count as missing.
"""

from collections.abc import Callable
from typing import Literal

import numpy as np

from driftknn.core.jit import compiled
from driftknn.core.scaling.statistics import (
    HIGH,
    LARGEST,
    LOW,
    MEAN,
    ROUNDING,
    column_extremes,
    differ_by_rounding,
    rows_per_line,
    summarize,
)
from driftknn.core.settings import Scaler
from driftknn.core.types import Flags, Floats

_UNSCALED = np.array([[0.0], [1.0]])


@compiled
def _spanning(centres: Floats, lows: Floats, highs: Floats) -> Floats:
    """The scaling with these centres whose scales are the ranges from `lows` to `highs`."""
    scaling = np.empty((2, len(centres)))
    for column in range(len(centres)):
        low, high = lows[column], highs[column]
        span = 0.0 if differ_by_rounding(low, high) else high - low
        scaling[0, column], scaling[1, column] = centres[column], LARGEST if span > LARGEST else span
    return scaling


@compiled
def _minmax(values: Floats) -> Floats:
    extremes = column_extremes(values)
    return _spanning(extremes[0], extremes[0], extremes[1])


def _zscore(values: Floats) -> Floats:
    return summarize(values)[MEAN:].copy()


@compiled
def _quartiles(ordered: Floats) -> Floats:
    """Minimum, quartiles and maximum of each row of `ordered`, which is sorted with NaN last: (5, rows)."""
    result = np.full((5, len(ordered)), np.nan)
    for column, values in enumerate(ordered):
        known = len(values)
        while known and np.isnan(values[known - 1]):
            known -= 1
        for quarter in range(5 if known else 0):
            below, rest = divmod((known - 1) * quarter, 4)
            low, high = values[below], values[min(below + 1, known - 1)]
            result[quarter, column] = low + (high / 4 - low / 4) * rest
    return result


def _robust(values: Floats) -> Floats:
    ordered = np.array(values.T, order="C")
    ordered.sort()
    low, first, median, third, high = _quartiles(ordered)
    # A mostly constant column has no interquartile range. Its whole range keeps the result free of units.
    inner, outer = _spanning(median, first, third), _spanning(median, low, high)
    return np.where(inner[1] > 0, inner, outer)


SCALERS: dict[Scaler, Callable[[Floats], Floats]] = {"minmax": _minmax, "zscore": _zscore, "robust": _robust}


def fit(values: Floats, scaler: Scaler) -> Floats:
    """The scaling of `values`, whose missing cells are ignored."""
    return SCALERS[scaler](values)


def from_summary(summary: Floats, scaler: Literal["minmax", "zscore"]) -> Floats:
    """As `fit`, for rows that have been summarized."""
    return summary[MEAN:] if scaler == "zscore" else _spanning(summary[LOW], summary[LOW], summary[HIGH])


def steps(scaling: Floats, categorical: Flags) -> tuple[Floats, Floats, Floats]:
    """By column: what `apply` subtracts, what it divides by, and up to what size a difference becomes 0."""
    centres, scales = np.where(categorical, _UNSCALED, scaling)
    is_constant = scales == 0
    return centres, scales + is_constant, ROUNDING * np.abs(centres) * is_constant


@compiled
def apply(values: Floats, scaling: Floats, categorical: Flags) -> Floats:
    """A scaled copy of `values`. Categories pass through, and nothing is clipped short of overflow."""
    cells, columns = values.ravel(), values.shape[1]
    width = rows_per_line(len(values)) * columns
    factors, centres, scales, noises = np.empty(width), np.empty(width), np.empty(width), np.empty(width)
    for column in range(columns):
        centre, scale = (0.0, 1.0) if categorical[column] else (scaling[0, column], scaling[1, column])
        # Canberra would see the rounding in a constant column as the greatest possible difference.
        scale, noise = (1.0, ROUNDING * abs(centre)) if scale == 0 else (scale, 0.0)
        # Halving is exact, and keeps the difference of two huge values finite.
        factor = 0.5 if abs(centre) > 1e290 else 1.0
        for at in range(column, width, columns):
            factors[at], centres[at] = factor, centre * factor
            scales[at], noises[at] = scale * factor, noise * factor
    scaled = np.empty(values.shape)
    results = scaled.ravel()
    for start in range(0, len(cells), width):
        line, result = cells[start : start + width], results[start : start + width]
        for at in range(len(line)):
            step = line[at] * factors[at] - centres[at]
            ratio = step / scales[at]
            ratio = 0.0 if abs(step) <= noises[at] else ratio
            ratio = LARGEST if ratio > LARGEST else ratio
            result[at] = -LARGEST if ratio < -LARGEST else ratio
    return scaled
