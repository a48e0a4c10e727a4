"""Rolling normalization: each number less the mean of its column over the rows just before it.

It follows a level that moves within a batch, or between one-row batches, where a batch's own mean cannot.
A row's result depends on those rows alone, to the last bit. So a run's windows can share it.
"""

import numpy as np

from driftknn.core.jit import compiled
from driftknn.core.scaling.statistics import has_gaps
from driftknn.core.types import Flags, Floats, Ints

ROWS = 8 * 8
"""How many rows the mean is taken over."""


def centred(queries: Floats, rows: Floats, categorical: Flags, ends: Ints | None) -> tuple[Floats, Floats]:
    """Half of each number's difference from its rolling mean, since the whole could overflow.

    Each query follows the `rows` up to its entry of `ends`. With no `ends`, the queries follow them all, one
    after the other. The first row stands in for those before it. A mean leaves out missing cells, and a
    number that has no mean becomes missing.
    """
    table = np.concatenate([rows[[0] * ROWS], rows, queries])
    if has_gaps(table):
        is_known = table == table
        with np.errstate(invalid="ignore"):
            means = _half_means(np.where(is_known, table, 0.0)) / _half_means(is_known * 2.0)
    else:
        means = _half_means(table)
    means, result = means[:-1], table[ROWS:]
    if ends is not None:
        means[len(rows) :] = means[ends]
    if categorical.any():
        result[:] = np.where(categorical, result, result * 0.5 - means)
    else:
        result *= 0.5
        result -= means
    return result[len(rows) :], result[: len(rows)]


@compiled
def _half_means(table: Floats) -> Floats:
    """Of each stretch of ROWS rows: the sum of eight sums of eight."""
    rows, width = table.shape
    eights, means = np.empty((rows - 7) * width), np.empty((rows - ROWS + 1, width))
    for cells, step, part, sums in (
        (table.ravel(), width, 0.5 / ROWS, eights),
        (eights, 8 * width, 1.0, means.ravel()),
    ):
        a, b, c, d = cells, cells[step:], cells[2 * step :], cells[3 * step :]
        e, f, g, h = cells[4 * step :], cells[5 * step :], cells[6 * step :], cells[7 * step :]
        for at in range(len(sums)):
            first = a[at] * part + b[at] * part + c[at] * part + d[at] * part
            sums[at] = first + (e[at] * part + f[at] * part + g[at] * part + h[at] * part)
    return means
