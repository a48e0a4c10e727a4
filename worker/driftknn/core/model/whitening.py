"""The linear algebra of the Mahalanobis distance.

These are plain loops and not BLAS, whose last bits vary with the CPU, the thread count and a row's place in
the matrix. Equal rows must stay equal, and a stream must predict the same on every worker.
"""

import math

import numpy as np

from driftknn.core.jit import compiled
from driftknn.core.types import Floats, Ints

NO_VARIANCE = 1e-11
"""A column is a mix of the others when they leave less than this share of its variance unexplained."""
_FAR = 1e200
"""A cap in standard deviations, so that whitening cannot overflow."""
_TIE = 1e-9
"""Whitened distances closer than this, relative to their size, may be equal but for rounding."""


@compiled
def standardized(values: Floats, columns: Ints, mean: Floats, inverse: Floats) -> Floats:
    """These columns of `values`, less their means and times the inverses of their deviations, as rows."""
    result = np.empty((len(columns), len(values)))
    for place, column in enumerate(columns):
        centre, factor = mean[column] / 2, inverse[column]
        for row in range(len(values)):
            result[place, row] = max(-_FAR, min((values[row, column] / 2 - centre) * factor * 2, _FAR))
    return result


@compiled
def product(left: Floats, right: Floats) -> Floats:
    """Each sum runs left to right. Four terms are added at a time, which saves writes to memory."""
    (rows, terms), columns = left.shape, right.shape[1]
    result = np.zeros((rows, columns))
    for row in range(rows):
        for at in range(0, terms - 3, 4):
            a, b, c, d = left[row, at], left[row, at + 1], left[row, at + 2], left[row, at + 3]
            w, x, y, z, sums = right[at], right[at + 1], right[at + 2], right[at + 3], result[row]
            for column in range(columns):
                sums[column] = sums[column] + a * w[column] + b * x[column] + c * y[column] + d * z[column]
        for at in range(terms - terms % 4, terms):
            for column in range(columns):
                result[row, column] += left[row, at] * right[at, column]
    return result


@compiled
def _covariance(standard: Floats) -> Floats:
    """Of centred variables, one a row. Four running sums keep the processor busy, in a fixed order."""
    count, length = standard.shape
    covariance = np.empty((count, count))
    for first in range(count):
        for second in range(first + 1):
            a, b = standard[first], standard[second]
            w, x, y, z = 0.0, 0.0, 0.0, 0.0
            for step in range(length // 4):
                at = 4 * step
                w, x = w + a[at] * b[at], x + a[at + 1] * b[at + 1]
                y, z = y + a[at + 2] * b[at + 2], z + a[at + 3] * b[at + 3]
            for at in range(length - length % 4, length):
                w += a[at] * b[at]
            covariance[first, second] = covariance[second, first] = (w + x + y + z) / (length - 1)
    return covariance


@compiled
def _dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for index in range(len(left)):
        total += left[index] * right[index]
    return total


@compiled
def _subtract(target: Floats, factor: float, vector: Floats) -> None:
    for index in range(len(target)):
        target[index] -= factor * vector[index]


@compiled
def _factor(covariance: Floats) -> Floats:
    """F of shape (rank, columns) with FᵀF equal to `covariance`, by Cholesky's method with pivoting."""
    columns = len(covariance)
    factor, unexplained = np.zeros((columns, columns)), np.empty(columns)
    for column in range(columns):
        unexplained[column] = covariance[column, column]
    rank = 0
    while rank < columns:
        pivot = 0
        for column in range(columns):
            pivot = column if unexplained[column] > unexplained[pivot] else pivot
        if unexplained[pivot] <= NO_VARIANCE:
            break
        line, root = covariance[pivot].copy(), math.sqrt(unexplained[pivot])
        for earlier in range(rank):
            _subtract(line, factor[earlier, pivot], factor[earlier])
        for column in range(columns):
            factor[rank, column] = line[column] / root
            unexplained[column] -= factor[rank, column] ** 2
        unexplained[pivot] = 0.0
        rank += 1
    return factor[:rank]


@compiled
def _dual(factor: Floats) -> Floats:
    """D with DFᵀ = I and the same span as F, so that DᵀD is the pseudo-inverse of FᵀF. By Gram-Schmidt."""
    rank = len(factor)
    basis, triangle = factor.copy(), np.zeros((rank, rank))
    for row in range(rank):
        for _ in range(2):  # the second pass removes what rounding left of the first
            for earlier in range(row):
                overlap = _dot(basis[earlier], basis[row]) / _dot(basis[earlier], basis[earlier])
                triangle[earlier, row] += overlap
                _subtract(basis[row], overlap, basis[earlier])
    for row in range(rank - 1, -1, -1):
        squared = _dot(basis[row], basis[row])
        for column in range(basis.shape[1]):
            basis[row, column] /= squared
        for later in range(row + 1, rank):
            _subtract(basis[row], triangle[row, later], basis[later])
    return basis


def whitener(standard: Floats) -> Floats:
    """The (rank, columns) matrix that leaves the `standardized` variables with no covariance."""
    return _dual(_factor(_covariance(standard)))


@compiled
def _within(query: Floats, row: Floats, rank: int, bound: float) -> float:
    """The squared distance of two whitened rows, categories last, or some value past `bound`."""
    squared = 0.0
    for column in range(len(query)):
        step = query[column] - row[column]
        squared += step * step if column < rank else step != 0
        if squared > bound:
            break
    return squared


@compiled
def _direct(query: Floats, row: Floats, matrix: Floats, categories: Ints) -> float:
    squared = 0.0
    for line in range(len(matrix)):
        white = 0.0
        for column in range(len(query)):
            white += (query[column] - row[column]) * matrix[line, column]
        squared += white * white
    for column in categories:
        squared += query[column] != row[column]
    return math.sqrt(squared)


@compiled
def resolve_ties(
    queries: tuple[Floats, Floats],
    window: tuple[Floats, Floats],
    matrix: Floats,
    categories: Ints,
    found: Ints,
    distances: Floats,
) -> None:
    """Choose again where neighbours are nearly tied, by distances that subtract before they whiten.

    Whitening first rounds each row its own way, which would break an exact tie at random. `queries` and
    `window` are each the plain rows and the whitened ones, and `matrix` whitens a plain difference.
    """
    for query in range(len(found)):
        near, rows, last = distances[query], found[query], found.shape[1] - 1
        nearly_tied = False
        for place in range(last):
            nearly_tied |= near[place + 1] > 0 and near[place + 1] - near[place] <= _TIE * near[place + 1]
        if not nearly_tied or not 1e-100 < near[last] < 1e100:
            continue
        # Any number of rows may share the last place, so the whole window has to be looked at.
        bound, beaten = (near[last] * (1 + _TIE)) ** 2, -1.0
        near[:] = np.inf
        for row in range(len(window[0]) - 1, -1, -1):
            rough = _within(queries[1][query], window[1][row], len(matrix), bound)
            if rough > bound or rough == beaten:
                continue
            distance, place = _direct(queries[0][query], window[0][row], matrix, categories), last
            distance = distance if math.isfinite(distance) else math.sqrt(rough)
            if distance >= near[last]:
                beaten = rough
                continue
            while place and distance < near[place - 1]:
                near[place], rows[place] = near[place - 1], rows[place - 1]
                place -= 1
            near[place], rows[place] = distance, row
