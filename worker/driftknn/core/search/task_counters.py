"""Atomic counters, with which threads share the tasks of a search without returning to Python.

A search has stages, and each can start only when the one before it is done. A stage has two counters: the
tasks taken and the tasks done. A helper thread may join at any time, or never.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from driftknn.core.jit import inlined
from driftknn.core.types import Ints

_TAKEN, _DONE = range(2)
_CANCELLED = 2**48  # above any number of tasks, and small enough for every thread to add
# About 100 microseconds. A thread that spins longer may be holding the CPU that the awaited thread needs.
_MAX_SPINS = 200_000


def new(stages: int) -> Ints:
    return np.zeros((stages, 2), np.int64)


def cancel(stage: Ints) -> None:
    """Mark every task as taken, so that each thread stops after its current one."""
    stage[_TAKEN] = _CANCELLED


def was_cancelled(stage: Ints) -> bool:
    return bool(stage.item(_TAKEN) >= _CANCELLED)


@intrinsic  # type: ignore[untyped-decorator]
def _add(context: Any, counters: Any, place: Any, amount: Any) -> Any:
    """Add atomically, and return the count from before."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(counters)(context, builder, values[0]).data
        return builder.atomic_rmw("add", builder.gep(data, [values[1]]), values[2], "acq_rel")

    return types.int64(counters, types.int64, types.int64), lower


@intrinsic  # type: ignore[untyped-decorator]
def _read(context: Any, counters: Any, place: Any) -> Any:
    """Read atomically. Whatever another thread wrote before it added to the count is visible afterwards."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(counters)(context, builder, values[0]).data
        return builder.load_atomic(builder.gep(data, [values[1]]), "acquire", 8)

    return types.int64(counters, types.int64), lower


@inlined
def take(stage: Ints) -> int:
    """Take the stage's next task and return its number. A number past the last means that none is left."""
    task: int = _add(stage, _TAKEN, 1)
    return task


@inlined
def mark_done(stage: Ints, tasks: int) -> int:
    """Returns how many were done before."""
    before: int = _add(stage, _DONE, tasks)
    return before


@inlined
def abandon(stage: Ints) -> None:
    """As `cancel`, for a kernel."""
    _add(stage, _TAKEN, _CANCELLED)


@inlined
def spin_until_done(stage: Ints, tasks: int) -> bool:
    """Wait briefly for other threads to finish the stage's tasks, and return whether they did."""
    for _ in range(_MAX_SPINS):  # noqa: SIM110 - numba has no generator expressions
        if _read(stage, _DONE) == tasks:
            return True
    return False


@inlined
def take_range(stage: Ints, rows: int, threads: int, min_size: int, max_size: int) -> tuple[int, int]:
    """Take the next range of rows, empty if none is left. Ranges shrink, so that threads finish together."""
    left = rows - _read(stage, _TAKEN)
    size = max_size if threads == 1 else min(max(left // (2 * threads), min_size), max_size)
    start = _add(stage, _TAKEN, size)
    return min(start, rows), min(start + size, rows)
