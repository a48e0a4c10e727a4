"""The sketched window, arranged so that similar rows lie together and can be passed over together.

32 rows make a block, one to a lane, and 32 blocks make a shelf. Each has a box that holds its rows. The
arrangement decides only how fast a search is, never what it finds.
"""

from typing import NamedTuple

import numpy as np

from driftknn.core.search.arena import Arena, cut
from driftknn.core.search.gauge import Gauge
from driftknn.core.search.kernel import CANBERRA, Rows, Singles, inlined, inner
from driftknn.core.search.lanes import WIDTH, largest, load, smallest
from driftknn.core.types import Ints

_SAMPLE = 16
LEVELS = 4
"""The top levels grow one after another. Each node of the last grows all that is beneath it."""


class Tree(NamedTuple):
    """Each array of numbers is (groups of 32, columns, 32); the last group repeats a lane to fill up."""

    order: Rows
    blocks: Singles
    block_low: Singles
    block_high: Singles
    shelf_low: Singles
    shelf_high: Singles


class Plot(NamedTuple):
    """Room for the sketched window and its tree, at the widest that they can be."""

    rows: Singles
    groups: Singles
    order: Rows
    keys: Ints


@inner
def _widest(gauge: Gauge, rows: Singles, order: Rows, scores: Singles) -> int:
    """The column that adds most to the distances within a sample of `order`."""
    for c in range(len(scores)):
        scores[c] = 0
    half = len(order) // 2
    for pair in range(_SAMPLE):
        at = pair * half // _SAMPLE
        a, b = rows[order[at]], rows[order[at + half]]
        if gauge.formula == CANBERRA:
            for c in range(gauge.numeric):
                scores[c] += gauge.weights[c] * abs(a[c] - b[c]) / (abs(a[c]) + abs(b[c]))
        else:
            for c in range(gauge.numeric):
                scores[c] += abs(a[c] - b[c])
        for c in range(gauge.numeric, len(scores)):
            scores[c] += gauge.weights[c] * (a[c] != b[c])
    best = 0
    for c in range(len(scores)):
        best = c if scores[c] > scores[best] else best
    return best


@inner
def _partition(keys: Ints, split: int) -> None:
    """Move the `split` smallest of distinct keys to the front: quickselect, with no branch to mispredict."""
    start, stop, chance = 0, len(keys), 1
    while start < split < stop:
        chance = (chance * 1103515245 + 12345) & 0x7FFFFFFF
        at = start + (chance * (stop - start) >> 31)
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
    """Rows are halved between whole shelves, and then between whole blocks."""
    unit = WIDTH * WIDTH if size > WIDTH * WIDTH else WIDTH
    return (size + unit - 1) // unit // 2 * unit


@inlined
def _span(rows: int, level: int, node: int) -> tuple[int, int]:
    """A node's first row and its size, which is 0 beneath a block. The node's bits say which half to take."""
    start, size = 0, rows
    for turn in range(level - 1, -1, -1):
        if size <= WIDTH:
            return 0, 0
        half = _first_half(size)
        start, size = (start + half, size - half) if node >> turn & 1 else (start, half)
    return start, size


@inlined
def _halve(
    gauge: Gauge, rows: Singles, tree: Tree, level: int, node: int, keys: Ints, scores: Singles
) -> bool:
    """Halve a node's rows, as a k-d tree does. If they are too few, make a block of them and return False."""
    start, size = _span(len(rows), level, node)
    part, keys = tree.order[start : start + size], keys[start : start + size]
    if size > WIDTH:
        column, patterns = _widest(gauge, rows, part, scores), rows.view(np.int32)
        for j in range(size):
            # A float's bits sort as it does, once those of a negative one are flipped.
            pattern = np.int64(patterns[part[j], column])
            keys[j] = (pattern ^ (pattern >> 31 & 0x7FFFFFFF)) << 32 | part[j]
        _partition(keys, _first_half(size))
        for j in range(size):
            part[j] = keys[j] & 0x7FFFFFFF
    elif size:
        block = tree.blocks[start // WIDTH]
        for lane in range(WIDTH):
            row = rows[part[min(lane, size - 1)]]
            for c in range(len(row)):
                block[c, lane] = row[c]
    return size > WIDTH


@inner
def grow(gauge: Gauge, rows: Singles, tree: Tree, level: int, node: int, keys: Ints, scores: Singles) -> None:
    """Grow one of a level's 2 ** level nodes. They share no memory, if each thread has its own `scores`."""
    depth = 0
    while True:  # depth first, which finds a node's rows still in the cache
        if _halve(gauge, rows, tree, level + depth, node, keys, scores) and level == LEVELS - 1:
            depth, node = depth + 1, 2 * node
            continue
        while depth and node % 2:
            depth, node = depth - 1, node // 2
        if not depth:
            return
        node += 1


@inner
def _box(low: Singles, high: Singles, outer_low: Singles, outer_high: Singles, first: int, last: int) -> None:
    groups, d, _ = low.shape
    for slot in range(len(outer_low) * WIDTH):
        for c in range(first, last):
            at = (min(slot, groups - 1) * d + c) * WIDTH
            outer_low[slot // WIDTH, c, slot % WIDTH] = smallest(load(low, at))
            outer_high[slot // WIDTH, c, slot % WIDTH] = largest(load(high, at))


@inlined
def enclose(tree: Tree, first: int, last: int) -> None:
    """Once every level has grown, find the boxes' sides in the columns from `first` up to `last`."""
    _box(tree.blocks, tree.blocks, tree.block_low, tree.block_high, first, last)
    _box(tree.block_low, tree.block_high, tree.shelf_low, tree.shelf_high, first, last)


@inlined
def groups_of(m: int) -> tuple[int, int, int]:
    """How many blocks, shelves and groups of shelves hold m rows."""
    return -(-m // WIDTH), -(-m // WIDTH**2), -(-m // WIDTH**3)


@inlined
def _all_groups(m: int) -> int:
    blocks, shelves, tops = groups_of(m)
    return blocks + 2 * shelves + 2 * tops


@inlined
def new_plot(arena: Arena, m: int, d: int) -> Plot:
    return Plot(
        cut(arena, m * d, np.float32),
        cut(arena, _all_groups(m) * d * WIDTH, np.float32),
        cut(arena, m, np.int32),
        cut(arena, m, np.int64),
    )


@inner
def tree_on(plot: Plot, d: int) -> tuple[Singles, Tree]:
    """Lay out the rows and the tree for d columns."""
    m = len(plot.order)
    (blocks, shelves, tops), count = groups_of(m), _all_groups(m)
    groups = plot.groups[: count * d * WIDTH].reshape(count, d, WIDTH)
    inner, outer = groups[blocks : -2 * tops], groups[-2 * tops :]
    tree = Tree(plot.order, groups[:blocks], inner[:shelves], inner[shelves:], outer[:tops], outer[tops:])
    return plot.rows[: m * d].reshape(m, d), tree
