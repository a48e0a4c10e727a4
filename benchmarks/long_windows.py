"""A step with a window of 100,000 rows, beside one with a window of 1,000.

A step is a stream's whole work for a labelled batch: predict, measure drift, score and learn. So the window
slides at every step, and the mean includes the upkeep of its index. The window is first filled by one batch.
Times are CPU time on one thread. It needs Electricity and Covertype in DRIFTKNN_DATA_DIR.

  data      one-row steps on several kinds of data, all of 8 columns
  settings  one-row steps under other settings, on Electricity
  batches   larger steps
"""

import functools
import time

import numpy as np

from benchmarks.kernel import LARGE_WINDOW, complete_rows, resampled
from benchmarks.report import add_selection, argument_parser, print_table
from driftknn.core.events import NewBatch
from driftknn.core.rows import NUMBER, Rows
from driftknn.core.search import set_threads
from driftknn.core.settings import IN_PROCESS, ModelSettings
from driftknn.core.stream import Stream
from driftknn.core.warmup import warm_up

SMALL_WINDOW, UNTIMED_STEPS = 1000, 16
TIMED_ROWS = 17_000
"""Enough for the index to build a segment of every size."""
ROWS = LARGE_WINDOW + UNTIMED_STEPS * 1000 + TIMED_ROWS
HEADER = ["1,000 rows, ms", "100,000 rows, ms", "ratio", "slowest step, ms"]


@functools.cache
def datasets():
    random = np.random.default_rng(0)
    X, y = resampled(*complete_rows("electricity"), ROWS)
    covertype, cover = complete_rows("covertype", ROWS)
    return {
        "Electricity, resampled": (X, y),
        "the same, 2% of cells missing": (np.where(random.random(X.shape) < 0.02, np.nan, X), y),
        "the same, a counter for a column": (np.column_stack([np.arange(ROWS), X[:, 1:]]), y),
        "Covertype's first columns": (covertype[:, :8].copy(), cover),
        "uniform noise": (random.random((ROWS, 8)), y),
    }


def cells(X, y, size=1, **settings):
    """The two streams take turns of 100 steps, so that a change in the machine's speed affects both."""
    labels, windows = y.tolist(), (SMALL_WINDOW, LARGE_WINDOW)
    streams = [Stream(ModelSettings(window=window, **settings), IN_PROCESS) for window in windows]

    def step(stream, start, stop):
        event = NewBatch(start, Rows(X[start:stop], NUMBER * X.shape[1]), labels=labels[start:stop])
        before = time.process_time()
        stream.handle(event)
        return time.process_time() - before

    for stream, window in zip(streams, windows, strict=True):
        step(stream, LARGE_WINDOW - window, LARGE_WINDOW)
    starts, times = range(LARGE_WINDOW, LARGE_WINDOW + UNTIMED_STEPS * size + TIMED_ROWS, size), ([], [])
    for turn in range(0, len(starts), 100):
        for stream, own in zip(streams, times, strict=True):
            own += [step(stream, start, start + size) for start in starts[turn : turn + 100]]
    small, large = np.array(times)[:, UNTIMED_STEPS:] * 1e3
    ratio = large.mean() / small.mean()
    return [f"{small.mean():.3f}", f"{large.mean():.3f}", f"{ratio:.1f}", f"{large.max():.1f}"]


def by_data():
    rows = [
        [name, distance, *cells(X, y, distance=distance)]
        for name, (X, y) in datasets().items()
        for distance in ("canberra", "euclidean")
    ]
    print_table("One row at a time", ["data", "distance", *HEADER], rows)


def by_settings():
    X, y = datasets()["Electricity, resampled"]
    choices = [{"normalization": "current"}, {"normalization": "window"}, {"k": 25}]
    choices += [{"distance": "cosine"}, {"distance": "seuclidean"}]
    rows = [[f"{name} = {each[name]}", *cells(X, y, **each)] for each in choices for name in each]
    print_table("One row at a time, on Electricity", ["setting", *HEADER], rows)


def by_batch_size():
    rows = [
        [name, f"{size:,}", *cells(*datasets()[name], size)]
        for name in ("Covertype's first columns", "uniform noise")
        for size in (10, 100, 1000)
    ]
    print_table("Larger batches, with canberra", ["data", "rows in a batch", *HEADER], rows)


PARTS = {"data": by_data, "settings": by_settings, "batches": by_batch_size}


def main():
    parser = argument_parser(__doc__)
    add_selection(parser, PARTS)
    names = parser.parse_args().names
    warm_up()
    set_threads(1)
    for name in names:
        PARTS[name]()


if __name__ == "__main__":
    main()
