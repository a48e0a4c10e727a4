"""A look at the rows before they are sketched: which columns count, and how to centre and scale them."""

import math
from typing import NamedTuple

import numpy as np

from driftknn.core.search.convert import LOUD
from driftknn.core.search.exact import Distance
from driftknn.core.search.kernel import CANBERRA, COSINE, inlined, inner, kernel
from driftknn.core.search.lanes import greater, lesser, loose_sum
from driftknn.core.types import Floats, Ints

# Sums of squares of numbers up to this stay finite in float32.
REACH = 2.0**50
_SAMPLE = 15


class Survey(NamedTuple):
    """An entry for each column, but for the last two."""

    low: Floats
    high: Floats
    weights: Floats
    """Canberra's weights, and what a mismatch of categories costs. 0 for a column that changes no order."""
    factors: Floats
    centre: Floats
    kept: Ints
    """Begins with the numeric columns that count."""
    gaps: Floats
    """How much each of those adds to the distances in a sample."""
    sample: Floats
    inverse_lengths: Floats
    """For the cosine: the queries', then the window's."""


def survey(distance: Distance, queries: Floats, window: Floats) -> tuple[Survey, int, float]:
    """Also the count of kept columns, and the sketch's scale, which is NaN if no sketch can be trusted."""
    (m, d), lengths = window.shape, np.empty(len(queries) + len(window))
    table = np.empty((6 + min(m, _SAMPLE), d))
    found = Survey(
        table[0], table[1], table[2], table[3], table[4], np.empty(d, np.int64), table[5], table[6:], lengths
    )
    return found, *_survey(distance, queries, window, found)


@inner
def _take_in(rows: Floats, low: Floats, high: Floats) -> bool:
    """Take `rows` into each column's lowest and highest value. False if some are not finite, or barely."""
    last, total = len(rows) - 1, 0.0
    for i in range(0, len(rows), 4):
        w, x, y, z = rows[i], rows[min(i + 1, last)], rows[min(i + 2, last)], rows[min(i + 3, last)]
        for c in range(len(low)):
            a, b, e, f = w[c], x[c], y[c], z[c]
            low[c] = lesser(low[c], lesser(lesser(a, b), lesser(e, f)))
            high[c] = greater(high[c], greater(greater(a, b), greater(e, f)))
            total = loose_sum(total, ((a + b) + (e + f)) * 0.0)
    return total == 0


@inner
def _inverse_lengths(rows: Floats, weights: Floats, out: Floats) -> bool:
    """1 over each weighted row's length, or 0 for a zero row. False if float64 cannot hold them all."""
    n, d = rows.shape
    for i in range(n):
        total = 0.0
        for c in range(d):
            part = rows[i, c] * weights[c]
            total = loose_sum(total, part * part)
        out[i] = 1 / math.sqrt(total)
        if not 2.0**-450 < out[i] < 2.0**450:
            top, zero, total = 0.0, True, 0.0
            for c in range(d):
                top = max(top, abs(rows[i, c] * weights[c]))
                zero &= rows[i, c] == 0 or weights[c] == 0
            for c in range(d):
                part = rows[i, c] * weights[c] / top
                total += part * part
            if not (zero or 2.0**-1005 < top < 2.0**1005):
                return False
            out[i] = 0.0 if zero else 1 / (top * math.sqrt(total))
    return True


@inlined
def _find_centre(formula: int, window: Floats, found: Survey, inverses: Floats) -> None:
    """The median of a sample, not the mean: one wild cell would take every row's precision with it."""
    sample, (size, d) = found.sample, found.sample.shape
    for i in range(size):
        row = i * len(window) // size
        for c in range(d):
            value = window[row, c]
            sample[i, c] = value * found.factors[c] * inverses[row] if formula == COSINE else value
        # An insertion sort of all columns at once, with no branch.
        for j in range(i, 0, -1):
            before, after = sample[j - 1], sample[j]
            for c in range(d):
                before[c], after[c] = lesser(before[c], after[c]), greater(before[c], after[c])
    for c in range(d):
        found.centre[c] = sample[size // 2, c]


@inlined
def _gap(formula: int, found: Survey, c: int) -> float:
    total, centre = 0.0, found.centre[c]
    for i in range(len(found.sample)):
        value = found.sample[i, c]
        size = abs(value) + abs(centre) + 2.0**-1000 if formula == CANBERRA else 1.0
        total += abs(value - centre) / size
    weight: float = found.weights[c] if formula == CANBERRA else found.factors[c]
    return total if formula == COSINE else total * weight


@kernel
def _survey(distance: Distance, queries: Floats, window: Floats, found: Survey) -> tuple[int, float]:
    formula, coded, d = distance.formula, distance.columns[1], window.shape[1]
    low, high, weights, factors = found.low, found.high, found.weights, found.factors
    own, inverses = found.inverse_lengths[: len(queries)], found.inverse_lengths[len(queries) :]
    for c in range(d):
        low[c] = high[c] = window[0, c]
    # The filter's indices stay inside its arrays only while no estimate is NaN.
    finite = _take_in(queries, low, high) & _take_in(window, low, high)
    count, heaviest, reach = 0, 0.0, 2.0**-950
    for c in range(d):
        finite &= distance.columns[0, c] < math.inf
        counts = low[c] < high[c] or (formula == COSINE and low[c] != 0)
        weights[c] = distance.columns[0, c] if counts else 0.0
        factors[c] = 0.0 if coded[c] else weights[c]
        found.kept[count] = c
        count += factors[c] != 0
        if weights[c] > 0:
            heaviest = max(heaviest, weights[c])
            reach = max(reach, weights[c] * (1.0 if coded[c] else high[c] - low[c]))
    if formula == COSINE:
        # Between vectors of length 1, the Euclidean distance orders rows as the cosine does.
        finite &= _inverse_lengths(queries, factors, own) & _inverse_lengths(window, factors, inverses)
    scale = 1.0 if formula == CANBERRA else REACH if formula == COSINE else REACH / reach
    if not (finite and heaviest and scale):
        return 0, math.nan
    _find_centre(formula, window, found, inverses)
    for c in range(d):
        if formula == CANBERRA:
            weights[c], factors[c] = weights[c] / heaviest, min(LOUD / max(-low[c], high[c]), 2.0**1000)
        else:
            weights[c] = weights[c] * scale if coded[c] else 0.0
    for at in range(count):
        found.gaps[at] = _gap(formula, found, found.kept[at])
    return count, scale
