"""The stages in which a search's threads sketch and arrange the window together."""

from typing import NamedTuple

from driftknn.core.search.arena import Arena
from driftknn.core.search.board import completes, report, take
from driftknn.core.search.convert import convert
from driftknn.core.search.exact import Distance
from driftknn.core.search.kernel import Singles, inlined, inner
from driftknn.core.search.sketch import SPARE, Draft, draft, new_draft, recipe, width_of
from driftknn.core.search.survey import PARTS, Survey, new_survey, survey_part
from driftknn.core.search.tree import LEVELS, Plot, enclose, grow, new_plot, tree_on
from driftknn.core.types import Floats, Ints

# From the root on, each level of the tree is a stage.
_SURVEY, _DRAFT, _CONVERT, _ROOT = range(4)
_BOXES = _ROOT + LEVELS
STAGES = _BOXES + 1
_ROWS_A_TASK, _COLUMNS_A_TASK = 128, 8


class Site(NamedTuple):
    """The memory that the threads share."""

    survey: Survey
    plan: Draft
    plot: Plot


@inner
def new_site(arena: Arena, n: int, m: int, d: int, categories: int) -> Site:
    return Site(
        new_survey(arena, n, m, d), new_draft(arena, n, m, d, categories), new_plot(arena, m, d + SPARE)
    )


@inlined
def _tasks(stage: int, m: int, plan: Draft) -> int:
    if stage <= _DRAFT:
        return PARTS if stage == _SURVEY else 1
    if not width_of(plan):
        return 0
    if stage == _CONVERT:
        return -(-m // _ROWS_A_TASK)
    return -(-width_of(plan) // _COLUMNS_A_TASK) if stage == _BOXES else 1 << stage - _ROOT


@inlined
def _build(
    distance: Distance, n: int, window: Floats, site: Site, line: Singles, stage: int, task: int
) -> None:
    width = width_of(site.plan)
    gauge, sketch = recipe(distance, site.survey, site.plan)
    rows, tree = tree_on(site.plot, width)
    if stage == _CONVERT:
        a, b = task * _ROWS_A_TASK, min((task + 1) * _ROWS_A_TASK, len(window))
        convert(sketch, window[a:b], n + a, line, rows[a:b])
        for row in range(a, b):
            tree.order[row] = row
    elif stage < _BOXES:
        grow(gauge, rows, tree, stage - _ROOT, task, site.plot.keys, line[:width])
    else:
        enclose(tree, task * _COLUMNS_A_TASK, min((task + 1) * _COLUMNS_A_TASK, width))


@inlined
def prepare(
    distance: Distance, queries: Floats, window: Floats, site: Site, board: Ints, line: Singles
) -> bool:
    """Help with each stage. False if another thread is slow to end one; the next call carries on."""
    for stage in range(STAGES):
        tasks, task = _tasks(stage, len(window), site.plan), take(board[stage])
        while task < tasks:
            if stage == _SURVEY:
                survey_part(distance, queries, window, site.survey, task)
            elif stage == _DRAFT:
                draft(distance, queries, window, site.survey, site.plan)
            else:
                _build(distance, len(queries), window, site, line, stage, task)
            report(board[stage], 1)
            task = take(board[stage])
        if not completes(board[stage], tasks):
            return False
    return True
