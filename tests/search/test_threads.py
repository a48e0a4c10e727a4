"""Threads change how fast a search is, and nothing else."""

import itertools
import multiprocessing
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from driftknn.core.search import nearest, run, set_threads, task_counters
from driftknn.core.threads import ThreadPool
from tests.search.cases import choose, scipy_distances, split

QUERIES, WINDOW = split(np.random.default_rng(0).integers(0, 4, (2001, 30)).astype(float), 1000)


@pytest.fixture(scope="module")
def expected():
    return choose(scipy_distances(QUERIES, WINDOW, "canberra", 2), 5)


def search(_=None):
    return nearest(QUERIES, WINDOW, 5, "canberra")


def on_two_threads(work):
    run.run_on_threads(work, 2, task_counters.new(1)[0])


@pytest.mark.parametrize("count", [1, 2, 7])
def test_any_thread_count_gives_the_same_result(count, expected):
    set_threads(count)
    assert_array_equal(search(), expected)


def test_several_callers_at_once(expected):
    set_threads(3)
    with ThreadPoolExecutor(4) as callers:
        assert_array_equal(list(callers.map(search, range(8))), [expected] * 8)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_search_and_starts_its_own_helpers(expected):
    set_threads(2)
    search()
    with multiprocessing.get_context("fork").Pool(1) as children:
        assert_array_equal(children.apply_async(search).get(timeout=60), expected)
        assert children.apply(threading.active_count) == 2


def test_threads_run_side_by_side_and_a_helpers_error_reaches_the_caller():
    both, caller = threading.Barrier(2, timeout=30), threading.current_thread()

    def work():
        both.wait()
        if threading.current_thread() is not caller:
            raise MemoryError

    with pytest.raises(MemoryError):
        on_two_threads(work)


def test_the_caller_does_not_wait_for_a_helper_once_all_is_done():
    both, returned, caller = threading.Barrier(2, timeout=30), threading.Event(), threading.current_thread()
    outlasted = SimpleQueue()

    def work():
        both.wait()
        if threading.current_thread() is not caller:
            outlasted.put(returned.wait(30))
        return True

    on_two_threads(work)
    returned.set()
    assert outlasted.get(timeout=60)


@pytest.mark.parametrize("rows", [33, 64, 65, 1024, 1025, 2049, 5000, 33_000])
def test_threads_that_share_a_tree_leave_no_row_out(rows):
    window = np.random.default_rng(rows).random((rows, 20))
    queries = np.resize(window, (max(rows, 12_000), 20))
    set_threads(5)
    found, distances = nearest(queries, window, 1, "manhattan")
    assert_array_equal(found[:, 0], np.arange(len(queries)) % rows)
    assert not distances.any()


@pytest.mark.parametrize(("metric", "unit"), [("euclidean", 1e200), ("euclidean", 1e-200), ("cosine", 1.0)])
def test_threads_share_out_of_range_queries_and_full_scans(metric, unit):
    options = {"categorical": np.arange(30) == 0} if metric == "cosine" else {}
    results = []
    for count in (1, 4):
        set_threads(count)
        results.append(nearest(QUERIES * unit, WINDOW * unit, 5, metric, **options))
    assert_array_equal(*results)


def test_a_thread_waits_for_a_task_that_another_has_taken(monkeypatch, expected):
    """The first task looks taken by a thread that lost its CPU, until the search has stalled twice."""
    real, stalls = run._filter_kernel, []

    def stalling(*arguments):
        counters = arguments[3]
        if not stalls:
            counters[0, 0] = 1
        elif len(stalls) == 2:
            assert not counters[1:].any()
            counters[0] = 0
        stalls.append(real(*arguments))
        return stalls[-1]

    monkeypatch.setattr(run, "_filter_kernel", stalling)
    set_threads(1)
    assert_array_equal(search(), expected)
    assert len(stalls) == 3


@pytest.mark.parametrize("mixed", [False, True], ids=["filtered", "unfiltered"])
@pytest.mark.parametrize("count", [1, 2])
def test_a_signal_ends_a_long_search_on_every_thread(monkeypatch, count, mixed):
    rows, jobs, pool = np.random.default_rng(0).random((100_000, 16)), [], ThreadPool("test")

    def job(*parts):
        made = run.Job(*parts)
        made.indices[:, 0] = -7
        jobs.append(made)
        return made

    def interrupt(*_):
        if jobs and jobs[0].indices[0, 0] != -7:
            signal.signal(signal.SIGVTALRM, signal.SIG_IGN)
            raise KeyboardInterrupt

    monkeypatch.setattr("driftknn.core.search.Job", job)
    monkeypatch.setattr(run, "_pool", pool)
    set_threads(count)
    before = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.01, 0.01)
    try:
        with pytest.raises(KeyboardInterrupt):
            nearest(rows, rows, 1, "cosine", categorical=np.arange(16) < mixed)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    free = threading.Event()
    pool.submit(free.set, max_threads=1)
    assert free.wait(60)
    assert jobs[0].indices[-1, 0] == -7


def test_an_interrupt_at_any_point_of_submitting_leaves_the_pool_usable():
    def interrupted(moment):
        events = itertools.count()

        def interrupt(*_):
            if next(events) == moment:
                raise KeyboardInterrupt

        try:
            sys.setprofile(interrupt)
            on_two_threads(lambda: False)
            sys.setprofile(None)
        except KeyboardInterrupt:
            return True
        return False

    both = threading.Barrier(2, timeout=30)
    for moment in itertools.count():
        on_two_threads(lambda: both.wait() < 0)
        if not interrupted(moment):
            break
    assert moment > 10


def test_a_search_does_without_helpers_that_cannot_be_started(monkeypatch, expected):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(run, "_pool", ThreadPool("test"))
    monkeypatch.setattr(threading.Thread, "start", refuse)
    set_threads(2)
    assert_array_equal(search(), expected)


def test_searches_go_on_after_the_main_thread_has_ended():
    program = """
import atexit, threading, numpy as np
from driftknn.core.search import nearest, set_threads

set_threads(2)
rows = np.random.default_rng(0).random((1000, 30))
search = lambda: print(nearest(rows, rows, 1, "canberra")[0][-1, 0])
atexit.register(search)
threading.Thread(target=lambda: (threading.main_thread().join(), search())).start()
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["999", "999"]


def test_fewer_than_one_thread_is_refused():
    with pytest.raises(ValueError, match="at least 1"):
        set_threads(0)


def test_a_fraction_of_a_thread_is_refused():
    with pytest.raises(TypeError, match="integer"):
        set_threads(2.5)


def test_a_slow_search_returns_to_python_after_each_query_group(monkeypatch):
    real, calls = run._filter_kernel, []
    monkeypatch.setattr(run, "_filter_kernel", lambda *arguments: calls.append(1) or real(*arguments))
    rows = np.random.default_rng(0).random((3000, 100))
    set_threads(1)
    nearest(rows[:200], rows, 1, "minkowski", p=3)
    assert len(calls) > 200 / 64
