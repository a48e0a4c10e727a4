"""From a source's merged records to its stream's messages: batches, labels, and watermarks."""

import math
import time
import uuid
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import orjson
import pyarrow as pa

from driftknn.core.configuration import Configuration
from driftknn.core.settings import Limits, ModelSettings
from driftknn.core.types import Floats, Ints, Name
from driftknn.service.sources.config import SourceSettings
from driftknn.service.sources.extraction import Records
from driftknn.service.sources.progress import FAR_SECONDS
from driftknn.wire import arrow
from driftknn.wire.encoding import ARROW_FROM_ROWS, Encoded
from driftknn.wire.event_keys import KEYS_COLUMN
from driftknn.wire.messages import VERSION

BATCH_ROWS = 1000
_PAUSE_SECONDS = 3600
_SPANS_IN_TIMEOUT = 10


class Batcher:
    def __init__(self, name: str, source: SourceSettings, model: ModelSettings, limits: Limits) -> None:
        self._name, self._key = name, name.encode()
        self._rows = _rows_allowed(len(source.features), model, limits)
        self._longest_span = max(model.timeout_seconds / _SPANS_IN_TIMEOUT or math.inf, _PAUSE_SECONDS)
        numeric = [path for path in source.features if path not in source.categorical]
        self._columns = source.features
        kinds = [pa.string() if path in source.categorical else pa.float64() for path in source.features]
        self._schema = pa.schema([*zip(source.features, kinds, strict=True), (KEYS_COLUMN, pa.binary())])
        pa.array([])  # the first call imports pandas if it is installed, for which no event should wait
        self._positions = [[*numeric, *source.categorical].index(path) for path in source.features]

    def messages(self, records: Records, watermark: float, max_bytes: int) -> Iterator[Encoded]:
        """Each batch is followed by the labels of its time. The caller adds the last watermark."""
        for start, stop in pairwise(self._cuts(records)):
            if start and (reached := min(float(records.order[start]), watermark)):
                yield self.watermark(reached)
            if len(events := start + np.flatnonzero(records.is_event[start:stop])):
                yield from self._batches(records, events, max_bytes)
            labels = start + np.flatnonzero(records.is_label[start:stop])
            for first in range(0, len(labels), self._rows):
                yield from self._labels(records, labels[first : first + self._rows], max_bytes)

    def watermark(self, seconds: float) -> Encoded:
        return Encoded(self._key, self._dump("watermark", time=seconds))

    def _cuts(self, records: Records) -> list[int]:
        """A batch ends when it is full, when it spans a part of `label_timeout`, or at a long pause.

        Its rows share the time of its latest, so their timeouts begin late by as much as it spans.
        """
        events = np.flatnonzero(records.is_event)
        times, start, cuts = records.order[events], 0, set[int]()
        while start < len(events):
            cuts.add(start)
            start = min(
                start + self._rows, int(times.searchsorted(times[start] + self._longest_span, "right"))
            )
        if len(events) > 1 and (gaps := np.diff(times)).max() > _PAUSE_SECONDS:
            cuts.update((1 + np.flatnonzero(gaps > max(_PAUSE_SECONDS, 100 * np.median(gaps)))).tolist())
        return [0, *events[sorted(cuts - {0})].tolist(), records.size]

    def _batches(self, records: Records, events: Ints, max_bytes: int) -> Iterator[Encoded]:
        """One batch of the events at these places, or several if one is too large or has an id twice."""
        if len(set(ids := records.ids[events].tolist())) < len(ids):
            parts = np.split(events, _repeats(ids))
        elif len((batch := self._batch(records, events, ids)).value) > max_bytes and len(events) > 1:
            parts = np.array_split(events, 2)
        else:
            yield batch
            return
        for part in parts:
            yield from self._batches(records, part, max_bytes)

    def _batch(self, records: Records, events: Ints, ids: list[Name]) -> Encoded:
        fields = {
            "source": True,
            "batch": uuid.uuid4().hex,  # offsets would repeat on a topic that was made again
            "time": _time_of(records.times[events], records.order[events]),
            "ids": ids,
        }
        numbers, categories = records.numbers.take(events, axis=0), records.categories[events]
        keys = records.keys[events]
        if len(events) < ARROW_FROM_ROWS:
            cells = np.hstack([numbers.astype(object), categories])[:, self._positions].tolist()
            texts = [None if key is None else key.decode("latin-1") for key in keys.tolist()]
            value = self._dump("batch", **fields, keys=texts, columns=self._columns, features=cells)
            return Encoded(self._key, value)
        floats = pa.array(numbers.T.ravel())  # slices of one array cost less than an array for each column
        arrays = [floats.slice(start, len(events)) for start in range(0, len(floats), len(events))]
        arrays += [pa.array(column.tolist(), pa.string()) for column in categories.T]
        arrays = [*(arrays[position] for position in self._positions), pa.array(keys.tolist(), pa.binary())]
        table = pa.RecordBatch.from_arrays(arrays, schema=self._schema)
        return Encoded(self._key, arrow.encode(self._dump("batch", **fields), table), arrow.CONTENT_TYPE)

    def _labels(self, records: Records, labels: Ints, max_bytes: int) -> Iterator[Encoded]:
        times = records.times[labels]
        fields = {
            "time": min(float(times.max()), time.time()),
            "ids": records.label_ids[labels].tolist(),
            "labels": records.labels[labels].tolist(),
            "times": times.tolist(),
        }
        if len(value := self._dump("labels", source=True, **fields)) <= max_bytes or len(labels) == 1:
            yield Encoded(self._key, value)
        else:
            for half in np.array_split(labels, 2):
                yield from self._labels(records, half, max_bytes)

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


def _time_of(times: Floats, order: Floats) -> float:
    """The latest of some events' times, so that no row times out early.

    No later row can have an earlier time than this batch, so a time from the far future is not believed.
    """
    believed = np.where(times > order + FAR_SECONDS, order, times)
    return min(float(max(believed.max(), order[-1])), time.time())


def _repeats(ids: Sequence[Name]) -> list[int]:
    """Where to cut the ids so that no part has one twice."""
    cuts, seen = [], set[Name]()
    for index, name in enumerate(ids):
        if name in seen:
            cuts.append(index)
            seen.clear()
        seen.add(name)
    return cuts
