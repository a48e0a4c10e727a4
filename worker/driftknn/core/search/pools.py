"""For each query of a team, the rows still in the running, and the limit that their estimates prove."""

import math
from typing import NamedTuple

import numpy as np

from driftknn.core.search.estimate import widen
from driftknn.core.search.gauge import Gauge
from driftknn.core.search.kernel import Rows, Singles, inlined
from driftknn.core.search.lanes import (
    WIDTH,
    Lanes,
    bits,
    count_bits,
    lane_numbers,
    largest,
    load,
    lowest_bit,
    minimum,
    smallest,
    splat,
    splat_at,
    store,
    where,
)
from driftknn.core.types import Floats, Ints

_GIVEN_UP = -1.0
_FEW = 4


class Pools(NamedTuple):
    """An entry or a row for each member. A pool is tightened when its count reaches `due`."""

    k: int
    rows: Rows
    values: Singles
    counts: Ints
    due: Ints
    slack: Floats
    limits: Singles


@inlined
def first_lanes(values: Lanes, count: int) -> Lanes:
    """Infinity marks the other lanes as empty."""
    # A sum, since a choice between the two would be compiled to a slow masked store.
    return values + where(lane_numbers() < count, 0.0, math.inf)


@inlined
def _below(lanes: Lanes, values: Singles, at: int, count: int) -> Lanes:
    """For each lane, how many of `count` values are smaller: a rank, found with no branch to mispredict."""
    below = splat(0.0)
    for j in range(at, at + count):
        below += where(splat_at(values, j) < lanes, 1.0, 0.0)
    return below


@inlined
def _kth_of_few(values: Singles, at: int, count: int, k: int) -> float:
    """The k-th smallest of up to 32 values."""
    lanes = where(lane_numbers() < count, load(values, at), math.inf)
    kth: float = largest(where(_below(lanes, values, at, count) < k, lanes, 0.0))
    return kth


@inlined
def _kth_of_many(values: Singles, at: int, count: int, k: int) -> float:
    """A number with at least k of the values at or below it, and few more, by bisection."""
    store(values, at + count, splat(math.inf))
    least, high = splat(math.inf), np.float32(0)
    for j in range(at, at + count, WIDTH):
        lanes = load(values, j)
        least, high = minimum(least, lanes), max(high, largest(where(lanes < math.inf, lanes, 0.0)))
    low = smallest(least)
    for _ in range(16):
        # The geometric mean, so that a few huge values cost few steps.
        middle = np.float32(math.sqrt(max(low, high * 2.0**-8) * high))
        within = 0
        for j in range(at, at + count, WIDTH):
            within += count_bits(bits(load(values, j) <= middle))
        low, high = (low, middle) if within >= k else (middle, high)
        if k <= within <= k + k // 16:
            break
    return float(high)


@inlined
def tighten(gauge: Gauge, pools: Pools, member: int) -> None:
    """Lower a query's limit to what its pool now proves, and drop the rows beyond it."""
    count, room = pools.counts[member], pools.rows.shape[1]
    if count <= WIDTH:
        kth = _kth_of_few(pools.values, member * room, count, pools.k)
    else:
        kth = _kth_of_many(pools.values, member * room, count, pools.k)
    limit = np.float32(min(widen(gauge, kth, pools.slack[member]), pools.limits[member]))
    rows, values, kept = pools.rows[member], pools.values[member], np.uint64(0)
    for j in range(count):
        value = values[j]
        rows[kept], values[kept] = rows[j], value
        kept += np.uint64(value <= limit)
    count = np.int64(kept)
    if count > room // 2:
        # So many rows are tied, or too close for float32, that measuring the whole window is as quick.
        count, limit = 0, np.float32(_GIVEN_UP)
    pools.counts[member], pools.due[member], pools.limits[member] = count, count + count // 2 + 1, limit


@inlined
def admit(gauge: Gauge, pools: Pools, member: int, estimates: Singles, block: Rows) -> None:
    """Add those rows of `block` whose estimates are within the member's limit."""
    limit, count = pools.limits[member], pools.counts[member]
    lanes = first_lanes(load(estimates, 0), len(block))
    near = bits(lanes <= limit)
    if count_bits(near) > 2 * pools.k:
        kth = _kth_of_few(estimates, 0, min(len(block), WIDTH), pools.k)
        pools.limits[member] = limit = np.float32(min(widen(gauge, kth, pools.slack[member]), limit))
        near = bits(lanes <= limit)
        if count == 0:
            pools.due[member] = count_bits(near) + 1
    rows, values = pools.rows[member], pools.values[member]
    while near:
        lane = np.uint64(lowest_bit(near))
        rows[np.uint64(count)], values[np.uint64(count)] = block[lane], estimates[lane]
        count, near = count + 1, near & (near - 1)
    pools.counts[member] = count
    if count >= pools.due[member]:
        tighten(gauge, pools, member)


@inlined
def list_in_order(pools: Pools, member: int, window: int, out: Rows) -> None:
    """Nearest first by estimate, and ties latest first, which leaves the exact sort little to move."""
    count, rows, values = pools.counts[member], pools.rows[member], pools.values[member]
    if not _FEW < count <= WIDTH * pools.k:
        # Ranking would cost more than it saves.
        for j in range(count):
            out[j] = rows[j]
        return
    # The last pool belongs to no member.
    ties, ranks, nudge = pools.rows[-1], pools.values[-1], np.float32(2.0**-12 / window)
    for j in range(count):
        values[j] = (values[j] + np.float32(2.0**-60)) * (np.float32(1) - np.float32(rows[j]) * nudge)
    for j in range(0, count, WIDTH):
        store(ranks, j, _below(load(values, j), values, 0, count))
    for j in range(count):
        ties[j] = 0
    for j in range(count):
        rank = np.uint32(ranks[j])
        out[rank + np.uint32(ties[rank])] = rows[j]
        ties[rank] += 1
