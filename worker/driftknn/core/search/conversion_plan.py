"""The plan for the float32 copy of the rows: which columns it keeps, in what order, and how scaled."""

import math
from typing import NamedTuple

import numpy as np

from driftknn.core.jit import inlined, subroutine
from driftknn.core.search import minor_columns, packing
from driftknn.core.search.arena import Arena, allocate
from driftknn.core.search.column_stats import (
    ColumnStats,
    in_chunks,
    measure_spreads,
    merge_parts,
    sort_sample,
)
from driftknn.core.search.convert import CANBERRA_MAX, MAX_MAGNITUDE, Conversion, encode_categories
from driftknn.core.search.error_bound import ApproxDistance, approximate
from driftknn.core.search.estimate import COLUMNS_PER_CHECK
from driftknn.core.search.formulas import CANBERRA, COSINE, EUCLIDEAN, FIRST_SCAN_ONLY, SQEUCLIDEAN, Distance
from driftknn.core.search.simd import Float32s, Int32s, UInt32s
from driftknn.core.types import Floats

EXTRA_COLUMNS = 3
"""The most columns that conversion adds to a row: one to make their number even, and two for zero rows."""
# The header. Columns are kept, then numeric (kept and extra), then categorical up to the width.
_BOXED, _KEPT, _NUMERIC, _WIDTH, _SCALE, _LEFT_OUT, _IS_PACKED, _HEADER_SIZE = range(8)


class ConversionPlan(NamedTuple):
    """Memory for the widest possible conversion. `make_plan` fills it, and `read_plan` slices it to size."""

    header: Floats
    kept: UInt32s
    factors: Floats
    centre: Floats
    ranges: Floats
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
        allocate(arena, _HEADER_SIZE, np.float64),
        allocate(arena, in_chunks(d), np.uint32),
        allocate(arena, in_chunks(d), np.float64),
        allocate(arena, in_chunks(d), np.float64),
        allocate(arena, d, np.float64),
        allocate(arena, in_chunks(d), np.float64),
        allocate(arena, d + EXTRA_COLUMNS, np.float32),
        allocate(arena, (EXTRA_COLUMNS + categories, n + m), np.float32),
        allocate(arena, encoded_rows, np.float64),
        allocate(arena, slots, np.int32),
    )


@inlined
def planned_width(plan: ConversionPlan) -> int:
    """The number of columns in a converted row, or 0 if the rows cannot be converted."""
    return int(plan.header[_WIDTH])


@inlined
def _weight(distance: Distance, stats: ColumnStats, c: int) -> float:
    """The column's weight, or 0 if it is constant and so cannot change which rows are nearest."""
    low, high = stats.low[0, c], stats.high[0, c]
    return distance.columns[0, c] if low < high or (distance.formula == COSINE and low != 0) else 0.0


@inlined
def _sort_by_spread(kept: UInt32s, spreads: Floats) -> None:
    """Put first the columns that add most to distances, so that a far row passes the limit soonest."""
    step = len(kept)
    while step > 1:  # Shell sort, which needs no memory
        step = step // 3 + 1 if step > 2 else 1
        for end in range(step, len(kept)):
            c, at = kept[end], end
            while at >= step and spreads[kept[at - step]] < spreads[c]:
                kept[at], at = kept[at - step], at - step
            kept[at] = c


@inlined
def _add_zero_axes(n: int, inverse_norms: Floats, out: Float32s) -> int:
    """Fill the cosine's two extra columns, and return how many are needed.

    A zero vector is at cosine distance 1 from everything, so zero queries get an axis of their own, and zero
    window rows get another.
    """
    zeros = 0
    for i in range(len(inverse_norms)):
        zero = inverse_norms[i] == 0
        out[0, i], out[1, i] = MAX_MAGNITUDE * (zero and i < n), MAX_MAGNITUDE * (zero and i >= n)
        zeros += zero
    return 2 if zeros else 0


@inlined
def _plan_packing(
    formula: int, queries: Floats, window: Floats, stats: ColumnStats, plan: ConversionPlan, max_range: float
) -> None:
    """If packing pays, change the plan to it, with a scale at which the furthest possible rows fit."""
    kept, diagonal = plan.kept[: int(plan.header[_KEPT])], 0.0
    for at in range(len(kept)):
        side = plan.ranges[kept[at]] / max_range
        diagonal += side * side
    scale = packing.MAX_DISTANCE / math.sqrt(diagonal) / max_range
    if formula == COSINE:
        scale = packing.MAX_DISTANCE / 2
    norms = stats.inverse_norms[: len(stats.inverse_norms) if formula == COSINE else 0]
    if len(window) >= packing.MIN_ROWS and packing.pays(queries, window, kept, plan.factors, norms, scale):
        plan.header[_SCALE], plan.header[_IS_PACKED] = scale, 1


@inlined
def _fill_columns(
    distance: Distance, stats: ColumnStats, plan: ConversionPlan, kept: int, unit: float
) -> None:
    """Give the kept columns their factors, centres and weights. `unit` is the largest weight."""
    for at in range(len(plan.weights)):
        plan.weights[at] = CANBERRA_MAX
    for at in range(kept):
        c = plan.kept[at]
        # Rows are centred on the median. One outlier could move the mean enough to cost every row precision.
        plan.factors[at], plan.centre[at] = distance.columns[0, c], stats.sample[len(stats.sample) >> 1, c]
        if distance.formula == CANBERRA:
            plan.factors[at] = min(CANBERRA_MAX / max(-stats.low[0, c], stats.high[0, c]), 2.0**1000)
            plan.weights[at] = min(unit / distance.columns[0, c], CANBERRA_MAX)
    # Padding must add nothing. For Canberra its weight sees to that, as a factor of 0 would make it tiny.
    for at in range(kept, in_chunks(kept)):
        plan.kept[at], plan.centre[at] = plan.kept[0], 0.0
        plan.factors[at] = plan.factors[0] if distance.formula == CANBERRA else 0.0


@subroutine
def make_plan(
    distance: Distance,
    queries: Floats,
    window: Floats,
    stats: ColumnStats,
    plan: ConversionPlan,
    coarse: bool,
) -> None:
    """Fill `plan` once every part of `stats` is measured. Its width stays 0 if float32 would be of no use.

    If it may be `coarse`, it may leave out minor columns or pack the rows.
    """
    formula, categorical, header = distance.formula, distance.columns[1], plan.header
    for field in range(_HEADER_SIZE):
        header[field] = 0
    if not merge_parts(stats):
        return
    kept, max_weight, max_range = 0, 0.0, 2.0**-950
    for c in range(len(categorical)):
        if not distance.columns[0, c] < math.inf:
            return
        weight = _weight(distance, stats, c)
        if weight > 0:
            span = 1.0 if categorical[c] else stats.high[0, c] - stats.low[0, c]
            plan.kept[kept], plan.ranges[c] = c, span if formula == COSINE else weight * span
            kept, max_weight = kept + (categorical[c] == 0), max(max_weight, weight)
            max_range = max(max_range, plan.ranges[c])
    # For the cosine, rows are scaled to one length. The Euclidean distance then puts them in the same order.
    scale = 1.0 if formula == CANBERRA else MAX_MAGNITUDE if formula == COSINE else MAX_MAGNITUDE / max_range
    if max_weight == 0 or scale == 0:
        return
    sort_sample(distance, window, stats)
    boxed = kept
    if kept > COLUMNS_PER_CHECK:
        measure_spreads(distance, stats.sample, plan.spreads)
        if coarse:
            columns, m = plan.kept[:kept], len(window)
            kept, header[_LEFT_OUT] = minor_columns.leave_out(
                formula, columns, plan.spreads, plan.ranges, scale, m
            )
        _sort_by_spread(plan.kept[:kept], plan.spreads)
        boxed = minor_columns.boxed_count(formula, plan.kept[:kept], plan.spreads, scale)
    _fill_columns(distance, stats, plan, kept, max_weight)
    width = even = kept + (kept & 1)  # estimates take columns in pairs
    if formula == COSINE:
        width += _add_zero_axes(len(queries), stats.inverse_norms, plan.appended)
    header[_BOXED] = boxed + (boxed & 1) if boxed < kept else width
    header[_KEPT], header[_NUMERIC], header[_SCALE] = kept, width, scale
    for c in range(len(categorical)):
        weight = _weight(distance, stats, c)
        if categorical[c] and weight > 0:
            plan.weights[width] = weight / max_weight if formula == CANBERRA else weight * scale
            encode_categories(queries, window, c, plan.column, plan.table, plan.appended[width - even])
            width += 1
    header[_WIDTH] = width
    # Neither categories nor the axes of zero rows can be packed.
    can_pack = formula in (EUCLIDEAN, SQEUCLIDEAN, COSINE) and packing.MIN_COLUMNS <= width == even
    if coarse and can_pack and not header[_LEFT_OUT]:
        _plan_packing(formula, queries, window, stats, plan, max_range)


@subroutine
def read_plan(
    distance: Distance, stats: ColumnStats, plan: ConversionPlan
) -> tuple[ApproxDistance, Conversion]:
    header, formula, width = plan.header, distance.formula, planned_width(plan)
    even, scale = int(header[_KEPT]) + 1 & -2, header[_SCALE]
    appended, counts = plan.appended[: width - even], (int(header[_BOXED]), int(header[_NUMERIC]))
    approx = approximate(
        distance, counts, plan.weights[:width], scale, header[_LEFT_OUT], header[_IS_PACKED] == 1
    )
    return approx, Conversion(
        formula, plan.kept, plan.factors, plan.centre, scale, stats.inverse_norms, appended, even
    )
