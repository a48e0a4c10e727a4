"""Searches a long window through its index, so that a step need not read the whole window."""

import math
from functools import lru_cache

import numpy as np

from driftknn.core import search
from driftknn.core.jit import compiled
from driftknn.core.memory import sliding_summary
from driftknn.core.memory.window import LONG_WINDOW, WindowRows
from driftknn.core.model import distances
from driftknn.core.model.context import PredictionContext
from driftknn.core.scaling import scalers, statistics
from driftknn.core.scaling.policies import POLICIES
from driftknn.core.search import formulas, index
from driftknn.core.search.index import Measure
from driftknn.core.search.index_build import CATEGORICAL, CENTRE, FILL, NOISE, SCALE, WEIGHT
from driftknn.core.settings import ModelSettings
from driftknn.core.types import Flags, Floats, Ints


def most_bytes(settings: ModelSettings, columns: int) -> int:
    """The memory that a full window keeps between steps, beside its rows and their scaled copy."""
    rows = settings.window
    if rows < LONG_WINDOW:
        return 0
    summaries = sliding_summary.most_bytes(rows, columns) * (1 + (settings.normalization != "none"))
    has_own_copy = settings.distance == "cosine" or (settings.distance, settings.spread) == (
        "mahalanobis",
        "first",
    )
    return index.most_bytes(rows, columns + 1) + summaries + has_own_copy * 9 * rows * (columns + 1)


def nearest(context: PredictionContext, settings: ModelSettings) -> tuple[Ints, Floats] | None:
    """What a search of the whole window would find, or None if the index cannot serve this search."""
    window, categorical, distance = context.history.window, context.categorical, settings.distance
    policy, own_spread = POLICIES[settings.normalization], settings.spread == "window"
    # These take statistics or lengths from the rows as they are after scaling and filling.
    needs_final_rows = distance in ("cosine", "mahalanobis") or (distance == "seuclidean" and own_spread)
    scales = not policy.cache_window
    if (
        (distance == "mahalanobis" and (own_spread or not context.first_batch.is_final))
        or (distance == "cosine" and categorical.any())
        or (scales and needs_final_rows)
    ):
        return None

    by = policy.scaling(context, settings.scaler)
    rows = window if scales else context.scaled_window(settings.normalization, settings.scaler, by)
    if not rows.index.pays(len(context.values), settings.k, len(rows), rows.end):
        return None
    queries, columns = context.scale(context.values, by), _plain_columns(categorical)
    may_have_gaps = context.history.has_gaps or by is not None
    fills = may_have_gaps and rows.has_gaps(len(rows))
    if fills or (may_have_gaps and statistics.has_gaps(queries)):
        if scales or (fills and needs_final_rows):
            return None
        queries = statistics.fill_gaps(queries, rows.summary(), categorical)
        columns[FILL] = statistics.fill_gaps(columns[:1] * np.nan, rows.summary(), categorical)
    if scales and by is not None:
        columns[CENTRE], columns[SCALE], columns[NOISE] = scalers.steps(by, categorical)

    if distance == "cosine":
        if (found := _cosine_candidates(queries, rows, settings)) is None:
            return None
        neighbours, lengths = search.nearest(queries, rows.values.take(found, axis=0), settings.k, "cosine")
        return found.take(neighbours), lengths
    if distance == "mahalanobis":
        spread = context.first_spread(settings.normalization, settings.scaler, by)
        return _mahalanobis(distances.Mahalanobis(spread, categorical), queries, rows, settings)
    if distance == "seuclidean":
        spread = (
            rows.values if own_spread else context.first_spread(settings.normalization, settings.scaler, by)
        )
        summary = rows.summary() if own_spread else statistics.summarize(spread)
        distance, columns[WEIGHT] = "euclidean", distances.standard_weights(summary, len(spread), categorical)
    if (formula := formulas.formula_of(distance, settings.p)) >= formulas.FIRST_SCAN_ONLY:
        return None
    measure = Measure(formula, float(settings.p), columns, fills)
    unscaled = context.values if scales else queries
    found = rows.index.candidates(measure, unscaled, settings.k, rows.values, rows.end, settings.window)
    if found is None:
        return None

    candidates = rows.values.take(found, axis=0)
    if scales:
        candidates = context.scale(candidates, by)
    elif fills:
        candidates = statistics.fill_gaps(candidates, rows.summary(), categorical)
    neighbours, lengths = search.nearest(
        queries,
        candidates,
        settings.k,
        distance,
        p=settings.p,
        weights=columns[WEIGHT],
        categorical=categorical,
    )
    return found.take(neighbours), lengths


def lasting_candidates(
    queries: Floats, window: WindowRows, categorical: Flags, settings: ModelSettings, leaving: int
) -> Ints | None:
    """The queries' candidates among the rows that stay once the first are `leaving`, if the index can tell.

    This is for rows that are compared as they were sent, and have no missing cell.
    """
    distance, k = settings.distance, settings.k
    assert distance != "seuclidean"
    assert distance != "mahalanobis"
    if not window.index.pays(len(queries), k, len(window), window.end):
        return None
    if distance == "cosine":
        return None if categorical.any() else _cosine_candidates(queries, window, settings, leaving)
    if (formula := formulas.formula_of(distance, settings.p)) >= formulas.FIRST_SCAN_ONLY:
        return None
    measure = Measure(formula, float(settings.p), _plain_columns(categorical))
    return window.index.candidates(measure, queries, k, window.values, window.end, settings.window, leaving)


def _plain_columns(categorical: Flags) -> Floats:
    return _columns_for(categorical.tobytes()).copy()


@lru_cache(maxsize=64)
def _columns_for(categorical: bytes) -> Floats:
    columns = np.zeros((6, len(categorical)))
    columns[WEIGHT], columns[CATEGORICAL], columns[SCALE] = 1.0, list(categorical), 1.0
    return columns


def _cosine_candidates(
    queries: Floats, rows: WindowRows, settings: ModelSettings, leaving: int = 0
) -> Ints | None:
    """Between rows of length 1, the squared Euclidean distance is twice the cosine distance."""
    directions = _directions(queries)
    if directions[:, -1].any():  # a query of zeros is equally far from every row
        return None
    copy = rows.transformed("directions", None, lambda first: _directions(rows.values[first:]))
    columns = _plain_columns(np.zeros(directions.shape[1], np.bool_))
    # The cosine and the directions are both rounded, by amounts that do not shrink with the distance.
    measure = Measure(formulas.EUCLIDEAN, 2.0, columns, slack=(queries.shape[1] + 8) * 2.0**-46)
    return rows.index.candidates(
        measure, directions, settings.k, copy.values, copy.end, settings.window, leaving
    )


@compiled
def _directions(values: Floats) -> Floats:
    """Each row at length 1. A row of zeros gets an axis of its own, the last."""
    rows, columns = values.shape
    directions = np.zeros((rows, columns + 1))
    for row in range(rows):
        largest = squares = 0.0
        for column in range(columns):
            largest = max(largest, abs(values[row, column]))
        directions[row, columns] = largest == 0
        for column in range(columns if largest else 0):
            directions[row, column] = part = values[row, column] / largest
            squares += part * part
        for column in range(columns if largest else 0):
            directions[row, column] /= math.sqrt(squares)
    return directions


def _mahalanobis(
    distance: distances.Mahalanobis, queries: Floats, rows: WindowRows, settings: ModelSettings
) -> tuple[Ints, Floats] | None:
    """The first batch's covariance never changes, so neither does a whitened row."""
    if not len(distance.varies):
        return None
    copy = rows.transformed("whitened", None, lambda first: distance.whitened(rows.values[first:]))
    measure = Measure(formulas.EUCLIDEAN, 2.0, _plain_columns(distance.categorical))
    white, k = distance.whitened(queries), settings.k
    found = rows.index.candidates(measure, white, k + 1, copy.values, copy.end, settings.window)
    if found is None:
        return None
    neighbours, lengths = distance.nearest(queries, rows.values.take(found, axis=0), k)
    return found.take(neighbours), lengths
