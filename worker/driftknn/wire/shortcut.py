"""Reads the commonest messages, batches and labels, several times as fast as `messages.validate` does.

It takes only a part of what that accepts, and explains no fault: any other message is left to `validate`.
"""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

import msgspec
import pyarrow as pa

from driftknn.core.events import NewBatch, NewLabels
from driftknn.core.settings import LONGEST_NAME, Limits
from driftknn.wire import event_keys, tables
from driftknn.wire.arrow_layouts import Numbers

LAST_SECOND = 1e11
"""In the year 5138. Any date since 1973 is larger than this if it is given in milliseconds."""

_Text = Annotated[str, msgspec.Meta(max_length=LONGEST_NAME)]
_Name = _Text | Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]


class _Message(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, gc=False):
    version: Literal[1] = 1
    stream: Annotated[str, msgspec.Meta(min_length=1, max_length=LONGEST_NAME)]
    ids: list[_Name] | None = None
    time: Annotated[float, msgspec.Meta(ge=-LAST_SECOND, le=LAST_SECOND)] | None = None


class _Labels(_Message, kw_only=True, tag="labels"):
    batch: _Name | None = None
    labels: list[_Name | None]
    source: bool = False
    times: list[float] | None = None


class _ArrowBatch(_Message, kw_only=True):
    type: Literal["batch"]
    batch: _Name
    labels: list[_Name | None] | None = None
    source: bool = False


class _JsonBatch(_Message, kw_only=True, tag="batch"):
    batch: _Name
    labels: list[_Name | None] | None = None
    columns: tuple[_Text, ...] | None = None
    features: list[list[float | bool | str | None]]


_read_json = msgspec.json.Decoder(_JsonBatch | _Labels).decode
_read_envelope = msgspec.json.Decoder(_ArrowBatch).decode

_MANY_LABELS, _MOST_CLASSES, _MOST_READERS = 200, 32, 256


class _Reader:
    """Reads the JSON of a stream that sends many labels at once.

    A decoder that has been told the names of the classes gives one string for each class, where another
    would make one for each label, to be hashed and freed again.
    """

    def __init__(self) -> None:
        self._classes: set[object] = {None}
        self._decode = _read_json

    def read(self, value: bytes) -> Any:
        try:
            return self._decode(value)
        except msgspec.ValidationError:
            message = _read_json(value)
        self.learn(message.labels or ())
        return message

    def learn(self, labels: Iterable[object]) -> None:
        self._classes.update(labels)
        names = tuple(self._classes - {None})
        if 0 < len(names) <= _MOST_CLASSES and all(type(name) is str for name in names):
            known: Any = Literal[names]
            fields = [("labels", list[known | None])]
            kind = msgspec.defstruct("Labels", fields, bases=(_Labels,), kw_only=True, tag="labels")
            self._decode = msgspec.json.Decoder(_JsonBatch | kind).decode
        else:
            self._classes, self._decode = {None}, _read_json


_readers: dict[bytes | None, _Reader] = {}
"""By the record's key."""


def decode_common(
    key: bytes | None, value: bytes, table: pa.RecordBatch | Numbers | None, limits: Limits
) -> tuple[str, NewBatch | NewLabels] | None:
    """`value` is the envelope if there is a `table`. Only a fault in its cells raises `Rejected`."""
    message: _ArrowBatch | _JsonBatch | _Labels
    try:
        if table is not None:
            message = _read_envelope(value)
        else:
            message = reader.read(value) if (reader := _readers.get(key)) else _read_json(value)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    ids, labels = message.ids, message.labels
    if key != message.stream.encode():
        return None
    if isinstance(message, _Labels):
        if len(message.labels) >= _MANY_LABELS and key not in _readers and len(_readers) < _MOST_READERS:
            _readers.setdefault(key, _Reader()).learn(message.labels)
        return _labels(message, limits)
    features: Any = message.features if isinstance(message, _JsonBatch) else table
    count = len(table.values if isinstance(table, Numbers) else features)
    if labels is not None and len(labels) != count:
        return None
    if ids is not None and not len(set(ids)) == len(ids) == count:
        return None
    if isinstance(message, _ArrowBatch) and message.source:
        if not (ids and isinstance(table, pa.RecordBatch)):
            return None
        features, keys = event_keys.split_off(table)
        rows = tables.from_arrow(features, limits)
        return message.stream, NewBatch(message.batch, rows, ids, labels, message.time, True, keys)
    if isinstance(table, Numbers):
        rows = tables.from_numbers(table.values, table.columns, limits)
    elif isinstance(message, _ArrowBatch):
        rows = tables.from_arrow(features, limits)
    elif count == 1:
        rows = tables.from_json_row(features[0], message.columns, limits)
    else:
        rows = tables.from_lists(features, message.columns, limits)
    return message.stream, NewBatch(message.batch, rows, ids, labels, message.time)


def _labels(message: _Labels, limits: Limits) -> tuple[str, NewLabels] | None:
    labels, times = message.labels, message.times
    if not 0 < len(labels) <= limits.max_rows or (message.batch is None and message.ids is None):
        return None
    if times is not None and not (message.source and len(times) == len(labels)):
        return None
    return message.stream, NewLabels(labels, message.batch, message.ids, message.time, message.source, times)
