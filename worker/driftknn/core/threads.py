"""The thread pool, and the setting for how many threads a search may use."""

import operator
import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from queue import Empty, SimpleQueue


def affinity_cpus() -> int:
    """The number of CPUs in this process's affinity mask."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


_chosen_count: int | None = None
_default_count: Callable[[], int] = cache(affinity_cpus)


def set_threads(count: int | None) -> None:
    """Limit every search in this process to `count` threads; None means the CPUs that it may use."""
    global _chosen_count
    if count is not None and operator.index(count) < 1:
        raise ValueError(f"the thread count must be at least 1, not {count}")
    _chosen_count = count


def set_default_threads(count: Callable[[], int]) -> None:
    """Say what `set_threads(None)` means. The core reads no files, so it cannot find a CPU quota itself."""
    global _default_count
    _default_count = count


def thread_count() -> int:
    """The most threads that a search will use."""
    return _chosen_count or _default_count()


class Task:
    """A call that was submitted to a pool."""

    def __init__(self, function: Callable[[], object]) -> None:
        self.function = function
        self.outcome: SimpleQueue[BaseException | None] = SimpleQueue()
        self._claimed = threading.Lock()

    def claim(self) -> bool:
        """True for the first caller only. The pool claims a task to run it, and its owner to cancel it."""
        return self._claimed.acquire(blocking=False)

    def wait(self, seconds: float | None) -> bool:
        """Raise what the call raised. Return False if it has not ended within `seconds`."""
        try:
            error = self.outcome.get(timeout=seconds)
        except Empty:
            return False
        try:
            if error is not None:
                raise error
            return True
        finally:
            del error  # its traceback holds this frame, and the cycle would keep the call's objects alive


class ThreadPool:
    """Daemon threads that are started when they are needed, and then kept for later calls.

    The standard ThreadPoolExecutor can deadlock after Ctrl-C in `submit`, refuses work once the main thread
    has ended, and waits at exit for a call that hangs. This pool holds no lock, and nothing waits for it.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._reset()
        if hasattr(os, "register_at_fork"):  # a forked child inherits the pool, but none of its threads
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._queue: SimpleQueue[Task] = SimpleQueue()
        self._threads = 0
        self._unfinished: list[None] = []  # an entry for each task; append and pop need no lock

    def submit(self, function: Callable[[], object], max_threads: int = sys.maxsize) -> Task:
        """Call `function` on another thread. It waits for one only if the pool has `max_threads`, all busy.

        Raises RuntimeError if a thread is needed and the system cannot start one.
        """
        self._unfinished.append(None)
        if self._threads < min(len(self._unfinished), max_threads):
            try:
                threading.Thread(target=self._serve, name=self._name, daemon=True).start()
            except RuntimeError:
                self._unfinished.pop()
                raise
            self._threads += 1
        task = Task(function)
        self._queue.put(task)
        return task

    def _serve(self) -> None:
        while True:
            task, error = self._queue.get(), None
            try:
                if task.claim():
                    task.function()
            except BaseException as raised:  # noqa: BLE001 - raised again by `Task.wait`
                error = raised
            self._unfinished.pop()  # before the caller wakes, so that its next call reuses this thread
            task.outcome.put(error)
            del task, error  # or an idle thread would keep the call's objects alive, such as a Kafka client
