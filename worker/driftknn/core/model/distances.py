"""The distances. Each finds the k nearest window rows of every query: their indices and their distances.

A distance that the search's formulas can express, as seuclidean is, needs an entry in DISTANCES and its name
in core/settings.py. docs/search.md says how to add a formula.
"""

import math
from collections.abc import Callable

import numpy as np

from driftknn.core.model import whitening
from driftknn.core.model.context import ScaledRows
from driftknn.core.scaling import statistics
from driftknn.core.search import Metric, nearest
from driftknn.core.settings import Distance
from driftknn.core.types import Floats, Ints

Finder = Callable[[ScaledRows, int, float], tuple[Ints, Floats]]


def _direct(metric: Metric) -> Finder:
    def find(scaled: ScaledRows, k: int, p: float) -> tuple[Ints, Floats]:
        categorical = scaled.categorical if np.count_nonzero(scaled.categorical) else None
        return nearest(scaled.queries, scaled.window, k, metric, p=p, categorical=categorical)

    return find


def _standardizer(scaled: ScaledRows) -> tuple[Floats, Floats]:
    """Each column's mean and the inverse of its sample deviation, which is 0 for a category or a constant."""
    summary, rows = statistics.summarize(scaled.spread), len(scaled.spread)
    deviation = summary[statistics.DEVIATION]
    varies = (deviation > 0) & ~scaled.categorical
    inverse = np.zeros(len(deviation))
    inverse[varies] = math.sqrt((rows - 1) / rows) / np.maximum(deviation[varies], 1e-307)
    return summary[statistics.MEAN], inverse


def _seuclidean(scaled: ScaledRows, k: int, p: float) -> tuple[Ints, Floats]:
    weights = np.where(scaled.categorical, 1.0, _standardizer(scaled)[1])
    return nearest(
        scaled.queries, scaled.window, k, "euclidean", weights=weights, categorical=scaled.categorical
    )


def _mahalanobis(scaled: ScaledRows, k: int, p: float) -> tuple[Ints, Floats]:
    mean, inverse = _standardizer(scaled)
    varies, categories = np.flatnonzero(inverse), np.flatnonzero(scaled.categorical)
    if not len(varies):
        return _seuclidean(scaled, k, p)
    standard = whitening.standardized(scaled.window, varies, mean, inverse)
    own_spread = scaled.spread is scaled.window
    matrix = whitening.whitener(
        standard if own_spread else whitening.standardized(scaled.spread, varies, mean, inverse)
    )
    rank = len(matrix)

    def whitened(values: Floats, standard: Floats) -> Floats:
        white = np.empty((len(values), rank + len(categories)))
        white[:, :rank], white[:, rank:] = whitening.product(matrix, standard).T, values[:, categories]
        return white

    queries = whitened(scaled.queries, whitening.standardized(scaled.queries, varies, mean, inverse))
    window = whitened(scaled.window, standard)
    categorical = np.arange(window.shape[1]) >= rank if len(categories) else None
    # One neighbour more shows whether the last place is tied.
    found, distances = nearest(queries, window, k + 1, "euclidean", categorical=categorical)
    unscaled = np.zeros((rank, len(inverse)))
    with np.errstate(over="ignore"):
        unscaled[:, varies] = matrix * inverse[varies]
    whitening.resolve_ties(
        (scaled.queries, queries), (scaled.window, window), unscaled, categories, found, distances
    )
    return found[:, :k].copy(), distances[:, :k].copy()


DISTANCES: dict[Distance, Finder] = {
    "canberra": _direct("canberra"),
    "euclidean": _direct("euclidean"),
    "sqeuclidean": _direct("sqeuclidean"),
    "manhattan": _direct("manhattan"),
    "chebyshev": _direct("chebyshev"),
    "minkowski": _direct("minkowski"),
    "cosine": _direct("cosine"),
    "mahalanobis": _mahalanobis,
    "seuclidean": _seuclidean,
}
USE_SPREAD = ("mahalanobis", "seuclidean")


def work(distance: Distance, p: float, rows: int, window: int, columns: int) -> int:
    """About how many simple steps a search takes at worst."""
    steps = rows * window * columns
    if distance == "mahalanobis":
        return steps + (rows + 2 * window + 4 * columns) * columns * columns
    return steps * 20 if distance == "minkowski" and p not in (1, 1.5, 2) else steps
