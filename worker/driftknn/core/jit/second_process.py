"""Compiling on a second core. numba compiles one function at a time, so that takes a second process."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from numba.core.event import Listener, install_listener

# It imports only the function's module. multiprocessing would import the program's main module as well.
# It collects garbage seldom, and not at all on exit, since each collection takes about half a second.
_PROGRAM = """
import gc, os, sys
gc.set_threshold(3_000_000)
sys.path[:] = {path!r}
from {module} import {name}
{name}()
os._exit(0)
"""


@contextmanager
def second_process(function: Callable[[], None]) -> Iterator[None]:
    """If the block has to compile, call `function` in another process meanwhile, to fill the disk cache.

    The block ends when both are done. An error in it, such as Ctrl-C, ends the other process. A failure of
    that process is ignored, since any kernel that the cache lacks is compiled when it is first called.
    """
    started: list[subprocess.Popen[bytes]] = []

    def start() -> None:
        path = [str(folder) for folder in sys.path]
        program = _PROGRAM.format(path=path, module=function.__module__, name=function.__name__)
        null = subprocess.DEVNULL
        with suppress(OSError):
            command = [sys.executable, "-c", program]
            started.append(subprocess.Popen(command, stdin=null, stdout=null, stderr=null))
            cleanup.callback(started[0].wait)
            cleanup.callback(started[0].kill)

    with ExitStack() as cleanup, install_listener("numba:compile", _OnFirstMiss(start)):
        yield
        for process in started:
            process.wait()


class _OnFirstMiss(Listener):  # type: ignore[misc]
    """Calls `action` when a kernel is first missing from the disk cache, unless there is no such cache."""

    def __init__(self, action: Callable[[], None]) -> None:
        self._actions = [action]

    def on_start(self, event: Any) -> None:
        if self._actions and event.data["dispatcher"].stats.cache_path:
            self._actions.pop()()

    def on_end(self, event: Any) -> None:
        pass
