"""What each thread of a search runs: with the filter, `sift`, and without it, `scan`."""

from typing import NamedTuple

import numpy as np

from driftknn.core.search.arena import Memory, arena_at, bytes_needed
from driftknn.core.search.board import completes, new_board, report, take_rows, withdraw
from driftknn.core.search.convert import convert
from driftknn.core.search.exact import Distance, rank
from driftknn.core.search.extremes import rank_extremes
from driftknn.core.search.kernel import MINKOWSKI, POW_TERMS, Rows, inlined, kernel
from driftknn.core.search.lanes import TILE
from driftknn.core.search.prepare import STAGES, new_site, prepare
from driftknn.core.search.shortlist import TEAM, most_listed, new_desk, shortlist
from driftknn.core.search.sketch import SPARE, recipe, width_of
from driftknn.core.search.threads import give_way, together
from driftknn.core.search.tree import tree_on
from driftknn.core.types import Floats, Ints

_SMALLEST_TEAM = 8
_TERMS_A_CALL = 2**29

# Why a kernel returned. After the last three, the next call carries on.
_ALL_ANSWERED = 0
_ALL_TAKEN = 1  # but another thread still has some queries in hand
_UNSKETCHED = 2  # float32 can say nothing of these rows
_STALLED = 3  # another thread is slow to end a stage
_PAUSED = 4
_OUT_OF_RANGE = 5
_Outcome = tuple[int, int, int]
"""The reason, then the bounds of the queries that it concerns."""


class Job(NamedTuple):
    """`everyone` lists the window's rows. The answers go into `found` and `distances`."""

    distance: Distance
    queries: Floats
    window: Floats
    everyone: Rows
    found: Ints
    distances: Floats


class _Tray(NamedTuple):
    """What a thread gives `rank`: its team's shortlists, if any, and room for sums."""

    starts: Ints
    listed: Rows
    sums: Floats


def _new_tray(m: int, team: int = 0, listed: int = 0) -> _Tray:
    return _Tray(np.empty(team and team + 1, np.int64), np.empty(listed, np.int32), np.empty(2 * (m + TILE)))


def scan(job: Job, threads: int) -> None:
    """Measure every row."""
    stage = new_board(1)[0]
    together(lambda: _scan_all(job, stage, threads), threads, lambda: withdraw(stage))


def sift(job: Job, threads: int) -> None:
    """Sketch and arrange the window, then measure the rows that pass the filter."""
    (n, k), (m, d) = job.found.shape, job.window.shape
    categories = int(np.count_nonzero(job.distance.columns[1])) if job.distance.mixed else 0
    site_bytes, desk_bytes, listed = _sizes(n, m, d, k, categories)
    board, site = new_board(STAGES + 1), np.empty(site_bytes, np.uint8)

    def work() -> bool:
        desk, tray = np.empty(desk_bytes, np.uint8), _new_tray(m, TEAM, listed)
        while True:
            reason, a, b = _sift(job, categories, board, threads, site, desk, tray)
            if reason <= _ALL_TAKEN:
                return reason == _ALL_ANSWERED
            if reason == _UNSKETCHED:
                return _scan_all(job, board[STAGES], threads)
            if reason == _STALLED:
                give_way()
            elif reason == _OUT_OF_RANGE:
                _rescue(job, slice(a, b), tray)

    together(work, threads, lambda: withdraw(board[STAGES]))


def _scan_all(job: Job, stage: Ints, threads: int) -> bool:
    tray = _new_tray(len(job.window))
    while True:
        reason, a, b = _scan(job, stage, threads, tray)
        if reason <= _ALL_TAKEN:
            return reason == _ALL_ANSWERED
        if reason == _OUT_OF_RANGE:
            _rescue(job, slice(a, b), tray)


def _rescue(job: Job, part: slice, tray: _Tray) -> None:
    """From Python, so that its kernel is compiled only for data that needs it.

    These queries are never reported as answered, so the search ends by waiting for each of its threads.
    """
    distance, queries, window, everyone, found, distances = job
    (starts, listed, sums), d, k = tray, window.shape[1], found.shape[1]
    rank_extremes(
        *(distance, queries[part], window, starts, listed, everyone, sums, found[part], distances[part]),
        *(np.empty((2, d)), np.empty(d, np.int64), np.empty(k, np.int64)),
    )


@kernel
def _sizes(n: int, m: int, d: int, k: int, categories: int) -> tuple[int, int, int]:
    """The bytes of the site and of a desk, and the length of a team's shortlists."""
    site, desk = arena_at(0), arena_at(0)
    new_site(site, n, m, d, categories)
    listed = most_listed(new_desk(desk, m, d + SPARE, k))
    return bytes_needed(site), bytes_needed(desk), listed


@inlined
def _teams_a_call(job: Job) -> int:
    """Python sees a signal only between calls, so a kernel returns after so many teams, at least one."""
    m, d = job.window.shape
    dearness = POW_TERMS if job.distance.formula == MINKOWSKI else 1
    return int(_TERMS_A_CALL // (TEAM * m * (d + 4) * dearness)) + 1


@inlined
def _answer(job: Job, a: int, b: int, tray: _Tray, stage: Ints) -> bool:
    distance, queries, window, everyone, found, distances = job
    starts, listed, sums = tray
    if not rank(distance, queries[a:b], window, starts, listed, everyone, sums, found[a:b], distances[a:b]):
        return False
    report(stage, b - a)
    return True


@inlined
def _end(job: Job, stage: Ints) -> _Outcome:
    return _ALL_ANSWERED if completes(stage, len(job.queries)) else _ALL_TAKEN, 0, 0


@kernel
def _scan(job: Job, stage: Ints, threads: int, tray: _Tray) -> _Outcome:
    for _ in range(_teams_a_call(job)):
        a, b = take_rows(stage, len(job.queries), threads, 1, TEAM)
        if a == b:
            return _end(job, stage)
        if not _answer(job, a, b, tray, stage):
            return _OUT_OF_RANGE, a, b
    return _PAUSED, 0, 0


@kernel
def _sift(
    job: Job, categories: int, board: Ints, threads: int, shared: Memory, own: Memory, tray: _Tray
) -> _Outcome:
    distance, queries, window = job.distance, job.queries, job.window
    (n, k), (m, d), stage = job.found.shape, window.shape, board[STAGES]
    site = new_site(arena_at(shared.ctypes.data), n, m, d, categories)
    desk = new_desk(arena_at(own.ctypes.data), m, d + SPARE, k)
    if not prepare(distance, queries, window, site, board, desk.line):
        return _STALLED, 0, 0
    width = width_of(site.plan)
    if not width:
        return _UNSKETCHED, 0, 0
    gauge, sketch = recipe(distance, site.survey, site.plan)
    tree, team = tree_on(site.plot, width)[1], desk.queries[: TEAM * width].reshape(TEAM, width)
    for _ in range(_teams_a_call(job)):
        a, b = take_rows(stage, n, threads, _SMALLEST_TEAM, TEAM)
        if a == b:
            return _end(job, stage)
        convert(sketch, queries[a:b], a, desk.line, team)
        shortlist(gauge, tree, team[: b - a], desk, tray.starts, tray.listed)
        if not _answer(job, a, b, tray, stage):
            return _OUT_OF_RANGE, a, b
    return _PAUSED, 0, 0
