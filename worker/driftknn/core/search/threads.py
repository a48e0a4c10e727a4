"""How many threads a search may use, and the pool that they come from."""

import math
import operator
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from queue import SimpleQueue

_MOST_HELPERS = os.cpu_count() or 1
_chosen: int | None = None


def set_threads(count: int | None) -> None:
    """Limit every search in this process to `count` threads; None means the CPUs that it may use."""
    global _chosen
    if count is not None and operator.index(count) < 1:
        raise ValueError(f"the thread count must be at least 1, not {count}")
    _chosen = count


def thread_count() -> int:
    """The most threads that a search will use."""
    return _chosen or usable_cpus()


@cache
def usable_cpus(root: Path = Path("/")) -> int:
    """The CPUs in this process's affinity mask, capped by the quota of its cgroup and those above it."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = Path(path.lstrip("/"))
        # A container sees its own group at the top of the mount, whatever path it is told.
        for level in (group, *group.parents):
            cpus = min(cpus, _quota(root / "sys/fs/cgroup" / controllers / level) or cpus)
    return cpus


def _quota(group: Path) -> int | None:
    version_1 = f"{_read(group / 'cpu.cfs_quota_us')} {_read(group / 'cpu.cfs_period_us')}"
    match (_read(group / "cpu.max") or version_1).split():
        case [quota, period] if quota.isdigit():
            return math.ceil(int(quota) / int(period))
    return None


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


class _Errand:
    """A call that a helper makes, unless the caller ends it before a helper is free."""

    def __init__(self, work: Callable[[], bool]) -> None:
        self._work, self._claim = work, threading.Lock()
        self._errors: list[BaseException] = []

    def run(self) -> None:
        if self._claim.acquire(blocking=False):
            try:
                self._work()
            except BaseException as error:  # noqa: BLE001 - raised again by `end`
                self._errors.append(error)
            self._claim.release()

    def end(self, wait: bool) -> None:
        self._claim.acquire(blocking=wait)
        if self._errors:
            raise self._errors.pop()


class _Pool:
    """ThreadPoolExecutor can deadlock after Ctrl-C in `submit`, and stops with the main thread."""

    def __init__(self) -> None:
        self._errands: SimpleQueue[_Errand] = SimpleQueue()
        self._size = 0

    def send(self, work: Callable[[], bool], helpers: int) -> list[_Errand]:
        with suppress(RuntimeError):  # no more threads can be had, so the search does with fewer
            while self._size < min(helpers, _MOST_HELPERS):
                threading.Thread(target=self._serve, name="driftknn-search", daemon=True).start()
                self._size += 1
        errands = [_Errand(work) for _ in range(min(helpers, self._size))]
        for errand in errands:
            self._errands.put(errand)
        return errands

    def _serve(self) -> None:
        while True:
            self._errands.get().run()


@cache
def _pool(process: int) -> _Pool:
    """One pool a process: a forked child inherits its parent's pool, but none of the threads."""
    return _Pool()


def give_way() -> None:
    """Offer this CPU to another thread, which may be the one that this one waits for."""
    if hasattr(os, "sched_yield"):
        os.sched_yield()


def together(work: Callable[[], bool], threads: int, call_off: Callable[[], None]) -> None:
    """Call `work` here, and on up to `threads - 1` others. Any one call must be able to do it all.

    `work` returns whether it saw all of it done, which spares this thread a sleep until the others return.
    If this thread is interrupted, `call_off` is to make them return.
    """
    if threads == 1:
        work()
        return
    try:
        errands = _pool(os.getpid()).send(work, threads - 1)
        done = work()
    except BaseException:
        call_off()
        raise
    for errand in errands:
        errand.end(wait=not done)
