"""Columns that add next to nothing to a distance, as happens when a table's columns have different units.

The filter can leave them out, and add the most that they could contribute to its error bound. Failing that,
the boxes can do without them. `spreads` and `ranges` are by column and weighted, and `scale` converts them.
"""

import math

from driftknn.core.jit import inlined
from driftknn.core.search import formulas
from driftknn.core.search.estimate import COLUMNS_PER_CHECK
from driftknn.core.search.simd import UInt32s
from driftknn.core.types import Floats

_SHARE_UNBOXED = 1 / 64
_COST_OF_DOUBT = 8
"""A limit that is 1% higher costs as much as estimating so many percent of the columns."""


@inlined
def _term(formula: int, difference: float) -> float:
    if formula == formulas.MINKOWSKI_1_5:
        return difference * math.sqrt(difference)
    is_squared = formula in (formulas.EUCLIDEAN, formulas.SQEUCLIDEAN, formulas.COSINE)
    return difference * difference if is_squared else difference


@inlined
def _total(
    formula: int, columns: UInt32s, differences: Floats, scale: float, cutoff: float
) -> tuple[float, int]:
    """The sum of the terms up to `cutoff`, or for Chebyshev the largest; and how many terms are above it."""
    total, above = 0.0, len(columns)
    for at in range(len(columns)):
        term = _term(formula, differences[columns[at]] * scale)
        if term <= cutoff:
            total, above = max(total, term) if formula == formulas.CHEBYSHEV else total + term, above - 1
    return total, above


@inlined
def leave_out(
    formula: int, kept: UInt32s, spreads: Floats, ranges: Floats, scale: float, m: int
) -> tuple[int, float]:
    """Take the minor columns out of `kept`, if that should save a quarter of the work or more.

    Returns how many columns remain, and the most that the others add to an estimate.
    """
    if formula in (formulas.CANBERRA, formulas.MINKOWSKI):
        return len(kept), 0.0
    # A guess, which changes only the speed: the nearest of m rows is as near as in three dimensions.
    cutoff = typical = _total(formula, kept, spreads, scale * math.pow(m, -1 / 3), math.inf)[0]
    least_cost, best_cutoff, best_total = 0.75 * len(kept), -1.0, 0.0
    for _ in range(12):
        cutoff /= 3
        total, remaining = _total(formula, kept, ranges, scale, cutoff)
        if remaining >= least_cost or not total:
            break
        # Under Chebyshev, a column changes nothing until it holds the largest difference.
        share = 0.0 if formula == formulas.CHEBYSHEV else total / typical
        share *= 3 if formula == formulas.MINKOWSKI_1_5 else 1  # its exact terms are that much slower
        cost = remaining + _COST_OF_DOUBT * share * len(ranges)
        if cost < least_cost and remaining > 0:
            least_cost, best_cutoff, best_total = cost, cutoff, total
    count = 0
    for at in range(len(kept)):
        kept[count] = kept[at]
        count += _term(formula, ranges[kept[at]] * scale) > best_cutoff
    return count, best_total


@inlined
def boxed_count(formula: int, kept: UInt32s, spreads: Floats, scale: float) -> int:
    """How many of the columns, which are sorted by spread, are worth a place in the boxes."""
    if formula in (formulas.CANBERRA, formulas.MINKOWSKI):  # under Canberra, any column can add a whole term
        return len(kept)
    count, rest = len(kept), _SHARE_UNBOXED * _total(formula, kept, spreads, scale, math.inf)[0]
    while count > COLUMNS_PER_CHECK:
        rest -= _term(formula, spreads[kept[count - 1]] * scale)
        if not rest > 0:
            break
        count -= 1
    return count
