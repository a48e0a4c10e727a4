"""The distance formulas that the search knows. docs/search.md says how to add one."""

from typing import Literal, NamedTuple

from driftknn.core.types import Floats

Metric = Literal["canberra", "euclidean", "sqeuclidean", "manhattan", "chebyshev", "minkowski", "cosine"]

# Kernels take the formula as a number at run time, so that one compilation serves every distance.
CANBERRA, EUCLIDEAN, SQEUCLIDEAN, MANHATTAN, CHEBYSHEV, MINKOWSKI, COSINE, MINKOWSKI_1_5 = range(8)
FIRST_SCAN_ONLY = 8
"""Formulas from this number up need only their term in exact.py: they get no filter and no extended range."""
POW_COST = 30
"""A term of MINKOWSKI, which calls pow, costs about as much as this many terms of another formula."""

_BY_METRIC = {
    "canberra": CANBERRA,
    "euclidean": EUCLIDEAN,
    "sqeuclidean": SQEUCLIDEAN,
    "manhattan": MANHATTAN,
    "chebyshev": CHEBYSHEV,
    "cosine": COSINE,
}
_BY_MINKOWSKI_ORDER = {1.0: MANHATTAN, 1.5: MINKOWSKI_1_5, 2.0: EUCLIDEAN}


class Distance(NamedTuple):
    formula: int
    p: float
    columns: Floats
    """(2, d): each column's weight, then 1 for a categorical column and 0 for a numeric one."""
    has_categories: bool


def formula_of(metric: Metric, p: float) -> int:
    return _BY_MINKOWSKI_ORDER.get(p, MINKOWSKI) if metric == "minkowski" else _BY_METRIC[metric]
