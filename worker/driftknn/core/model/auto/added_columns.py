"""The columns that a view adds to the stream's own: a row's age, and a target encoding of each category."""

import numpy as np

from driftknn.core.jit import compiled
from driftknn.core.types import Floats, Ints

_SMOOTHING = 10.0
"""A value seen this often gets half of its observed encoding, so rare values and ids stay near 0."""
_ENCODING_SCALE = 8.0
"""An encoding of an eighth counts as much as a standard deviation of another column."""


@compiled
def _slot(values: Floats, value: float) -> int:
    """A value's place in a hash table whose size is a power of two and whose free places are NaN."""
    mask = len(values) - 1
    slot = int(value) & mask  # a category's number is a hash already
    while values[slot] != value and not np.isnan(values[slot]):
        slot = (slot + 1) & mask
    return slot


@compiled
def age_of(row: int, rows: int, oldest: float) -> float:
    """It falls evenly from 1 + `oldest` to 1."""
    return 1 + oldest * (rows - 1 - row) / rows


@compiled
def _widened(narrow: Floats, added: int, oldest: float) -> Floats:
    """A copy with room for `added` columns. The first is for age."""
    rows, width = narrow.shape
    wide = np.empty((rows, width + added))
    for row in range(rows):
        for column in range(width):
            wide[row, column] = narrow[row, column]
        wide[row, width] = age_of(row, rows, oldest)
    return wide


@compiled
def find_hits(labels: Ints, hits: Floats) -> None:
    """By row: 1 if it has the commonest class, and else 0, less the mean of those."""
    most = commonest = 0
    for code in labels:
        most = max(most, code)
    counts = np.zeros(most + 1, np.int64)
    for code in labels:
        counts[np.uint64(code)] += 1
    for code, count in enumerate(counts):
        commonest = code if count > counts[commonest] else commonest
    share = counts[commonest] / len(labels)
    for row, code in enumerate(labels):
        hits[row] = (code == commonest) - share


@compiled
def encodings(numbers: Ints, count: int, hits: Floats) -> Floats:
    """The encoding of each of `count` values, given the number of each row's value."""
    seen, excess = np.zeros(count), np.zeros(count)
    for row, number in enumerate(numbers):
        seen[np.uint64(number)] += 1
        excess[np.uint64(number)] += hits[row]
    for number in range(count):
        excess[number] = _ENCODING_SCALE * excess[number] / (_SMOOTHING + seen[number])
    return excess


@compiled
def _encode(queries: Floats, rows: Floats, labels: Ints, categories: Ints) -> None:
    """Fill the last columns of both tables."""
    size, hits, slots = 2, np.empty(len(rows)), np.empty(len(rows), np.int64)
    while size < 2 * len(rows):
        size *= 2
    find_hits(labels, hits)
    for place, column in enumerate(categories):
        values, into = np.full(size, np.nan), rows.shape[1] - len(categories) + place
        for row in range(len(rows)):
            slots[row] = slot = _slot(values, rows[row, column])
            values[slot] = rows[row, column]
        by_slot = encodings(slots, size, hits)
        for row in range(len(rows)):
            rows[row, into] = by_slot[slots[row]]
        for row in range(len(queries)):
            queries[row, into] = by_slot[_slot(values, queries[row, column])]


def add_columns(
    queries: Floats, rows: Floats, length: int, labels: Ints, categories: Ints
) -> tuple[Floats, Floats]:
    """Both tables with a column for age, then a target encoding of each column in `categories`.

    Age is 1 for a query, and rises to 2 for a row learned `length` rows ago. A value's encoding is how much
    more often than usual the `rows` with it belong to the commonest class, so similar values count as close.
    """
    added = 1 + len(categories)
    queries, rows = _widened(queries, added, 0.0), _widened(rows, added, len(rows) / length)
    if len(categories):
        _encode(queries, rows, np.ascontiguousarray(labels), categories)
    return queries, rows
