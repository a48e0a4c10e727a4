"""From a source's merged records to its stream's messages: batches, labels, and watermarks."""

import time
import uuid
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import orjson
import pyarrow as pa

from driftknn.core.configuration import Configuration
from driftknn.core.settings import Limits, ModelSettings
from driftknn.core.types import Name
from driftknn.service.sources.config import SourceSettings
from driftknn.service.sources.extraction import Records
from driftknn.service.sources.progress import FAR_SECONDS
from driftknn.wire import arrow
from driftknn.wire.encoding import ARROW_FROM_ROWS, Encoded
from driftknn.wire.messages import VERSION

BATCH_ROWS = 1000
_PAUSE_SECONDS = 3600


class Batcher:
    def __init__(self, name: str, source: SourceSettings, model: ModelSettings, limits: Limits) -> None:
        self._name, self._key = name, name.encode()
        self._rows = _rows_allowed(len(source.features), model, limits)
        numeric = [path for path in source.features if path not in source.categorical]
        self._columns = source.features
        self._positions = [[*numeric, *source.categorical].index(path) for path in source.features]

    def messages(self, records: Records, watermark: float, max_bytes: int) -> Iterator[Encoded]:
        """Each batch is followed by the labels of its time. The caller adds the last watermark."""
        cuts = self._cuts(records)
        for start, stop in pairwise(cuts):
            part = records.select(slice(start, stop)) if len(cuts) > 2 else records
            if start and (reached := min(float(part.order[0]), watermark)):
                yield self.watermark(reached)
            if part.is_event.any():
                events = part if part.is_event.all() else part.select(part.is_event)
                for run in pairwise(runs := _distinct_runs(events.ids.tolist())):
                    batch = events.select(slice(*run)) if len(runs) > 2 else events
                    yield from self._within(batch, max_bytes, of_events=True)
            labels = np.flatnonzero(part.is_label)
            for first in range(0, len(labels), self._rows):
                yield from self._within(part.select(labels[first : first + self._rows]), max_bytes, False)

    def watermark(self, seconds: float) -> Encoded:
        return Encoded(self._key, self._dump("watermark", time=seconds))

    def _cuts(self, records: Records) -> list[int]:
        """A batch's rows share the time of its latest, so a batch ends when it is full or at a long pause."""
        events = np.flatnonzero(records.is_event)
        cuts = events[self._rows :: self._rows]
        if len(events) > 1 and records.order[-1] - records.order[0] > _PAUSE_SECONDS:
            gaps = np.diff(records.order[events])
            cuts = np.union1d(cuts, events[1:][gaps > max(_PAUSE_SECONDS, 100 * np.median(gaps))])
        return [0, *cuts.tolist(), records.size]

    def _within(self, records: Records, max_bytes: int, of_events: bool) -> Iterator[Encoded]:
        message = self._batch(records) if of_events else self._labels(records)
        if len(message.value) <= max_bytes or records.size == 1:
            yield message
        else:
            for half in (slice(records.size // 2), slice(records.size // 2, None)):
                yield from self._within(records.select(half), max_bytes, of_events)

    def _batch(self, events: Records) -> Encoded:
        fields = {
            "source": True,
            "batch": uuid.uuid4().hex,  # offsets would repeat on a topic that was made again
            "time": _time_of(events),
            "ids": events.ids.tolist(),
            "keys": [None if key is None else key.decode("latin-1") for key in events.keys.tolist()],
        }
        if events.size < ARROW_FROM_ROWS:
            cells = np.hstack([events.numbers.astype(object), events.categories])[:, self._positions]
            value = self._dump("batch", **fields, columns=self._columns, features=cells.tolist())
            return Encoded(self._key, value)
        arrays = [pa.array(column) for column in np.ascontiguousarray(events.numbers.T)]
        arrays += [pa.array(column.tolist(), pa.string()) for column in events.categories.T]
        table = pa.record_batch([arrays[position] for position in self._positions], list(self._columns))
        return Encoded(self._key, arrow.encode(self._dump("batch", **fields), table), arrow.CONTENT_TYPE)

    def _labels(self, labels: Records) -> Encoded:
        fields = {
            "time": min(float(labels.times.max()), time.time()),
            "ids": labels.label_ids.tolist(),
            "labels": labels.labels.tolist(),
            "times": labels.times.tolist(),
        }
        return Encoded(self._key, self._dump("labels", source=True, **fields))

    def _dump(self, kind: str, **fields: object) -> bytes:
        return orjson.dumps({"type": kind, "version": VERSION, "stream": self._name, **fields})


def _rows_allowed(columns: int, model: ModelSettings, limits: Limits) -> int:
    """The most rows for a batch that the stream will take even when its window is full."""
    config = Configuration(model, limits)
    rows = min(BATCH_ROWS, limits.max_rows)
    while rows > 1 and (
        config.work(rows, columns, config.predictor.capacity, limits.max_classes) > limits.max_work
        or rows * columns * 8 > limits.max_decoded_bytes
    ):
        rows //= 2
    return rows


def _time_of(events: Records) -> float:
    """The latest of their times, so that no row times out early.

    No later row can have an earlier time than this batch, so a time from the far future is not believed.
    """
    believed = np.where(events.times > events.order + FAR_SECONDS, events.order, events.times)
    return min(float(max(believed.max(), events.order[-1])), time.time())


def _distinct_runs(ids: Sequence[Name]) -> list[int]:
    """Where to cut the ids, from 0 to their number, so that no run has an id twice."""
    cuts, seen = [0], set[Name]()
    for index, name in enumerate(ids) if len(set(ids)) < len(ids) else ():
        if name in seen:
            cuts.append(index)
            seen.clear()
        seen.add(name)
    return [*cuts, len(ids)]
