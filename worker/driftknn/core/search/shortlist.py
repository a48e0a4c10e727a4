"""The filter: for each query, a short list of rows that is sure to hold its k nearest.

A team of queries takes each step together. So a block is fetched once for all, and the arithmetic runs in
long loops, apart from the branches that keep the books.
"""

import math
from typing import NamedTuple

import numpy as np

from driftknn.core.search.arena import Arena, cut
from driftknn.core.search.estimate import Team, slack_of, to_boxes, to_rows
from driftknn.core.search.gauge import Gauge
from driftknn.core.search.kernel import Members, Rows, Singles, inlined, inner
from driftknn.core.search.lanes import WIDTH, bits, load, lowest_bit, smallest, store
from driftknn.core.search.pools import Pools, admit, first_lanes, list_in_order, tighten
from driftknn.core.search.tree import Tree, groups_of
from driftknn.core.types import Ints

TEAM = 64
# Above any estimate, and below the infinity that marks a lane as empty.
_OPEN = 2.0**127


class _Plan(NamedTuple):
    """The members still `busy` on a shelf, each member's nearest shelf, and its latest estimates."""

    busy: Members
    homes: Members
    to_shelves: Singles
    to_home_blocks: Singles
    to_blocks: Singles
    to_rows: Singles


class Desk(NamedTuple):
    """A thread's memory."""

    queries: Singles
    line: Singles
    called: Members
    groups: Members
    pools: Pools
    plan: _Plan


@inner
def _visit(
    gauge: Gauge, team: Team, pools: Pools, count: int, blocks: Singles, order: Rows, out: Singles
) -> None:
    for j in range(to_rows(gauge, team, count, blocks, out)):
        member = team.called[j]
        admit(gauge, pools, member, out[member], order[team.groups[member] * WIDTH :])


@inlined
def _find_homes(gauge: Gauge, tree: Tree, team: Team, plan: _Plan) -> None:
    size, shelves = len(team.queries), len(tree.block_low)
    for member in range(size):
        plan.homes[member], plan.to_shelves[member, 0] = 0, 0.0
    for top in range(len(tree.shelf_low) if shelves > 1 else 0):
        for member in range(size):
            team.called[member], team.groups[member] = member, top
        to_boxes(gauge, team, size, tree.shelf_low, tree.shelf_high, plan.to_blocks)
        for member in range(size):
            bounds = first_lanes(load(plan.to_blocks, member * WIDTH), shelves - top * WIDTH)
            store(plan.to_shelves[member], top * WIDTH, bounds)
            if top == 0 or smallest(bounds) < plan.to_shelves[member, plan.homes[member]]:
                plan.homes[member] = top * WIDTH + lowest_bit(bits(bounds <= smallest(bounds)))


@inlined
def _start_at_home(gauge: Gauge, tree: Tree, team: Team, pools: Pools, plan: _Plan) -> None:
    """Each member visits the nearest blocks of its nearest shelf, to get a tight limit early."""
    busy, to_blocks = len(team.queries), plan.to_home_blocks
    for member in range(busy):
        plan.busy[member], team.called[member], team.groups[member] = member, member, plan.homes[member]
    to_boxes(gauge, team, busy, tree.block_low, tree.block_high, to_blocks)
    for member in range(busy):
        blocks = len(tree.blocks) - plan.homes[member] * WIDTH
        store(to_blocks, member * WIDTH, first_lanes(load(to_blocks, member * WIDTH), blocks))
    for _ in range(4 + pools.k // 8):
        count = 0
        for j in range(busy):
            member = plan.busy[j]
            bounds = load(to_blocks, member * WIDTH)
            least = smallest(bounds)
            lane = lowest_bit(bits(bounds <= least))
            to_blocks[member, lane] = math.inf
            team.groups[member] = plan.homes[member] * WIDTH + lane
            plan.busy[count] = team.called[count] = member
            count += least <= team.limits[member]
        busy = count
        _visit(gauge, team, pools, busy, tree.blocks, tree.order, plan.to_rows)


@inlined
def _sweep(gauge: Gauge, tree: Tree, team: Team, pools: Pools, plan: _Plan, shelf: int) -> None:
    """Each block of the shelf serves, in turn, all the members that still need it."""
    near = strangers = np.uint64(0)
    for member in range(len(team.queries)):
        plan.busy[near] = team.called[strangers] = member
        team.groups[member], within = shelf, plan.to_shelves[member, shelf] <= team.limits[member]
        near += np.uint64(within)
        strangers += np.uint64(within & (plan.homes[member] != shelf))
    to_boxes(gauge, team, int(strangers), tree.block_low, tree.block_high, plan.to_blocks)
    busy, needed = np.uint64(0), 0
    for j in range(near):
        member = plan.busy[j]
        if plan.homes[member] == shelf:
            store(plan.to_blocks, member * WIDTH, load(plan.to_home_blocks, member * WIDTH))
        bounds = first_lanes(load(plan.to_blocks, member * WIDTH), len(tree.blocks) - shelf * WIDTH)
        wanted = bits(bounds <= team.limits[member])
        plan.busy[busy] = member
        busy, needed = busy + np.uint64(wanted != 0), needed | wanted
    while needed:
        lane, needed, count = lowest_bit(needed), needed & (needed - 1), np.uint64(0)
        for j in range(busy):
            team.called[count] = member = plan.busy[j]
            team.groups[member] = shelf * WIDTH + lane
            count += np.uint64(plan.to_blocks[member, np.uint64(lane)] <= team.limits[member])
        _visit(gauge, team, pools, int(count), tree.blocks, tree.order, plan.to_rows)


@inner
def shortlist(gauge: Gauge, tree: Tree, queries: Singles, desk: Desk, starts: Ints, listed: Rows) -> None:
    """For up to TEAM queries. Each shortlist is listed[starts[i]:starts[i + 1]], empty if it gave up."""
    _, _, called, groups, pools, plan = desk
    team, size = Team(queries, pools.limits, called, groups), len(queries)
    for member in range(size):
        pools.counts[member], pools.due[member], pools.limits[member] = 0, pools.k, _OPEN
        pools.slack[member] = slack_of(gauge, team.queries[member])
    _find_homes(gauge, tree, team, plan)
    _start_at_home(gauge, tree, team, pools, plan)
    for shelf in range(len(tree.block_low)):
        _sweep(gauge, tree, team, pools, plan, shelf)
    starts[0] = 0
    for member in range(size):
        if pools.counts[member] > pools.k + 1:
            tighten(gauge, pools, member)
        list_in_order(pools, member, len(tree.order), listed[starts[member] :])
        starts[member + 1] = starts[member] + pools.counts[member]


@inner
def new_desk(arena: Arena, m: int, d: int, k: int) -> Desk:
    """For a window of m rows, sketched in up to d columns."""
    # A pool is tightened before it is three quarters full, which leaves room for two more vectors.
    room = 4 * k + 8 * WIDTH + m // 16
    rows, values = cut(arena, (TEAM + 1, room), np.int32), cut(arena, (TEAM + 1, room), np.float32)
    tallies, lists = cut(arena, (2, TEAM), np.int64), cut(arena, (4, TEAM), np.uint32)
    slack, limits = cut(arena, TEAM, np.float64), cut(arena, TEAM, np.float32)
    estimates = cut(arena, (3, TEAM, WIDTH), np.float32)
    to_shelves = cut(arena, (TEAM, groups_of(m)[2] * WIDTH), np.float32)
    return Desk(
        cut(arena, TEAM * d, np.float32),
        cut(arena, d, np.float32),
        lists[0],
        lists[1],
        Pools(k, rows, values, tallies[0], tallies[1], slack, limits),
        _Plan(lists[2], lists[3], to_shelves, estimates[0], estimates[1], estimates[2]),
    )


@inlined
def most_listed(desk: Desk) -> int:
    """The greatest length of a team's shortlists together."""
    return int(TEAM * (desk.pools.rows.shape[1] // 2))
