"""Reads an Arrow batch without parsing it, if it is laid out just as an earlier one was.

A producer mostly sends batches of one shape, which differ only in their envelopes and their numbers. Parsing
and checking the rest again would take several times as long as copying the numbers does.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from driftknn.core.types import Floats
from driftknn.wire import arrow

_END_OF_STREAM = b"\xff\xff\xff\xff\x00\x00\x00\x00"
_MOST_LAYOUTS, _MOST_LAYOUT_BYTES = 64, 65_536
"""Past the first limit, all are forgotten. A layout past the second is never remembered."""


class Numbers(NamedTuple):
    """A table of float64 columns. `values` is a view of the message."""

    values: Floats
    columns: tuple[str, ...] | None


class _Layout(NamedTuple):
    """A message is `head`, the envelope, `middle`, the columns one after the other, and the stream's end."""

    head: bytes
    envelope_end: int
    middle: bytes
    shape: tuple[int, int]
    columns: tuple[str, ...] | None


_layouts: dict[int, _Layout] = {}
_parsed: dict[int, int] = {}
"""How many messages have been parsed. Both are by the length of the message."""


def read(value: bytes) -> tuple[bytes, Numbers] | None:
    """The envelope and the features, if the layout is a known one."""
    if (layout := _layouts.get(len(value))) is None:
        return None
    head, envelope_end, middle, shape, columns = layout
    if not (
        value.startswith(head) and value.startswith(middle, envelope_end) and value.endswith(_END_OF_STREAM)
    ):
        return None
    return value[len(head) : envelope_end], Numbers(_values(value, shape), columns)


def note(value: bytes, envelope: bytes, table: pa.RecordBatch) -> None:
    """Take note of a message that had to be parsed.

    Finding a layout costs as much as parsing, so it is tried at the 2nd, 4th, 8th... message of a length.
    """
    if len(value) not in _parsed and len(_parsed) >= _MOST_LAYOUTS:
        _parsed.clear()
        _layouts.clear()
    count = _parsed[len(value)] = _parsed.get(len(value), 0) + 1
    if count > 1 and count.bit_count() == 1 and (layout := _layout_of(value, envelope, table)):
        _layouts[len(value)] = layout


def _layout_of(value: bytes, envelope: bytes, table: pa.RecordBatch) -> _Layout | None:
    """None unless the message is exactly what `arrow.encode` makes of its envelope and its numbers."""
    names, shape = table.schema.names, (table.num_rows, table.num_columns)
    body = _body_start(value, shape)
    if not 0 < body - len(envelope) <= _MOST_LAYOUT_BYTES or value.count(envelope, 0, body) != 1:
        return None
    # `pa.array` would import pandas, which takes half a second.
    buffers = (pa.py_buffer(column.tobytes()) for column in _values(value, shape).T)
    columns = [pa.Array.from_buffers(pa.float64(), table.num_rows, [None, each]) for each in buffers]
    if arrow.encode(envelope, pa.RecordBatch.from_arrays(columns, names)) != value:
        return None
    end = (start := value.index(envelope)) + len(envelope)
    return _Layout(value[:start], end, value[end:body], shape, tuple(names) if any(names) else None)


def _body_start(value: bytes, shape: tuple[int, int]) -> int:
    return len(value) - len(_END_OF_STREAM) - 8 * shape[0] * shape[1]


def _values(value: bytes, shape: tuple[int, int]) -> Floats:
    return np.ndarray(shape, "<f8", value, _body_start(value, shape), order="F")
