"""Compile the kernels, or load them from the disk cache, before any message has to wait for that."""

from collections.abc import Iterable
from itertools import product

import numpy as np

from driftknn.core import search
from driftknn.core.clock import Arrival
from driftknn.core.events import Configure, NewBatch, NewLabels
from driftknn.core.labels.digests import LEAST_ROWS
from driftknn.core.memory import pages
from driftknn.core.memory.window import LONG_WINDOW
from driftknn.core.quality.positive import average_precision
from driftknn.core.rows import NUMBER, TEXT, Rows
from driftknn.core.scaling.fixed_statistics import SMALL_BATCH
from driftknn.core.settings import IN_PROCESS, Distance, ModelSettings
from driftknn.core.stream import Stream

LOADING = (
    "Loading the search kernels. Any that is not in the disk cache is compiled, which can take a minute."
)


def rehearse(settings: Iterable[ModelSettings], rows: int = 1000) -> None:
    """Run a few batches of noise under each of `settings`, which readies the kernels that they need."""
    values = np.random.default_rng(0).random((rows, 8))
    values[:, -1] = np.arange(rows) % 3 + 1
    opening = values.copy()
    opening[:, 0] = np.nan  # a column that starts late needs the kernels that fill gaps, and every scaler
    labels = [row % 2 for row in range(rows)]
    for each, kinds in product(settings, (NUMBER * 8, NUMBER * 7 + TEXT)):
        stream = Stream(each.updated({"normalization": "first"}) if each.leaks_future else each, IN_PROCESS)
        for batch, cells in enumerate((opening, values, values, values[:1])):
            stream.handle(NewBatch(batch, Rows(cells, kinds), labels=labels[: len(cells)]))
            stream.handle(Configure({}))  # restores the predictor, which has kernels of its own
        if kinds == NUMBER * 8 and each.window >= LONG_WINDOW and not each.auto:
            _rehearse_long_window("cosine" if each.distance == "cosine" else "canberra")


def _rehearse_long_window(distance: Distance) -> None:
    """The index and the sums start once a few rows have come one at a time."""
    stream = Stream(ModelSettings(distance=distance, normalization="first", window=LONG_WINDOW), IN_PROCESS)
    for batch, rows in enumerate([LONG_WINDOW] + [1] * 10):
        values = np.random.default_rng(batch).random((rows, 2))
        stream.handle(NewBatch(batch, Rows(values, NUMBER * 2), labels=[0] * rows))


def rehearse_labels() -> None:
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


def _rehearse_run() -> None:
    """Ready the kernels for a run of one-row messages."""
    stream = Stream(ModelSettings(), IN_PROCESS)
    batches = [NewBatch(batch, Rows(np.ones((1, 1)), NUMBER), labels=[0]) for batch in range(2 * SMALL_BATCH)]
    for batch in batches[:SMALL_BATCH]:
        stream.handle(batch)
    stream.handle_run(batches[SMALL_BATCH:], [Arrival(0.0, 0.0)] * SMALL_BATCH, IN_PROCESS.max_waiting_bytes)


def warm_up() -> None:
    """Ready every kernel."""
    search.warm_up()
    rehearse_labels()
    _rehearse_long_window("cosine")
    _rehearse_run()
    rehearse([ModelSettings(distance="mahalanobis", normalization="previous"), ModelSettings(auto=True)])
