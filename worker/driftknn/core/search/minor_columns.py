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

_SHARE_LEFT_OUT = 1 / 96
"""The columns that are left out may add at most this share to the total of a typical nearest row."""
_SHARE_UNBOXED = 1 / 64


@inlined
def _term(formula: int, difference: float) -> float:
    if formula == formulas.MINKOWSKI_1_5:
        return difference * math.sqrt(difference)
    is_squared = formula in (formulas.EUCLIDEAN, formulas.SQEUCLIDEAN, formulas.COSINE)
    return difference * difference if is_squared else difference


@inlined
def _total(formula: int, columns: UInt32s, differences: Floats, scale: float, cutoff: float) -> float:
    """The sum of the terms up to `cutoff`, or for Chebyshev the largest."""
    total = 0.0
    for at in range(len(columns)):
        term = _term(formula, differences[columns[at]] * scale)
        if term <= cutoff:
            total = max(total, term) if formula == formulas.CHEBYSHEV else total + term
    return total


@inlined
def leave_out(
    formula: int, kept: UInt32s, spreads: Floats, ranges: Floats, scale: float, m: int
) -> tuple[int, float]:
    """Take the minor columns out of `kept`, if they are at least half of it.

    Returns how many columns remain, and the most that the others add to an estimate.
    """
    if formula in (formulas.CANBERRA, formulas.MINKOWSKI):
        return len(kept), 0.0
    # A guess, which changes only the speed: the nearest of m rows is as near as in three dimensions.
    allowed = _total(formula, kept, spreads, scale * math.pow(m, -1 / 3), math.inf)
    cutoff = allowed = allowed * (0.5 if formula == formulas.CHEBYSHEV else _SHARE_LEFT_OUT)
    while True:
        left_out = _total(formula, kept, ranges, scale, cutoff)
        if left_out <= allowed:
            break
        cutoff /= 2
    count = 0
    for at in range(len(kept)):
        count += _term(formula, ranges[kept[at]] * scale) > cutoff
    if not (0 < 2 * count <= len(kept) and left_out):
        return len(kept), 0.0
    count = 0
    for at in range(len(kept)):
        kept[count] = kept[at]
        count += _term(formula, ranges[kept[at]] * scale) > cutoff
    return count, left_out


@inlined
def boxed_count(formula: int, kept: UInt32s, spreads: Floats, scale: float) -> int:
    """How many of the columns, which are sorted by spread, are worth a place in the boxes."""
    if formula == formulas.MINKOWSKI:
        return len(kept)
    count, rest = len(kept), _SHARE_UNBOXED * _total(formula, kept, spreads, scale, math.inf)
    while count > COLUMNS_PER_CHECK:
        rest -= _term(formula, spreads[kept[count - 1]] * scale)
        if not rest > 0:
            break
        count -= 1
    return count
