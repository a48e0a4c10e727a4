"""The bound on the error of a distance that is estimated in float32. docs/search.md derives the constants."""

import math
from typing import NamedTuple

from driftknn.core.jit import inlined
from driftknn.core.search import formulas, simd
from driftknn.core.search.convert import CANBERRA_ACCURATE, CANBERRA_ZERO
from driftknn.core.search.formulas import Distance
from driftknn.core.search.simd import LANES, Float32s

_TAGS = 2.0**-16
"""Twice what a tag (keys.py) can change an estimate by."""


class ApproxDistance(NamedTuple):
    """How to estimate a distance between converted rows, and how large the error can be."""

    formula: int
    p: float
    boxed: int
    """How many of the numeric columns, from the first on, count in the distance to a box."""
    numeric: int
    """How many columns are numeric. They come first, and their number is even."""
    weights: Float32s
    """The cost of a mismatch in a categorical column, and 1 over Canberra's weight in a numeric one."""
    relative_factor: float
    """A limit is multiplied by this, to cover the error that is proportional to the distance."""
    error_per_magnitude: float
    """The error that is proportional to the query's largest value."""
    absolute_error: float
    left_out: float
    """The most that the columns which were left out would add to an estimate."""
    is_packed: bool
    """Whether the leaves hold pairs of 16-bit integers, as packing.py describes."""


@inlined
def approximate(
    distance: Distance,
    counts: tuple[int, int],
    weights: Float32s,
    scale: float,
    left_out: float,
    is_packed: bool,
) -> ApproxDistance:
    """`counts` are those of the boxed and the numeric columns."""
    formula, p, d, width = distance.formula, distance.p, distance.columns.shape[1], len(weights)
    estimated = formulas.EUCLIDEAN if formula in (formulas.COSINE, formulas.SQEUCLIDEAN) else formula
    p = (
        2.0
        if estimated == formulas.EUCLIDEAN
        else 1.0
        if estimated in (formulas.MANHATTAN, formulas.CANBERRA)
        else p
    )
    p = math.inf if estimated == formulas.CHEBYSHEV else p
    relative = (width + 16) * 2.0**-23 + d * 2.0**-52 + _TAGS
    relative += 2.0**-11 if formula == formulas.MINKOWSKI else 0.0
    relative += 1.5 * 2.0**-12 if formula == formulas.CANBERRA else 0.0
    relative += (
        2.0**-12 if formula == formulas.MINKOWSKI_1_5 else 0.0
    )  # the root shrinks the error by a third
    if formula == formulas.CANBERRA:
        per_magnitude, absolute = 0.0, width * 2.0**-22
    else:
        norm_of_ones = math.pow(width, 1 / p) if p >= 1 else 1.0
        per_magnitude, absolute = 2.0**-22 * norm_of_ones, 2.0**-60 * norm_of_ones
    if formula == formulas.COSINE:
        # The float64 cosine is itself rounded, and between nearly parallel rows that is a sizeable angle.
        absolute += scale * math.sqrt((d + 8) * 2.0**-50)
    if is_packed:
        absolute += math.sqrt(width)
    return ApproxDistance(
        estimated,
        p,
        counts[0],
        counts[1],
        weights,
        1 + 3 * relative,
        per_magnitude,
        absolute,
        left_out,
        is_packed,
    )


@inlined
def slack_of(approx: ApproxDistance, query: Float32s) -> float:
    """Twice the absolute error that an estimate from this query can have."""
    error, sizes = approx.absolute_error, simd.splat(0.0)
    for c in range(0, approx.numeric, LANES):
        size = simd.where(simd.lane_numbers() < approx.numeric - c, abs(simd.load(query, c)), 0.0)
        if approx.formula == formulas.CANBERRA:  # only the tiny values count
            size = simd.where(size <= CANBERRA_ACCURATE, size, 0.0)
        sizes = simd.maximum(sizes, size)
    largest: float = simd.reduce_max(sizes)
    if approx.formula == formulas.CANBERRA:
        for c in range(approx.numeric if largest > CANBERRA_ZERO else 0):
            error += (CANBERRA_ZERO < abs(query[c]) <= CANBERRA_ACCURATE) / approx.weights[c]
        return 2 * error
    error += largest * approx.error_per_magnitude
    return 2 * error if approx.p >= 1 else 4 * len(approx.weights) * math.pow(error, approx.p)


@inlined
def limit_from(approx: ApproxDistance, kth: float, slack: float) -> float:
    """The largest estimate that a true neighbour can have, if k rows have estimates up to `kth`."""
    factor = approx.relative_factor
    kth = max(kth, approx.left_out) if approx.formula == formulas.CHEBYSHEV else kth + approx.left_out
    if approx.formula == formulas.EUCLIDEAN:
        root = (math.sqrt(kth) + slack) * factor
        return root * root
    if approx.formula == formulas.MINKOWSKI_1_5:
        # By convexity, this is at least ((kth ** (2 / 3) + slack) * factor) ** 1.5, and it needs no pow.
        return (kth * (1 + 2.0**-12) + 46 * slack * math.sqrt(slack)) * factor * factor
    return (kth + slack) * factor
