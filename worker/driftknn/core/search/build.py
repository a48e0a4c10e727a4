"""The stages in which the threads of a search convert the window to float32 and build its k-d tree."""

from typing import NamedTuple

from driftknn.core.jit import inlined, subroutine
from driftknn.core.search import column_stats, conversion_plan, kd_tree, packing, task_counters
from driftknn.core.search.arena import Arena
from driftknn.core.search.convert import convert_rows
from driftknn.core.search.formulas import Distance
from driftknn.core.search.simd import Float32s
from driftknn.core.types import Floats, Ints

# Starting with the root, each of the tree's top levels is a stage of its own.
_STATS, _PLAN, _CONVERT, _ROOT = range(4)
_BOXES = _ROOT + kd_tree.TOP_LEVELS
STAGES = _BOXES + 1
_ROWS_PER_TASK, _COLUMNS_PER_TASK = 128, 8


class SharedMemory(NamedTuple):
    stats: column_stats.ColumnStats
    plan: conversion_plan.ConversionPlan
    tree: kd_tree.TreeMemory


@subroutine
def new_shared_memory(arena: Arena, n: int, m: int, d: int, categories: int) -> SharedMemory:
    return SharedMemory(
        column_stats.new_stats(arena, n, m, d),
        conversion_plan.new_plan(arena, n, m, d, categories),
        kd_tree.new_tree_memory(arena, m, d + conversion_plan.EXTRA_COLUMNS),
    )


@inlined
def _task_count(stage: int, m: int, shared: SharedMemory) -> int:
    if stage <= _PLAN:
        return column_stats.PARTS if stage == _STATS else 1
    width = conversion_plan.planned_width(shared.plan)
    if not width:
        return 0
    if stage == _CONVERT:
        return -(-m // _ROWS_PER_TASK)
    return -(-width // _COLUMNS_PER_TASK) if stage == _BOXES else 1 << stage - _ROOT


@inlined
def _run_tree_task(
    distance: Distance, n: int, window: Floats, shared: SharedMemory, scratch: Float32s, stage: int, task: int
) -> None:
    width = conversion_plan.planned_width(shared.plan)
    approx, conversion = conversion_plan.read_plan(distance, shared.stats, shared.plan)
    rows, tree = kd_tree.tree_in(shared.tree, width)
    if stage == _CONVERT:
        start, stop = task * _ROWS_PER_TASK, min((task + 1) * _ROWS_PER_TASK, len(window))
        convert_rows(conversion, window[start:stop], n + start, rows[start:stop])
        for row in range(start, stop):
            tree.order[row] = row
    elif stage < _BOXES:
        kd_tree.build_node(approx, rows, tree, stage - _ROOT, task, shared.tree.keys, scratch)
    else:
        first, last = task * _COLUMNS_PER_TASK, min((task + 1) * _COLUMNS_PER_TASK, width)
        if first < approx.boxed or last > approx.numeric:
            kd_tree.fit_boxes(tree, first, last)
        if approx.is_packed:
            tasks = _task_count(stage, len(window), shared)
            for leaf in range(task * len(tree.leaves) // tasks, (task + 1) * len(tree.leaves) // tasks):
                packing.pack_leaf(tree.leaves[leaf], tree.packed[leaf])


@inlined
def build_tree(
    distance: Distance,
    queries: Floats,
    window: Floats,
    shared: SharedMemory,
    counters: Ints,
    row: Float32s,
    coarse: bool,
) -> bool:
    """Take tasks from each stage in turn. `row` is this thread's scratch space.

    Returns False if another thread is slow to finish a stage. The next call carries on from there.
    """
    for stage in range(STAGES):
        tasks, task = _task_count(stage, len(window), shared), task_counters.take(counters[stage])
        while task < tasks:
            if stage == _STATS:
                column_stats.measure_part(distance, queries, window, shared.stats, task)
            elif stage == _PLAN:
                conversion_plan.make_plan(distance, queries, window, shared.stats, shared.plan, coarse)
            else:
                _run_tree_task(distance, len(queries), window, shared, row, stage, task)
            task_counters.mark_done(counters[stage], 1)
            task = task_counters.take(counters[stage])
        if not task_counters.spin_until_done(counters[stage], tasks):
            return False
    return True
