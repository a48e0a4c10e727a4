"""The summaries of a stretch of rows as it slides along a table, with the bits that `summarize` gives.

`summarize` keeps 16 sums for a column, each over every 16th row. A row that leaves spoils only one of them,
so the others are carried on, unless the minimum or the magnitude that they are measured by has changed.
"""

import numpy as np

from driftknn.core.jit import compiled
from driftknn.core.scaling.statistics import ROWS_PER_LINE, conclude, rows_per_line, unit_of
from driftknn.core.types import NONE, Floats, Ints


@compiled
def summarize_each(values: Floats, starts: Ints, ends: Ints) -> Floats:
    """The summaries of these stretches of rows, none of them empty. Neither `starts` nor `ends` may fall."""
    summaries = np.empty((len(ends), 5, values.shape[1]))
    sums, spans = np.empty((ROWS_PER_LINE, 3)), np.empty((ROWS_PER_LINE, 2), np.int64)
    for column in range(values.shape[1]):
        low, high, low_at, high_at, seen, measure = np.inf, -np.inf, NONE, NONE, 0, (0.0, 0.0, 0)
        for step in range(len(ends)):
            start, end = starts[step], ends[step]
            if NONE < min(low_at, high_at) < start:
                low, high, low_at, high_at, seen = np.inf, -np.inf, NONE, NONE, start
            for row in range(max(seen, start), end):
                value = values[np.uint64(row), column]
                if value <= low:
                    low, low_at = value + 0.0, row
                if value >= high:
                    high, high_at = value + 0.0, row
            seen, unit, lanes = end, unit_of(low, high), rows_per_line(end - start)
            if low_at == NONE:
                conclude(summaries[step], column, 0.0, np.nan, np.nan, 1.0, 0.0, 0.0)
                continue
            is_stale, measure = measure != (low, unit, lanes), (low, unit, lanes)
            known, total, square = 0.0, 0.0, 0.0
            for first in range(start, start + lanes):
                lane = first & lanes - 1
                if is_stale or spans[lane, 0] != first:
                    spans[lane, 0] = spans[lane, 1] = first
                    sums[lane, 0] = sums[lane, 1] = sums[lane, 2] = 0.0
                count, steps, squares, row = sums[lane, 0], sums[lane, 1], sums[lane, 2], spans[lane, 1]
                while row < end:
                    size = values[np.uint64(row), column] * unit - low * unit
                    if size == size:
                        count, steps, squares = count + 1, steps + size, squares + size * size
                    row += lanes
                sums[lane, 0], sums[lane, 1], sums[lane, 2], spans[lane, 1] = count, steps, squares, row
                known, total, square = known + count, total + steps, square + squares
            conclude(summaries[step], column, known, low, high, unit, total, square)
    return summaries
