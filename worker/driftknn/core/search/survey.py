"""A look at the rows before they are sketched: their range, their lengths and their middle."""

import math
from typing import NamedTuple

import numpy as np

from driftknn.core.search.arena import Arena, cut
from driftknn.core.search.exact import Distance
from driftknn.core.search.kernel import COSINE, inlined, inner
from driftknn.core.search.lanes import greater, lesser, loose_sum
from driftknn.core.types import Floats

PARTS = 8
"""The queries are surveyed in half as many, and so is the window."""
_SAMPLE = 15


class Survey(NamedTuple):
    low: Floats
    """(PARTS, columns). A part begins with NaN if float32 can say nothing of its rows."""
    high: Floats
    inverse_lengths: Floats
    """For the cosine: the queries', then the window's."""
    sample: Floats


@inlined
def new_survey(arena: Arena, n: int, m: int, d: int) -> Survey:
    return Survey(
        cut(arena, (PARTS, d), np.float64),
        cut(arena, (PARTS, d), np.float64),
        cut(arena, n + m, np.float64),
        cut(arena, (min(m, _SAMPLE), d), np.float64),
    )


@inlined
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


@inlined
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


@inner
def survey_part(distance: Distance, queries: Floats, window: Floats, survey: Survey, part: int) -> None:
    half, low, high = PARTS // 2, survey.low[part], survey.high[part]
    rows, before = (queries, 0) if part < half else (window, len(queries))
    start, stop = part % half * len(rows) // half, (part % half + 1) * len(rows) // half
    for c in range(len(low)):
        low[c] = high[c] = window[0, c]
    # The filter's indices stay inside its arrays only while no estimate is NaN.
    finite = _take_in(rows[start:stop], low, high)
    if distance.formula == COSINE:
        finite &= _inverse_lengths(
            rows[start:stop], distance.columns[0], survey.inverse_lengths[before + start :]
        )
    if not finite:
        low[0] = math.nan


@inlined
def gather(survey: Survey) -> bool:
    """Take every part into the first. False if one of them was not finite."""
    low, high = survey.low, survey.high
    for part in range(PARTS):
        if math.isnan(low[part, 0]):
            return False
        for c in range(low.shape[1]):
            low[0, c], high[0, c] = lesser(low[0, c], low[part, c]), greater(high[0, c], high[part, c])
    return True


@inlined
def sort_sample(distance: Distance, window: Floats, survey: Survey) -> None:
    """Sample the window, and sort each column, which puts its median in the middle row."""
    sample, inverses = survey.sample, survey.inverse_lengths[-len(window) :]
    size, d = sample.shape
    for i in range(size):
        row = i * len(window) // size
        for c in range(d):
            sample[i, c] = window[row, c]
            if distance.formula == COSINE:
                sample[i, c] = window[row, c] * distance.columns[0, c] * inverses[row]
        # An insertion sort of all columns at once, with no branch.
        for j in range(i, 0, -1):
            before, after = sample[j - 1], sample[j]
            for c in range(d):
                before[c], after[c] = lesser(before[c], after[c]), greater(before[c], after[c])
