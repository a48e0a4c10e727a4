"""Rolling normalization: each number less the mean of its column over the rows just before it.

It follows a level that moves within a batch, or between one-row batches, where a batch's own mean cannot.
"""

import numpy as np

from driftknn.core.jit import compiled
from driftknn.core.types import Flags, Floats

ROWS = 64
"""How many rows the mean is taken over."""


def centred(queries: Floats, rows: Floats, categorical: Flags, rows_apart: bool) -> tuple[Floats, Floats]:
    """Half of each number's difference from its rolling mean, since the whole could overflow.

    The queries follow the last of `rows`: one after the other or, with `rows_apart`, each directly.
    """
    table = np.concatenate([rows, queries])
    result = _centred(table, len(rows) if rows_apart else len(table), categorical)
    return result[len(rows) :], result[: len(rows)]


@compiled
def _centred(table: Floats, counted: int, categorical: Flags) -> Floats:
    """Only the first `counted` rows enter the means. The first row stands in for those before it."""
    result, means = np.empty(table.shape), np.empty(table.shape[1])
    part = 0.5 / ROWS
    for row in range(len(table)):
        # Summing anew keeps the rounding error of one wild cell from staying in the mean.
        if row % ROWS == 0 and row <= counted:
            for column in range(len(means)):
                means[column] = 0.0
            for before in range(row - ROWS, row):
                for column in range(len(means)):
                    means[column] += table[max(before, 0), column] * part
        for column in range(len(means)):
            value = table[row, column]
            result[row, column] = value if categorical[column] else value / 2 - means[column]
        if row < counted:
            for column in range(len(means)):
                means[column] += table[row, column] * part - table[max(row - ROWS, 0), column] * part
    return result
