"""From an application's values to a record for the input topic, checked as the worker will check it."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import orjson
import pyarrow as pa

from driftknn.core.errors import Reason, Rejected
from driftknn.core.rows import TEXT
from driftknn.core.settings import IN_PROCESS
from driftknn.wire import arrow, tables
from driftknn.wire.messages import VERSION, BatchMessage, validate

Encoding = Literal["arrow", "json"]

ARROW_FROM_ROWS = 32
"""Smaller batches go as JSON by default, since the Arrow schema in each message outweighs their data."""


class Encoded(NamedTuple):
    key: bytes
    value: bytes
    content_type: str | None = None


def encode_message(kind: str, stream: str, **fields: object) -> Encoded:
    """Encode a message of any type except `batch`. Fields that are None are left out."""
    value = _dump(_document(kind, stream, fields))
    validate(orjson.loads(value))
    return Encoded(stream.encode(), value)


def encode_batch(
    stream: str,
    batch: object,
    features: Any,
    *,
    columns: Sequence[str] | None = None,
    ids: Any = None,
    labels: Any = None,
    time: object = None,
    learn_only: bool = False,
    encoding: Encoding | None = None,
) -> Encoded:
    """With no `encoding`, a batch of `ARROW_FROM_ROWS` rows or more goes as Arrow."""
    table = tables.as_table(features)
    rows = tables.to_rows(table, IN_PROCESS, columns)
    fields = {"batch": batch, "ids": plain_list(ids, "ids"), "labels": plain_list(labels, "labels")}
    envelope = _dump(_document("batch", stream, {**fields, "time": time, "learn_only": learn_only or None}))
    document = orjson.loads(envelope)
    message = validate({**document, "features": None})
    assert isinstance(message, BatchMessage)
    message.check_lengths(len(rows.values))

    def texts(column: int) -> list[str | None]:
        if not isinstance(table, pa.RecordBatch):
            return [row[column] for row in table]
        return tables.categories_as_text(table.column(column)).to_pylist()  # type: ignore[no-any-return]

    text = {column: texts(column) for column, kind in enumerate(rows.kinds) if kind == TEXT}
    if encoding == "arrow" or (encoding is None and len(rows.values) >= ARROW_FROM_ROWS):
        arrays = [
            pa.array(text[column], pa.string()) if column in text else pa.array(cells)
            for column, cells in enumerate(np.ascontiguousarray(rows.values.T))
        ]
        value = arrow.encode(envelope, pa.record_batch(arrays, rows.columns or [""] * len(arrays)))
        return Encoded(stream.encode(), value, arrow.CONTENT_TYPE)
    cells = _json_cells(rows.values, text)
    named = {"columns": rows.columns} if rows.columns else {}
    return Encoded(stream.encode(), _dump({**document, **named, "features": cells}))


def plain_list(values: Any, name: str) -> list[Any] | None:
    return None if values is None else tables.to_labels(values, name=name)


def _json_cells(values: Any, text: Mapping[int, list[str | None]]) -> Any:
    """Whole numbers are written without a point, and NaN as null."""
    whole = ((values == np.rint(values)) & (np.abs(values) < 2**53)).all(axis=0)
    cells = values.astype(object)
    cells[:, whole] = values[:, whole].astype(np.int64)
    for column, strings in text.items():
        cells[:, column] = strings
    return cells.tolist()


def _document(kind: str, stream: str, fields: Mapping[str, object]) -> dict[str, object]:
    given = {name: value for name, value in fields.items() if value is not None}
    return {"type": kind, "version": VERSION, "stream": stream, **given}


def _dump(document: Mapping[str, object]) -> bytes:
    try:
        return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)
    except orjson.JSONEncodeError as error:
        raise Rejected(Reason.INVALID, f"the message cannot be written as JSON: {error}") from None
