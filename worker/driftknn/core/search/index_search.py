"""The kernel that finds a query's candidates in the index of a long window. See index.py.

A *total* is a distance before any root is taken. Float32 gives a lower bound on the totals of 32 rows or
boxes at once, and the rows that it cannot rule out are measured in float64. docs/search.md derives the bound.
"""

import numpy as np

from driftknn.core.jit import inlined, kernel
from driftknn.core.search import formulas, simd
from driftknn.core.search.index_build import (
    CATEGORICAL,
    CENTRE,
    FARTHEST,
    FILL,
    HAS_GAP,
    HIGH,
    LOW,
    NOISE,
    SCALE,
    WEIGHT,
    clipped,
    filled,
)
from driftknn.core.search.simd import LANES, Float32s, Vector
from driftknn.core.types import Floats, Ints

GAVE_UP = -1
PROBE_FIELDS = 7
_VALUE, _ERROR, _WEIGHT, _IS_CATEGORY, _FILL, _CENTRE, _SIZE = range(PROBE_FIELDS)
"""A probe is a query as the index holds rows. It has these numbers for each column."""

_COLUMNS_PER_CHECK = 16
_LARGEST_VALUE, _LARGEST_TOTAL, _TINY = 1e150, 1e290, 1e-30
_MARGIN = 1 + 2.0**-24
"""Covers the rounding of two float64 totals, and the near ties of the Mahalanobis distance."""

Tree = tuple[Floats, Ints, Float32s, Float32s, Ints, Ints]
Scratch = tuple[Float32s, Float32s, Ints, Floats, Floats, Ints, Floats]


@inlined
def _scaled(value: float, columns: Floats, c: int) -> float:
    step: float = value - columns[CENTRE, c]
    return 0.0 if abs(step) <= columns[NOISE, c] else step / columns[SCALE, c]


@inlined
def _make_probe(
    formula: int, columns: Floats, origins: Floats, queries: Floats, i: int, probe: Float32s
) -> bool:
    """Returns False for a query so large that scaling may have clipped it."""
    for c in range(len(origins)):
        value, centre, weight = clipped(queries[i, c] - origins[c]), columns[CENTRE, c], columns[WEIGHT, c]
        if not abs(_scaled(queries[i, c], columns, c)) < _LARGEST_VALUE:
            return False
        if formula != formulas.CANBERRA:
            weight /= columns[SCALE, c]
        counts = weight > _TINY and columns[NOISE, c] == 0 and abs(centre) < FARTHEST
        probe[c, _VALUE], probe[c, _WEIGHT] = value, clipped(weight) if counts else 0.0
        probe[c, _ERROR] = 2.0**-22 * abs(value) + 2.0**-50 * abs(queries[i, c] - centre) + _TINY
        probe[c, _IS_CATEGORY], probe[c, _FILL] = (
            columns[CATEGORICAL, c],
            clipped(columns[FILL, c] - origins[c]),
        )
        probe[c, _CENTRE] = clipped(centre)
        probe[c, _SIZE] = abs(value - centre) + 2.0**-22 * abs(centre) + _TINY
    return True


@inlined
def _lower_bounds(
    formula: int,
    p: float,
    fills: bool,
    probe: Float32s,
    blocks: Float32s,
    block: int,
    is_leaf: bool,
    limit: float,
) -> Vector:
    """For the 32 rows of a leaf, or else the nearest points of a node's 32 boxes."""
    total, d = simd.splat(0.0), len(probe)
    for c in range(d):
        field, at = c * PROBE_FIELDS, (block * d + c) * LANES
        value = simd.splat_at(probe, field + _VALUE)
        if is_leaf:
            other = simd.load(blocks, at)
            if fills:
                other = simd.where(other == other, other, simd.splat_at(probe, field + _FILL))
        else:
            low = simd.load(blocks, 3 * at + LOW * LANES) * -1.0
            high = simd.load(blocks, 3 * at + HIGH * LANES)
            if fills:
                has_gap = simd.load(blocks, 3 * at + HAS_GAP * LANES) == 1.0
                fill = simd.splat_at(probe, field + _FILL)
                low = simd.where(has_gap, simd.minimum(low, fill), low)
                high = simd.where(has_gap, simd.maximum(high, fill), high)
            other = simd.minimum(simd.maximum(value, low), high)
        if probe[c, _IS_CATEGORY]:
            term = simd.where(value == other, 0.0, 1.0)
        else:
            term = simd.maximum(abs(value - other) - simd.splat_at(probe, field + _ERROR), 0.0)
            if formula == formulas.CANBERRA:
                term /= abs(other - simd.splat_at(probe, field + _CENTRE)) + simd.splat_at(
                    probe, field + _SIZE
                )
        term *= simd.splat_at(probe, field + _WEIGHT)
        if p == 2:
            term *= term
        elif p != 1:
            term = term * simd.sqrt(term) if p == 1.5 else simd.power(term, p)
        total = simd.maximum(total, term) if formula == formulas.CHEBYSHEV else total + term
        if (c + 1) % _COLUMNS_PER_CHECK == 0 and not simd.any_within(total, limit):
            break
    return total


@inlined
def _total(
    formula: int, p: float, columns: Floats, queries: Floats, i: int, values: Floats, row: int
) -> float:
    """Not finite if a step overflows."""
    total = 0.0
    for c in range(values.shape[1]):
        a, b = _scaled(queries[i, c], columns, c), _scaled(filled(values, row, c, columns), columns, c)
        term, size = abs(a - b), abs(a) + abs(b)
        if columns[CATEGORICAL, c]:
            term = 1.0 * (a != b)
        elif formula == formulas.CANBERRA and size:
            term /= size
        if not size < np.inf:
            return np.inf
        term *= columns[WEIGHT, c]
        term = term if p == 1 else term * term if p == 2 else term**p
        total = simd.scalar_max(total, term) if formula == formulas.CHEBYSHEV else total + term
    return total


@kernel
def find_candidates(
    formula: int,
    p: float,
    columns: Floats,
    fills: bool,
    slack: float,
    queries: Floats,
    values: Floats,
    start: int,
    tail: int,
    most_visits: int,
    tree: Tree,
    scratch: Scratch,
) -> int:
    """List each query's candidates, and then the rows from `tail` on. Returns how many there are.

    It returns GAVE_UP if they do not fit, if a total is out of range, or if it visits more than
    `most_visits` nodes and rows for each query.
    """
    origins, positions, leaves, boxes, latest, first_child = tree
    probe, lanes, nodes, bounds, best, found, totals = scratch
    k, count, room = len(best), 0, len(found) - LANES - (len(values) - tail)
    visits_left, widening = most_visits * (len(queries) // 16), 1 + 2.0**-12 + len(probe) * 2.0**-22
    for i in range(len(queries)):
        if not _make_probe(formula, columns, origins, queries, i, probe):
            return GAVE_UP
        for place in range(k):
            best[place] = np.inf
        first, limit, wide_limit, top, nodes[0], bounds[0] = count, np.inf, np.inf, 1, 0, 0.0
        visits_left += most_visits
        while top:
            top -= 1
            if bounds[top] > wide_limit:
                continue
            if visits_left < 0 or count > room:
                return GAVE_UP
            node, leaf, bottom = nodes[top], nodes[top] - len(latest), top
            blocks, block = (leaves, leaf) if leaf >= 0 else (boxes, node)
            lower = _lower_bounds(formula, p, fills, probe, blocks, block, leaf >= 0, wide_limit)
            simd.store(lanes, 0, lower)
            within, visits_left = simd.bitmask(lower <= wide_limit), visits_left - 1
            while within:
                lane, within = simd.lowest_bit(within), within & within - 1
                if leaf < 0:
                    if latest[node, lane] >= start:  # stack the box, and keep the nearest on top
                        place, top = top, top + 1
                        if place > bottom and bounds[place - 1] < lanes[lane]:
                            nodes[place], bounds[place] = nodes[place - 1], bounds[place - 1]
                            place -= 1
                        nodes[place], bounds[place] = first_child[node] + lane, lanes[lane]
                    continue
                row = positions[leaf * LANES + lane] - start
                if row < 0 or lanes[lane] > wide_limit:
                    continue
                total, visits_left = _total(formula, p, columns, queries, i, values, row), visits_left - 1
                if not total < _LARGEST_TOTAL:
                    return GAVE_UP
                found[count], totals[count], place = row, total, k
                count += total <= limit
                while place and total < best[place - 1]:
                    place -= 1
                    if place + 1 < k:
                        best[place + 1] = best[place]
                    best[place] = total
                limit = best[k - 1] * _MARGIN + slack
                # Past float32's range this is infinite, as a lower bound that has overflowed is.
                wide_limit = float(np.float32(limit * widening + 1e-36))
        if count > room:
            return GAVE_UP
        last, count = count, first
        for place in range(first, last):
            found[count] = found[place]
            count += totals[place] <= limit
    for row in range(tail, len(values)):
        found[count], count = row, count + 1
    return count
