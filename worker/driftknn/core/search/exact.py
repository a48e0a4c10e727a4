"""The exact distances, in strict float64, and the selection of each query's k nearest rows."""

import math
from typing import NamedTuple

import numpy as np

from driftknn.core.jit import inlined, subroutine
from driftknn.core.search import formulas, simd
from driftknn.core.search.formulas import Distance
from driftknn.core.search.simd import TILE, Int32s, Vector
from driftknn.core.types import Flags, Floats, Ints

# A total is a distance before any root is taken. Below these values, terms may have been lost to underflow.
_MIN_TOTAL, _MIN_DISTANCE = 2.0**-900, 2.0**-400
OUT_OF_RANGE = -1  # in place of a query's first index, until extended_range.py answers it
_SQUARED_NORM = -1  # an internal formula, for the cosine's denominator


class Job(NamedTuple):
    """One search. `all_rows` numbers the window's rows. The answers go into `indices` and `distances`."""

    distance: Distance
    queries: Floats
    window: Floats
    all_rows: Int32s
    indices: Ints
    distances: Floats
    needs_distances: bool = True
    """If not, `distances` is only scratch space."""


class RankBuffers(NamedTuple):
    """A thread's memory for `rank`. Query q of a group has `candidates[starts[q]:starts[q + 1]]`.

    If it has none, because the filter did not run or gave up, it is measured against every row.
    """

    starts: Ints
    candidates: Int32s
    in_order: Flags
    """For each query, whether its candidates are known to be its answer, but for the distances."""
    totals: Floats


@inlined
def _terms(formula: int, distance: Distance, a: Vector, b: Vector, column: int, count: int) -> Vector:
    """The terms of four columns, between a query `a` and four rows `b`. Past the last column, all are 0."""
    weight = simd.load_tile(distance.columns, (column, column, column, column), count)
    at = column + distance.columns.shape[1]
    if formula in (formulas.COSINE, _SQUARED_NORM):
        left = a if formula == formulas.COSINE else b
        product = (left * weight) * (b * weight)
        if distance.has_categories:
            numeric = simd.load_tile(distance.columns, (at, at, at, at), count) == 0.0
            return simd.where(numeric, product, simd.where(left == b, weight * weight, 0.0))
        return product
    diff = abs(a - b)
    if formula == formulas.CANBERRA:
        size = abs(a) + abs(b)
        # Adding size - size makes the term NaN if the size overflowed. It would otherwise be a plausible 0.
        diff = diff / simd.where(size == 0.0, 1.0, size) + (size - size)
    if distance.has_categories:
        numeric = simd.load_tile(distance.columns, (at, at, at, at), count) == 0.0
        diff = simd.where(numeric, diff, simd.where(a == b, 0.0, 1.0))
    diff *= weight
    if formula == formulas.EUCLIDEAN:
        return diff * diff
    if formula == formulas.MINKOWSKI_1_5:
        # Adding back the root's rounding error gives what pow gives, at a tenth of its cost.
        root = simd.sqrt(diff)
        # That error can itself overflow, to either sign.
        return abs(simd.fma(diff, root, simd.fma(root * -1.0, root, diff) * (root * 0.5)))
    if formula == formulas.MINKOWSKI:
        return simd.power(diff, distance.p)
    return diff


@inlined
def _sum_terms(
    formula: int, distance: Distance, queries: Floats, i: int, window: Floats, rows: Int32s, out: Floats
) -> None:
    """Sum each row's terms from left to right. Four rows are summed at once, each in a lane of its own."""
    d, last = window.shape[1], len(rows) - 1
    for j in range(0, len(rows), TILE):
        r, s, t, u = rows[j], rows[min(j + 1, last)], rows[min(j + 2, last)], rows[min(j + 3, last)]
        total = simd.zero_column()
        for c in range(0, d, TILE):
            at = i * d + c
            a = simd.load_tile(queries, (at, at, at, at), d - c)
            b = simd.load_tile(window, (r * d + c, s * d + c, t * d + c, u * d + c), d - c)
            w, x, y, z = simd.tile_columns(_terms(formula, distance, a, b, c, d - c))
            if formula == formulas.CHEBYSHEV:
                # This order of arguments ignores a NaN, which is an overflowed difference of weight 0.
                total = simd.maximum(z, simd.maximum(y, simd.maximum(x, simd.maximum(w, total))))
            else:
                total = total + w + x + y + z
        simd.store(out, j, total)


@inlined
def _is_zero(distance: Distance, rows: Floats, i: int) -> bool:
    for c in range(rows.shape[1]):
        if distance.columns[0, c] > 0 and (rows[i, c] != 0 or distance.columns[1, c] != 0):
            return False
    return True


@inlined
def _cosines(distance: Distance, queries: Floats, i: int, window: Floats, rows: Int32s, out: Floats) -> None:
    norms = out[len(out) // 2 :]
    _sum_terms(formulas.COSINE, distance, queries, i, window, rows, out)
    _sum_terms(_SQUARED_NORM, distance, queries, i, window, rows, norms)
    squared_norm = 0.0
    for c in range(window.shape[1]):
        part = distance.columns[0, c] * (queries[i, c] if distance.columns[1, c] == 0 else 1.0)
        squared_norm += part * part
    for j in range(len(rows)):
        similarity = out[j] / (math.sqrt(squared_norm) * math.sqrt(norms[j]))
        out[j] = 1.0 - min(max(similarity, -1.0), 1.0)
    zero = squared_norm == 0 and _is_zero(distance, queries, i)
    for j in range(len(rows)):
        if not (_MIN_TOTAL <= squared_norm <= 1 / _MIN_TOTAL and _MIN_TOTAL <= norms[j] <= 1 / _MIN_TOTAL):
            out[j] = 1.0 if zero or _is_zero(distance, window, rows[j]) else math.nan


@subroutine
def measure(distance: Distance, queries: Floats, i: int, window: Floats, rows: Int32s, out: Floats) -> None:
    """Put the totals between query i and `rows` in `out`. A total that overflowed is not finite.

    `out` needs room for 2 * (len(rows) + TILE) numbers.
    """
    # Passing the formula as a constant makes LLVM compile a specialized loop for each.
    if distance.formula == formulas.CANBERRA:
        _sum_terms(formulas.CANBERRA, distance, queries, i, window, rows, out)
    elif distance.formula in (formulas.EUCLIDEAN, formulas.SQEUCLIDEAN):
        _sum_terms(formulas.EUCLIDEAN, distance, queries, i, window, rows, out)
    elif distance.formula == formulas.MANHATTAN:
        _sum_terms(formulas.MANHATTAN, distance, queries, i, window, rows, out)
    elif distance.formula == formulas.CHEBYSHEV:
        _sum_terms(formulas.CHEBYSHEV, distance, queries, i, window, rows, out)
    elif distance.formula == formulas.MINKOWSKI_1_5:
        _sum_terms(formulas.MINKOWSKI_1_5, distance, queries, i, window, rows, out)
    elif distance.formula == formulas.COSINE:
        _cosines(distance, queries, i, window, rows, out)
    else:  # Minkowski of any other order, and the scan-only formulas
        _sum_terms(distance.formula, distance, queries, i, window, rows, out)


@inlined
def take_root(distance: Distance, total: float) -> float:
    if distance.formula == formulas.EUCLIDEAN:
        return math.sqrt(total)
    if distance.formula in (formulas.MINKOWSKI, formulas.MINKOWSKI_1_5):
        return math.pow(total, 1 / distance.p)
    return total


@inlined
def in_range(total: float, value: float) -> bool:
    return total >= _MIN_TOTAL and _MIN_DISTANCE <= value < math.inf


@inlined
def _identical(distance: Distance, queries: Floats, i: int, window: Floats, row: int) -> bool:
    differences = 0
    for c in range(window.shape[1]):
        differences += (distance.columns[0, c] > 0) & (queries[i, c] != window[row, c])
    return differences == 0


@inlined
def _select(job: Job, i: int, rows: Int32s, totals: Floats) -> bool:
    """Answer query i from the totals of `rows`, by insertion sort. Return False if one is out of range."""
    distance, indices, best = job.distance, job.indices[i], job.distances[i]
    k, held, cutoff = len(indices), 0, np.finfo(np.float64).max
    for j in range(len(rows)):
        total, row = totals[j], rows[j]
        if not total <= cutoff:
            if total < math.inf:
                continue
            return False
        value = take_root(distance, total)
        if held == k and value >= best[k - 1]:
            # A slightly larger total may round to the same root. Beyond that, no root need be taken.
            cutoff = min(cutoff, total * (1 + 2.0**-40))
            if value > best[k - 1] or row < indices[k - 1]:
                continue
        trusted = in_range(total, value) or distance.formula == formulas.COSINE
        if not (trusted or _identical(distance, job.queries, i, job.window, row)):
            return False
        held = min(held + 1, k)
        at = np.uint64(held - 1)
        one = np.uint64(1)
        while at and (best[at - one] > value or (best[at - one] == value and indices[at - one] < row)):
            best[at], indices[at] = best[at - one], indices[at - one]
            at -= one
        best[at], indices[at] = value, row
    return True


@subroutine
def rank(job: Job, start: int, stop: int, buffers: RankBuffers) -> bool:
    """Answer a group of queries from their candidates. Return False if any is marked OUT_OF_RANGE instead."""
    complete = True
    for i in range(start, stop):
        first, last = buffers.starts[i - start], buffers.starts[i - start + 1]
        rows = buffers.candidates[first:last] if first < last else job.all_rows
        if buffers.in_order[i - start] and not job.needs_distances:
            for j in range(len(rows)):
                job.indices[i, j] = rows[j]
            continue
        measure(job.distance, job.queries, i, job.window, rows, buffers.totals)
        if not _select(job, i, rows, buffers.totals):
            job.indices[i, 0], complete = OUT_OF_RANGE, False
    return complete
