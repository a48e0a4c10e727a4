"""Distances that leave float64's range on the way, held as a fraction and a separate exponent."""

import math

import numpy as np

from driftknn.core.search.exact import UNSAFE, Distance, finish, in_range, totals
from driftknn.core.search.kernel import (
    CANBERRA,
    CHEBYSHEV,
    COSINE,
    EUCLIDEAN,
    MINKOWSKI,
    SQEUCLIDEAN,
    THREE_HALVES,
    Rows,
    inner,
    kernel,
)
from driftknn.core.types import Floats, Ints

_ZERO = -10_000  # The exponent of 0, below that of any product or square.


@inner
def _weigh(distance: Distance, values: Floats, exponents: Ints) -> int:
    """Turn values * 2**exponents into weights * values / 2**top, with the largest near 1; return top."""
    top = _ZERO
    for c in range(len(values)):
        value, size = math.frexp(values[c])
        weight, more = math.frexp(distance.columns[0, c])
        values[c] = value * weight
        exponents[c] += size + more
        if values[c] != 0:
            top = max(top, exponents[c])
    for c in range(len(values)):
        values[c] = math.ldexp(values[c], exponents[c] - top)
    return top


@inner
def _cosine(distance: Distance, a: Floats, b: Floats, parts: Floats, exponents: Ints) -> float:
    for side, row in enumerate((a, b)):
        for c in range(len(row)):
            parts[side, c], exponents[c] = 1.0 if distance.columns[1, c] else row[c], 0
        _weigh(distance, parts[side], exponents)
    dot = left = right = 0.0
    for c in range(len(a)):
        if not distance.columns[1, c] or a[c] == b[c]:
            dot += parts[0, c] * parts[1, c]
        left += parts[0, c] * parts[0, c]
        right += parts[1, c] * parts[1, c]
    return 1.0 - min(max(dot / (math.sqrt(left) * math.sqrt(right)), -1.0), 1.0)


@inner
def _rescaled(distance: Distance, a: Floats, b: Floats, gaps: Floats, exponents: Ints) -> tuple[float, int]:
    """The distance as value * 2**exponent, from gaps brought near 1 by a power of two."""
    formula = distance.formula
    for c in range(len(a)):
        x, y, exponents[c] = a[c], b[c], 0
        if distance.columns[1, c] or x == y:
            gaps[c] = x != y
            continue
        if abs(x) + abs(y) == math.inf:
            x, y, exponents[c] = x / 2, y / 2, formula != CANBERRA
        gaps[c] = abs(x - y) / (abs(x) + abs(y)) if formula == CANBERRA else abs(x - y)
    top = _weigh(distance, gaps, exponents)
    total = 0.0
    for c in range(len(a)):
        if formula == CHEBYSHEV:
            total = max(total, gaps[c])
        elif formula in (EUCLIDEAN, SQEUCLIDEAN):
            total += gaps[c] * gaps[c]
        else:
            total += math.pow(gaps[c], distance.p) if formula in (MINKOWSKI, THREE_HALVES) else gaps[c]
    return finish(distance, total), 2 * top if formula == SQEUCLIDEAN else top


@kernel
def rank_extremes(
    distance: Distance,
    queries: Floats,
    window: Floats,
    starts: Ints,
    listed: Rows,
    everyone: Rows,
    sums: Floats,
    found: Ints,
    best: Floats,
    parts: Floats,
    exponents: Ints,
    sizes: Ints,
) -> None:
    """Finish the queries that `rank` marked. Distances are rounded into float64 only once they are in order.

    `parts` (2, d), `exponents` (d,) and `sizes` (k,) are room to work in.
    """
    k = found.shape[1]
    for i in range(len(queries)):
        if found[i, 0] != UNSAFE:
            continue
        rows = listed[starts[i] : starts[i + 1]] if len(starts) and starts[i] < starts[i + 1] else everyone
        totals(distance, queries, i, window, rows, sums)
        for j in range(len(rows)):
            # A pair that float64 can hold keeps the bits that `rank` gives it, whatever the other rows.
            row, value, top = np.int64(rows[j]), finish(distance, sums[j]), 0
            if distance.formula == COSINE:
                if math.isnan(value):
                    value = _cosine(distance, queries[i], window[row], parts, exponents)
            elif not in_range(sums[j], value):
                value, top = _rescaled(distance, queries[i], window[row], parts[0], exponents)
            fraction, size = math.frexp(value)
            size = size + top if value else _ZERO
            at = min(j, k)
            while at and (size, fraction, -row) < (sizes[at - 1], best[i, at - 1], -found[i, at - 1]):
                if at < k:
                    sizes[at], best[i, at], found[i, at] = sizes[at - 1], best[i, at - 1], found[i, at - 1]
                at -= 1
            if at < k:
                sizes[at], best[i, at], found[i, at] = size, fraction, row
        for at in range(k):
            best[i, at] = math.ldexp(best[i, at], sizes[at])
