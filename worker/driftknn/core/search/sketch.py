"""A float32 copy of the rows, with a bound on the error of any distance computed from it.

docs/search.md derives the constants.
"""

import math
from typing import NamedTuple

import numpy as np

from driftknn.core.search.convert import Sketch, number
from driftknn.core.search.exact import Distance
from driftknn.core.search.kernel import (
    CANBERRA,
    CHEBYSHEV,
    COSINE,
    EUCLIDEAN,
    MANHATTAN,
    MINKOWSKI,
    SQEUCLIDEAN,
    Singles,
)
from driftknn.core.search.survey import REACH, survey
from driftknn.core.types import Floats

# How many columns pass between checks on whether all of a block's rows are already too far.
STRIDE = 16
_NORMS = {EUCLIDEAN: 2.0, MANHATTAN: 1.0, CHEBYSHEV: math.inf}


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


def sketch(distance: Distance, queries: Floats, window: Floats) -> tuple[Gauge, Sketch] | None:
    """None where float32 can say nothing useful, so that every row needs its true distance."""
    formula, p, columns, mixed = distance
    (n, d), m = queries.shape, len(window)
    if d >= 2**20 or (mixed and (formula == COSINE or n + m >= 2**24)):
        return None
    found, count, scale = survey(distance, queries, window)
    if math.isnan(scale):
        return None
    kept, lengths = found.kept[:count], found.inverse_lengths
    if count > STRIDE:
        # With the most telling columns first, a far row is given up soonest.
        kept = kept[found.gaps[:count].argsort()[::-1]]
    codes = np.flatnonzero((columns[1] != 0) & (found.weights != 0)) if mixed else kept[:0]
    zeros = 2 if formula == COSINE and not lengths.all() else 0
    # The filter takes columns in pairs; an odd one out is paired with a constant.
    numeric = count + zeros + count % 2
    ready, costs = np.ones((numeric - count + len(codes), n + m), np.float32), np.zeros(numeric + len(codes))
    if zeros:
        # Zero queries point along an axis of their own, and zero rows along another.
        ready[:2] = scale * (lengths == 0)
        ready[0, n:] = ready[1, :n] = 0
    if formula == CANBERRA:
        costs[:count] = found.weights[kept]
    for at, c in enumerate(codes, numeric):
        costs[at], ready[at - count] = found.weights[c], _numbered(np.append(queries[:, c], window[:, c]))
    gauge = _gauge(formula, p, d, numeric, costs.astype(np.float32))
    return gauge, Sketch(formula, kept, found.factors, found.centre, scale, lengths, ready)


def _numbered(categories: Floats) -> Singles:
    """Whole numbers that float32 can hold, equal just where the categories are."""
    out = np.empty(len(categories), np.float32)
    table = np.full(2 << len(categories).bit_length(), -1, np.int32)
    number((categories + 0.0).view(np.int64), table, out)  # Adding 0 turns -0 into 0.
    return out


def _gauge(formula: int, p: float, columns: int, numeric: int, costs: Singles) -> Gauge:
    width = len(costs)
    compared = EUCLIDEAN if formula in (COSINE, SQEUCLIDEAN) else formula
    p = _NORMS.get(compared, p)
    relative = (width + 16) * 2.0**-23 + 2.0**-11 * (formula == MINKOWSKI)
    if formula == CANBERRA:
        blur, floor = 0.0, width * 2.0**-22
    else:
        spread = width ** (1 / p) if p >= 1 else 1.0
        blur, floor = 2.0**-22 * spread, 2.0**-60 * spread
    if formula == COSINE:
        # The true cosine is itself rounded, which near 0 is a sizeable angle.
        floor += REACH * math.sqrt((columns + 8) * 2.0**-50)
    return Gauge(compared, p, numeric, costs, 1 + 3 * relative, blur, floor)
