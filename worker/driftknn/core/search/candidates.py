"""Each query's candidates: the rows that may still be among its k nearest.

A row is a candidate if its estimate is within the query's limit. The limit is the k-th smallest estimate so
far plus the error bound, so it falls as nearer rows are found.
"""

import math
from typing import NamedTuple

import numpy as np

from driftknn.core.jit import inlined, subroutine
from driftknn.core.search import keys, simd
from driftknn.core.search.error_bound import ApproxDistance, limit_from
from driftknn.core.search.formulas import CHEBYSHEV
from driftknn.core.search.simd import CHUNK, LANES, Float32s, Int32s, UInt32s, Vector
from driftknn.core.types import Floats, Ints

# No estimate is within this limit, so the query gets no candidates and is measured against every row.
_GIVE_UP = -1.0
POOL_SIZE = LANES + CHUNK


class Candidates(NamedTuple):
    """Each array has a row or an entry for each query of a group. `rows` and `estimates` have a spare row."""

    k: int
    rows: Int32s
    """By their places in the tree's order."""
    estimates: Float32s
    counts: Ints
    prune_at: Ints
    """The count at which the query's candidates are next pruned."""
    slack: Floats
    limits: Float32s
    pool: Float32s
    nearest: Float32s
    """Scratch space for `merge_leaves`: each query's keys, and the least of them in order."""


@inlined
def first_lanes(values: Vector, count: int) -> Vector:
    """Keep the first `count` lanes, and mark the others as empty with infinity."""
    if count >= LANES:
        return values
    # This is a sum because LLVM would compile a choice between the two to a slow masked store.
    return values + simd.where(simd.lane_numbers() < count, 0.0, math.inf)


@inlined
def _ranks(lanes: Vector, values: Float32s, at: int, count: int) -> Vector:
    """For each lane, how many of `count` values are smaller. There is no branch to mispredict."""
    ranks = simd.splat(0.0)
    for j in range(at, at + count):
        ranks += simd.where(simd.splat_at(values, j) < lanes, 1.0, 0.0)
    return ranks


@inlined
def _kth_of_few(values: Float32s, at: int, count: int, k: int) -> float:
    """The k-th smallest of up to 32 values."""
    lanes = simd.where(simd.lane_numbers() < count, simd.load(values, at), math.inf)
    kth: float = simd.reduce_max(simd.where(_ranks(lanes, values, at, count) < k, lanes, 0.0))
    return kth


@inlined
def _kth_of_many(values: Float32s, at: int, count: int, k: int) -> float:
    """An upper bound on the k-th smallest value, found by bisection. Few more than k values are within it."""
    simd.store(values, at + count, simd.splat(math.inf))
    least, high = simd.splat(math.inf), np.float32(0)
    for j in range(at, at + count, LANES):
        lanes = simd.load(values, j)
        least = simd.minimum(least, lanes)
        high = max(high, simd.reduce_max(simd.where(lanes < math.inf, lanes, 0.0)))
    low = simd.reduce_min(least)
    for _ in range(16):
        # Bisecting at the geometric mean gets past a few huge values in few steps.
        middle = np.float32(math.sqrt(max(low, high * 2.0**-8) * high))
        within = 0
        for j in range(at, at + count, LANES):
            within += simd.count_bits(simd.bitmask(simd.load(values, j) <= middle))
        low, high = (low, middle) if within >= k else (middle, high)
        if k <= within <= k + k // 16:
            break
    return float(high)


@inlined
def prune(approx: ApproxDistance, found: Candidates, q: int) -> None:
    """Lower the limit of query `q` as far as its candidates allow, and drop those beyond the new limit."""
    count, capacity = found.counts[q], found.rows.shape[1]
    if count <= LANES:
        kth = _kth_of_few(found.estimates, q * capacity, count, found.k)
    else:
        kth = _kth_of_many(found.estimates, q * capacity, count, found.k)
    limit = np.float32(min(limit_from(approx, kth, found.slack[q]), found.limits[q]))
    rows, estimates, kept = found.rows[q], found.estimates[q], np.uint64(0)
    for j in range(count):
        estimate = estimates[j]
        rows[kept], estimates[kept] = rows[j], estimate
        kept += np.uint64(estimate <= limit)
    count = np.int64(kept)
    if count > capacity // 2:
        # So many rows are tied, or too close for float32, that measuring the whole window is as quick.
        count, limit = 0, np.float32(_GIVE_UP)
    found.counts[q], found.prune_at[q], found.limits[q] = count, count + count // 2 + 1, limit


@subroutine
def merge_leaves(
    approx: ApproxDistance, found: Candidates, hits: int, to_rows: Float32s, blocks: UInt32s, m: int
) -> int:
    """For a k below 8: make each query's candidates the k nearest of themselves and of its leaf, in order.

    `hits` has a bit for each query. Returns those for which that would lose a row within the limit. Each loop
    is short and has no branch to mispredict, so the CPU works on several queries at once.
    """
    k, pool, nearest, capacity = found.k, found.pool, found.nearest, found.rows.shape[1]
    left = merged = hits
    while left:
        q, left = simd.pop_bit(left)
        lanes = first_lanes(simd.load(to_rows, q * LANES), m - blocks[q] * LANES)
        simd.store(pool, q * POOL_SIZE, keys.as_keys(lanes))
        simd.store(
            pool, q * POOL_SIZE + LANES, keys.load_keys(found.estimates, q * capacity, found.counts[q])
        )
        nearest[q, 0] = keys.least_key_from(pool, q * POOL_SIZE, 0)
        merged ^= (found.counts[q] > k) << q
    for place in range(k):
        left = merged
        while left:
            q, left = simd.pop_bit(left)
            floor = simd.float32_bits(nearest[q, place]) + 1
            nearest[q, place + 1] = keys.least_key_from(pool, q * POOL_SIZE, floor)
    left = merged
    while left:
        q, left = simd.pop_bit(left)
        limit = np.float32(limit_from(approx, nearest[q, np.uint64(k - 1)], found.slack[q]))
        # The new limit is NaN while there are fewer than k rows.
        found.limits[q] = limit = limit if limit < found.limits[q] else found.limits[q]
        if nearest[q, np.uint64(k)] > limit:
            chosen = keys.load_eight(nearest, q * CHUNK)
            simd.store(found.estimates, q * capacity, chosen)
            keys.follow_tags(chosen, found.rows, q * capacity, blocks[q] * LANES)
            found.counts[q], hits = k, hits ^ 1 << q
    return hits


@inlined
def _add_leaf(
    approx: ApproxDistance, found: Candidates, q: int, to_leaf: Float32s, first: int, m: int
) -> None:
    """Add the rows of a leaf whose estimates, `to_leaf`, are within the limit of query `q`.

    The leaf starts at the place `first`, in a tree of m rows.
    """
    limit, count = found.limits[q], found.counts[q]
    lanes = first_lanes(simd.load(to_leaf, 0), m - first)
    within = simd.bitmask(lanes <= limit)
    if simd.count_bits(within) > 2 * found.k:  # this leaf alone lowers the limit, so fewer rows need adding
        kth = _kth_of_few(to_leaf, 0, min(m - first, LANES), found.k)
        found.limits[q] = limit = np.float32(min(limit_from(approx, kth, found.slack[q]), limit))
        within = simd.bitmask(lanes <= limit)
        if count == 0:  # pruning these rows would only find the same limit again
            found.prune_at[q] = simd.count_bits(within) + 1
    rows, estimates = found.rows[q], found.estimates[q]
    while within:
        lane = np.uint64(simd.lowest_bit(within))
        rows[np.uint64(count)], estimates[np.uint64(count)] = first + np.int64(lane), to_leaf[lane]
        count, within = count + 1, within & (within - 1)
    found.counts[q] = count
    if count >= found.prune_at[q]:
        prune(approx, found, q)


@subroutine
def add_leaves(
    approx: ApproxDistance, found: Candidates, hits: int, to_rows: Float32s, blocks: UInt32s, m: int
) -> None:
    """For any k and any ties: each query in `hits` takes candidates from its leaf."""
    while hits:
        q, hits = simd.pop_bit(hits)
        _add_leaf(approx, found, q, to_rows[q], blocks[q] * LANES, m)


@inlined
def is_in_order(approx: ApproxDistance, found: Candidates, q: int) -> bool:
    """Whether the estimates prove that the candidates are the k nearest rows, nearest first."""
    if found.counts[q] != found.k or found.k >= CHUNK:
        return False
    # The margin between an estimate and its limit grows with the estimate, so the last one serves for all.
    floor = np.float32(approx.left_out if approx.formula == CHEBYSHEV else 0.0)
    estimates, proven = found.estimates[q], True
    margin = found.limits[q] - max(estimates[np.uint64(found.k - 1)], floor)
    for j in range(found.k - 1):
        proven &= max(estimates[j], floor) + margin < estimates[j + 1]
    return proven


@inlined
def write_sorted(found: Candidates, q: int, order: Int32s, out: Int32s) -> None:
    """Write a query's candidates nearest first, which leaves little for the insertion sort in exact.py."""
    count, rows, estimates = found.counts[q], found.rows[q], found.estimates[q]
    for j in range(count):
        out[j] = order[np.uint32(rows[j])]
    if count < CHUNK or count > LANES * found.k:  # sorting would cost more than it saves
        return
    # Newer rows win ties, so their estimates are lowered slightly to put them first.
    step = np.float32(2.0**-12 / len(order))
    for j in range(count):
        rows[j] = out[j]
        estimates[j] = (estimates[j] + np.float32(2.0**-60)) * (np.float32(1) - np.float32(rows[j]) * step)
    ties, ranks = found.rows[-1], found.estimates[-1]  # the spare rows
    for j in range(0, count, LANES):
        simd.store(ranks, j, _ranks(simd.load(estimates, j), estimates, 0, count))
    for j in range(count):
        ties[j] = 0
    for j in range(count):
        rank = np.uint32(ranks[j])
        out[rank + np.uint32(ties[rank])] = rows[j]
        ties[rank] += 1
