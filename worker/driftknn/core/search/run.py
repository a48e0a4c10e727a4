"""What each thread of a search runs: with the filter, `sift`, and without it, `scan`."""

from typing import NamedTuple

import numpy as np

from driftknn.core.search.board import completes, new_board, report, take, take_rows, withdraw
from driftknn.core.search.convert import convert
from driftknn.core.search.exact import Distance, rank
from driftknn.core.search.extremes import rank_extremes
from driftknn.core.search.kernel import MINKOWSKI, POW_TERMS, Rows, Singles, inlined, kernel
from driftknn.core.search.lanes import TILE
from driftknn.core.search.shortlist import TEAM, Desk, new_desk, shortlist
from driftknn.core.search.sketch import SPARE, Draft, draft, new_draft, recipe
from driftknn.core.search.survey import PARTS, Survey, new_survey, survey_part
from driftknn.core.search.threads import give_way, together
from driftknn.core.search.tree import LEVELS, Plot, enclose, grow, new_plot, tree_on
from driftknn.core.types import Floats, Ints

# The stages. From the root on, each level of the tree is one.
_SURVEY, _DRAFT, _CONVERT, _ROOT = range(4)
_BOXES, _QUERIES = _ROOT + LEVELS, _ROOT + LEVELS + 1
_SMALLEST_TEAM, _ROWS_A_TASK, _COLUMNS_A_TASK = 8, 128, 8
_TERMS_A_CALL = 2**29
_PAUSED, _STALLED, _UNSKETCHED = -1, -2, -3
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
    stage = new_board(1)[0]
    together(lambda: _scan_all(job, stage, threads), threads, lambda: withdraw(stage))


def sift(job: Job, threads: int) -> None:
    """Sketch and arrange the window, then measure the rows that pass the filter."""
    (n, k), (m, d) = job.found.shape, job.window.shape
    board = new_board(_QUERIES + 1)
    shared = (
        job,
        new_survey(n, m, d),
        new_draft(job.distance, n, m, d),
        new_plot(m, d + SPARE),
        board,
        threads,
    )

    def work() -> None:
        desk, line, sums = new_desk(m, d + SPARE, k), np.empty(d + SPARE, np.float32), _room_for_sums(job)
        while (outcome := _sift(*shared, desk, line, sums))[1]:
            if outcome[1] == _STALLED:
                give_way()
            elif outcome[1] == _UNSKETCHED:
                return _scan_all(job, board[_QUERIES], threads)
            elif outcome[1] != _PAUSED:
                _rescue(job, slice(*outcome), (desk.starts, desk.listed), sums)
        return None

    together(work, threads, lambda: withdraw(board[_QUERIES]))


def _room_for_sums(job: Job) -> Floats:
    return np.empty(2 * (len(job.window) + TILE))


def _scan_all(job: Job, stage: Ints, threads: int) -> None:
    sums = _room_for_sums(job)
    while (outcome := _scan(job, stage, threads, sums))[1]:
        if outcome[1] != _PAUSED:
            _rescue(job, slice(*outcome), _WHOLE_WINDOW, sums)


def _rescue(job: Job, part: slice, lists: tuple[Ints, Rows], sums: Floats) -> None:
    """From Python, so that its kernel is compiled only for data that needs it."""
    distance, queries, window, everyone, found, distances = job
    d, k = window.shape[1], found.shape[1]
    rank_extremes(
        *(distance, queries[part], window, *lists, everyone, sums, found[part], distances[part]),
        *(np.empty((2, d)), np.empty(d, np.int64), np.empty(k, np.int64)),
    )


@inlined
def _teams_a_call(job: Job) -> int:
    """Python sees a signal only between calls, so a kernel returns after so many teams, at least one."""
    m, d = job.window.shape
    dearness = POW_TERMS if job.distance.formula == MINKOWSKI else 1
    return int(_TERMS_A_CALL // (TEAM * m * (d + 4) * dearness)) + 1


@kernel
def _scan(job: Job, stage: Ints, threads: int, sums: Floats) -> tuple[int, int]:
    """Returns (0, 0) once no query is left, or sooner (0, _PAUSED) or the bounds of a run to rescue."""
    distance, queries, window, everyone, found, distances = job
    starts, listed = stage[:0], everyone[:0]  # no shortlists
    for _ in range(_teams_a_call(job)):
        a, b = take_rows(stage, len(queries), threads, 1, TEAM)
        if a == b:
            return 0, 0
        if not rank(
            distance, queries[a:b], window, starts, listed, everyone, sums, found[a:b], distances[a:b]
        ):
            return a, b
    return 0, _PAUSED


@kernel
def _sift(
    job: Job,
    survey: Survey,
    plan: Draft,
    plot: Plot,
    board: Ints,
    threads: int,
    desk: Desk,
    line: Singles,
    sums: Floats,
) -> tuple[int, int]:
    """As `_scan`, or (0, _UNSKETCHED), or (0, _STALLED) if another thread is slow to end a stage.

    The next call carries on.
    """
    distance, queries, window, everyone, found, distances = job
    n, m = len(queries), len(window)
    for step in (_SURVEY, _DRAFT):
        tasks, task = PARTS if step == _SURVEY else 1, take(board[step])
        while task < tasks:
            if step == _SURVEY:
                survey_part(distance, queries, window, survey, task)
            else:
                draft(distance, queries, window, survey, plan)
            task = report(board[step])
        if not completes(board[step], tasks):
            return 0, _STALLED

    gauge, sketch = recipe(distance, survey, plan)
    width = len(gauge.weights)
    if not width:
        return 0, _UNSKETCHED
    rows, tree = tree_on(plot, width)
    for step in range(_CONVERT, _BOXES + 1):
        tasks = -(-m // _ROWS_A_TASK) if step == _CONVERT else 1 << step - _ROOT
        tasks, task = -(-width // _COLUMNS_A_TASK) if step == _BOXES else tasks, take(board[step])
        while task < tasks:
            if step == _CONVERT:
                a, b = task * _ROWS_A_TASK, (task + 1) * _ROWS_A_TASK
                convert(sketch, window[a:b], n + a, line, rows[a:b])
            elif step < _BOXES:
                grow(gauge, rows, tree, step - _ROOT, task, plot.keys, line[:width])
            else:
                enclose(tree, task * _COLUMNS_A_TASK, min((task + 1) * _COLUMNS_A_TASK, width))
            task = report(board[step])
        if not completes(board[step], tasks):
            return 0, _STALLED

    team, starts, listed = desk.queries[: TEAM * width].reshape(TEAM, width), desk.starts, desk.listed
    for _ in range(_teams_a_call(job)):
        a, b = take_rows(board[_QUERIES], n, threads, _SMALLEST_TEAM, TEAM)
        if a == b:
            return 0, 0
        convert(sketch, queries[a:b], a, line, team)
        shortlist(gauge, tree, team[: b - a], desk)
        if not rank(
            distance, queries[a:b], window, starts, listed, everyone, sums, found[a:b], distances[a:b]
        ):
            return a, b
    return 0, _PAUSED
