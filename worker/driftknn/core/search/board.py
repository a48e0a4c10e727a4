"""How threads share one search without returning to Python: they take its tasks from a board of counters.

A search has stages, and each needs the one before it whole. Any thread may come at any time, or never.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from driftknn.core.search.kernel import inlined
from driftknn.core.types import Ints

_TAKEN, _DONE = range(2)
# Some 100 microseconds of looking. A thread that waits longer may be keeping the other from its CPU.
_PATIENCE = 200_000


def new_board(stages: int) -> Ints:
    return np.zeros((stages, 2), np.int64)


def withdraw(stage: Ints) -> None:
    """Leave no task to be taken."""
    stage[_TAKEN] = 2**62


@intrinsic  # type: ignore[untyped-decorator]
def _add(context: Any, counters: Any, place: Any, amount: Any) -> Any:
    """Add atomically, and return the count from before."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(counters)(context, builder, values[0]).data
        return builder.atomic_rmw("add", builder.gep(data, [values[1]]), values[2], "acq_rel")

    return types.int64(counters, types.int64, types.int64), lower


@intrinsic  # type: ignore[untyped-decorator]
def _read(context: Any, counters: Any, place: Any) -> Any:
    """Whatever a thread wrote before it added to the count is seen after this."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(counters)(context, builder, values[0]).data
        return builder.load_atomic(builder.gep(data, [values[1]]), "acquire", 8)

    return types.int64(counters, types.int64), lower


@inlined
def take(stage: Ints) -> int:
    """The number of the stage's next task, which may be past its last."""
    task: int = _add(stage, _TAKEN, 1)
    return task


@inlined
def report(stage: Ints, tasks: int) -> None:
    """Say that so many tasks are done."""
    _add(stage, _DONE, tasks)


@inlined
def completes(stage: Ints, tasks: int) -> bool:
    """Wait a moment for the tasks that other threads have in hand."""
    for _ in range(_PATIENCE):  # noqa: SIM110 - numba has no generator expressions
        if _read(stage, _DONE) == tasks:
            return True
    return False


@inlined
def take_rows(stage: Ints, rows: int, threads: int, least: int, most: int) -> tuple[int, int]:
    """The next run of rows, empty if none are left. Runs shrink, so that the threads finish together."""
    left = rows - _read(stage, _TAKEN)
    size = most if threads == 1 else min(max(left // (2 * threads), least), most)
    start = _add(stage, _TAKEN, size)
    return min(start, rows), min(start + size, rows)
