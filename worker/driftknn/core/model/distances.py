"""The distances. Each finds the k nearest window rows of every query: their indices and their distances."""

import math
from collections.abc import Callable

import numpy as np

from driftknn.core.model import whitening
from driftknn.core.scaling import scalers
from driftknn.core.scaling.policies import Space
from driftknn.core.search import Metric, nearest
from driftknn.core.settings import Distance
from driftknn.core.types import Floats, Ints

Finder = Callable[[Space, int, float], tuple[Ints, Floats]]


def _direct(metric: Metric) -> Finder:
    def find(space: Space, k: int, p: float) -> tuple[Ints, Floats]:
        categorical = space.categorical if np.count_nonzero(space.categorical) else None
        return nearest(space.queries, space.window, k, metric, p=p, categorical=categorical)

    return find


def _standardizer(space: Space) -> tuple[Floats, Floats]:
    """Each column's mean and the inverse of its sample deviation, which is 0 for a category or a constant."""
    summary, rows = scalers.summarize(space.spread), len(space.spread)
    deviation = summary[scalers.DEVIATION]
    varies = (deviation > 0) & ~space.categorical
    inverse = np.zeros(len(deviation))
    inverse[varies] = math.sqrt((rows - 1) / rows) / np.maximum(deviation[varies], 1e-307)
    return summary[scalers.MEAN], inverse


def _seuclidean(space: Space, k: int, p: float) -> tuple[Ints, Floats]:
    weights = np.where(space.categorical, 1.0, _standardizer(space)[1])
    return nearest(
        space.queries, space.window, k, "euclidean", weights=weights, categorical=space.categorical
    )


def _mahalanobis(space: Space, k: int, p: float) -> tuple[Ints, Floats]:
    mean, inverse = _standardizer(space)
    varies, categories = np.flatnonzero(inverse), np.flatnonzero(space.categorical)
    if not len(varies):
        return _seuclidean(space, k, p)
    standard = whitening.standardized(space.window, varies, mean, inverse)
    own_spread = space.spread is space.window
    matrix = whitening.whitener(
        standard if own_spread else whitening.standardized(space.spread, varies, mean, inverse)
    )
    rank = len(matrix)

    def whitened(values: Floats, standard: Floats) -> Floats:
        white = np.empty((len(values), rank + len(categories)))
        white[:, :rank], white[:, rank:] = whitening.product(matrix, standard).T, values[:, categories]
        return white

    queries = whitened(space.queries, whitening.standardized(space.queries, varies, mean, inverse))
    window = whitened(space.window, standard)
    categorical = np.arange(window.shape[1]) >= rank if len(categories) else None
    # One neighbour more shows whether the last place is tied.
    found, distances = nearest(queries, window, k + 1, "euclidean", categorical=categorical)
    unscaled = np.zeros((rank, len(inverse)))
    with np.errstate(over="ignore"):
        unscaled[:, varies] = matrix * inverse[varies]
    whitening.mend_ties(
        (space.queries, queries), (space.window, window), unscaled, categories, found, distances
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
