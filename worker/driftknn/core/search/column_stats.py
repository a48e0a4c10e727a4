"""What the conversion to float32 must know first: each column's range and median, and each row's norm."""

import math
from typing import NamedTuple

import numpy as np

from driftknn.core.jit import inlined, subroutine
from driftknn.core.search.arena import Arena, allocate
from driftknn.core.search.formulas import COSINE, Distance
from driftknn.core.search.simd import scalar_max, scalar_min, unordered_add
from driftknn.core.types import Floats

PARTS = 8
"""Threads measure the rows in this many parts: half of them cover the queries, and half the window."""
_SAMPLE_ROWS = 15


class ColumnStats(NamedTuple):
    low: Floats
    """(PARTS, d). A part's first entry is NaN if its rows cannot be converted."""
    high: Floats
    inverse_norms: Floats
    """Only for the cosine: those of the queries, then those of the window."""
    sample: Floats


@inlined
def new_stats(arena: Arena, n: int, m: int, d: int) -> ColumnStats:
    return ColumnStats(
        allocate(arena, (PARTS, d), np.float64),
        allocate(arena, (PARTS, d), np.float64),
        allocate(arena, n + m, np.float64),
        allocate(arena, (min(m, _SAMPLE_ROWS), d), np.float64),
    )


@inlined
def _extend_ranges(rows: Floats, low: Floats, high: Floats) -> bool:
    """Extend each column's range to cover `rows`. Return whether all their values are finite."""
    zero_if_finite = 0.0
    for i in range(len(rows)):
        for c in range(len(low)):
            value = rows[i, c]
            low[c], high[c] = scalar_min(low[c], value), scalar_max(high[c], value)
            zero_if_finite = unordered_add(zero_if_finite, value * 0.0)
    return zero_if_finite == 0


@inlined
def _inverse_norms(rows: Floats, weights: Floats, out: Floats) -> bool:
    """1 over each weighted row's norm, or 0 for a zero row. Return False if float64 cannot hold them all."""
    n, d = rows.shape
    for i in range(n):
        total = 0.0
        for c in range(d):
            part = rows[i, c] * weights[c]
            total = unordered_add(total, part * part)
        out[i] = 1 / math.sqrt(total)
        if not 2.0**-450 < out[i] < 2.0**450:  # the squares may have left the range, so scale the row first
            largest, zero, total = 0.0, True, 0.0
            for c in range(d):
                largest = max(largest, abs(rows[i, c] * weights[c]))
                zero &= rows[i, c] == 0 or weights[c] == 0
            for c in range(d):
                part = rows[i, c] * weights[c] / largest
                total += part * part
            if not (zero or 2.0**-1005 < largest < 2.0**1005):
                return False
            out[i] = 0.0 if zero else 1 / (largest * math.sqrt(total))
    return True


@subroutine
def measure_part(distance: Distance, queries: Floats, window: Floats, stats: ColumnStats, part: int) -> None:
    half, low, high = PARTS // 2, stats.low[part], stats.high[part]
    rows, offset = (queries, 0) if part < half else (window, len(queries))
    start, stop = part % half * len(rows) // half, (part % half + 1) * len(rows) // half
    for c in range(len(low)):
        low[c] = high[c] = window[0, c]
    # Only finite rows may be filtered: an estimate of NaN would send the filter's indices out of bounds.
    finite = _extend_ranges(rows[start:stop], low, high)
    if distance.formula == COSINE:
        finite &= _inverse_norms(rows[start:stop], distance.columns[0], stats.inverse_norms[offset + start :])
    if not finite:
        low[0] = math.nan


@inlined
def merge_parts(stats: ColumnStats) -> bool:
    """Merge the ranges of all parts into the first. Return False if a part cannot be converted."""
    low, high = stats.low, stats.high
    for part in range(PARTS):
        if math.isnan(low[part, 0]):
            return False
        for c in range(low.shape[1]):
            low[0, c], high[0, c] = scalar_min(low[0, c], low[part, c]), scalar_max(high[0, c], high[part, c])
    return True


@inlined
def sort_sample(distance: Distance, window: Floats, stats: ColumnStats) -> None:
    """Sample the window and sort each column of the sample, which puts the medians in its middle row."""
    sample, inverse_norms = stats.sample, stats.inverse_norms[-len(window) :]
    size, d = sample.shape
    for i in range(size):
        row = i * len(window) // size
        for c in range(d):
            sample[i, c] = window[row, c]
            if distance.formula == COSINE:
                sample[i, c] = window[row, c] * distance.columns[0, c] * inverse_norms[row]
        # An insertion sort of all columns at once, with no branch.
        for j in range(i, 0, -1):
            before, after = sample[j - 1], sample[j]
            for c in range(d):
                before[c], after[c] = scalar_min(before[c], after[c]), scalar_max(before[c], after[c])
