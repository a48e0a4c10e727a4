"""What each thread of a search runs: `filtered_search`, or `full_scan` where the filter would not pay."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache

import numpy as np

from driftknn.core.jit import inlined, kernel
from driftknn.core.search import build, task_counters
from driftknn.core.search.arena import Bytes, allocate, arena_at, bytes_needed
from driftknn.core.search.column_stats import in_chunks
from driftknn.core.search.conversion_plan import EXTRA_COLUMNS, planned_width, read_plan
from driftknn.core.search.convert import convert_rows
from driftknn.core.search.exact import Job, RankBuffers, rank
from driftknn.core.search.extended_range import rank_out_of_range
from driftknn.core.search.formulas import EUCLIDEAN, MINKOWSKI, POW_COST, Distance
from driftknn.core.search.kd_tree import tree_in
from driftknn.core.search.simd import TILE
from driftknn.core.search.traversal import GROUP_SIZE, find_candidates, max_candidates, new_thread_memory
from driftknn.core.threads import Task, ThreadPool
from driftknn.core.types import Ints

_MIN_GROUP_SIZE = 8
_TERMS_PER_CALL = 2**29
_MAX_HELPERS = os.cpu_count() or 1
_NO_CANDIDATES = np.zeros(GROUP_SIZE + 1, np.int64), np.empty(0, np.int32), np.zeros(GROUP_SIZE, np.bool_)
_SURPLUS = build.STAGES + 1
"""After the counters of the build and of the queries, one counts the candidates beyond the usual number."""
_pool = ThreadPool("driftknn-search")
_skipping = ContextVar("skipping", default=False)

# Why a kernel returned. After the last three, it is called again and carries on.
_ALL_ANSWERED = 0
_ALL_TAKEN = 1  # no query is left to take, but another thread is still answering some
_STALLED = 2  # another thread is slow to finish its part of the tree
_PAUSED = 3  # so that Python can handle signals
_OUT_OF_RANGE = 4  # some queries need more range than float64 has
_Outcome = tuple[int, int, int]
"""One of the reasons above, then the start and stop of the queries that it concerns."""


@contextmanager
def skip_searches() -> Iterator[None]:
    """For a rehearsal: on this thread, a search runs no kernel and gives the window's first rows."""
    token = _skipping.set(True)
    try:
        yield
    finally:
        _skipping.reset(token)


def _skip(job: Job) -> None:
    job.indices[:], job.distances[:] = np.arange(job.indices.shape[1]), 1.0


def ready_filter() -> None:
    """Compile the kernels of `filtered_search`, or load them from the disk cache."""
    rows, order = np.arange(4.0).reshape(4, 1), np.arange(4, dtype=np.int32)
    distance = Distance(EUCLIDEAN, 2.0, np.array([[1.0], [0.0]]), False)
    filtered_search(Job(distance, rows, rows, order, np.empty((4, 1), np.int64), np.empty((4, 1))), 1)


def full_scan(job: Job, threads: int) -> None:
    """Measure the distance from every query to every row."""
    if _skipping.get():
        return _skip(job)
    progress = task_counters.new(1)[0]

    def work() -> bool:
        buffers = RankBuffers(*_NO_CANDIDATES, np.empty(2 * (len(job.window) + TILE)))
        return _call_until_done(lambda: _scan_kernel(job, progress, threads, buffers), job, buffers)

    return run_on_threads(work, threads, progress)


def filtered_search(job: Job, threads: int) -> None:
    """Build a k-d tree of the window in float32, then measure only the rows that it cannot rule out."""
    if _skipping.get():
        return _skip(job)
    (n, k), (m, d) = job.indices.shape, job.window.shape
    categories = int(np.count_nonzero(job.distance.columns[1])) if job.distance.has_categories else 0
    shared_bytes, thread_bytes, candidates = _remembered_sizes(n, m, d, k, categories)
    shared = np.empty(shared_bytes, np.uint8)

    def attempt(coarse: bool) -> bool:
        """Return False if the plan was too coarse."""
        counters = task_counters.new(_SURPLUS + 1)

        def work() -> bool:
            own, starts = np.empty(thread_bytes, np.uint8), np.zeros(GROUP_SIZE + 1, np.int64)
            in_order = np.zeros(GROUP_SIZE, np.bool_)
            buffers = RankBuffers(starts, np.empty(candidates, np.int32), in_order, np.empty(2 * (m + TILE)))
            return _call_until_done(
                lambda: _filter_kernel(job, categories, coarse, counters, threads, shared, own, buffers),
                job,
                buffers,
            )

        run_on_threads(work, threads, counters[build.STAGES])
        return not task_counters.was_cancelled(counters[build.STAGES])

    # An abandoned attempt never has every query answered, so it waits for all of its threads.
    if not attempt(True):
        attempt(False)
    return None


def run_on_threads(work: Callable[[], bool], threads: int, progress: Ints) -> None:
    """Call `work` on this thread and on up to `threads - 1` helpers. Any one call must be able to do it all.

    `work` takes its queries from the task counters `progress`. It returns True if it saw all of them
    answered, and this thread then need not sleep until the helpers have returned.
    """
    if threads == 1:
        work()
        return
    helpers = min(threads - 1, _MAX_HELPERS)
    tasks: list[Task] = []
    try:
        with suppress(RuntimeError):  # the system can start no more threads, so the search does with fewer
            while len(tasks) < helpers:
                tasks.append(_pool.submit(work, max_threads=helpers))
        done = work()
    except BaseException:  # such as Ctrl-C, which must stop the helpers too
        task_counters.cancel(progress)
        raise
    for task in tasks:
        if not task.claim():  # claiming a task that no helper has begun cancels it
            task.wait(0 if done else None)


def _call_until_done(call_kernel: Callable[[], _Outcome], job: Job, buffers: RankBuffers) -> bool:
    """Return whether every query was answered, as opposed to taken by a thread that is still at work."""
    while True:
        reason, start, stop = call_kernel()
        if reason <= _ALL_TAKEN:
            return reason == _ALL_ANSWERED
        if reason == _STALLED and hasattr(os, "sched_yield"):
            os.sched_yield()  # the slow thread may be waiting for this CPU
        elif reason == _OUT_OF_RANGE:
            # Called from Python, so that this kernel is compiled only for data that needs it. These queries
            # are never counted as answered, so the search ends by waiting for each of its threads.
            d, k = job.window.shape[1], job.indices.shape[1]
            scratch = np.empty((2, d)), np.empty(d, np.int64), np.empty(k, np.int64)
            rank_out_of_range(job, start, stop, buffers, scratch)


@kernel
def _memory_sizes(n: int, m: int, d: int, k: int, categories: int) -> tuple[int, int, int]:
    """The bytes of shared memory, the bytes for each thread, and the most candidates of a query group."""
    shared, own = arena_at(0), arena_at(0)
    build.new_shared_memory(shared, n, m, d, categories)
    candidates = max_candidates(new_thread_memory(own, m, d + EXTRA_COLUMNS, k))
    return bytes_needed(shared), bytes_needed(own), candidates


_remembered_sizes = lru_cache(maxsize=64)(_memory_sizes)


@inlined
def _groups_per_call(job: Job) -> int:
    """Python handles a signal only between calls, so a kernel returns after this many query groups."""
    m, d = job.window.shape
    cost = POW_COST if job.distance.formula == MINKOWSKI else 1
    return int(_TERMS_PER_CALL // (GROUP_SIZE * m * (d + 4) * cost)) + 1


@inlined
def _final_outcome(job: Job, progress: Ints) -> _Outcome:
    return _ALL_ANSWERED if task_counters.spin_until_done(progress, len(job.queries)) else _ALL_TAKEN, 0, 0


@inlined
def _was_too_coarse(job: Job, starts: Ints, queries: int, surplus: Ints) -> bool:
    """Whether a coarse plan has left so many candidates that it is quicker to start again with a fine one.

    That happens if rows form tight clusters, which the plan's sample may not have shown.
    """
    (n, k), m, total = job.indices.shape, len(job.window), 0
    for q in range(queries):
        count = starts[q + 1] - starts[q]
        total += count if count else m  # the filter gave up on this query
    usual = 2 * k + 6 + (m >> 9)
    total -= queries * usual
    return bool(4 * (task_counters.mark_done(surplus, total) + total) > n * usual)


@kernel
def _scan_kernel(job: Job, progress: Ints, threads: int, buffers: RankBuffers) -> _Outcome:
    for _ in range(_groups_per_call(job)):
        start, stop = task_counters.take_range(progress, len(job.queries), threads, 1, GROUP_SIZE)
        if start == stop:
            return _final_outcome(job, progress)
        if not rank(job, start, stop, buffers):
            return _OUT_OF_RANGE, start, stop
        task_counters.mark_done(progress, stop - start)
    return _PAUSED, 0, 0


@kernel
def _filter_kernel(
    job: Job,
    categories: int,
    coarse: bool,
    counters: Ints,
    threads: int,
    common: Bytes,
    own: Bytes,
    buffers: RankBuffers,
) -> _Outcome:
    distance, queries, window = job.distance, job.queries, job.window
    (n, k), (m, d), progress = job.indices.shape, window.shape, counters[build.STAGES]
    shared = build.new_shared_memory(arena_at(common.ctypes.data), n, m, d, categories)
    memory = new_thread_memory(arena_at(own.ctypes.data), m, d + EXTRA_COLUMNS, k)
    if not build.build_tree(distance, queries, window, shared, counters, memory.row, coarse):
        return _STALLED, 0, 0
    width, use_boxes = planned_width(shared.plan), True
    approx, conversion = read_plan(distance, shared.stats, shared.plan)
    tree = tree_in(shared.tree, width)[1]
    for _ in range(_groups_per_call(job)):
        start, stop = task_counters.take_range(progress, n, threads, _MIN_GROUP_SIZE, GROUP_SIZE)
        if start == stop:
            return _final_outcome(job, progress)
        if width:  # otherwise the rows cannot be converted, and `rank` measures all of them
            shape = stop - start, in_chunks(width)
            group = allocate(arena_at(memory.queries.ctypes.data), shape, np.float32)
            convert_rows(conversion, queries[start:stop], start, group)
            use_boxes = find_candidates(
                approx, tree, group, memory, use_boxes or not approx.is_packed, buffers
            )
            is_coarse = approx.is_packed or approx.left_out > 0
            if is_coarse and _was_too_coarse(job, buffers.starts, stop - start, counters[_SURPLUS]):
                task_counters.abandon(progress)
                return _ALL_TAKEN, 0, 0
        if not rank(job, start, stop, buffers):
            return _OUT_OF_RANGE, start, stop
        task_counters.mark_done(progress, stop - start)
    return _PAUSED, 0, 0
