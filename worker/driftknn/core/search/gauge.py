"""The bound on the error of a distance between sketched rows. docs/search.md derives the constants."""

import math
from typing import NamedTuple

from driftknn.core.search.kernel import (
    CANBERRA,
    CHEBYSHEV,
    COSINE,
    EUCLIDEAN,
    MANHATTAN,
    MINKOWSKI,
    SQEUCLIDEAN,
    Singles,
    inlined,
)

# Sums of squares of numbers up to this stay finite in float32.
REACH = 2.0**50
# How many columns pass between checks on whether all of a block's rows are already too far.
STRIDE = 16


class Gauge(NamedTuple):
    """How to compare sketched rows: an even number of `numeric` columns, then the categorical ones.

    `weights` holds what a mismatch costs in a categorical column, and Canberra's weight in a numeric one.
    The error of an estimate has three parts: `stretch` covers the one that is relative to the distance,
    `blur` is relative to the query's largest value, and `floor` is absolute.
    """

    formula: int
    p: float
    numeric: int
    weights: Singles
    stretch: float
    blur: float
    floor: float


@inlined
def gauge_of(formula: int, p: float, columns: int, numeric: int, costs: Singles) -> Gauge:
    width = len(costs)
    compared = EUCLIDEAN if formula in (COSINE, SQEUCLIDEAN) else formula
    p = 2.0 if compared == EUCLIDEAN else 1.0 if compared == MANHATTAN else p
    p = math.inf if compared == CHEBYSHEV else p
    relative = (width + 16) * 2.0**-23 + 2.0**-11 * (formula == MINKOWSKI)
    if formula == CANBERRA:
        blur, floor = 0.0, width * 2.0**-22
    else:
        spread = math.pow(width, 1 / p) if p >= 1 else 1.0
        blur, floor = 2.0**-22 * spread, 2.0**-60 * spread
    if formula == COSINE:
        # The true cosine is itself rounded, which near 0 is a sizeable angle.
        floor += REACH * math.sqrt((columns + 8) * 2.0**-50)
    return Gauge(compared, p, numeric, costs, 1 + 3 * relative, blur, floor)
