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
from driftknn.core.types import Flags, Floats, Ints

Finder = Callable[[ScaledRows, int, float], tuple[Ints, Floats]]


def _direct(metric: Metric) -> Finder:
    def find(scaled: ScaledRows, k: int, p: float) -> tuple[Ints, Floats]:
        categorical = scaled.categorical if np.count_nonzero(scaled.categorical) else None
        return nearest(
            scaled.queries,
            scaled.window,
            k,
            metric,
            p=p,
            categorical=categorical,
            return_distances=scaled.needs_distances,
        )

    return find


def _inverse_deviations(summary: Floats, rows: int, categorical: Flags) -> Floats:
    """The inverse of each column's sample deviation, which is 0 for a category or a constant."""
    deviation = summary[statistics.DEVIATION]
    varies = (deviation > 0) & ~categorical
    inverse = np.zeros(len(deviation))
    inverse[varies] = math.sqrt((rows - 1) / rows) / np.maximum(deviation[varies], 1e-307)
    return inverse


def standard_weights(summary: Floats, rows: int, categorical: Flags) -> Floats:
    """The column weights of seuclidean, given the summary of the rows that its variances are taken from."""
    return np.where(categorical, 1.0, _inverse_deviations(summary, rows, categorical))


def _seuclidean(scaled: ScaledRows, k: int, p: float) -> tuple[Ints, Floats]:
    weights = standard_weights(statistics.summarize(scaled.spread), len(scaled.spread), scaled.categorical)
    return nearest(
        scaled.queries,
        scaled.window,
        k,
        "euclidean",
        weights=weights,
        categorical=scaled.categorical,
        return_distances=scaled.needs_distances,
    )


class Mahalanobis:
    """The distance under the covariance of `spread`. Its methods need a column that `varies`."""

    def __init__(self, spread: Floats, categorical: Flags) -> None:
        summary = statistics.summarize(spread)
        self._mean = summary[statistics.MEAN]
        self._inverse = _inverse_deviations(summary, len(spread), categorical)
        self.varies, self._categories = np.flatnonzero(self._inverse), np.flatnonzero(categorical)
        self._spread, self._standard = spread, self._standardized(spread)
        self._matrix = whitening.whitener(self._standard)
        rank = len(self._matrix)
        self.categorical = np.arange(rank + len(self._categories)) >= rank
        """Of the whitened columns."""

    def _standardized(self, values: Floats) -> Floats:
        return whitening.standardized(values, self.varies, self._mean, self._inverse)

    def whitened(self, values: Floats) -> Floats:
        """Rows whose Euclidean distances are this distance. Categories come last."""
        standard = self._standard if values is self._spread else self._standardized(values)
        white, rank = np.empty((len(values), len(self.categorical))), len(self._matrix)
        white[:, :rank] = whitening.product(self._matrix, standard).T
        white[:, rank:] = values[:, self._categories]
        return white

    def nearest(self, queries: Floats, window: Floats, k: int) -> tuple[Ints, Floats]:
        white_queries, white_window = self.whitened(queries), self.whitened(window)
        categorical = self.categorical if len(self._categories) else None
        # One neighbour more shows whether the last place is tied.
        found, distances = nearest(white_queries, white_window, k + 1, "euclidean", categorical=categorical)
        unscaled = np.zeros((len(self._matrix), len(self._inverse)))
        with np.errstate(over="ignore"):
            unscaled[:, self.varies] = self._matrix * self._inverse[self.varies]
        whitening.resolve_ties(
            (queries, white_queries), (window, white_window), unscaled, self._categories, found, distances
        )
        return found[:, :k].copy(), distances[:, :k].copy()


def _mahalanobis(scaled: ScaledRows, k: int, p: float) -> tuple[Ints, Floats]:
    distance = Mahalanobis(scaled.spread, scaled.categorical)
    if not len(distance.varies):
        return _seuclidean(scaled, k, p)
    return distance.nearest(scaled.queries, scaled.window, k)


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
