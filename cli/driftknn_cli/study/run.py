"""Run the cells on a pool of processes. A task is one trial of one cell."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from functools import cache

from rich.progress import Progress

from driftknn.core.events import Scored
from driftknn.core.search import set_threads
from driftknn.core.settings import ModelSettings
from driftknn_cli.study.paper import Cell
from driftknn_cli.study.prepare import Dataset, StoredStream
from driftknn_cli.study.summary import Curve, Result, accuracy_of
from driftknn_producers.offline import events_of, new_stream


def trial(stored: StoredStream, settings: ModelSettings) -> Curve:
    stream = new_stream(settings, stored.full if settings.leaks_future else None)
    return [
        (int(result.batch or 0), result.rows, result.correct)
        for event in events_of(stored.batches(), delay=1)
        for result in stream.handle(event)
        if isinstance(result, Scored)
    ]


def run(
    cells: Sequence[Cell], datasets: Mapping[str, Dataset], jobs: int, progress: Progress
) -> Generator[Result, None, None]:
    """Yield the cells' results in order, as they finish."""
    wanted = ((cell.dataset, each) for cell in cells for each in (cell.settings(), cell.refitted()) if each)
    runs = list(dict.fromkeys(wanted))
    rows = sum(datasets[name].rows * len(datasets[name].trials) for name, _ in runs)
    bar = progress.add_task("Running", total=rows)
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _init_pool_process)
    queued: dict[tuple[str, ModelSettings], list[Future[Curve]]] = {}

    @cache
    def gather(name: str, settings: ModelSettings) -> Curve:
        curves = []
        for task in queued.pop((name, settings)):
            curves.append(task.result())
            progress.advance(bar, datasets[name].rows)
        return [
            (points[0][0], sum(point[1] for point in points), sum(point[2] for point in points))
            for points in zip(*curves, strict=True)
        ]

    try:
        for name, settings in runs:
            queued[name, settings] = [pool.submit(trial, each, settings) for each in datasets[name].trials]
        for done, cell in enumerate(cells, 1):
            curve, refit = gather(cell.dataset, cell.settings()), cell.refitted()
            refitted = accuracy_of(gather(cell.dataset, refit)) if refit else None
            progress.update(bar, description=f"{done} of {len(cells)} cells")
            yield Result(cell, len(datasets[cell.dataset].trials), curve, refitted)
    finally:
        pool.shutdown(cancel_futures=True)


def _init_pool_process() -> None:
    """Make a pool process use one thread, ignore Ctrl-C, and exit when the parent ends or is killed."""
    set_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
