"""A view's search for single rows, each in a stretch of its own of one table.

The stretch decides what fills a missing cell, a row's age and a category's encoding. These are worked out
during the search, which gives the bits that `search.nearest` gives on a copy that holds them.
"""

from typing import NamedTuple

import numpy as np

from driftknn.core.jit import compiled, inlined, kernel
from driftknn.core.model.auto.added_columns import age_of, encodings, find_hits
from driftknn.core.model.auto.rules import Neighbours
from driftknn.core.model.auto.views import View
from driftknn.core.scaling.statistics import KNOWN, MEAN
from driftknn.core.scaling.stretches import summarize_each
from driftknn.core.types import Flags, Floats, Ints

_LEAST, _GREATEST = 1e-40, 1e40
"""No distance between numbers of these sizes can overflow or underflow."""
_ROWS_IN_CACHE = 512
_GROUPS = 128
"""Row r is in group r % _GROUPS. With several times k groups, few rows but the k nearest need sorting."""


class Table(NamedTuple):
    """Rows and queries, without the columns that have no value in any of the rows."""

    kept: Ints
    categorical: Flags
    columns: Floats
    """The rows, transposed."""
    labels: Ints
    numbers: Ints
    """A line for each categorical column, which numbers the values of the rows and then of the queries."""
    queries: Floats
    fills: Floats
    starts: Ints
    ends: Ints
    """By query: what stands in for a missing cell of each column, and the rows that it searches."""


def table_of(
    queries: Floats, rows: Floats, labels: Ints, categorical: Flags, starts: Ints, ends: Ints
) -> Table | None:
    """None if a number is so large or so small that only `search.nearest` can measure with it."""
    first = starts.item(0)
    rows, labels, starts, ends = rows[first:], labels[first:], starts - first, ends - first
    columns, kept, has_gaps, is_moderate = _transposed(rows)
    queries, categorical = queries.take(kept, axis=1), categorical[kept]
    fills = np.zeros(queries.shape)
    if has_gaps or np.isnan(queries).any():  # as in `statistics.fill_gaps`
        summaries = summarize_each(rows.take(kept, axis=1), starts, ends)
        is_known = summaries[:, KNOWN] > 0
        fills = np.where(is_known & ~categorical, summaries[:, MEAN], 0.0)
        queries = np.where(is_known & ~np.isnan(queries), queries, fills)
    if not (is_moderate and _transposed(np.concatenate([queries, fills]))[-1]):
        return None
    numbers = np.empty((np.count_nonzero(categorical), len(rows) + len(queries)), np.int64)
    for line, column in zip(numbers, np.flatnonzero(categorical), strict=True):
        line[:] = np.unique(
            np.append(np.nan_to_num(columns[column]), queries[:, column]), return_inverse=True
        )[1]
    return Table(kept, categorical, columns, labels, numbers, queries, fills, starts, ends)


@compiled
def _transposed(rows: Floats) -> tuple[Floats, Ints, bool, bool]:
    """The columns that have a value, their places, whether they have gaps, and whether all are moderate."""
    columns, kept = np.empty((rows.shape[1], len(rows))), np.empty(rows.shape[1], np.int64)
    count = gaps = extremes = 0
    for column in range(len(kept)):
        cells, missing = columns[count], 0
        for row in range(len(cells)):
            cells[row] = rows[row, column]
        for row in range(len(cells)):
            size = abs(cells[row])
            missing += size != size
            extremes += (size > _GREATEST) | ((size < _LEAST) & (size > 0))
        if missing < len(cells):
            kept[count], count, gaps = column, count + 1, gaps + missing
    return columns[:count], kept[:count], gaps > 0, extremes == 0


class Scan:
    def __init__(self, view: View, table: Table, categorical: Flags, units: Floats, weights: Floats) -> None:
        """`units` has a line for each query, and `weights` are the view's column weights."""
        kept, width = table.kept, len(categorical)
        encoded = (width + categorical.cumsum())[kept[table.categorical & view.encodes]]
        by_age, own = weights.item(width) if view.learning else 0.0, units.take(kept, axis=1) * weights[kept]
        self._arguments = *table[1:], own, by_age, weights[encoded], view.distance == "canberra", view.length

    def search(self, chosen: Ints, k: int) -> Neighbours:
        """Each of the `chosen` queries must have at least k rows to search."""
        return Neighbours(*_scan(*self._arguments, chosen, k))


@compiled
def _scan(
    categorical: Flags,
    columns: Floats,
    labels: Ints,
    numbers: Ints,
    queries: Floats,
    fills: Floats,
    starts: Ints,
    ends: Ints,
    weights: Floats,
    age_weight: float,
    encoding_weights: Floats,
    canberra: bool,
    length: int,
    chosen: Ints,
    k: int,
) -> tuple[Ints, Floats]:
    ages, distances = np.empty((len(chosen), 1, k), np.int64), np.empty((len(chosen), 1, k))
    totals, by_age, hits, least, count = (
        np.empty(length),
        np.empty(length),
        np.empty(length),
        np.empty(_GROUPS),
        0,
    )
    for index, row in enumerate(chosen):
        start, end = starts[row], ends[row]
        if count != end - start:
            count = end - start
            _age_terms(length, age_weight, canberra, by_age[:count])
        _measure(
            queries[row],
            fills[row],
            weights[row],
            categorical,
            canberra,
            columns,
            start,
            by_age,
            totals[:count],
        )
        for line, weight in enumerate(encoding_weights):
            if not line:
                find_hits(labels[start:end], hits)
            _add_encoding(numbers[line, start:end], numbers[line, len(labels) + row], hits, weight, totals)
        _select(totals[:count], least, ages[index, 0], distances[index, 0])
    return ages, distances


@compiled
def _add_encoding(numbers: Ints, of_query: int, hits: Floats, weight: float, totals: Floats) -> None:
    most = of_query
    for number in numbers:
        most = max(most, number)
    by_number = encodings(numbers, most + 1, hits)
    own = by_number[of_query]
    for row, number in enumerate(numbers):
        totals[row] += abs(own - by_number[np.uint64(number)]) * weight


@kernel
def _age_terms(length: int, weight: float, canberra: bool, terms: Floats) -> None:
    for row in range(len(terms)):
        age = age_of(row, len(terms), len(terms) / length)
        terms[row] = ((age - 1) / (age + 1) if canberra else age - 1) * weight


@kernel
def _measure(
    query: Floats,
    fills: Floats,
    weights: Floats,
    categorical: Flags,
    canberra: bool,
    columns: Floats,
    start: int,
    by_age: Floats,
    totals: Floats,
) -> None:
    for first in range(0, len(totals), _ROWS_IN_CACHE):
        sums = totals[first : first + _ROWS_IN_CACHE]
        for row in range(len(sums)):
            sums[row] = 0.0
        for column, value in enumerate(query):
            cells, fill, weight = columns[column, start + first :], fills[column], weights[column]
            if categorical[column]:
                for row in range(len(sums)):
                    sums[row] += 0.0 if value == _filled(cells[row], fill) else weight
            elif canberra:
                for row in range(len(sums)):
                    cell = _filled(cells[row], fill)
                    size = abs(value) + abs(cell)
                    sums[row] += abs(value - cell) / (size if size else 1.0) * weight
            else:
                for row in range(len(sums)):
                    sums[row] += abs(value - _filled(cells[row], fill)) * weight
        cells = by_age[first:]
        for row in range(len(sums)):
            sums[row] += cells[row]


@inlined
def _filled(cell: float, fill: float) -> float:
    return cell if cell == cell else fill


@kernel
def _select(totals: Floats, least: Floats, ages: Ints, distances: Floats) -> None:
    """The k-th least of the groups' minima bounds the k-th least of all. Of equal totals, the newer wins."""
    k, held, too_low, bound = len(ages), 0, -1.0, np.inf
    for group in range(len(least)):
        least[group] = np.inf
    for first in range(0, len(totals), _GROUPS):
        part = totals[first : first + _GROUPS]
        for group in range(len(part)):
            least[group] = part[group] if part[group] < least[group] else least[group]
    for value in least:
        if too_low < value < bound:
            within = 0
            for group in range(len(least)):
                within += least[group] <= value
            too_low, bound = (value, bound) if within < k else (too_low, value)
    for group in range(len(least)):
        for row in range(group, len(totals) if least[group] <= bound else 0, _GROUPS):
            if totals[np.uint64(row)] <= bound:
                _insert(len(totals) - 1 - row, totals[row], held, ages, distances)
                held = min(held + 1, k)


@inlined
def _insert(age: int, distance: float, held: int, ages: Ints, distances: Floats) -> None:
    """Into the `held` nearest so far, of which the last drops out if there is no more room."""
    for at in range(held, -1, -1):
        stays = (
            at == 0 or distances[at - 1] < distance or (distances[at - 1] == distance and ages[at - 1] < age)
        )
        if at < len(ages):
            ages[at], distances[at] = (age, distance) if stays else (ages[at - 1], distances[at - 1])
        if stays:
            break
