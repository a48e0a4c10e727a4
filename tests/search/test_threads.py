"""Threads change how fast a search is, and nothing else."""

import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from driftknn.core.search import nearest, run, set_threads
from driftknn.core.search.threads import _Pool, together, usable_cpus
from tests.search.cases import choose, scipy_distances, split

QUERIES, WINDOW = split(np.random.default_rng(0).integers(0, 4, (2001, 30)).astype(float), 1000)


@pytest.fixture(scope="module")
def expected():
    return choose(scipy_distances(QUERIES, WINDOW, "canberra", 2), 5)


def search(_=None):
    return nearest(QUERIES, WINDOW, 5, "canberra")


@pytest.mark.parametrize("count", [1, 2, 7])
def test_any_thread_count_gives_the_same_result(count, expected):
    set_threads(count)
    assert_array_equal(search(), expected)


def test_several_callers_at_once(expected):
    set_threads(3)
    with ThreadPoolExecutor(4) as callers:
        assert_array_equal(list(callers.map(search, range(8))), [expected] * 8)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_search(expected):
    set_threads(2)
    search()
    with multiprocessing.get_context("fork").Pool(1) as children:
        assert_array_equal(children.apply_async(search).get(timeout=60), expected)


def test_threads_run_side_by_side_and_a_helpers_error_reaches_the_caller():
    both, caller = threading.Barrier(2, timeout=30), threading.current_thread()

    def work():
        both.wait()
        if threading.current_thread() is not caller:
            raise MemoryError

    with pytest.raises(MemoryError):
        together(work, 2, lambda: None)


def test_the_caller_does_not_wait_for_a_helper_once_all_is_done():
    both, returned, caller = threading.Barrier(2, timeout=30), threading.Event(), threading.current_thread()
    outlasted = SimpleQueue()

    def work():
        both.wait()
        if threading.current_thread() is not caller:
            outlasted.put(returned.wait(30))
        return True

    together(work, 2, lambda: None)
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
def test_threads_share_rescues_and_searches_without_the_filter(metric, unit):
    options = {"categorical": np.arange(30) == 0} if metric == "cosine" else {}
    results = []
    for count in (1, 4):
        set_threads(count)
        results.append(nearest(QUERIES * unit, WINDOW * unit, 5, metric, **options))
    assert_array_equal(*results)


def test_a_thread_waits_for_a_task_that_another_has_in_hand(monkeypatch, expected):
    """The first task is taken by a thread that then loses its CPU, and does it only after two long waits."""
    real, stalls = run._sift, []

    def sift(*arguments):
        board = arguments[2]
        if not stalls:
            board[0, 0] = 1
        elif len(stalls) == 2:
            assert not board[1:].any()
            board[0] = 0
        stalls.append(real(*arguments))
        return stalls[-1]

    monkeypatch.setattr(run, "_sift", sift)
    set_threads(1)
    assert_array_equal(search(), expected)
    assert len(stalls) == 3


@pytest.mark.parametrize("mixed", [False, True], ids=["filtered", "unfiltered"])
@pytest.mark.parametrize("count", [1, 2])
def test_a_signal_ends_a_long_search_on_every_thread(monkeypatch, count, mixed):
    rows, jobs, pool = np.random.default_rng(0).random((100_000, 16)), [], _Pool()

    def job(*parts):
        made = run.Job(*parts)
        made.found[:, 0] = -7
        jobs.append(made)
        return made

    def interrupt(*_):
        if jobs and jobs[0].found[0, 0] != -7:
            signal.signal(signal.SIGVTALRM, signal.SIG_IGN)
            raise KeyboardInterrupt

    monkeypatch.setattr("driftknn.core.search.Job", job)
    monkeypatch.setattr("driftknn.core.search.threads._pool", lambda _: pool)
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
    pool.send(free.set, 1)
    assert free.wait(60)
    assert jobs[0].found[-1, 0] == -7


def test_an_interrupt_at_any_point_of_the_hand_over_leaves_the_helpers_at_work():
    def interrupted(moment):
        events = itertools.count()

        def interrupt(*_):
            if next(events) == moment:
                raise KeyboardInterrupt

        try:
            sys.setprofile(interrupt)
            together(lambda: False, 2, lambda: None)
            sys.setprofile(None)
        except KeyboardInterrupt:
            return True
        return False

    both = threading.Barrier(2, timeout=30)
    for moment in itertools.count():
        together(lambda: both.wait() < 0, 2, lambda: None)
        if not interrupted(moment):
            break
    assert moment > 10


def test_a_search_does_without_helpers_that_cannot_be_started(monkeypatch, expected):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr("driftknn.core.search.threads._pool", lambda _: _Pool())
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


def test_a_dear_search_returns_to_python_after_each_team(monkeypatch):
    real, calls = run._sift, []
    monkeypatch.setattr(run, "_sift", lambda *arguments: calls.append(1) or real(*arguments))
    rows = np.random.default_rng(0).random((3000, 100))
    set_threads(1)
    nearest(rows[:200], rows, 1, "minkowski", p=3)
    assert len(calls) > 200 / 64


@pytest.mark.parametrize(
    ("membership", "files", "cpus"),
    [
        ("", {}, 16),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "20000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        ("0::/pod/app", {"pod/cpu.max": "200000 100000", "pod/app/cpu.max": "max 100000"}, 2),
        (
            "4:cpu,cpuacct:/docker/1",
            {"cpu,cpuacct/cpu.cfs_quota_us": "400000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            4,
        ),
        ("3:memory:/\n4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_the_default_follows_the_containers_limit(tmp_path, monkeypatch, membership, files, cpus):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    files = {f"sys/fs/cgroup/{name}": text + "\n" for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cpus(tmp_path) == cpus
