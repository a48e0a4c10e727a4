"""From a source's merged records to its stream's messages: batches, labels, and ticks of the clock."""

import uuid
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import orjson
import pyarrow as pa

from driftknn.core.settings import Limits
from driftknn.core.types import Name
from driftknn.service.sources.config import SourceSettings
from driftknn.service.sources.extraction import Records
from driftknn.wire import arrow
from driftknn.wire.encoding import ARROW_FROM_ROWS, Encoded
from driftknn.wire.messages import VERSION

BATCH_ROWS = 1000
_OUTLIER_SECONDS = 3600
"""The rows of a batch share the time of its latest. So a row this far ahead of its partition goes apart."""


class Batcher:
    def __init__(self, name: str, source: SourceSettings, limits: Limits) -> None:
        self._name, self._key = name, name.encode()
        self._rows = min(BATCH_ROWS, limits.max_rows)
        numeric = [path for path in source.features if path not in source.categorical]
        self._columns = source.features
        self._positions = [[*numeric, *source.categorical].index(path) for path in source.features]

    def messages(self, records: Records, watermark: float, max_bytes: int) -> Iterator[Encoded]:
        """Each batch is followed by the labels of its time. The caller adds the last tick."""
        cuts = [0, *np.flatnonzero(records.is_event)[self._rows :: self._rows].tolist(), records.size]
        for start, stop in pairwise(cuts):
            part = records.select(slice(start, stop)) if len(cuts) > 2 else records
            if start and (reached := min(float(part.order[0]), watermark)):
                yield self.tick(reached)
            for events in self._groups(part, of_events=True):
                yield from self._within(events, max_bytes, of_events=True)
            for labels in self._groups(part, of_events=False):
                yield from self._within(labels, max_bytes, of_events=False)

    def tick(self, watermark: float) -> Encoded:
        return Encoded(self._key, self._dump("tick", time=watermark))

    def _groups(self, records: Records, of_events: bool) -> Iterator[Records]:
        wanted = records.is_event if of_events else records.is_label
        outliers = records.times > records.order + _OUTLIER_SECONDS if of_events else np.False_
        for chosen in (wanted & ~outliers, wanted & outliers):
            if chosen.any():
                group = records if chosen.all() else records.select(chosen)
                cuts = _distinct_runs((group.ids if of_events else group.label_ids).tolist(), self._rows)
                yield from [group] if len(cuts) == 2 else (group.select(slice(*c)) for c in pairwise(cuts))

    def _within(self, records: Records, max_bytes: int, of_events: bool) -> Iterator[Encoded]:
        message = self._batch(records) if of_events else self._labels(records)
        if len(message.value) <= max_bytes or records.size == 1:
            yield message
        else:
            for half in (slice(records.size // 2), slice(records.size // 2, None)):
                yield from self._within(records.select(half), max_bytes, of_events)

    def _batch(self, events: Records) -> Encoded:
        fields = {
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
            "time": _time_of(labels),
            "ids": labels.label_ids.tolist(),
            "labels": labels.labels.tolist(),
        }
        return Encoded(self._key, self._dump("labels", **fields))

    def _dump(self, kind: str, **fields: object) -> bytes:
        return orjson.dumps(
            {"type": kind, "version": VERSION, "stream": self._name, "source": True, **fields}
        )


def _time_of(records: Records) -> float:
    """The latest of their times, so that no row times out early. A late record has its partition's time."""
    return float(max(records.times.max(), records.order[-1]))


def _distinct_runs(ids: Sequence[Name], longest: int) -> list[int]:
    """Where to cut the ids, from 0 to their number, so that no run is too long or has an id twice."""
    if len(set(ids)) == len(ids):
        return [*range(0, len(ids), longest), len(ids)]
    cuts, seen = [0], set[Name]()
    for index, name in enumerate(ids):
        if name in seen or len(seen) == longest:
            cuts.append(index)
            seen.clear()
        seen.add(name)
    return [*cuts, len(ids)]
