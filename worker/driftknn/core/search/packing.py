"""Euclidean estimates in 16-bit integers, two columns to a lane, which take a third of float32's time.

Rounding to whole numbers is coarse, so this serves only wide rows that are all about equally far apart, such
as noise and embeddings. Those are the rows of which the tree can skip fewest. A squared distance is worked
out as two squared norms less twice a dot product, which in integers loses nothing to cancellation.

A packed row is its pairs of columns, then the squared norm of its head, and then its whole squared norm. The
head is the first quarter of the pairs, after which a sum may stop early.
"""

import math

import numpy as np

from driftknn.core.jit import inlined, subroutine
from driftknn.core.search import simd
from driftknn.core.search.arena import allocate, arena_at
from driftknn.core.search.simd import LANES, Float32s, UInt32s, Vector
from driftknn.core.types import Floats

MAX_DISTANCE = 32_000.0
"""Rows are scaled to be no further apart. A value then fits in 16 bits, and a squared distance in 31."""
MIN_COLUMNS, MIN_ROWS = 32, 4 * LANES
"""From this size on, the packed leaves fit in the memory of the float32 rows."""
_SAMPLE_PAIRS = 16


@inlined
def pays(
    queries: Floats, window: Floats, kept: UInt32s, factors: Floats, norms: Floats, scale: float
) -> bool:
    """A guess from a few pairs of rows, which changes only the speed. `norms` is empty but for the cosine."""
    least, most = math.inf, 0.0
    for pair in range(_SAMPLE_PAIRS):
        i, j = pair * len(queries) // _SAMPLE_PAIRS, (2 * pair + 1) * len(window) // (2 * _SAMPLE_PAIRS)
        left, right = (norms[i], norms[len(queries) + j]) if len(norms) else (1.0, 1.0)
        total = 0.0
        for at in range(len(kept)):
            c = kept[at]
            difference = (queries[i, c] * left - window[j, c] * right) * factors[at] * scale
            total += difference * difference
        least, most = min(least, math.sqrt(total)), max(most, math.sqrt(total))
    # Rounding moves a distance by up to the root of the width, which must be small beside their spread.
    return 2 * least > most and most - least > 12 * math.sqrt(len(kept))


@inlined
def packed_width(width: int) -> int:
    return (width >> 1) + 2


@inlined
def pack_leaf(leaf: Float32s, out: Float32s) -> None:
    pairs, norms = len(leaf) >> 1, simd.splat(0.0)
    for c in range(pairs):
        if c == pairs >> 2:
            simd.store(out, pairs * LANES, norms)
        lanes = simd.pack(simd.load(leaf, 2 * c * LANES), simd.load(leaf, (2 * c + 1) * LANES))
        simd.store(out, c * LANES, lanes)
        norms = simd.add_products(norms, lanes, lanes)
    simd.store(out, (pairs + 1) * LANES, norms)


@subroutine
def pack_queries(queries: Float32s, width: int, out: Float32s) -> None:
    n, pairs, stride = len(queries), width >> 1, packed_width(width)
    halves = allocate(arena_at(out.ctypes.data), (n, 2 * stride), np.int16)
    wholes = allocate(arena_at(out.ctypes.data), (n, stride), np.int32)
    for q in range(n):
        head = whole = 0
        for c in range(width):
            halves[q, c] = value = int(np.int32(np.rint(queries[q, c])))
            whole += value * value
            head += value * value if c < pairs >> 2 << 1 else 0
        wholes[q, pairs], wholes[q, pairs + 1] = head, whole


@inlined
def estimate_two(
    queries: Float32s,
    leaves: Float32s,
    chosen: tuple[int, int],
    blocks: tuple[int, int],
    limits: Float32s,
    may_stop: bool,
) -> tuple[Vector, Vector, bool]:
    """The estimates from two queries to a leaf each, and whether they stopped after the head.

    If the leaf is the same, LLVM loads it only once.
    """
    stride, (q, r) = leaves.shape[1], chosen
    pairs, a, b = stride - 2, blocks[0] * stride * LANES, blocks[1] * stride * LANES
    first, second, c, norm = simd.splat(0.0), simd.splat(0.0), 0, pairs if may_stop else pairs + 1
    while True:
        stop = pairs >> 2 if norm == pairs else pairs
        while c < stop:
            left, right = simd.splat_at(queries, q * stride + c), simd.splat_at(queries, r * stride + c)
            first = simd.add_products(first, left, simd.load(leaves, a + c * LANES))
            second = simd.add_products(second, right, simd.load(leaves, b + c * LANES))
            c += 1
        left, right = simd.splat_at(queries, q * stride + norm), simd.splat_at(queries, r * stride + norm)
        left = simd.squared_distances(first, left, simd.load(leaves, a + norm * LANES))
        right = simd.squared_distances(second, right, simd.load(leaves, b + norm * LANES))
        if norm > pairs or not (simd.any_within(left, limits[q]) or simd.any_within(right, limits[r])):
            return left, right, norm == pairs
        norm += 1
