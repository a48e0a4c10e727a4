"""Compile the kernels, or load them from the disk cache, before any message has to wait for that."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import partial

import numpy as np

from driftknn.core import search
from driftknn.core.clock import Arrival
from driftknn.core.events import Configure, NewBatch, NewLabels
from driftknn.core.jit.second_process import second_process
from driftknn.core.labels.digests import LEAST_ROWS
from driftknn.core.memory import pages
from driftknn.core.memory.window import LONG_WINDOW
from driftknn.core.model.auto.views import PLAIN
from driftknn.core.quality.drift import DriftMeter
from driftknn.core.quality.positive import average_precision
from driftknn.core.rows import NUMBER, TEXT, Rows, Schema
from driftknn.core.runs.scan import Scan, table_of
from driftknn.core.scaling.fixed_statistics import SMALL_BATCH
from driftknn.core.scaling.statistics import summarize
from driftknn.core.search.run import ready_filter, skip_searches
from driftknn.core.settings import IN_PROCESS, ModelSettings
from driftknn.core.stream import Stream
from driftknn.core.threads import thread_count
from driftknn.core.types import Floats

LOADING = "Loading the kernels. Any that is not in the disk cache is compiled, which takes 10 to 30 seconds."
_ROWS = 1000
_LABELS = [row % 2 for row in range(_ROWS)]


def rehearse(settings: Iterable[ModelSettings]) -> None:
    """Ready the kernels that batches of plain numbers need under each of `settings`.

    A job that only scans has time to spare, so it waits only for those that give its first score.
    """
    if search.may_filter():
        _share(partial(_rehearse_batches, settings, 4), ready_filter)
    else:
        _share(partial(_rehearse_batches, settings, 2), _ready_scan_and_drift)


def warm_up() -> None:
    """Ready every kernel."""
    _share(_rehearse_models, _ready_searches_and_labels)


def _share(rehearsal: Callable[[], None], rest: Callable[[], None]) -> None:
    """Call both. If kernels must be compiled, a second process compiles those of `rest` meanwhile."""
    with second_process(rest) if thread_count() > 1 else nullcontext(), skip_searches():
        rehearsal()
    rest()


def _ready_scan_and_drift() -> None:
    """The scan is soon compiled, so the second process also takes the largest kernels of a rehearsal."""
    rows = _noise()
    DriftMeter().measure(rows, summarize(rows), rows[:, :1].copy(), Schema(NUMBER * 8, None), "")
    search.nearest(rows[:1], rows, 1, "canberra")


def _rehearse_models() -> None:
    _rehearse_varied_batches(ModelSettings(auto=True))
    _rehearse_varied_batches(ModelSettings(distance="mahalanobis", normalization="previous", positive=1))


def _ready_searches_and_labels() -> None:
    search.warm_up()
    _rehearse_labels()
    _rehearse_backlog()
    _rehearse_scan()
    _rehearse_long_window()


def _new_stream(settings: ModelSettings) -> Stream:
    return Stream(
        settings.updated({"normalization": "first"}) if settings.leaks_future else settings, IN_PROCESS
    )


def _noise() -> Floats:
    values = np.random.default_rng(0).random((_ROWS, 8))
    values[:, -1] = np.arange(_ROWS) % 3 + 1
    return values


def _rehearse_batches(settings: Iterable[ModelSettings], batches: int) -> None:
    for stream in map(_new_stream, settings):
        for batch in range(batches):
            stream.handle(NewBatch(batch, Rows(_noise(), NUMBER * 8)))
            stream.handle(NewLabels(_LABELS, batch=batch))


def _rehearse_varied_batches(settings: ModelSettings) -> None:
    """With missing cells, categories, a single row and restores, which all have kernels of their own."""
    values, opening = _noise(), _noise()
    opening[:, 0] = np.nan  # a column that starts late needs the kernels that fill gaps, and every scaler
    for kinds in (NUMBER * 8, NUMBER * 7 + TEXT):
        stream = _new_stream(settings)
        for batch, cells in enumerate((opening, values, values, values[:1])):
            stream.handle(NewBatch(batch, Rows(cells, kinds), labels=_LABELS[: len(cells)]))
            stream.handle(Configure({}))  # restores the predictor


def _rehearse_long_window() -> None:
    """The index and the sums start once a few rows have come one at a time."""
    stream = Stream(ModelSettings(distance="cosine", normalization="first", window=LONG_WINDOW), IN_PROCESS)
    for batch, rows in enumerate([LONG_WINDOW] + [1] * 10):
        values = np.random.default_rng(batch).random((rows, 2))
        stream.handle(NewBatch(batch, Rows(values, NUMBER * 2), labels=[0] * rows))


def _rehearse_backlog() -> None:
    """Ready the kernels for a run of one-row messages."""
    stream = Stream(ModelSettings(), IN_PROCESS)
    batches = [NewBatch(batch, Rows(np.ones((1, 1)), NUMBER), labels=[0]) for batch in range(2 * SMALL_BATCH)]
    for batch in batches[:SMALL_BATCH]:
        stream.handle(batch)
    stream.handle_run(batches[SMALL_BATCH:], [Arrival(0.0, 0.0)] * SMALL_BATCH, IN_PROCESS.max_waiting_bytes)


def _rehearse_scan() -> None:
    """Of a run under auto, only the search has a kernel of its own."""
    values, numbers, categorical = np.ones((1, 1)), np.zeros(1, np.int64), np.zeros(1, np.bool_)
    table = table_of(values, values, numbers, categorical, numbers, numbers + 1)
    assert table is not None
    Scan(PLAIN, table, categorical, values, values[0]).search(numbers, 1)


def _rehearse_labels() -> None:
    """Ready the kernels for row ids, repeats, corrections, timeouts, explanations and a lack of memory."""
    limits = IN_PROCESS.model_copy(update={"max_waiting_bytes": 2000})
    stream = Stream(ModelSettings(label_timeout="1h", explain=True), limits)
    for batch in range(20):
        stream.handle(NewBatch(batch, Rows(np.ones((1, 1)), NUMBER), [batch // 2]))
        if batch % 4 == 1:
            stream.handle(NewLabels([0], ids=[batch // 2]))
    stream.handle(NewLabels([1], ids=[8]))
    average_precision(np.ones((2, 1)))
    pages.save_changes(stream.learner.table, np.zeros(1, np.int64))
    stream.handle(NewBatch("large", Rows(np.ones((LEAST_ROWS, 1)), NUMBER), labels=[0] * LEAST_ROWS))
