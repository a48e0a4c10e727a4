"""The plan for a float32 copy of the rows: which columns, in what order, and how scaled."""

import math
from typing import NamedTuple

import numpy as np

from driftknn.core.search.arena import Arena, cut
from driftknn.core.search.convert import LOUD, Sketch, number
from driftknn.core.search.exact import Distance
from driftknn.core.search.gauge import REACH, STRIDE, Gauge, gauge_of
from driftknn.core.search.kernel import CANBERRA, COSINE, Rows, Singles, inlined, inner
from driftknn.core.search.survey import Survey, gather, sort_sample
from driftknn.core.types import Floats, Ints

SPARE = 3
"""How many more columns a sketch may have than the rows have."""


class Draft(NamedTuple):
    """Room for the widest sketch, which `draft` fills and `recipe` cuts to size."""

    outline: Floats
    """How many columns are kept, numeric and sketched in all; then the scale."""
    kept: Ints
    factors: Floats
    gaps: Floats
    costs: Singles
    ready: Singles
    column: Floats
    table: Rows


def can_sketch(distance: Distance, n: int, m: int, d: int) -> bool:
    return 0 < d < 2**20 and not (distance.mixed and (distance.formula == COSINE or n + m >= 2**24))


@inlined
def new_draft(arena: Arena, n: int, m: int, d: int, categories: int) -> Draft:
    numbered, slots = n + m if categories else 0, 2
    while slots <= 2 * numbered:
        slots *= 2
    return Draft(
        cut(arena, 4, np.float64),
        cut(arena, d, np.int64),
        cut(arena, d, np.float64),
        cut(arena, d, np.float64),
        cut(arena, d + SPARE, np.float32),
        cut(arena, (SPARE + categories, n + m), np.float32),
        cut(arena, numbered, np.float64),
        cut(arena, slots, np.int32),
    )


@inlined
def width_of(plan: Draft) -> int:
    """The columns of a drafted sketch, or 0 if there is to be none."""
    return int(plan.outline[2])


@inlined
def _weight(distance: Distance, survey: Survey, c: int) -> float:
    """0 for a column that can change no order."""
    low, high = survey.low[0, c], survey.high[0, c]
    return distance.columns[0, c] if low < high or (distance.formula == COSINE and low != 0) else 0.0


@inlined
def _most_telling_first(distance: Distance, sample: Floats, kept: Ints, gaps: Floats) -> None:
    """Sort columns by what they add to the distances in the sample, so a far row is given up soonest."""
    for at in range(len(kept)):
        c, total = kept[at], 0.0
        for i in range(len(sample)):
            value, centre = sample[i, c], sample[len(sample) // 2, c]
            size = abs(value) + abs(centre) + 2.0**-1000 if distance.formula == CANBERRA else 1.0
            total += abs(value - centre) / size
        gaps[c] = total if distance.formula == COSINE else total * distance.columns[0, c]
    step = len(kept)
    while step > 1:  # Shell's sort, which needs no memory
        step = step // 3 + 1 if step > 2 else 1
        for end in range(step, len(kept)):
            c, at = kept[end], end
            while at >= step and gaps[kept[at - step]] < gaps[c]:
                kept[at], at = kept[at - step], at - step
            kept[at] = c


@inlined
def _spare_columns(formula: int, n: int, inverse_lengths: Floats, count: int, ready: Singles) -> int:
    """Fill the numeric columns that follow the `count` kept ones, and return how many they are."""
    zeros = 0
    for i in range(len(inverse_lengths) if formula == COSINE else 0):
        # Zero queries point along an axis of their own, and zero rows along another.
        zero = inverse_lengths[i] == 0
        ready[0, i], ready[1, i], zeros = REACH * (zero and i < n), REACH * (zero and i >= n), zeros + zero
    spare = 2 if zeros else 0
    for i in range(ready.shape[1] if count % 2 else 0):
        ready[spare, i] = 1.0  # the filter takes columns in pairs, so an odd one out gets a constant
    return spare + count % 2


@inner
def draft(distance: Distance, queries: Floats, window: Floats, survey: Survey, out: Draft) -> None:
    """Plan the sketch from a whole survey, unless float32 can say nothing useful."""
    out.outline[2] = 0
    if not gather(survey):
        return
    formula, coded, low, high = distance.formula, distance.columns[1], survey.low[0], survey.high[0]
    count, heaviest, reach = 0, 0.0, 2.0**-950
    for c in range(len(coded)):
        if not distance.columns[0, c] < math.inf:
            return
        weight = _weight(distance, survey, c)
        out.factors[c] = min(LOUD / max(-low[c], high[c]), 2.0**1000) if formula == CANBERRA else weight
        if weight > 0:
            out.kept[count] = c
            count, heaviest = count + (coded[c] == 0), max(heaviest, weight)
            reach = max(reach, weight * (1.0 if coded[c] else high[c] - low[c]))
    # Between vectors of length 1, the Euclidean distance orders rows as the cosine does.
    scale = 1.0 if formula == CANBERRA else REACH if formula == COSINE else REACH / reach
    if heaviest == 0 or scale == 0:
        return
    sort_sample(distance, window, survey)
    if count > STRIDE:
        _most_telling_first(distance, survey.sample, out.kept[:count], out.gaps)
    for at in range(len(out.costs)):
        weighted = formula == CANBERRA and at < count
        out.costs[at] = distance.columns[0, out.kept[at]] / heaviest if weighted else 0.0
    width = numeric = count + _spare_columns(formula, len(queries), survey.inverse_lengths, count, out.ready)
    for c in range(len(coded)):
        weight = _weight(distance, survey, c)
        if coded[c] and weight > 0:
            out.costs[width] = weight / heaviest if formula == CANBERRA else weight * scale
            number(queries, window, c, out.column, out.table, out.ready[width - count])
            width += 1
    out.outline[0], out.outline[1], out.outline[2], out.outline[3] = count, numeric, width, scale


@inner
def recipe(distance: Distance, survey: Survey, plan: Draft) -> tuple[Gauge, Sketch]:
    count, numeric, width = int(plan.outline[0]), int(plan.outline[1]), width_of(plan)
    # Rows are centred on a median, not the mean: one wild cell would take every row's precision with it.
    centre, ready = survey.sample[len(survey.sample) // 2], plan.ready[: width - count]
    return gauge_of(distance.formula, distance.p, len(centre), numeric, plan.costs[:width]), Sketch(
        distance.formula,
        plan.kept[:count],
        plan.factors,
        centre,
        plan.outline[3],
        survey.inverse_lengths,
        ready,
    )
