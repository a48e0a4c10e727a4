"""Summaries of columns, and the filling of missing cells from them."""

import math
import sys

import numpy as np

from driftknn.core.jit import compiled, inlined
from driftknn.core.types import Flags, Floats

LARGEST = sys.float_info.max
ROUNDING = 8 * sys.float_info.epsilon
"""Values closer than this, relative to their size, differ by rounding alone."""

KNOWN, LOW, HIGH, MEAN, DEVIATION = range(5)
"""The rows of a summary."""

ROWS_PER_LINE = 16
"""A long table is read this many rows at a time, as one wide row, so that narrow ones vectorize too."""


@compiled
def unit_of(low: float, high: float) -> float:
    """A power of two that brings a column near 1, so that its sums neither overflow nor vanish."""
    return math.ldexp(1.0, -max(math.frexp(max(abs(low), abs(high)))[1], -1000)) if low < high else 1.0


@compiled
def differ_by_rounding(low: float, high: float) -> bool:
    return abs(high - low) <= ROUNDING * max(abs(low), abs(high))


@compiled
def rows_per_line(rows: int) -> int:
    """How many rows to read as one. It ignores the width, so other columns never change a column's sums."""
    return ROWS_PER_LINE if rows >= 8 * ROWS_PER_LINE else 1


@compiled
def column_extremes(values: Floats) -> Floats:
    """Minimum and maximum of each column's known values, NaN if it has none: (2, columns)."""
    cells, columns = values.ravel(), values.shape[1]
    width = rows_per_line(len(values)) * columns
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
    result = np.empty((2, columns))
    for column in range(columns):
        least, most = np.inf, -np.inf
        for at in range(column, width, columns):
            least, most = min(least, low[at]), max(most, high[at])
        least, most = least + 0.0, most + 0.0  # else the order of reading would choose between 0.0 and -0.0
        result[0, column], result[1, column] = (least, most) if least <= most else (np.nan, np.nan)
    return result


@compiled
def _added(sums: tuple[float, float, float], step: float) -> tuple[float, float, float]:
    """A count, a total and a total of squares, with `step` in them unless it is missing."""
    known = step == step
    step = step if known else 0.0
    return sums[0] + (1.0 if known else 0.0), sums[1] + step, sums[2] + step * step


@inlined
def conclude(
    summary: Floats,
    column: int,
    known: float,
    low: float,
    high: float,
    unit: float,
    total: float,
    square: float,
) -> None:
    """Fill a column of `summary` from the sums of its values' steps from `low`, and of their squares."""
    summary[KNOWN, column], summary[LOW, column], summary[HIGH, column] = known, low, high
    if not known or differ_by_rounding(low, high):
        summary[MEAN, column], summary[DEVIATION, column] = low, 0.0 if known else np.nan
    else:
        mean = total / known
        variance = max(square / known - mean * mean, 0.0)
        summary[MEAN, column] = min((low * unit + mean) / unit, high)
        summary[DEVIATION, column] = min(math.sqrt(variance) / unit, LARGEST)


@compiled
def summarize(values: Floats) -> Floats:
    """Count, minimum, maximum, mean and standard deviation of each column's known values: (5, columns).

    A constant column has a deviation of exactly 0, and one with no known value is NaN but for its count.
    stretches.py and memory/sliding_summary.py add in the same order, and must change with it.
    """
    cells, columns, extremes = values.ravel(), values.shape[1], column_extremes(values)
    width = rows_per_line(len(values)) * columns
    units, origins = np.empty(width), np.empty(width)
    for column in range(columns):
        low, high = extremes[0, column], extremes[1, column]
        unit = unit_of(low, high)
        for at in range(column, width, columns):
            units[at], origins[at] = unit, low * unit
    counts, totals, squares = np.zeros(width), np.zeros(width), np.zeros(width)
    whole = len(cells) - len(cells) % (4 * width)
    for start in range(0, whole, 4 * width):  # four lines at a time, which saves writes to memory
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
        conclude(summary, column, known, low, high, unit, total, square)
    return summary


@compiled
def has_gaps(values: Floats) -> bool:
    """Whether any cell is missing."""
    gaps = 0
    flat = values.ravel()
    for cell in range(len(flat)):
        gaps += flat[cell] != flat[cell]
    return gaps > 0


@compiled
def fill_gaps(values: Floats, summary: Floats, categorical: Flags) -> Floats:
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
