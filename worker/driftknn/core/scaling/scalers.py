"""Column statistics and the scalers made from them. Fitting and applying are separate calls.

A scaling is a (2, columns) array: centres, then scales. A scale of 0 marks a constant column, which is
shifted and not divided. NaN marks a column that had no known value, whose cells then count as missing.
"""

import math
import sys
from collections.abc import Callable

import numpy as np

from driftknn.core.jit import compiled
from driftknn.core.settings import Scaler
from driftknn.core.types import Flags, Floats

LARGEST = sys.float_info.max
ROUNDING = 8 * sys.float_info.epsilon
"""Values closer than this, relative to their size, differ by rounding alone."""

KNOWN, LOW, HIGH, MEAN, DEVIATION = range(5)
"""The rows of a summary."""

_FOLD = 16
"""A long table is read this many rows at a time, as one wide row, so that narrow ones vectorize too."""


@compiled
def _unit(low: float, high: float) -> float:
    """A power of two that brings a column near 1, so that its sums neither overflow nor vanish."""
    return math.ldexp(1.0, -max(math.frexp(max(abs(low), abs(high)))[1], -1000))


@compiled
def _is_rounding(low: float, high: float) -> bool:
    return abs(high - low) <= ROUNDING * max(abs(low), abs(high))


@compiled
def _fold(rows: int) -> int:
    """It ignores the width, so a column's sums have the same bits whatever columns stand beside it."""
    return _FOLD if rows >= 8 * _FOLD else 1


@compiled
def _extremes(values: Floats) -> Floats:
    """Minimum and maximum of each column's known values, NaN if it has none: (2, columns)."""
    cells, columns = values.ravel(), values.shape[1]
    width = _fold(len(values)) * columns
    low, high = np.full(width, np.inf), np.full(width, -np.inf)
    last = len(cells) - width  # reading a row twice does no harm
    for start in range(0, len(cells), 4 * width):
        a, b = cells[min(start, last) :], cells[min(start + width, last) :]
        c, d = cells[min(start + 2 * width, last) :], cells[min(start + 3 * width, last) :]
        for at in range(width):
            least, most = low[at], high[at]
            for value in (a[at], b[at], c[at], d[at]):
                least = value if value < least else least
                most = value if value > most else most
            low[at], high[at] = least, most
    extremes = np.empty((2, columns))
    for column in range(columns):
        least, most = np.inf, -np.inf
        for at in range(column, width, columns):
            least, most = min(least, low[at]), max(most, high[at])
        extremes[0, column], extremes[1, column] = (least, most) if least <= most else (np.nan, np.nan)
    return extremes


@compiled
def _added(sums: tuple[float, float, float], step: float) -> tuple[float, float, float]:
    """A count, a total and a total of squares, with `step` in them unless it is missing."""
    known = step == step
    step = step if known else 0.0
    return sums[0] + (1.0 if known else 0.0), sums[1] + step, sums[2] + step * step


@compiled
def summarize(values: Floats) -> Floats:
    """Count, minimum, maximum, mean and standard deviation of each column's known values: (5, columns).

    A constant column has a deviation of exactly 0, and one with no known value is NaN but for its count.
    """
    cells, columns, extremes = values.ravel(), values.shape[1], _extremes(values)
    width = _fold(len(values)) * columns
    units, origins = np.empty(width), np.empty(width)
    for column in range(columns):
        low, high = extremes[0, column], extremes[1, column]
        unit = _unit(low, high) if low < high else 1.0
        for at in range(column, width, columns):
            units[at], origins[at] = unit, low * unit
    counts, totals, squares = np.zeros(width), np.zeros(width), np.zeros(width)
    whole = len(cells) - len(cells) % (4 * width)
    for start in range(0, whole, 4 * width):  # four lines at a time, to spare the stores
        a, b = cells[start:], cells[start + width :]
        c, d = cells[start + 2 * width :], cells[start + 3 * width :]
        for at in range(width):
            sums = counts[at], totals[at], squares[at]
            for value in (a[at], b[at], c[at], d[at]):
                sums = _added(sums, value * units[at] - origins[at])
            counts[at], totals[at], squares[at] = sums
    for start in range(whole, len(cells), width):
        a = cells[start : start + width]
        for at in range(len(a)):
            sums = counts[at], totals[at], squares[at]
            counts[at], totals[at], squares[at] = _added(sums, a[at] * units[at] - origins[at])
    summary = np.empty((5, columns))
    for column in range(columns):
        low, high, unit = extremes[0, column], extremes[1, column], units[column]
        known, total, square = 0.0, 0.0, 0.0
        for at in range(column, width, columns):
            known, total, square = known + counts[at], total + totals[at], square + squares[at]
        summary[KNOWN, column], summary[LOW, column], summary[HIGH, column] = known, low, high
        if not known or _is_rounding(low, high):
            summary[MEAN, column], summary[DEVIATION, column] = low, 0.0 if known else np.nan
        else:
            mean = total / known
            variance = max(square / known - mean * mean, 0.0)
            summary[MEAN, column] = min((origins[column] + mean) / unit, high)
            summary[DEVIATION, column] = min(math.sqrt(variance) / unit, LARGEST)
    return summary


@compiled
def _spanning(centres: Floats, lows: Floats, highs: Floats) -> Floats:
    scaling = np.empty((2, len(centres)))
    for column in range(len(centres)):
        low, high = lows[column], highs[column]
        span = 0.0 if _is_rounding(low, high) else high - low
        scaling[0, column], scaling[1, column] = centres[column], LARGEST if span > LARGEST else span
    return scaling


@compiled
def _minmax(values: Floats) -> Floats:
    extremes = _extremes(values)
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


@compiled
def apply(values: Floats, scaling: Floats, categorical: Flags) -> Floats:
    """A scaled copy of `values`. Categories pass through, and nothing is clipped short of overflow."""
    cells, columns = values.ravel(), values.shape[1]
    width = _fold(len(values)) * columns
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


@compiled
def has_gaps(values: Floats) -> bool:
    """Whether any cell is missing."""
    gaps = 0
    flat = values.ravel()
    for cell in range(len(flat)):
        gaps += flat[cell] != flat[cell]
    return gaps > 0


@compiled
def fill(values: Floats, summary: Floats, categorical: Flags) -> Floats:
    """A copy of `values` in which missing cells hold the means in `summary`.

    A column that the summary knows nothing of becomes 0, which no distance counts. A missing category is a
    category of its own.
    """
    rows, columns = values.shape
    means, used = np.zeros(columns), np.zeros(columns, np.bool_)
    for column in range(columns):
        used[column] = summary[KNOWN, column] > 0
        if used[column] and not categorical[column]:
            means[column] = summary[MEAN, column]
    filled = np.empty((rows, columns))
    for row in range(rows):
        for column in range(columns):
            value = values[row, column]
            filled[row, column] = value if (value == value) & used[column] else means[column]
    return filled
