"""An index of a long window, which is kept while the window slides. docs/search.md explains it.

It only narrows the window down to a batch's candidates, which `nearest` then ranks. So it decides how fast a
search is, and never what it finds.
"""

from typing import NamedTuple

import numpy as np

from driftknn.core.search import formulas
from driftknn.core.search.index_build import FARTHEST, ROW_BITS, fill_leaves, sort_segment
from driftknn.core.search.index_search import GAVE_UP, PROBE_FIELDS, find_candidates
from driftknn.core.search.simd import LANES
from driftknn.core.threads import thread_count
from driftknn.core.types import Floats, Ints

_SMALLEST_SEGMENT = 128
_SEGMENTS = 6
"""The largest segment is at most one part in so many of the window. That bounds the work of one step."""
_HEADROOM = 4
"""The index of a window that is still filling is planned for so many times its rows."""
_ROWS_PER_CANDIDATE = 8
"""A batch may have one candidate for so many rows of the window."""

# Costs are counted in full scans of the window for one query.
_SCANS_PER_TREE = 12
"""A search without the index costs a scan for each query, or else about so many to build its own tree."""
_SCANS_TO_INDEX = 48
"""What it costs to index all the window's rows as they come."""
_ROWS_PER_VISIT = 16
"""A visit to a node of the index costs as much as so many rows of a scan."""
_LONGEST_REST = 256

_POWERS = {formulas.EUCLIDEAN: 2.0, formulas.SQEUCLIDEAN: 2.0, formulas.MINKOWSKI_1_5: 1.5}


class Measure(NamedTuple):
    """How far a query is from a row of the window."""

    formula: int
    p: float
    columns: Floats
    """How to fill, scale and weight each column: see index_build.py. The queries have been filled."""
    fills: bool = False
    """Whether the window has a missing cell."""
    slack: float = 2.0**-900
    """The error of a distance before its root, beside that which is proportional to it."""


def most_bytes(rows: int, columns: int) -> int:
    """The memory of an index of so many rows, with the lists of candidates."""
    slots = rows + 2 * rows // _SEGMENTS
    boxes = slots // (LANES * (LANES - 1)) + 6
    return slots * (4 * columns + 8) + boxes * LANES * (12 * columns + 9) + 16 * _room(rows) + 16_384


def _room(rows: int) -> int:
    return rows // _ROWS_PER_CANDIDATE + 2 * _SMALLEST_SEGMENT


def _scans(queries: int) -> float:
    """The least time that a search takes without the index."""
    return 1 if queries == 1 else max(min(queries, _SCANS_PER_TREE) / thread_count(), 1)


class WindowIndex:
    """Rows are given by their positions in the order of learning, and a position's row never changes."""

    def __init__(self) -> None:
        self._tree: _Tree | None = None
        self._searched_at = self._pace = 0
        """The window's end at the latest search, and about how many rows come between two searches."""
        self._rest = self._next_rest = 0
        """How many searches go without the index after it has failed, now and at the next failure."""

    def pays(self, queries: int, k: int, rows: int, end: int) -> bool:
        """Whether to use the index for this search. Ask once for each, since it learns their pace."""
        self._pace, self._searched_at = max(min(end - self._searched_at, rows), self._pace // 2), end
        if self._rest:
            self._rest -= 1
            return False
        has_room = 2 * _ROWS_PER_CANDIDATE * queries * k <= rows
        return has_room and self._pace * _SCANS_TO_INDEX <= rows * _scans(queries) / 2

    def candidates(
        self,
        measure: Measure,
        queries: Floats,
        k: int,
        values: Floats,
        end: int,
        capacity: int,
        leaving: int = 0,
    ) -> Ints | None:
        """In order, rows of `values` among which are each query's k nearest, with all that tie with them.

        The first rows, so many as are `leaving`, are left out. Returns None if the index is of no use for
        these queries. Every call must have the same formula.
        """
        tree, rows, n = self._tree, len(values), len(queries)
        if tree is None or rows > tree.capacity or k != tree.k:
            planned = min(_HEADROOM * rows, max(capacity, rows))
            tree = self._tree = _Tree(planned, k, values, measure.formula == formulas.CANBERRA)
        if end - tree.end >= _SMALLEST_SEGMENT:
            tree.extend(measure.columns, values, end)
        scans = _scans(n) - self._pace * _SCANS_TO_INDEX / rows
        found = tree.candidates(
            measure,
            queries,
            values[leaving:],
            end - rows + leaving,
            int(scans * rows) // (_ROWS_PER_VISIT * n),
        )
        if found is None:
            self._rest, self._next_rest = self._next_rest, min(2 * self._next_rest + 1, _LONGEST_REST)
        else:
            self._next_rest //= 2
        return found + leaving if leaving and found is not None else found


class _Tree:
    """A ring of float32 rows, cut into leaves of 32, below a tree of bounding boxes with 32 children a node.

    A segment of positions has the slots of those numbers, modulo the ring's length. Within it the rows are
    sorted as in a k-d tree, which makes the boxes tight.
    """

    def __init__(self, capacity: int, k: int, values: Floats, is_canberra: bool) -> None:
        self.capacity, self.k, self._is_canberra, d = capacity, k, is_canberra, values.shape[1]
        self.end = 0
        """The rows before this position are indexed."""
        medians = np.sort(np.nan_to_num(values[-_SMALLEST_SEGMENT:]), axis=0)[_SMALLEST_SEGMENT // 2]
        self._origins = np.zeros(d) if is_canberra else medians.copy()
        """Rows are held less these, so that float32 tells values apart that are far from zero."""
        self._segment = 1 << min((capacity // _SEGMENTS).bit_length() - 1, ROW_BITS)
        # The oldest segment keeps its slots until the last of its rows has left.
        self._positions = np.full((-(-capacity // self._segment) + 1) * self._segment, -1)
        self._leaves = np.zeros((len(self._positions) // LANES, d, 1, LANES), np.float32)
        sizes = [len(self._leaves)]
        while sizes[0] > 1:
            sizes.insert(0, -(-sizes[0] // LANES))
        self._levels: list[int] = np.cumsum([0, *sizes[:-1]]).tolist()
        """The first node of each level, from the root to the leaves."""
        self._boxes = np.full((self._levels[-1], d, 3, LANES), -FARTHEST, np.float32)
        self._latest = np.full((self._levels[-1], LANES), -1)
        """By node and child: its box, and the latest position within it."""
        self._first_child = np.concatenate(
            [below + LANES * np.arange(size) for below, size in zip(self._levels[1:], sizes, strict=False)]
        )
        stack, room = LANES * len(sizes), _room(capacity)
        self._found = np.empty(room, np.int64)
        self._scratch = (
            np.empty((d, PROBE_FIELDS), np.float32),
            np.empty(LANES, np.float32),
            np.empty(stack, np.int64),
            np.empty(stack),
            np.empty(k),
            self._found,
            np.empty(room),
        )

    def extend(self, columns: Floats, values: Floats, end: int) -> None:
        """Index the new rows. Segments merge as the digits of a binary counter carry."""
        start, stop = end - len(values), end - end % _SMALLEST_SEGMENT
        first, self.end = max(self.end, start), stop
        while stop > first:
            size = min(stop & -stop, self._segment)
            stop -= size
            rows, cells = np.arange(stop - start, stop - start + size), np.empty(size)
            sort_segment(values, columns, self._is_canberra, rows, cells, cells.view(np.int64))
            self._store(values, rows, start + rows, stop % len(self._positions))

    def _store(self, values: Floats, rows: Ints, positions: Ints, slot: int) -> None:
        self._positions[slot : slot + len(rows)] = positions
        first, count = slot // LANES, len(rows) // LANES
        boxes = np.empty((count, values.shape[1], 3), np.float32)
        fill_leaves(values, self._origins, rows, self._leaves[first : first + count], boxes)
        latest = positions.reshape(count, LANES).max(axis=1)
        for level in self._levels[-2::-1]:
            parents, lanes = np.divmod(np.arange(first, first + len(boxes)), LANES)
            self._boxes[level + parents, :, :, lanes], self._latest[level + parents, lanes] = boxes, latest
            first, changed = parents.item(0), slice(level + parents.item(0), level + parents.item(-1) + 1)
            boxes, latest = self._boxes[changed].max(axis=3), self._latest[changed].max(axis=1)

    def candidates(
        self, measure: Measure, queries: Floats, values: Floats, start: int, most_visits: int
    ) -> Ints | None:
        formula, p, columns, fills, slack = measure
        p = p if formula == formulas.MINKOWSKI else _POWERS.get(formula, 1.0)
        tree = self._origins, self._positions, self._leaves, self._boxes, self._latest, self._first_child
        count = find_candidates(
            formula,
            p,
            columns,
            fills,
            slack,
            queries,
            values,
            start,
            self.end - start,
            most_visits,
            tree,
            self._scratch,
        )
        if count == GAVE_UP:
            return None
        found = self._found[:count]
        found.sort()
        return found if len(queries) == 1 else found[np.diff(found, prepend=-1) > 0]
