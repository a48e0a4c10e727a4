"""The summary of a long window that slides a few rows at a time, with the bits that `summarize` gives.

`summarize` keeps 16 sums for a column, each over every 16th row from the window's start. Taking a row out of
a sum would round otherwise than never adding it. So one pass makes the sums for each of the next 240 starts,
and a new row is added to all that it belongs in.
"""

import numpy as np

from driftknn.core.jit import inlined, kernel
from driftknn.core.memory.sliding import SlidingRows
from driftknn.core.scaling.statistics import ROWS_PER_LINE, column_extremes, conclude, summarize, unit_of
from driftknn.core.search import simd
from driftknn.core.search.simd import TILE, Vector
from driftknn.core.types import Floats, Ints

_LANES = TILE * TILE
_LANE_NUMBERS = np.arange(float(_LANES))
_HEAD = ROWS_PER_LINE * _LANES
"""A pass starts a sum at each of so many rows."""
_MOST_NEW_ROWS = 32
"""With more rows than this between two summaries, a pass would not be used often enough to pay."""
_ROWS_IN_CACHE = 512
_UNIT, _ORIGIN, _KNOWN, _LOW, _HIGH = range(5)
"""How the sums measure each column, and then its count and extremes past the head."""


def most_bytes(rows: int, columns: int) -> int:
    return 8 * (2 * _HEAD + 5) * columns + 9 * rows * _most_copied(columns)


def _most_copied(columns: int) -> int:
    return 2 + columns // 16


class SlidingSummary:
    def __init__(self) -> None:
        self._asked_at = self._pace = 0
        """The window's end at the latest summary, and about how many rows come between two."""
        self._base = self._end = self._good_until = -1
        """The sums hold the rows from the position `_base` up to `_end`."""
        self._sums: Floats = np.empty(0)
        self._columns: Floats = np.empty(0)
        self._moved, self._copy = np.empty(0, np.int64), SlidingRows(np.empty((0, 0)))
        """The columns whose minimum or magnitude has changed since the pass, and a copy of them. Sums are
        measured from the minimum, so these are summarized anew. A column that only rises is always one."""

    def of(self, values: Floats, end: int) -> Floats:
        """The summary of `values`, the rows up to the position `end`."""
        (rows, d), start = values.shape, end - len(values)
        self._pace, self._asked_at = max(min(end - self._asked_at, rows), self._pace // 2), end
        if end > self._good_until:
            if self._pace > _MOST_NEW_ROWS:
                return summarize(values)
            self._start_pass(values, end)
        first, self._end = self._end - start, end
        summary, moved = np.empty((5, d)), np.empty(d, np.int64)
        count = _update(values, first, start - self._base, self._columns, self._sums, summary, moved)
        if not count or count > _most_copied(d):
            self._moved = moved[:0]
            return summarize(values) if count else summary
        moved = moved[:count]
        if moved.tobytes() == self._moved.tobytes():
            self._copy.push(values[first:].take(moved, axis=1), rows)
        else:
            self._moved, self._copy = moved, SlidingRows(values.take(moved, axis=1))
        summary[:, moved] = summarize(self._copy.rows)
        return summary

    def _start_pass(self, values: Floats, end: int) -> None:
        self._base = self._end = end - len(values)
        self._good_until, self._moved = end + _HEAD - ROWS_PER_LINE, self._moved[:0]
        self._sums = np.zeros((ROWS_PER_LINE, values.shape[1], 2, _LANES))
        self._columns = columns = np.zeros((5, values.shape[1]))
        lows, highs = column_extremes(values)
        columns[_UNIT] = [unit_of(low, high) for low, high in zip(lows, highs, strict=True)]
        columns[_ORIGIN], columns[_LOW], columns[_HIGH] = lows * columns[_UNIT], np.inf, -np.inf


@inlined
def _load(array: Floats, at: int) -> Vector:
    return simd.load_tile(array, (at, at + TILE, at + 2 * TILE, at + 3 * TILE), TILE)


@kernel
def _update(
    values: Floats, first: int, slid: int, columns: Floats, sums: Floats, summary: Floats, moved: Ints
) -> int:
    """Add the rows from `first` on, and fill `summary`. The window has `slid` so many rows since the pass.

    The columns that the sums do not serve are listed in `moved`, and their number is returned.
    """
    rows, d = values.shape
    for chunk in range(first, rows, _ROWS_IN_CACHE):
        stop = min(chunk + _ROWS_IN_CACHE, rows)
        for start in range(chunk, min(chunk + ROWS_PER_LINE, stop)):
            for c in range(d):
                at = ((start + slid) % ROWS_PER_LINE * d + c) * 2 * _LANES
                totals, squares = _load(sums, at), _load(sums, at + _LANES)
                unit, origin = columns[_UNIT, c], columns[_ORIGIN, c]
                known, low, high = columns[_KNOWN, c], columns[_LOW, c], columns[_HIGH, c]
                for row in range(start, stop, ROWS_PER_LINE):
                    value = values[np.uint64(row), c]
                    if value != value:
                        continue
                    step = value * unit - origin
                    if row + slid < _HEAD:
                        has_begun = _load(_LANE_NUMBERS, 0) <= (row + slid) // ROWS_PER_LINE
                        steps = simd.where(has_begun, step, 0.0)
                        totals, squares = totals + steps, squares + steps * steps
                    else:
                        totals, squares, known = totals + step, squares + step * step, known + 1
                        low, high = simd.scalar_min(low, value), simd.scalar_max(high, value)
                simd.store(sums, at, totals)
                simd.store(sums, at + _LANES, squares)
                columns[_KNOWN, c], columns[_LOW, c], columns[_HIGH, c] = known, low, high
    count = 0
    for c in range(d):
        known, low, high = columns[_KNOWN, c], columns[_LOW, c], columns[_HIGH, c]
        for row in range(_HEAD - slid):
            value = values[row, c]
            if value == value:
                known, low, high = known + 1, simd.scalar_min(low, value), simd.scalar_max(high, value)
        total = square = 0.0
        for start in range(slid, slid + ROWS_PER_LINE):
            total += sums[start % ROWS_PER_LINE, c, 0, start // ROWS_PER_LINE]
            square += sums[start % ROWS_PER_LINE, c, 1, start // ROWS_PER_LINE]
        unit = unit_of(low, high)
        if low < high and (unit != columns[_UNIT, c] or low * unit != columns[_ORIGIN, c]):
            moved[count], count = c, count + 1
        low, high = (low, high) if known else (np.nan, np.nan)
        conclude(summary, c, known, low, high, unit, total, square)
    return count
