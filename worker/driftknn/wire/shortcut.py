"""Reads the commonest messages, batches and labels, several times as fast as `messages.validate` does.

It takes only a part of what that accepts, and explains no fault: any other message is left to `validate`.
"""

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


def decode_common(
    key: bytes | None, value: bytes, table: pa.RecordBatch | Numbers | None, limits: Limits
) -> tuple[str, NewBatch | NewLabels] | None:
    """`value` is the envelope if there is a `table`. Only a fault in its cells raises `Rejected`."""
    try:
        message = _read_json(value) if table is None else _read_envelope(value)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    ids, labels = message.ids, message.labels
    if key != message.stream.encode():
        return None
    if isinstance(message, _Labels):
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
