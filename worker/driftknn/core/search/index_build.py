"""The kernels that turn a segment of a long window into the leaves of a k-d tree. See index.py."""

import numpy as np

from driftknn.core.jit import inlined, kernel
from driftknn.core.search import simd
from driftknn.core.search.simd import LANES, Float32s
from driftknn.core.types import Floats, Ints

WEIGHT, CATEGORICAL, FILL, CENTRE, SCALE, NOISE = range(6)
"""The rows of the array that describes the columns. The last three scale a value as `scalers.apply` does."""
LOW, HIGH, HAS_GAP = range(3)
"""What a box holds of a column. LOW is negated, so that a box is the maximum of the boxes within it."""
FARTHEST = 1e18
"""The index clips values to this size. That brings no two of them further apart."""
ROW_BITS = 21
"""A segment has at most 2 ** ROW_BITS rows."""

_SAMPLE_PAIRS = 12


@inlined
def clipped(value: float) -> float:
    return simd.scalar_min(simd.scalar_max(value, -FARTHEST), FARTHEST)  # type: ignore[no-any-return]


@inlined
def filled(values: Floats, row: int, column: int, columns: Floats) -> float:
    """A row that has left the window is negative, and the first stands in for it."""
    value: float = values[row * (row > 0), column]
    return value if value == value else columns[FILL, column]


@inlined
def _split_column(
    values: Floats, rows: Ints, start: int, half: int, columns: Floats, is_canberra: bool
) -> int:
    """The column that adds most to the distances within a sample of the node that begins at `start`."""
    best, best_score = 0, 0.0
    for c in range(values.shape[1]):
        score, centre = 0.0, columns[CENTRE, c]
        for pair in range(_SAMPLE_PAIRS):
            at = start + pair * half // _SAMPLE_PAIRS
            a, b = filled(values, rows[at], c, columns), filled(values, rows[at + half], c, columns)
            size = abs(a - centre) + abs(b - centre) + 1e-300 if is_canberra else columns[SCALE, c]
            score += 1.0 * (a != b) if columns[CATEGORICAL, c] else abs(a - b) / size
        if score * columns[WEIGHT, c] > best_score:
            best, best_score = c, score * columns[WEIGHT, c]
    return best


@inlined
def _halve(keys: Ints, start: int, stop: int) -> None:
    """Move the smaller half of these distinct keys to the front: a branchless quickselect."""
    middle, random = (start + stop) // 2, 1
    while start < middle < stop:
        random = (random * 1103515245 + 12345) & 0x7FFFFFFF
        at = start + (random * (stop - start) >> 31)
        pivot, keys[at], edge = keys[at], keys[stop - 1], start
        for j in range(start, stop - 1):
            key = keys[np.uint64(j)]
            keys[np.uint64(j)], keys[np.uint64(edge)] = keys[np.uint64(edge)], key
            edge += key < pivot
        keys[stop - 1] = keys[edge]
        keys[edge] = pivot
        start, stop = (edge + 1, stop) if edge < middle else (start, edge)


@kernel
def sort_segment(
    values: Floats, columns: Floats, is_canberra: bool, rows: Ints, cells: Floats, keys: Ints
) -> None:
    """Put `rows`, a power of two of consecutive rows of `values`, in the order of a k-d tree's leaves.

    `cells` and `keys` are two views of the same scratch memory, as long as `rows`.
    """
    size, first, mask = len(rows), rows[0], 2**ROW_BITS - 1
    while size > LANES:
        for start in range(0, len(rows), size):
            column = _split_column(values, rows, start, size // 2, columns, is_canberra)
            for j in range(start, start + size):
                cells[j] = filled(values, rows[j], column, columns)
                # A float's bits sort as it does, once a negative one's are flipped. The row breaks ties.
                keys[j] = (keys[j] ^ (keys[j] >> 63 & 2**63 - 1)) & ~mask | rows[j] - first
            _halve(keys, start, start + size)
            for j in range(start, start + size):
                rows[j] = first + (keys[j] & mask)
        size //= 2


@kernel
def fill_leaves(values: Floats, origins: Floats, rows: Ints, leaves: Float32s, boxes: Float32s) -> None:
    """Copy `rows` into `leaves`, (leaves, columns, 1, 32), and fit their `boxes`, (leaves, columns, 3)."""
    for leaf in range(len(leaves)):
        for c in range(values.shape[1]):
            low, high, has_gap = FARTHEST, -FARTHEST, 0.0
            for lane in range(LANES):
                row = rows[leaf * LANES + lane]
                value = values[row * (row > 0), c] - origins[c]
                if value == value:
                    value = clipped(value)
                    low, high = simd.scalar_min(low, value), simd.scalar_max(high, value)
                else:
                    has_gap = 1.0
                leaves[leaf, c, 0, lane] = value
            boxes[leaf, c, LOW], boxes[leaf, c, HIGH], boxes[leaf, c, HAS_GAP] = -low, high, has_gap
