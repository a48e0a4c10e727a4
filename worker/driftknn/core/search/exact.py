"""The true distances, in strict float64, and the choice of the nearest rows by them."""

import math
from typing import NamedTuple

import numpy as np

from driftknn.core.search.kernel import (
    CANBERRA,
    CHEBYSHEV,
    COSINE,
    EUCLIDEAN,
    MANHATTAN,
    MINKOWSKI,
    SQEUCLIDEAN,
    THREE_HALVES,
    Rows,
    inlined,
    inner,
)
from driftknn.core.search.lanes import (
    TILE,
    Lanes,
    fma,
    load_tile,
    maximum,
    power,
    sqrt,
    store,
    tile_columns,
    where,
    zero_column,
)
from driftknn.core.types import Floats, Ints

# A total below SAFE, or a distance below _SAFE_ROOT, may have lost terms to underflow.
SAFE, _SAFE_ROOT = 2.0**-900, 2.0**-400
UNSAFE = -1
_SQUARED_NORM = -1


class Distance(NamedTuple):
    """`columns` is (2, d): each column's weight, then 1 where it is categorical, as some are if `mixed`."""

    formula: int
    p: float
    columns: Floats
    mixed: bool


@inlined
def _terms(formula: int, distance: Distance, a: Lanes, b: Lanes, column: int, count: int) -> Lanes:
    weight = load_tile(distance.columns, (column, column, column, column), count)
    at = column + distance.columns.shape[1]
    if formula in (COSINE, _SQUARED_NORM):
        left = a if formula == COSINE else b
        product = (left * weight) * (b * weight)
        if distance.mixed:
            numeric = load_tile(distance.columns, (at, at, at, at), count) == 0.0
            return where(numeric, product, where(left == b, weight * weight, 0.0))
        return product
    gap = abs(a - b)
    if formula == CANBERRA:
        size = abs(a) + abs(b)
        # An overflowed size must give NaN, not a plausible 0.
        gap = gap / where(size == 0.0, 1.0, size) + (size - size)
    if distance.mixed:
        numeric = load_tile(distance.columns, (at, at, at, at), count) == 0.0
        gap = where(numeric, gap, where(a == b, 0.0, 1.0))
    gap *= weight
    if formula == EUCLIDEAN:
        return gap * gap
    if formula == THREE_HALVES:
        # Adding back the root's rounding error gives what pow gives, at a tenth of its cost.
        root = sqrt(gap)
        return fma(gap, root, fma(root * -1.0, root, gap) * (root * 0.5))
    if formula == MINKOWSKI:
        return power(gap, distance.p)
    return gap


@inlined
def _add_up(
    formula: int, distance: Distance, queries: Floats, i: int, window: Floats, rows: Rows, out: Floats
) -> None:
    """Each row's terms, summed left to right. Four rows go at once, each in a lane of its own."""
    d, last = window.shape[1], len(rows) - 1
    for j in range(0, len(rows), TILE):
        r, s, t, u = rows[j], rows[min(j + 1, last)], rows[min(j + 2, last)], rows[min(j + 3, last)]
        total = zero_column()
        for c in range(0, d, TILE):
            at = i * d + c
            a = load_tile(queries, (at, at, at, at), d - c)
            b = load_tile(window, (r * d + c, s * d + c, t * d + c, u * d + c), d - c)
            w, x, y, z = tile_columns(_terms(formula, distance, a, b, c, d - c))
            if formula == CHEBYSHEV:
                # In this order a NaN (an overflowed gap of weight 0) is passed over, as it should be.
                total = maximum(z, maximum(y, maximum(x, maximum(w, total))))
            else:
                total = total + w + x + y + z
        store(out, j, total)


@inlined
def _is_zero(distance: Distance, rows: Floats, i: int) -> bool:
    for c in range(rows.shape[1]):
        if distance.columns[0, c] > 0 and (rows[i, c] != 0 or distance.columns[1, c] != 0):
            return False
    return True


@inlined
def _cosines(distance: Distance, queries: Floats, i: int, window: Floats, rows: Rows, out: Floats) -> None:
    norms = out[len(out) // 2 :]
    _add_up(COSINE, distance, queries, i, window, rows, out)
    _add_up(_SQUARED_NORM, distance, queries, i, window, rows, norms)
    own = 0.0
    for c in range(window.shape[1]):
        part = distance.columns[0, c] * (queries[i, c] if distance.columns[1, c] == 0 else 1.0)
        own += part * part
    for j in range(len(rows)):
        similarity = out[j] / (math.sqrt(own) * math.sqrt(norms[j]))
        out[j] = 1.0 - min(max(similarity, -1.0), 1.0)
    zero = own == 0 and _is_zero(distance, queries, i)
    for j in range(len(rows)):
        if not (SAFE <= own <= 1 / SAFE and SAFE <= norms[j] <= 1 / SAFE):
            out[j] = 1.0 if zero or _is_zero(distance, window, rows[j]) else math.nan


@inner
def totals(distance: Distance, queries: Floats, i: int, window: Floats, rows: Rows, out: Floats) -> None:
    """Query i's distances to `rows`, before any root; not finite where float64 overflowed.

    `out` needs room for 2 * (len(rows) + TILE) numbers.
    """
    # A constant formula in each call gives each a loop of its own.
    if distance.formula == CANBERRA:
        _add_up(CANBERRA, distance, queries, i, window, rows, out)
    elif distance.formula in (EUCLIDEAN, SQEUCLIDEAN):
        _add_up(EUCLIDEAN, distance, queries, i, window, rows, out)
    elif distance.formula == MANHATTAN:
        _add_up(MANHATTAN, distance, queries, i, window, rows, out)
    elif distance.formula == CHEBYSHEV:
        _add_up(CHEBYSHEV, distance, queries, i, window, rows, out)
    elif distance.formula == THREE_HALVES:
        _add_up(THREE_HALVES, distance, queries, i, window, rows, out)
    elif distance.formula == MINKOWSKI:
        _add_up(MINKOWSKI, distance, queries, i, window, rows, out)
    else:
        _cosines(distance, queries, i, window, rows, out)


@inlined
def finish(distance: Distance, total: float) -> float:
    if distance.formula == EUCLIDEAN:
        return math.sqrt(total)
    if distance.formula in (MINKOWSKI, THREE_HALVES):
        return math.pow(total, 1 / distance.p)
    return total


@inlined
def in_range(total: float, value: float) -> bool:
    return total >= SAFE and _SAFE_ROOT <= value < math.inf


@inlined
def _coincide(distance: Distance, queries: Floats, i: int, window: Floats, row: int) -> bool:
    differences = 0
    for c in range(window.shape[1]):
        differences += (distance.columns[0, c] > 0) & (queries[i, c] != window[row, c])
    return differences == 0


@inlined
def _choose(
    distance: Distance,
    queries: Floats,
    i: int,
    window: Floats,
    rows: Rows,
    sums: Floats,
    found: Ints,
    best: Floats,
) -> bool:
    """Fill `found` and `best` from the totals of `rows`. False if float64's range was not enough."""
    k, held = len(found), 0
    bar, previous, value = np.finfo(np.float64).max, -1.0, 0.0
    for j in range(len(rows)):
        total, row = sums[j], rows[j]
        if not total <= bar:
            if total < math.inf:
                continue
            return False
        if total != previous:
            previous, value = total, finish(distance, total)
        if held == k and value >= best[k - 1]:
            # Totals a little larger may share this root; those beyond need no root taken.
            bar = min(bar, total * (1 + 2.0**-40))
            if value > best[k - 1] or row < found[k - 1]:
                continue
        if not (
            in_range(total, value)
            or distance.formula == COSINE
            or _coincide(distance, queries, i, window, row)
        ):
            return False
        held = min(held + 1, k)
        at = np.uint64(held - 1)
        one = np.uint64(1)
        while at and (best[at - one] > value or (best[at - one] == value and found[at - one] < row)):
            best[at], found[at] = best[at - one], found[at - one]
            at -= one
        best[at], found[at] = value, row
    return True


@inner
def rank(
    distance: Distance,
    queries: Floats,
    window: Floats,
    starts: Ints,
    listed: Rows,
    everyone: Rows,
    sums: Floats,
    found: Ints,
    best: Floats,
) -> bool:
    """Fill `found` and `best`, (n, k), from each query's shortlist, `listed[starts[i]:starts[i + 1]]`.

    An empty shortlist, or empty `starts`, stands for `everyone`. `sums` is room for `totals`. Returns False
    if some queries need more range than float64 has; their first entry in `found` is then UNSAFE.
    """
    complete = True
    for i in range(len(queries)):
        rows = listed[starts[i] : starts[i + 1]] if len(starts) and starts[i] < starts[i + 1] else everyone
        totals(distance, queries, i, window, rows, sums)
        if not _choose(distance, queries, i, window, rows, sums, found[i], best[i]):
            found[i, 0], complete = UNSAFE, False
    return complete
