"""What the conversion to float32 must know first: each column's range and median, and each row's norm."""

import math
from typing import NamedTuple

import numpy as np

from driftknn.core.jit import inlined, subroutine
from driftknn.core.search import simd
from driftknn.core.search.arena import Arena, allocate
from driftknn.core.search.formulas import CANBERRA, COSINE, Distance
from driftknn.core.search.simd import CHUNK
from driftknn.core.types import Floats

PARTS = 8
"""Threads measure the rows in this many parts: half of them cover the queries, and half the window."""
_SAMPLE_ROWS = 15
BLOCK_ROWS = 16
"""Loops take so many rows at a time through each chunk of columns, whose constants stay in registers."""


class ColumnStats(NamedTuple):
    low: Floats
    """A row for each part. Its first entry is NaN if the part cannot be converted. For the cosine, these are
    the ranges of the weighted rows at length 1."""
    high: Floats
    inverse_norms: Floats
    """Only for the cosine: those of the queries, then those of the window."""
    sample: Floats


@inlined
def in_chunks(columns: int) -> int:
    """So many columns, rounded up to whole chunks."""
    return (columns + CHUNK - 1) & -CHUNK


@inlined
def new_stats(arena: Arena, n: int, m: int, d: int) -> ColumnStats:
    return ColumnStats(
        allocate(arena, (PARTS, in_chunks(d)), np.float64),
        allocate(arena, (PARTS, in_chunks(d)), np.float64),
        allocate(arena, n + m, np.float64),
        allocate(arena, (min(m, _SAMPLE_ROWS), in_chunks(d)), np.float64),
    )


@inlined
def _extend_ranges(distance: Distance, rows: Floats, norms: Floats, low: Floats, high: Floats) -> bool:
    """Extend each column's range to cover `rows`. Return whether all their values are finite."""
    n, d = rows.shape
    zero_if_finite = simd.load_chunk(rows, 0, 0)
    for c in range(0, d, CHUNK):
        least, most = simd.load_chunk(low, c, CHUNK), simd.load_chunk(high, c, CHUNK)
        weights = simd.load_chunk(distance.columns, c, d - c)
        for i in range(n):
            simd.prefetch(rows, n * (d + c) + i * CHUNK)  # the next block, in order
            values = simd.load_chunk(rows, i * d + c, d - c)
            if distance.formula == COSINE:
                values = values * weights * norms[i]
            least, most = simd.minimum(least, values), simd.maximum(most, values)
            zero_if_finite += values * 0.0
        simd.store(low, c, least)
        simd.store(high, c, most)
    return bool(simd.unordered_sum(zero_if_finite) == 0)


@inlined
def _inverse_norms(rows: Floats, weights: Floats, out: Floats) -> bool:
    """1 over each weighted row's norm, or 0 for a zero row. Return False if float64 cannot hold them all."""
    n, d = rows.shape
    last = in_chunks(d) - CHUNK
    for i in range(n):
        parts = simd.load_chunk(rows, i * d + last, d - last) * simd.load_chunk(weights, last, d - last)
        squares = parts * parts
        for c in range(0, last, CHUNK):
            parts = simd.load_chunk(rows, i * d + c, CHUNK) * simd.load_chunk(weights, c, CHUNK)
            squares += parts * parts
        total = simd.unordered_sum(squares)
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
        low[c], high[c] = math.inf, -math.inf
    # Only finite rows may be filtered: an estimate of NaN would send the filter's indices out of bounds.
    finite = True
    for first in range(start, stop, BLOCK_ROWS):
        block, norms = rows[first : min(first + BLOCK_ROWS, stop)], stats.inverse_norms[offset + first :]
        if distance.formula == COSINE:
            finite &= _inverse_norms(block, distance.columns[0], norms)
        finite &= _extend_ranges(distance, block, norms, low, high)
    if not finite:
        low[0] = math.nan


@inlined
def merge_parts(stats: ColumnStats) -> bool:
    """Merge the ranges of all parts into the first. Return False if a part cannot be converted."""
    low, high = stats.low, stats.high
    for part in range(PARTS):
        if math.isnan(low[part, 0]):
            return False
        for c in range(0, low.shape[1], CHUNK):
            at = part * low.shape[1] + c
            simd.store(low, c, simd.minimum(simd.load_chunk(low, c, CHUNK), simd.load_chunk(low, at, CHUNK)))
            simd.store(
                high, c, simd.maximum(simd.load_chunk(high, c, CHUNK), simd.load_chunk(high, at, CHUNK))
            )
    return True


@inlined
def sort_sample(distance: Distance, window: Floats, stats: ColumnStats) -> None:
    """Sample the window and sort each column of the sample, which puts the medians in its middle row."""
    sample, inverse_norms = stats.sample, stats.inverse_norms[-len(window) :]
    (size, stride), d = sample.shape, window.shape[1]
    for i in range(size):
        row = i * len(window) // size
        for c in range(0, d, CHUNK):
            values = simd.load_chunk(window, row * d + c, d - c)
            if distance.formula == COSINE:
                values = values * simd.load_chunk(distance.columns, c, d - c) * inverse_norms[row]
            for at in range(c, i * stride, stride):  # an insertion sort of 8 columns at once, with no branch
                held = simd.load_chunk(sample, at, CHUNK)
                simd.store(sample, at, simd.minimum(held, values))
                values = simd.maximum(held, values)
            simd.store(sample, i * stride + c, values)


@inlined
def measure_spreads(distance: Distance, sample: Floats, spreads: Floats) -> None:
    """What each column typically adds to the distance between a row and the median, given a sorted sample."""
    (size, stride), d = sample.shape, distance.columns.shape[1]
    for c in range(0, d, CHUNK):
        total, centre = (
            simd.load_chunk(sample, 0, 0),
            simd.load_chunk(sample, (size >> 1) * stride + c, CHUNK),
        )
        for i in range(size):
            values = simd.load_chunk(sample, i * stride + c, CHUNK)
            term = abs(values - centre)
            total += term / (abs(values) + abs(centre) + 2.0**-1000) if distance.formula == CANBERRA else term
        if distance.formula != COSINE:
            total *= simd.load_chunk(distance.columns, c, d - c)
        simd.store(spreads, c, total / size)
