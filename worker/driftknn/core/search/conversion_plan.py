"""The plan for the float32 copy of the rows: which columns it keeps, in what order, and how scaled."""

import math
from typing import NamedTuple

import numpy as np

from driftknn.core.jit import inlined, subroutine
from driftknn.core.search import packing
from driftknn.core.search.arena import Arena, allocate
from driftknn.core.search.column_stats import ColumnStats, merge_parts, sort_sample
from driftknn.core.search.convert import CANBERRA_MAX, MAX_MAGNITUDE, Conversion, encode_categories
from driftknn.core.search.error_bound import ApproxDistance, approximate
from driftknn.core.search.estimate import COLUMNS_PER_CHECK
from driftknn.core.search.formulas import CANBERRA, COSINE, EUCLIDEAN, FIRST_SCAN_ONLY, SQEUCLIDEAN, Distance
from driftknn.core.search.simd import Float32s, Int32s, UInt32s
from driftknn.core.types import Floats

EXTRA_COLUMNS = 3
"""The most columns that conversion adds to a row. `_add_extra_columns` says what they are for."""


class ConversionPlan(NamedTuple):
    """Memory for the widest possible conversion. `make_plan` fills it, and `read_plan` slices it to size."""

    header: Floats
    """How many columns are kept, numeric (kept and extra), and in all; then the scale, and 1 to pack."""
    kept: UInt32s
    factors: Floats
    spreads: Floats
    weights: Float32s
    appended: Float32s
    column: Floats
    table: Int32s


def can_convert(distance: Distance, n: int, m: int, d: int) -> bool:
    """Whether the error bound holds for such a search. float32 can number 2**24 categories exactly."""
    if distance.has_categories and (distance.formula == COSINE or n + m >= 2**24):
        return False
    return distance.formula < FIRST_SCAN_ONLY and 0 < d < 2**20


@inlined
def new_plan(arena: Arena, n: int, m: int, d: int, categories: int) -> ConversionPlan:
    encoded_rows, slots = n + m if categories else 0, 2
    while slots <= 2 * encoded_rows:
        slots *= 2
    return ConversionPlan(
        allocate(arena, 5, np.float64),
        allocate(arena, d, np.uint32),
        allocate(arena, d, np.float64),
        allocate(arena, d, np.float64),
        allocate(arena, d + EXTRA_COLUMNS, np.float32),
        allocate(arena, (EXTRA_COLUMNS + categories, n + m), np.float32),
        allocate(arena, encoded_rows, np.float64),
        allocate(arena, slots, np.int32),
    )


@inlined
def planned_width(plan: ConversionPlan) -> int:
    """The number of columns in a converted row, or 0 if the rows cannot be converted."""
    return int(plan.header[2])


@inlined
def stop_packing(plan: ConversionPlan) -> None:
    """Other threads may see this late or never, since both kinds of leaves stay valid."""
    plan.header[4] = 0


@inlined
def _weight(distance: Distance, stats: ColumnStats, c: int) -> float:
    """The column's weight, or 0 if it is constant and so cannot change which rows are nearest."""
    low, high = stats.low[0, c], stats.high[0, c]
    return distance.columns[0, c] if low < high or (distance.formula == COSINE and low != 0) else 0.0


@inlined
def _sort_by_spread(distance: Distance, sample: Floats, kept: UInt32s, spreads: Floats) -> None:
    """Put first the columns that add most to distances, so that a far row passes the limit soonest."""
    for at in range(len(kept)):
        c, total = kept[at], 0.0
        for i in range(len(sample)):
            value, centre = sample[i, c], sample[len(sample) // 2, c]
            size = abs(value) + abs(centre) + 2.0**-1000 if distance.formula == CANBERRA else 1.0
            total += abs(value - centre) / size
        spreads[c] = total if distance.formula == COSINE else total * distance.columns[0, c]
    step = len(kept)
    while step > 1:  # Shell sort, which needs no memory
        step = step // 3 + 1 if step > 2 else 1
        for end in range(step, len(kept)):
            c, at = kept[end], end
            while at >= step and spreads[kept[at - step]] < spreads[c]:
                kept[at], at = kept[at - step], at - step
            kept[at] = c


@inlined
def _add_extra_columns(formula: int, n: int, inverse_norms: Floats, kept: int, out: Float32s) -> int:
    """Fill the numeric columns that follow the kept ones, and return how many there are."""
    zeros = 0
    for i in range(len(inverse_norms) if formula == COSINE else 0):
        # A zero vector is at cosine distance 1 from everything, so zero queries get an axis of their own,
        # and zero window rows get another.
        zero = inverse_norms[i] == 0
        out[0, i], out[1, i] = MAX_MAGNITUDE * (zero and i < n), MAX_MAGNITUDE * (zero and i >= n)
        zeros += zero
    extra = 2 if zeros else 0
    for i in range(out.shape[1] if kept % 2 else 0):
        out[extra, i] = 1.0  # estimates take columns in pairs, so an odd number is padded with a constant
    return extra + kept % 2


@inlined
def _plan_packing(
    formula: int, queries: Floats, window: Floats, stats: ColumnStats, plan: ConversionPlan, max_range: float
) -> None:
    """If packing pays, change the plan to it, with a scale at which the furthest possible rows fit."""
    kept, diagonal = plan.kept[: int(plan.header[0])], 0.0
    for at in range(len(kept)):
        c = kept[at]
        side = (stats.high[0, c] - stats.low[0, c]) * plan.factors[c] / max_range
        diagonal += side * side
    scale = packing.MAX_DISTANCE / math.sqrt(diagonal) / max_range
    if formula == COSINE:
        scale = packing.MAX_DISTANCE / 2
    norms = stats.inverse_norms[: len(stats.inverse_norms) if formula == COSINE else 0]
    if len(window) >= packing.MIN_ROWS and packing.pays(queries, window, kept, plan.factors, norms, scale):
        plan.header[3], plan.header[4] = scale, 1


@subroutine
def make_plan(
    distance: Distance, queries: Floats, window: Floats, stats: ColumnStats, plan: ConversionPlan
) -> None:
    """Fill `plan` once every part of `stats` is measured. Its width stays 0 if float32 would be of no use."""
    plan.header[2] = 0
    if not merge_parts(stats):
        return
    formula, categorical, low, high = distance.formula, distance.columns[1], stats.low[0], stats.high[0]
    kept, max_weight, max_range = 0, 0.0, 2.0**-950
    for c in range(len(categorical)):
        if not distance.columns[0, c] < math.inf:
            return
        weight, largest = _weight(distance, stats, c), max(-low[c], high[c])
        plan.factors[c] = min(CANBERRA_MAX / largest, 2.0**1000) if formula == CANBERRA else weight
        if weight > 0:
            plan.kept[kept] = c
            kept, max_weight = kept + (categorical[c] == 0), max(max_weight, weight)
            max_range = max(max_range, weight * (1.0 if categorical[c] else high[c] - low[c]))
    # For the cosine, rows are scaled to one length. The Euclidean distance then puts them in the same order.
    scale = 1.0 if formula == CANBERRA else MAX_MAGNITUDE if formula == COSINE else MAX_MAGNITUDE / max_range
    if max_weight == 0 or scale == 0:
        return
    sort_sample(distance, window, stats)
    if kept > COLUMNS_PER_CHECK:
        _sort_by_spread(distance, stats.sample, plan.kept[:kept], plan.spreads)
    for at in range(len(plan.weights)):
        weighted = formula == CANBERRA and at < kept
        plan.weights[at] = distance.columns[0, plan.kept[at]] / max_weight if weighted else 0.0
    numeric = kept + _add_extra_columns(formula, len(queries), stats.inverse_norms, kept, plan.appended)
    width = numeric
    for c in range(len(categorical)):
        weight = _weight(distance, stats, c)
        if categorical[c] and weight > 0:
            plan.weights[width] = weight / max_weight if formula == CANBERRA else weight * scale
            encode_categories(queries, window, c, plan.column, plan.table, plan.appended[width - kept])
            width += 1
    plan.header[0], plan.header[1], plan.header[2], plan.header[3] = kept, numeric, width, scale
    stop_packing(plan)
    # Neither categories nor the axes of zero rows can be packed.
    if formula in (EUCLIDEAN, SQEUCLIDEAN, COSINE) and packing.MIN_COLUMNS <= width == numeric <= kept + 1:
        _plan_packing(formula, queries, window, stats, plan, max_range)


@subroutine
def read_plan(
    distance: Distance, stats: ColumnStats, plan: ConversionPlan
) -> tuple[ApproxDistance, Conversion]:
    count, numeric, width = int(plan.header[0]), int(plan.header[1]), planned_width(plan)
    formula, kept, appended = distance.formula, plan.kept[:count], plan.appended[: width - count]
    # Rows are centred on the median. One outlier could move the mean far enough to cost every row precision.
    centre = stats.sample[len(stats.sample) // 2]
    conversion = Conversion(
        formula, kept, plan.factors, centre, plan.header[3], stats.inverse_norms, appended
    )
    return approximate(
        formula, distance.p, len(centre), numeric, plan.weights[:width], plan.header[3], plan.header[4] == 1
    ), conversion
