"""Which rows of the memory are in which leaves, and their votes on the rows that land there.

Every row that is learned joins a leaf of every tree at once. So a tree needs growing again only now and then.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftknn.core.jit import compiled, inlined, kernel
from driftknn.core.model.auto.trees.splits import Examples, Rows, draw_split, goes_right, uniform
from driftknn.core.model.vote import Votes
from driftknn.core.types import NONE, Flags, Floats, Ints

MOST_VOTERS = 40
"""Only so many of a leaf's newest rows are looked at."""
_UNANIMOUS = 8
"""The rest of a leaf is not looked at if so many of its newest rows agree."""
_MOST_FAILED_SPLITS = 3
_ROWS_AT_ONCE = 128
"""So many rows stay in the CPU's nearest cache on their way down a tree."""


class Trees(NamedTuple):
    """A line for each tree. A leaf's rows form a chain, from its newest to its oldest, that ends in NONE."""

    seeds: Ints
    columns: NDArray[np.int32]
    thresholds: Floats
    children: NDArray[np.uint16]
    """By node: its left child, which the right one follows, or 0 for a leaf."""
    newest: Rows
    """By node: the newest row of a leaf."""
    older: Rows
    """By row: the next row of its leaf."""


@inlined
def _find_leaves(
    trees: Trees, tree: int, values: Floats, categorical: Flags, leaves: Ints, todo: Ints
) -> None:
    """Take each row from its node in `leaves` down to a leaf.

    All rows go down one level at a time, so that the CPU need not wait for one row's next node.
    """
    columns, thresholds, children = trees.columns[tree], trees.thresholds[tree], trees.children[tree]
    count = 0
    for row in range(len(values)):
        todo[np.uint64(count)] = row
        count += children[np.uint64(leaves[row])] != 0
    while count:
        remaining = 0
        for place in range(count):
            at = np.uint64(todo[place])
            node = np.uint64(leaves[at])
            column = np.uint64(columns[node])
            side = goes_right(values[at, column], thresholds[node], categorical[column])
            leaves[at] = child = np.uint64(children[node] + side)
            todo[np.uint64(remaining)] = at
            remaining += children[child] != 0
        count = remaining


@compiled
def add_rows(trees: Trees, first_tree: int, last_tree: int, examples: Examples, reached: Rows) -> None:
    """Put the latest rows into the leaves of these trees. `reached` has the node that each has got to."""
    start = len(examples.values) - len(reached)
    leaves, todo = np.empty(_ROWS_AT_ONCE, np.int64), np.empty(_ROWS_AT_ONCE, np.int64)
    for tree in range(first_tree, last_tree + 1):
        newest, older, thresholds = trees.newest[tree], trees.older[tree], trees.thresholds[tree]
        for first in range(start, len(examples.values), _ROWS_AT_ONCE):
            values = examples.values[first : first + _ROWS_AT_ONCE]
            for place in range(len(values)):
                leaves[place] = reached[first - start + place]
            _find_leaves(trees, tree, values, examples.categorical, leaves, todo)
            for row in range(first, first + len(values)):
                leaf = leaves[row - first]
                older[row] = NONE
                if examples.positions[row] > thresholds[leaf]:
                    older[row], newest[leaf] = newest[leaf], row


@compiled
def renumber_rows(trees: Trees, places: Ints) -> None:
    """Each row has moved to its place in `places`, or has left the memory if that is NONE."""
    first_kept = np.full(len(places) + 1, NONE, np.int16)  # the last entry serves the index NONE
    for tree in range(len(trees.seeds)):
        newest, older = trees.newest[tree], trees.older[tree]
        for row, place in enumerate(places):
            first_kept[row] = first_kept[older[row]]
            if place != NONE:
                older[place], first_kept[row] = first_kept[row], place
        for node in range(len(newest)):
            newest[node] = first_kept[newest[node]]


@kernel
def add_leaf_votes(
    votes: Votes,
    queries: Floats,
    held: Ints,
    trees: Trees,
    examples: Examples,
    weights: Floats,
    relevance: Floats,
    choices: Ints,
    few_enough: int,
    by_age: bool,
    scratch: Ints,
) -> None:
    """Each tree has one vote, which the query's leaf shares out by `weights` and then scales by `relevance`.

    A row votes for its entry in `choices`, unless it came after the query's first `held` rows. The votes are
    left unranked. `scratch` has three lines, each with room for the queries and for `MOST_VOTERS`.
    """
    leaves, todo, voters = scratch[0], scratch[1], scratch[2]
    for tree in range(len(trees.seeds)):
        for row in range(len(queries)):
            leaves[row] = 0
        _find_leaves(trees, tree, queries, examples.categorical, leaves, todo)
        newest, older = trees.newest[tree], trees.older[tree]
        for row in range(len(queries)):
            first = newest[leaves[row]]
            while first >= held[row]:
                first = older[np.uint64(first)]
            count, is_mixed = _newest_rows(first, older, examples.labels, voters)
            if is_mixed and count > few_enough:
                draw = trees.seeds[tree] << 32 ^ leaves[row] << 16
                count = _narrow(examples, queries[row], voters[:count], few_enough, by_age, -draw)
            _share_out(votes, row, voters[:count], weights, relevance, choices)


@inlined
def _share_out(
    votes: Votes, row: int, voters: Ints, weights: Floats, relevance: Floats, choices: Ints
) -> None:
    codes, sums, counts, totals = votes
    whole, place = 0.0, 0
    for voter in voters:
        whole += weights[np.uint64(voter)]
    while place < len(voters):
        choice, vote, slot = choices[np.uint64(voters[place])], 0.0, 0
        while place < len(voters) and choices[np.uint64(voters[place])] == choice:
            vote += weights[np.uint64(voters[place])] * relevance[np.uint64(voters[place])]
            place += 1
        while slot < counts[row] and codes[row, slot] != choice:
            slot += 1
        codes[row, slot], counts[row] = choice, max(counts[row], slot + 1)
        sums[row, slot] += vote / whole
        totals[row] += vote / whole


@inlined
def _newest_rows(row: int, older: Rows, labels: Ints, found: Ints) -> tuple[int, bool]:
    """Follow a leaf's chain from `row`. Returns how many rows it found, and whether they disagree."""
    count, is_mixed, label = 0, False, labels[row]
    while row != NONE and count < (MOST_VOTERS if is_mixed else _UNANIMOUS):
        found[count], count = row, count + 1
        is_mixed |= labels[np.uint64(row)] != label
        row = older[np.uint64(row)]
    return count, is_mixed


@inlined
def _narrow(examples: Examples, query: Floats, rows: Ints, few_enough: int, by_age: bool, draw: int) -> int:
    """Go on splitting a mixed leaf at random, and keep the query's side. Returns how many rows are left."""
    labels, count, failures = examples.labels, len(rows), 0
    while count > few_enough and failures < _MOST_FAILED_SPLITS:
        one, place = rows[int(uniform(draw) * count)], int(uniform(draw + 1) * count)
        while labels[rows[place]] == labels[one]:
            place = place + 1 if place + 1 < count else 0
        column, threshold = draw_split(examples, one, rows[place], by_age, draw + 2)
        draw, kept, is_mixed = draw + 256, 0, False
        if column == NONE:
            failures += 1
            continue
        if column == len(query):
            while examples.positions[rows[kept]] > threshold:
                kept += 1
        else:
            is_category = examples.categorical[column]
            side = goes_right(query[column], threshold, is_category)
            for place in range(count):
                rows[np.uint64(kept)] = row = np.uint64(rows[place])
                kept += goes_right(examples.values[row, column], threshold, is_category) == side
        count = kept
        for place in range(1, count):
            is_mixed |= labels[np.uint64(rows[place])] != labels[rows[0]]
        if not is_mixed:
            break
    return count
