"""Run a source through the engine with no broker."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from driftknn.core.events import Configure, Event, NewBatch, NewLabels
from driftknn.core.rows import Rows
from driftknn.core.scaling import scalers
from driftknn.core.scaling.fixed_statistics import FullStatistics
from driftknn.core.scaling.statistics import column_extremes
from driftknn.core.settings import IN_PROCESS, Limits, ModelSettings, Scaler
from driftknn.core.stream import Stream
from driftknn.core.types import Floats, Name
from driftknn.cpus import respect_cpu_quota
from driftknn.wire.tables import from_arrow
from driftknn_producers.sources import Source, delayed


class Labelled(NamedTuple):
    rows: Rows
    labels: Sequence[Name | None]


def batches_of(source: Source) -> Iterator[Labelled]:
    for chunk in source.chunks():
        yield Labelled(from_arrow(chunk.features, IN_PROCESS), chunk.labels)


def events_of(batches: Iterable[Labelled], delay: int) -> Iterator[Event]:
    """The events that a replay would send, with batches numbered from 0. Several streams may share them."""
    for kind, number, batch in delayed(batches, delay):
        yield NewBatch(number, batch.rows) if kind == "batch" else NewLabels(batch.labels, number)


def new_stream(
    settings: ModelSettings, full: FullStatistics | None = None, limits: Limits = IN_PROCESS
) -> Stream:
    respect_cpu_quota()
    stream = Stream(settings, limits)
    stream.handle(Configure({}, full))
    return stream


def whole_stream(batches: Iterable[Labelled], scaler: Scaler) -> FullStatistics:
    """Fit `scaler` on the whole stream, for the `full` policy.

    The rows go to a temporary file and are read back one column at a time, to bound the memory used.
    """
    with tempfile.TemporaryFile() as spool:
        sizes, columns, width = [], None, 0
        for rows, _ in batches:
            values, columns, width = rows.values, rows.columns, rows.values.shape[1]
            if scaler == "minmax":  # min-max scaling needs only each batch's minimum and maximum
                values = column_extremes(values)
            spool.write(values.T.tobytes())
            sizes.append(len(values))

        def column(index: int) -> Floats:
            cells, start = np.empty((sum(sizes), 1)), 0
            for size in sizes:
                spool.seek(8 * (start * width + index * size))
                cells[start : start + size, 0] = np.frombuffer(spool.read(8 * size))
                start += size
            return cells

        return FullStatistics(
            scaler, np.hstack([scalers.fit(column(index), scaler) for index in range(width)]), columns
        )
