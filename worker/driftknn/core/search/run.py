"""What each thread of a search runs: with the filter, `sift`, and without it, `scan`."""

import time
from typing import NamedTuple

import numpy as np

from driftknn.core.search.board import completes, new_board, report, take, take_rows
from driftknn.core.search.convert import Sketch, convert
from driftknn.core.search.exact import Distance, rank
from driftknn.core.search.extremes import rank_extremes
from driftknn.core.search.kernel import Rows, Singles, kernel
from driftknn.core.search.lanes import TILE
from driftknn.core.search.shortlist import TEAM, Desk, new_desk, shortlist
from driftknn.core.search.sketch import Gauge
from driftknn.core.search.threads import together
from driftknn.core.search.tree import Tree, bare_tree, enclose, grow, levels
from driftknn.core.types import Floats, Ints

_SMALLEST_TEAM, _ROWS_A_TASK, _COLUMNS_A_TASK = 8, 128, 8
_STALLED = -1
_WHOLE_WINDOW = np.empty(0, np.int64), np.empty(0, np.int32)


class Job(NamedTuple):
    """`everyone` lists the window's rows. The answers go into `found` and `distances`."""

    distance: Distance
    queries: Floats
    window: Floats
    everyone: Rows
    found: Ints
    distances: Floats


def scan(job: Job, threads: int) -> None:
    """Measure every row."""
    board = new_board(1)

    def work() -> None:
        sums = _room_for_sums(job)
        while (unsafe := _scan(job, board[0], threads, sums))[1]:
            _rescue(job, slice(*unsafe), _WHOLE_WINDOW, sums)

    together(work, threads)


def sift(job: Job, gauge: Gauge, sketch: Sketch, threads: int) -> None:
    """Sketch and arrange the window, then measure the rows that pass the filter."""
    (m, d), width = job.window.shape, len(gauge.weights)
    rows, tree, board = np.empty((m, width), np.float32), bare_tree(m, width), new_board(levels(m) + 3)
    shared = job, gauge, sketch, rows, np.empty(m, np.int64), tree, board, threads

    def work() -> None:
        desk, sums = new_desk(tree, job.found.shape[1]), _room_for_sums(job)
        line = np.empty(max(d, width), np.float32)
        while (unsafe := _sift(*shared, desk, line, sums))[1]:
            if unsafe[1] == _STALLED:
                time.sleep(0.0001)
            else:
                _rescue(job, slice(*unsafe), (desk.starts, desk.listed), sums)

    together(work, threads)


def _room_for_sums(job: Job) -> Floats:
    return np.empty(2 * (len(job.window) + TILE))


def _rescue(job: Job, part: slice, lists: tuple[Ints, Rows], sums: Floats) -> None:
    """From Python, so that its kernel is compiled only for data that needs it."""
    distance, queries, window, everyone, found, distances = job
    d, k = window.shape[1], found.shape[1]
    rank_extremes(
        *(distance, queries[part], window, *lists, everyone, sums, found[part], distances[part]),
        *(np.empty((2, d)), np.empty(d, np.int64), np.empty(k, np.int64)),
    )


@kernel
def _scan(job: Job, stage: Ints, threads: int, sums: Floats) -> tuple[int, int]:
    """Returns (0, 0) once no query is left, or sooner the bounds of a run that needs rescuing."""
    distance, queries, window, everyone, found, distances = job
    starts, listed = stage[:0], everyone[:0]  # no shortlists
    while True:
        a, b = take_rows(stage, len(queries), threads, 1, TEAM)
        if a == b:
            return 0, 0
        if not rank(
            distance, queries[a:b], window, starts, listed, everyone, sums, found[a:b], distances[a:b]
        ):
            return a, b


@kernel
def _sift(
    job: Job,
    gauge: Gauge,
    sketch: Sketch,
    rows: Singles,
    keys: Ints,
    tree: Tree,
    board: Ints,
    threads: int,
    desk: Desk,
    line: Singles,
    sums: Floats,
) -> tuple[int, int]:
    """As `_scan`, or (0, _STALLED) if another thread is slow to end a stage. The next call carries on."""
    distance, queries, window, everyone, found, distances = job
    (m, width), n, last = rows.shape, len(queries), len(board) - 2
    # The stages before the filter: the sketch, each level of the tree, and the boxes.
    for step in range(last + 1):
        stage = board[step]
        tasks = -(-m // _ROWS_A_TASK) if step == 0 else 1 << step - 1
        if step == last:
            tasks = -(-width // _COLUMNS_A_TASK)
        task = take(stage)
        while task < tasks:
            if step == 0:
                a, b = task * _ROWS_A_TASK, (task + 1) * _ROWS_A_TASK
                convert(sketch, window[a:b], n + a, line, rows[a:b])
            elif step < last:
                grow(gauge, rows, tree, step - 1, task, keys, line[:width])
            else:
                enclose(tree, task * _COLUMNS_A_TASK, min((task + 1) * _COLUMNS_A_TASK, width))
            report(stage)
            task = take(stage)
        if not completes(stage, tasks):
            return 0, _STALLED
    while True:
        a, b = take_rows(board[-1], n, threads, _SMALLEST_TEAM, TEAM)
        if a == b:
            return 0, 0
        convert(sketch, queries[a:b], a, line, desk.team.queries)
        shortlist(gauge, tree, desk, b - a)
        starts, listed = desk.starts, desk.listed
        if not rank(
            distance, queries[a:b], window, starts, listed, everyone, sums, found[a:b], distances[a:b]
        ):
            return a, b
