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
def _widened(narrow: Floats, added: int, oldest: float) -> Floats:
    """A copy with room for `added` columns. The first falls evenly from 1 + `oldest` to 1."""
    rows, width = narrow.shape
    wide = np.empty((rows, width + added))
    for row in range(rows):
        for column in range(width):
            wide[row, column] = narrow[row, column]
        wide[row, width] = 1 + oldest * (rows - 1 - row) / rows
    return wide


@compiled
def _encode(queries: Floats, rows: Floats, hits: Floats, column: int, into: int) -> None:
    size = 2
    while size < 2 * len(rows):
        size *= 2
    values, seen, excess = np.full(size, np.nan), np.full(size, _SMOOTHING), np.zeros(size)
    for row in range(len(rows)):
        slot = _slot(values, rows[row, column])
        values[slot] = rows[row, column]
        seen[slot] += 1
        excess[slot] += hits[row]
    for table in (queries, rows):
        for row in range(len(table)):
            slot = _slot(values, table[row, column])
            table[row, into] = _ENCODING_SCALE * excess[slot] / seen[slot]


def add_columns(
    queries: Floats, rows: Floats, length: int, labels: Ints, categories: Ints
) -> tuple[Floats, Floats]:
    """Both tables with a column for age, then a target encoding of each column in `categories`.

    Age is 1 for a query, and rises to 2 for a row learned `length` rows ago. A value's encoding is how much
    more often than usual the `rows` with it belong to the commonest class, so similar values count as close.
    """
    width, added = rows.shape[1], 1 + len(categories)
    queries, rows = _widened(queries, added, 0.0), _widened(rows, added, len(rows) / length)
    if len(categories):
        counts = np.bincount(labels)
        hits = (labels == counts.argmax()) - counts.max() / len(labels)
        for into, column in enumerate(categories.tolist(), width + 1):
            _encode(queries, rows, hits, column, into)
    return queries, rows
