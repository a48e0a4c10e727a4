"""float32 distances from one query to 32 rows, or to the nearest points of 32 boxes."""

import math
from typing import NamedTuple

import numpy as np

from driftknn.core.search.convert import CLEAR, NOUGHT
from driftknn.core.search.gauge import STRIDE, Gauge
from driftknn.core.search.kernel import (
    CANBERRA,
    CHEBYSHEV,
    EUCLIDEAN,
    MANHATTAN,
    MINKOWSKI,
    THREE_HALVES,
    Members,
    Singles,
    inlined,
    inner,
)
from driftknn.core.search.lanes import (
    WIDTH,
    Lanes,
    any_within,
    exponent,
    floor,
    greater,
    load,
    loose_sum,
    maximum,
    minimum,
    splat,
    splat_at,
    sqrt,
    store,
    two_to,
    where,
)

_LN2 = math.log(2)


class Team(NamedTuple):
    """Queries that search together. `called` lists some of them, each to look at one group of 32."""

    queries: Singles
    limits: Singles
    called: Members
    groups: Members


@inlined
def _power(x: Lanes, p: float) -> Lanes:
    """x ** p through the series of atanh and exp. Neither x nor the result goes below 2**-126."""
    x = maximum(x, 2.0**-126)
    whole = exponent(x)
    fraction = x * two_to(whole * -1.0)
    s = (fraction - 1.0) / (fraction + 1.0)
    z = s * s
    series = (((z * (1 / 9) + 1 / 7) * z + 1 / 5) * z + 1 / 3) * z + 1.0
    y = maximum((s * series * (2 / _LN2) + whole) * p, -126.0)
    whole = floor(y + 0.5)
    t = (y - whole) * _LN2
    return (((((t * (1 / 120) + 1 / 24) * t + 1 / 6) * t + 0.5) * t + 1.0) * t + 1.0) * two_to(whole)


@inlined
def _nearest_point(value: Lanes, low: Singles, high: Singles, at: int, boxed: bool) -> Lanes:
    return minimum(maximum(value, load(low, at)), load(high, at)) if boxed else load(low, at)


@inlined
def _include(formula: int, total: Lanes, gap: Lanes) -> Lanes:
    if formula == EUCLIDEAN:
        return total + gap * gap
    if formula == CHEBYSHEV:
        return maximum(total, abs(gap))
    if formula == THREE_HALVES:
        return total + abs(gap) * sqrt(abs(gap))
    return total + abs(gap)


@inlined
def _sum(
    formula: int,
    gauge: Gauge,
    query: Singles,
    low: Singles,
    high: Singles,
    at: int,
    boxed: bool,
    limit: float,
) -> Lanes:
    # Two columns a step: two totals hide the latency of adding, and two Canberra terms share a division.
    total, start = splat(0.0), 0
    while start < gauge.numeric:
        # Checks grow rarer where they cost as much as several terms.
        stride = STRIDE if formula in (CANBERRA, THREE_HALVES) else max(STRIDE, start)
        c, start, other = start, min(start + stride, gauge.numeric), splat(0.0)
        while c < start:
            a, b = splat_at(query, c), splat_at(query, c + 1)
            x = _nearest_point(a, low, high, at + c * WIDTH, boxed)
            if formula == CANBERRA:
                size, above = abs(a) + abs(x), abs(a - x) * splat_at(gauge.weights, c)
                y = _nearest_point(b, low, high, at + (c + 1) * WIDTH, boxed)
                second_size = abs(b) + abs(y)
                above *= second_size
                above += abs(b - y) * splat_at(gauge.weights, c + 1) * size
                total += above / (size * second_size)
            else:
                total = _include(formula, total, a - x)
                other = _include(
                    formula, other, b - _nearest_point(b, low, high, at + (c + 1) * WIDTH, boxed)
                )
            c += 2
        if formula != CANBERRA:
            total = maximum(total, other) if formula == CHEBYSHEV else total + other
        if start < gauge.numeric and not any_within(total, limit):
            return total
    for c in range(gauge.numeric, len(query)):
        a = splat_at(query, c)
        same = a == _nearest_point(a, low, high, at + c * WIDTH, boxed)
        total = _include(formula, total, where(same, 0.0, splat_at(gauge.weights, c)))
    return total


@inner
def _any_power(gauge: Gauge, query: Singles, low: Singles, high: Singles, at: int, limit: float) -> Lanes:
    # Gaps are taken relative to the largest, because float32 cannot hold a high power of much else.
    top = splat(1.0)
    if gauge.p > 1:
        top = maximum(_sum(CHEBYSHEV, gauge, query, low, high, at, True, limit), 2.0**-100)
        if not any_within(top, limit):
            return top
    total, scale = splat(0.0), splat(1.0) / top
    for c in range(len(query)):
        a = splat_at(query, c)
        x = _nearest_point(a, low, high, at + c * WIDTH, True)
        gap = abs(a - x) if c < gauge.numeric else where(a == x, 0.0, splat_at(gauge.weights, c))
        total += _power(gap * scale, gauge.p)
    return top * _power(total, 1 / gauge.p) if gauge.p > 1 else total


@inlined
def _each(
    formula: int, gauge: Gauge, team: Team, count: int, low: Singles, high: Singles, boxed: bool, out: Singles
) -> int:
    hits = 0
    for j in range(count):
        member = team.called[j]
        query, limit = team.queries[member], team.limits[member]
        at = team.groups[member] * len(query) * WIDTH
        if formula == MINKOWSKI:
            lanes = _any_power(gauge, query, low, high, at, limit)
        else:
            lanes = _sum(formula, gauge, query, low, high, at, boxed, limit)
        store(out, member * WIDTH, lanes)
        team.called[np.uint64(hits)] = member
        hits += any_within(lanes, limit)
    return hits


@inlined
def _estimate(
    gauge: Gauge, team: Team, count: int, low: Singles, high: Singles, boxed: bool, out: Singles
) -> int:
    # A constant formula in each call gives each a loop of its own.
    if gauge.formula == CANBERRA:
        return _each(CANBERRA, gauge, team, count, low, high, boxed, out)
    if gauge.formula == EUCLIDEAN:
        return _each(EUCLIDEAN, gauge, team, count, low, high, boxed, out)
    if gauge.formula == MANHATTAN:
        return _each(MANHATTAN, gauge, team, count, low, high, boxed, out)
    if gauge.formula == CHEBYSHEV:
        return _each(CHEBYSHEV, gauge, team, count, low, high, boxed, out)
    if gauge.formula == THREE_HALVES:
        return _each(THREE_HALVES, gauge, team, count, low, high, boxed, out)
    return _each(MINKOWSKI, gauge, team, count, low, high, boxed, out)


@inner
def to_rows(gauge: Gauge, team: Team, count: int, blocks: Singles, out: Singles) -> int:
    """For the first `count` members called, put the distances to the rows of its group in `out[member]`.

    No root is taken for p of 2, 1.5 or under 1. Once all 32 are beyond a member's limit, they may be left
    unfinished. The members with a row within the limit stay called, and their number is returned.
    """
    return _estimate(gauge, team, count, blocks, blocks, False, out)


@inner
def to_boxes(gauge: Gauge, team: Team, count: int, low: Singles, high: Singles, out: Singles) -> int:
    """As `to_rows`, for the nearest point of each box."""
    return _estimate(gauge, team, count, low, high, True, out)


@inlined
def slack_of(gauge: Gauge, query: Singles) -> float:
    """Twice the absolute error that an estimate from this query can have."""
    error, size = gauge.floor, 0.0
    for c in range(gauge.numeric):
        size = greater(size, abs(query[c]))
    if gauge.formula == CANBERRA:
        for c in range(gauge.numeric):
            error = loose_sum(error, gauge.weights[c] * ((abs(query[c]) > NOUGHT) & (abs(query[c]) <= CLEAR)))
        return 2 * error
    error += size * gauge.blur
    return 2 * error if gauge.p >= 1 else 4 * len(query) * math.pow(error, gauge.p)


@inlined
def widen(gauge: Gauge, value: float, slack: float) -> float:
    """The largest estimate that a true neighbour can have, if k rows have estimates up to `value`."""
    if gauge.formula == EUCLIDEAN:
        root = (math.sqrt(value) + slack) * gauge.stretch
        return root * root
    if gauge.formula == THREE_HALVES:
        # By convexity, this is at least the same rule with the root taken and undone, and it needs no pow.
        return (value * (1 + 2.0**-9) + 17 * slack * math.sqrt(slack)) * gauge.stretch * gauge.stretch
    return (value + slack) * gauge.stretch
