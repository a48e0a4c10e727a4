"""A k-d tree of the converted window, so that the search can skip many distant rows at once.

A leaf holds 32 rows, and a branch holds 32 leaves. Only these two levels have bounding boxes. The tree
decides how fast a search is, and never what it finds.
"""

from typing import NamedTuple

import numpy as np

from driftknn.core.jit import inlined, subroutine
from driftknn.core.search.arena import Arena, allocate, arena_at
from driftknn.core.search.column_stats import in_chunks
from driftknn.core.search.error_bound import ApproxDistance
from driftknn.core.search.formulas import CANBERRA
from driftknn.core.search.packing import packed_width
from driftknn.core.search.simd import (
    LANES,
    Float32s,
    Int32s,
    float32_bits,
    load,
    reduce_max,
    reduce_min,
    splat,
    store,
    store_four,
)
from driftknn.core.types import Ints

_SAMPLE_PAIRS = 16
TOP_LEVELS = 4
"""The top levels are built one after another. Each node of the last then builds its whole subtree."""


class Tree(NamedTuple):
    """The float32 arrays are (blocks, columns, 32): a block is 32 rows or 32 boxes, one in each SIMD lane.

    So block b of `leaf_low` has the boxes of the leaves in branch b. A short last block repeats a lane.
    """

    order: Int32s
    """The window's row numbers, leaf after leaf."""
    leaves: Float32s
    packed: Float32s
    """The leaves as packing.py writes them. They take the place of the rows, once the leaves are filled."""
    leaf_low: Float32s
    leaf_high: Float32s
    branch_low: Float32s
    branch_high: Float32s


class TreeMemory(NamedTuple):
    """Memory for the converted window and its tree, with room for the widest possible conversion."""

    rows: Float32s
    blocks: Float32s
    order: Int32s
    keys: Ints


@subroutine
def _split_column(approx: ApproxDistance, rows: Float32s, order: Int32s, scores: Float32s) -> int:
    """The column that adds most to the distances within a sample of `order`."""
    half, stride, best, most = len(order) >> 1, rows.shape[1], 0, np.float32(0)
    for first in range(0, approx.boxed, LANES):
        totals = splat(0.0)
        for pair in range(_SAMPLE_PAIRS):
            at = pair * half // _SAMPLE_PAIRS
            a, b = load(rows, order[at] * stride + first), load(rows, order[at + half] * stride + first)
            totals += abs(a - b) / (abs(a) + abs(b)) if approx.formula == CANBERRA else abs(a - b)
        store(scores, 0, totals / load(approx.weights, first) if approx.formula == CANBERRA else totals)
        for lane in range(min(LANES, approx.boxed - first)):
            best, most = (first + lane, scores[lane]) if scores[lane] > most else (best, most)
    for c in range(approx.numeric, len(approx.weights)):
        score = np.float32(0)
        for pair in range(_SAMPLE_PAIRS):
            at = pair * half // _SAMPLE_PAIRS
            score += approx.weights[c] * np.float32(rows[order[at], c] != rows[order[at + half], c])
        best, most = (c, score) if score > most else (best, most)
    return best


@subroutine
def _partition(keys: Ints, split: int) -> None:
    """Move about the `split` smallest of distinct keys to the front: a branchless quickselect.

    It stops once only a few keys near the median may be on the wrong side.
    """
    start, stop, random, few = 0, len(keys), 1, 2 + (min(len(keys), 8 * LANES) >> 4)
    while start < split < stop and stop - start > few:
        random = (random * 1103515245 + 12345) & 0x7FFFFFFF
        third = (stop - start) // 3
        a = start + (random * third >> 31)
        b, c = a + third, a + 2 * third
        at = (
            b
            if (keys[a] < keys[b]) == (keys[b] < keys[c])
            else a
            if (keys[b] < keys[a]) == (keys[a] < keys[c])
            else c
        )
        pivot, keys[at] = keys[at], keys[stop - 1]
        edge = np.uint64(start)
        for j in range(np.uint64(start), np.uint64(stop - 1)):
            key = keys[j]
            keys[j], keys[edge] = keys[edge], key
            edge += np.uint64(key < pivot)
        keys[stop - 1] = keys[edge]
        keys[edge] = pivot
        if np.int64(edge) < split:
            start = int(np.int64(edge)) + 1
        else:
            stop = int(np.int64(edge))


@inlined
def _first_half(size: int) -> int:
    """How many of a node's rows go to its first child. The split never falls inside a branch or a leaf."""
    unit = LANES * LANES if size > LANES * LANES else LANES
    return (size + unit - 1) // unit // 2 * unit


@inlined
def _node_range(rows: int, level: int, node: int) -> tuple[int, int]:
    """A node's first row and its size, which is 0 below a leaf. Each bit of `node` picks a child."""
    start, size = 0, rows
    for turn in range(level - 1, -1, -1):
        if size <= LANES:
            return 0, 0
        half = _first_half(size)
        start, size = (start + half, size - half) if node >> turn & 1 else (start, half)
    return start, size


@inlined
def _split(
    approx: ApproxDistance, rows: Float32s, tree: Tree, level: int, node: int, keys: Ints, scores: Float32s
) -> bool:
    """Split a node's rows near the median of one column. If they fit in a leaf, fill it and return False."""
    start, size = _node_range(len(rows), level, node)
    part, keys = tree.order[start : start + size], keys[start : start + size]
    if size > LANES:
        column = _split_column(approx, rows, part, scores)
        for j in range(size):
            # A float's bits sort as it does, once a negative one's are flipped. The row number breaks ties.
            value_bits = float32_bits(rows[part[j], column])
            keys[j] = (value_bits ^ (value_bits >> 31 & 0x7FFFFFFF)) << 32 | part[j]
        _partition(keys, _first_half(size))
        for j in range(size):
            part[j] = keys[j] & 0x7FFFFFFF
    elif size:
        leaf = tree.leaves[start // LANES]
        for lane in range(0, LANES, 4):
            a, b = rows[part[min(lane, size - 1)]], rows[part[min(lane + 1, size - 1)]]
            x, y = rows[part[min(lane + 2, size - 1)]], rows[part[min(lane + 3, size - 1)]]
            for c in range(len(leaf)):
                store_four(leaf, c * LANES + lane, (a[c], b[c], x[c], y[c]))
    return size > LANES


@subroutine
def build_node(
    approx: ApproxDistance, rows: Float32s, tree: Tree, level: int, node: int, keys: Ints, scores: Float32s
) -> None:
    """Build one of a level's 2 ** level nodes. Threads may build them at once, each with its own `scores`."""
    depth = 0
    while True:  # depth first, which finds a node's rows still in the cache
        if _split(approx, rows, tree, level + depth, node, keys, scores) and level == TOP_LEVELS - 1:
            depth, node = depth + 1, 2 * node
            continue
        while depth and node % 2:
            depth, node = depth - 1, node // 2
        if not depth:
            return
        node += 1


@subroutine
def _fit_level(
    low: Float32s, high: Float32s, outer_low: Float32s, outer_high: Float32s, first: int, last: int
) -> None:
    blocks, d, _ = low.shape
    for slot in range(len(outer_low) * LANES):
        for c in range(first, last):
            at = (min(slot, blocks - 1) * d + c) * LANES
            outer_low[slot // LANES, c, slot % LANES] = reduce_min(load(low, at))
            outer_high[slot // LANES, c, slot % LANES] = reduce_max(load(high, at))


@inlined
def fit_boxes(tree: Tree, first: int, last: int) -> None:
    """Once all leaves are filled, compute the bounding boxes in the columns from `first` up to `last`."""
    _fit_level(tree.leaves, tree.leaves, tree.leaf_low, tree.leaf_high, first, last)
    _fit_level(tree.leaf_low, tree.leaf_high, tree.branch_low, tree.branch_high, first, last)


@inlined
def block_counts(m: int) -> tuple[int, int, int]:
    """The number of leaves, of branches, and of blocks of 32 branches, for m rows."""
    return -(-m // LANES), -(-m // LANES**2), -(-m // LANES**3)


@inlined
def _total_blocks(m: int) -> int:
    leaves, branches, branch_blocks = block_counts(m)
    return leaves + 2 * branches + 2 * branch_blocks


@inlined
def new_tree_memory(arena: Arena, m: int, d: int) -> TreeMemory:
    return TreeMemory(
        allocate(arena, m * in_chunks(d), np.float32),
        allocate(arena, _total_blocks(m) * d * LANES, np.float32),
        allocate(arena, m, np.int32),
        allocate(arena, m, np.int64),
    )


@subroutine
def tree_in(memory: TreeMemory, d: int) -> tuple[Float32s, Tree]:
    """The converted rows and the tree, as views of `memory` with d columns."""
    m = len(memory.order)
    (leaves, branches, branch_blocks), count = block_counts(m), _total_blocks(m)
    blocks = allocate(arena_at(memory.blocks.ctypes.data), (count, d, LANES), np.float32)
    by_leaf, by_branch = blocks[leaves : -2 * branch_blocks], blocks[-2 * branch_blocks :]
    leaf_low, leaf_high = by_leaf[:branches], by_leaf[branches:]
    branch_low, branch_high = by_branch[:branch_blocks], by_branch[branch_blocks:]
    packed = allocate(arena_at(memory.rows.ctypes.data), (leaves, packed_width(d), LANES), np.float32)
    tree = Tree(memory.order, blocks[:leaves], packed, leaf_low, leaf_high, branch_low, branch_high)
    return allocate(arena_at(memory.rows.ctypes.data), (m, in_chunks(d)), np.float32), tree
