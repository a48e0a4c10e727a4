"""The filter: it walks the k-d tree to find, for each query, a few rows that surely include its k nearest.

A group of queries takes each step together. So a leaf is fetched once for the whole group, and the arithmetic
runs in long loops that are free of bookkeeping.
"""

import math
from typing import NamedTuple

import numpy as np

from driftknn.core.jit import inlined, subroutine
from driftknn.core.search import keys, simd
from driftknn.core.search.arena import Arena, allocate
from driftknn.core.search.candidates import (
    POOL_SIZE,
    Candidates,
    add_leaves,
    first_lanes,
    is_in_order,
    merge_leaves,
    prune,
    write_sorted,
)
from driftknn.core.search.column_stats import in_chunks
from driftknn.core.search.error_bound import ApproxDistance, slack_of
from driftknn.core.search.estimate import QueryGroup, estimate_boxes, estimate_packed, estimate_rows
from driftknn.core.search.exact import RankBuffers
from driftknn.core.search.kd_tree import Tree, block_counts
from driftknn.core.search.packing import pack_queries, packed_width
from driftknn.core.search.simd import CHUNK, LANES, Float32s, UInt32s
from driftknn.core.types import Ints

GROUP_SIZE = 64
"""A set of a group's queries is one integer, with a bit for each."""
_NEAREST_FIRST = 12
"""How many leaves a query visits in order of their distance. It shares the rest with its group."""
# Above any estimate, and below the infinity that marks a lane as empty.
_NO_LIMIT = 2.0**127


class _Walk(NamedTuple):
    """Where a group is in the tree. Each `to_` array holds a row of estimated distances for each query."""

    homes: UInt32s
    """Each query's nearest branch."""
    to_branches: Float32s
    to_home_leaves: Float32s
    to_leaves: Float32s
    to_rows: Float32s


class ThreadMemory(NamedTuple):
    queries: Float32s
    packed: Float32s
    row: Float32s
    blocks: UInt32s
    whole_sums: Ints
    candidates: Candidates
    walk: _Walk


@inlined
def _visit_leaves(
    approx: ApproxDistance, group: QueryGroup, found: Candidates, active: int, tree: Tree, out: Float32s
) -> None:
    """Each of the active queries takes candidates from the leaf that `group.blocks` names."""
    if approx.is_packed:
        hits = estimate_packed(group, active, tree.packed, out)
    else:
        hits = estimate_rows(approx, group, active, tree.leaves, out)
    if hits and found.k < CHUNK:
        hits = merge_leaves(approx, found, hits, out, group.blocks, len(tree.order))
    if hits:
        add_leaves(approx, found, hits, out, group.blocks, len(tree.order))


@inlined
def _everyone(group: QueryGroup) -> int:
    return ~(-2 << len(group.queries) - 1)


@inlined
def _find_homes(approx: ApproxDistance, tree: Tree, group: QueryGroup, walk: _Walk) -> None:
    """Estimate each query's distance to every branch, and note the nearest."""
    size, branches = len(group.queries), len(tree.leaf_low)
    for q in range(size):
        walk.homes[q], walk.to_branches[q, 0] = 0, 0.0
    for block in range(len(tree.branch_low) if branches > 1 else 0):
        for q in range(size):
            group.blocks[q] = block
        estimate_boxes(approx, group, _everyone(group), tree.branch_low, tree.branch_high, walk.to_leaves)
        for q in range(size):
            bounds = first_lanes(simd.load(walk.to_leaves, q * LANES), branches - block * LANES)
            simd.store(walk.to_branches[q], block * LANES, bounds)
            if block == 0 or simd.reduce_min(bounds) < walk.to_branches[q, walk.homes[q]]:
                walk.homes[q] = block * LANES + simd.lowest_bit(
                    simd.bitmask(bounds <= simd.reduce_min(bounds))
                )


@inlined
def _visit_home(approx: ApproxDistance, tree: Tree, group: QueryGroup, found: Candidates, walk: _Walk) -> int:
    """Each query visits the nearest leaves of its nearest branch first, to get a low limit early.

    Returns the queries that may have more leaves to visit there.
    """
    pending, to_leaves = _everyone(group), walk.to_home_leaves
    for q in range(len(group.queries)):
        group.blocks[q] = walk.homes[q]
    estimate_boxes(approx, group, pending, tree.leaf_low, tree.leaf_high, to_leaves)
    for q in range(len(group.queries)):
        bounds = first_lanes(simd.load(to_leaves, q * LANES), len(tree.leaves) - walk.homes[q] * LANES)
        simd.store(to_leaves, q * LANES, keys.as_keys(bounds))
    for _ in range(_NEAREST_FIRST + found.k // 8):
        left, pending = pending, 0
        while left:
            q, left = simd.pop_bit(left)
            least = keys.least_key(simd.load(to_leaves, q * LANES))
            group.blocks[q] = walk.homes[q] * LANES + (simd.float32_bits(least) & LANES - 1)
            pending |= (least <= group.limits[q]) << q
        if not pending:
            break
        _visit_leaves(approx, group, found, pending, tree, walk.to_rows)
        left = pending
        while left:  # so that these leaves are not visited again
            q, left = simd.pop_bit(left)
            to_leaves[q, group.blocks[q] & LANES - 1] = math.inf
    for q in range(len(group.queries)):  # the others have nothing left to visit at home
        walk.to_branches[q, walk.homes[q]] = 0.0 if pending >> q & 1 else math.inf
    return pending


@inlined
def _visit_branch(
    approx: ApproxDistance, tree: Tree, group: QueryGroup, found: Candidates, walk: _Walk, branch: int
) -> None:
    """Visit each leaf of a branch in turn, with all the queries whose limits reach its box."""
    near = away = 0  # a query whose home this is already has its distances to the leaves
    for q in range(len(group.queries)):
        group.blocks[q], within = branch, walk.to_branches[q, np.uint64(branch)] <= group.limits[q]
        near |= within << q
        away |= (within & (walk.homes[q] != branch)) << q
    if away:
        estimate_boxes(approx, group, away, tree.leaf_low, tree.leaf_high, walk.to_leaves)
    pending = needed = 0  # `needed` has a bit for each leaf that some query must visit
    while near:
        q, near = simd.pop_bit(near)
        if walk.homes[q] == branch:
            simd.store(walk.to_leaves, q * LANES, simd.load(walk.to_home_leaves, q * LANES))
        bounds = first_lanes(simd.load(walk.to_leaves, q * LANES), len(tree.leaves) - branch * LANES)
        wanted = simd.bitmask(bounds <= group.limits[q])
        pending, needed = pending | (wanted != 0) << q, needed | wanted
    while needed:
        lane, needed = simd.pop_bit(needed)
        left, active = pending, 0
        while left:
            q, left = simd.pop_bit(left)
            group.blocks[q] = branch * LANES + lane
            active |= (walk.to_leaves[q, lane] <= group.limits[q]) << q
        _visit_leaves(approx, group, found, active, tree, walk.to_rows)


@inlined
def _visit_all(approx: ApproxDistance, tree: Tree, group: QueryGroup, found: Candidates, walk: _Walk) -> None:
    for leaf in range(len(tree.leaves)):
        for q in range(len(group.queries)):
            group.blocks[q] = leaf
        _visit_leaves(approx, group, found, _everyone(group), tree, walk.to_rows)


@subroutine
def find_candidates(
    approx: ApproxDistance,
    tree: Tree,
    queries: Float32s,
    memory: ThreadMemory,
    use_boxes: bool,
    buffers: RankBuffers,
) -> bool:
    """Put the candidates of each query in `buffers`: none if the filter gave up on it.

    Returns whether the next group should use the boxes. It need not if this one could skip next to nothing.
    """
    _, packed, _, blocks, whole_sums, found, walk = memory
    group, whole_sums[0] = QueryGroup(queries, packed, found.limits, blocks, whole_sums), 0
    if approx.is_packed:
        pack_queries(queries, len(approx.weights), packed)
    for q in range(len(queries)):
        found.counts[q], found.prune_at[q], found.limits[q] = 0, found.k, _NO_LIMIT
        found.slack[q] = slack_of(approx, queries[q])
    if use_boxes:
        _find_homes(approx, tree, group, walk)
        unfinished = _visit_home(approx, tree, group, found, walk)
        for branch in range(len(tree.leaf_low) if unfinished or len(tree.leaf_low) > 1 else 0):
            _visit_branch(approx, tree, group, found, walk, branch)
    else:
        _visit_all(approx, tree, group, found, walk)
    starts, out, in_order = buffers.starts, buffers.candidates, buffers.in_order
    for q in range(len(queries)):
        if found.counts[q] > found.k + 1:
            prune(approx, found, q)
        in_order[q] = is_in_order(approx, found, q)
        write_sorted(found, q, tree.order, out[starts[q] :])
        starts[q + 1] = starts[q] + found.counts[q]
    return bool(whole_sums[0] < 0.95 * len(queries) * len(tree.leaves))


@subroutine
def new_thread_memory(arena: Arena, m: int, width: int, k: int) -> ThreadMemory:
    """For a window of m rows, converted to at most `width` columns."""
    # Candidates are pruned before they fill three quarters of this, which leaves room for two more vectors.
    shape = GROUP_SIZE + 1, in_chunks(4 * k + 8 * LANES + m // 16)
    rows, estimates = allocate(arena, shape, np.int32), allocate(arena, shape, np.float32)
    counts, lists = allocate(arena, (2, GROUP_SIZE), np.int64), allocate(arena, (2, GROUP_SIZE), np.uint32)
    slack, limits = allocate(arena, GROUP_SIZE, np.float64), allocate(arena, GROUP_SIZE, np.float32)
    to_blocks = allocate(arena, (3, GROUP_SIZE, LANES), np.float32)
    to_branches = allocate(arena, (GROUP_SIZE, block_counts(m)[2] * LANES), np.float32)
    queries = allocate(arena, GROUP_SIZE * in_chunks(width), np.float32)
    packed, row = (
        allocate(arena, GROUP_SIZE * packed_width(width), np.float32),
        allocate(arena, LANES, np.float32),
    )
    pool, nearest = (
        allocate(arena, GROUP_SIZE * POOL_SIZE, np.float32),
        allocate(arena, (GROUP_SIZE, CHUNK), np.float32),
    )
    candidates = Candidates(k, rows, estimates, counts[0], counts[1], slack, limits, pool, nearest)
    walk = _Walk(lists[1], to_branches, to_blocks[0], to_blocks[1], to_blocks[2])
    return ThreadMemory(queries, packed, row, lists[0], allocate(arena, 1, np.int64), candidates, walk)


@inlined
def max_candidates(memory: ThreadMemory) -> int:
    """The most rows that `find_candidates` writes. `prune` gives up on a query that keeps more."""
    return int(GROUP_SIZE * (memory.candidates.rows.shape[1] // 2))
