"""Estimates: float32 distances from a query to a block of 32 rows, or to the nearest points of 32 boxes."""

import math
from typing import NamedTuple

from driftknn.core.jit import inlined, subroutine
from driftknn.core.search import formulas, packing, simd
from driftknn.core.search.error_bound import ApproxDistance
from driftknn.core.search.simd import LANES, Float32s, UInt32s, Vector
from driftknn.core.types import Ints

COLUMNS_PER_CHECK = 16
"""After this many columns, a sum stops early if all 32 lanes are already beyond the query's limit."""
_LN2 = math.log(2)


class QueryGroup(NamedTuple):
    """Queries that walk the tree together. Query q looks next at `blocks[q]`.

    A set of them, such as `active`, is an integer with a bit for each.
    """

    queries: Float32s
    packed: Float32s
    """If the leaves are packed, the queries in that form, one after another."""
    limits: Float32s
    blocks: UInt32s
    whole_sums: Ints
    """One number: for how many pairs of a query and a packed leaf every column was summed."""


class _Targets(NamedTuple):
    """Blocks of boxes, or of rows. Rows need only `low`."""

    low: Float32s
    high: Float32s
    are_boxes: bool


@inlined
def _power(x: Vector, p: float) -> Vector:
    """x ** p through the series of atanh and exp. Neither x nor the result goes below 2**-126."""
    x = simd.maximum(x, 2.0**-126)
    whole = simd.exponent(x)
    fraction = x * simd.exp2(whole * -1.0)
    s = (fraction - 1.0) / (fraction + 1.0)
    z = s * s
    series = (((z * (1 / 9) + 1 / 7) * z + 1 / 5) * z + 1 / 3) * z + 1.0
    y = simd.maximum((s * series * (2 / _LN2) + whole) * p, -126.0)
    whole = simd.floor(y + 0.5)
    t = (y - whole) * _LN2
    return (((((t * (1 / 120) + 1 / 24) * t + 1 / 6) * t + 0.5) * t + 1.0) * t + 1.0) * simd.exp2(whole)


@inlined
def _nearest_point(value: Vector, targets: _Targets, at: int) -> Vector:
    low = simd.load(targets.low, at)
    return simd.minimum(simd.maximum(value, low), simd.load(targets.high, at)) if targets.are_boxes else low


@inlined
def _accumulate(formula: int, approx: ApproxDistance, total: Vector, diff: Vector) -> Vector:
    if formula == formulas.EUCLIDEAN:
        return total + diff * diff
    if formula == formulas.CHEBYSHEV:
        return simd.maximum(total, abs(diff))
    if formula == formulas.MINKOWSKI_1_5:
        return total + simd.rough_over_root(diff * diff, abs(diff) + 2.0**-100)
    # p is 1. It makes this a multiply-add, for which some CPUs have other units than for the subtraction.
    return total + abs(diff) * approx.p


@inlined
def _add_column(
    formula: int, approx: ApproxDistance, total: Vector, query: Float32s, c: int, targets: _Targets, at: int
) -> Vector:
    a = simd.splat_at(query, c)
    x = _nearest_point(a, targets, at + c * LANES)
    if formula == formulas.CANBERRA:
        inverse_weight = simd.splat_at(approx.weights, c)
        return total + simd.rough_quotient(abs(a - x), abs(x) * inverse_weight + abs(a * inverse_weight))
    return _accumulate(formula, approx, total, a - x)


@inlined
def _sum(
    formula: int, approx: ApproxDistance, query: Float32s, targets: _Targets, at: int, limit: float
) -> Vector:
    """The estimates for the block that starts at offset `at`."""
    # Each step takes two columns: two totals hide the latency of adding.
    total, start, numeric = simd.splat(0.0), 0, approx.boxed if targets.are_boxes else approx.numeric
    while start < numeric:
        # For the cheap formulas a check costs as much as several terms, so checks become rarer.
        costly = formula in (formulas.CANBERRA, formulas.MINKOWSKI_1_5)
        stride = COLUMNS_PER_CHECK if costly else max(COLUMNS_PER_CHECK, start)
        c, start, other = start, min(start + stride, numeric), simd.splat(0.0)
        while c < start:
            total = _add_column(formula, approx, total, query, c, targets, at)
            other = _add_column(formula, approx, other, query, c + 1, targets, at)
            c += 2
        total = simd.maximum(total, other) if formula == formulas.CHEBYSHEV else total + other
        if start < numeric and not simd.any_within(total, limit):
            return total
    for c in range(approx.numeric, len(approx.weights)):
        a = simd.splat_at(query, c)
        same = a == _nearest_point(a, targets, at + c * LANES)
        total = _accumulate(formula, approx, total, simd.where(same, 0.0, simd.splat_at(approx.weights, c)))
    return total


@subroutine
def _minkowski(approx: ApproxDistance, query: Float32s, targets: _Targets, at: int, limit: float) -> Vector:
    # Differences are divided by the largest, because their high powers would overflow float32.
    largest = simd.splat(1.0)
    if approx.p > 1:
        largest = simd.maximum(_sum(formulas.CHEBYSHEV, approx, query, targets, at, limit), 2.0**-100)
        if not simd.any_within(largest, limit):  # no distance is less than its largest difference
            return largest
    total, scale = simd.splat(0.0), simd.splat(1.0) / largest
    for c in range(len(approx.weights)):
        a = simd.splat_at(query, c)
        x = _nearest_point(a, targets, at + c * LANES)
        diff = abs(a - x) if c < approx.numeric else simd.where(a == x, 0.0, simd.splat_at(approx.weights, c))
        total += _power(diff * scale, approx.p)
    return largest * _power(total, 1 / approx.p) if approx.p > 1 else total


@inlined
def _estimate_active(
    formula: int, approx: ApproxDistance, group: QueryGroup, active: int, targets: _Targets, out: Float32s
) -> int:
    hits = 0
    while active:
        q, active = simd.pop_bit(active)
        query, limit = group.queries[q], group.limits[q]
        at = group.blocks[q] * len(approx.weights) * LANES
        if formula == formulas.MINKOWSKI:
            lanes = _minkowski(approx, query, targets, at, limit)
        else:
            lanes = _sum(formula, approx, query, targets, at, limit)
        simd.store(out, q * LANES, lanes)
        hits |= simd.any_within(lanes, limit) << q
    return hits


@inlined
def _estimate(
    approx: ApproxDistance, group: QueryGroup, active: int, targets: _Targets, out: Float32s
) -> int:
    # Passing the formula as a constant makes LLVM compile a specialized loop for each.
    if approx.formula == formulas.CANBERRA:
        return _estimate_active(formulas.CANBERRA, approx, group, active, targets, out)
    if approx.formula == formulas.EUCLIDEAN:
        return _estimate_active(formulas.EUCLIDEAN, approx, group, active, targets, out)
    if approx.formula == formulas.MANHATTAN:
        return _estimate_active(formulas.MANHATTAN, approx, group, active, targets, out)
    if approx.formula == formulas.CHEBYSHEV:
        return _estimate_active(formulas.CHEBYSHEV, approx, group, active, targets, out)
    if approx.formula == formulas.MINKOWSKI_1_5:
        return _estimate_active(formulas.MINKOWSKI_1_5, approx, group, active, targets, out)
    return _estimate_active(formulas.MINKOWSKI, approx, group, active, targets, out)


@subroutine
def estimate_rows(
    approx: ApproxDistance, group: QueryGroup, active: int, leaves: Float32s, out: Float32s
) -> int:
    """For each of the active queries, put the estimates for the rows of its leaf in `out[q]`.

    No root is taken for p of 2, 1.5 or under 1. A sum may be left unfinished once all 32 are beyond the
    query's limit. Returns the queries that have a row within the limit.
    """
    return _estimate(approx, group, active, _Targets(leaves, leaves, False), out)


@subroutine
def estimate_packed(group: QueryGroup, active: int, leaves: Float32s, out: Float32s) -> int:
    """As `estimate_rows`, for packed leaves. An odd query out is paired with itself."""
    hits, tries = 0, 2  # trying to stop early costs a tenth more, so it is given up where it keeps failing
    while active:
        q, active = simd.pop_bit(active)
        r, active = simd.pop_bit(active if active else 1 << q)
        a, b = group.blocks[q], group.blocks[r]
        packed, limits = group.packed, group.limits
        if a == b:
            first, second, stopped = packing.estimate_two(packed, leaves, (q, r), (a, a), limits, tries > 0)
        else:
            first, second, stopped = packing.estimate_two(packed, leaves, (q, r), (a, b), limits, tries > 0)
        tries += 4 if stopped else -1
        group.whole_sums[0] += 0 if stopped else 1 + (r != q)
        simd.store(out, q * LANES, first)
        simd.store(out, r * LANES, second)
        hits |= simd.any_within(first, limits[q]) << q | simd.any_within(second, limits[r]) << r
    return hits


@subroutine
def estimate_boxes(
    approx: ApproxDistance, group: QueryGroup, active: int, low: Float32s, high: Float32s, out: Float32s
) -> int:
    """As `estimate_rows`, for the nearest point of each box."""
    return _estimate(approx, group, active, _Targets(low, high, True), out)
