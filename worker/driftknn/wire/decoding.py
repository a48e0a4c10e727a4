"""From a record on the input topic to an event for the engine."""

import numpy as np
import orjson
import pyarrow as pa

from driftknn.core.errors import Reason, Rejected
from driftknn.core.events import Configure, Event, NewBatch, NewLabels, Reset
from driftknn.core.rows import Rows
from driftknn.core.scaling.fixed_statistics import FullStatistics
from driftknn.core.settings import Limits
from driftknn.wire import arrow, tables
from driftknn.wire.messages import (
    BatchMessage,
    ConfigureMessage,
    LabelsMessage,
    ResetMessage,
    Statistics,
    check_lengths,
    validate,
)


def decode(
    key: bytes | None, value: bytes | None, content_type: bytes | None, limits: Limits
) -> tuple[str, Event]:
    """The stream's name and the event. Raises `Rejected`, whatever the bytes are."""
    if not value:
        raise Rejected(Reason.MALFORMED, "the value is empty")
    limits.check("max_message_bytes", len(value), "bytes in a message")
    table = None
    if content_type and b"arrow" in content_type.lower():
        value, table = arrow.decode(value, limits)
    try:
        document = orjson.loads(value)
    except orjson.JSONDecodeError as error:
        if "memory" in error.msg:  # orjson reports a failed allocation as bad JSON
            raise MemoryError(error.msg) from None
        hint = (
            f"; Arrow needs the header content-type: {arrow.CONTENT_TYPE}" if value[:4] == b"\xff" * 4 else ""
        )
        raise Rejected(Reason.MALFORMED, f"not JSON: {error.msg} at character {error.pos}{hint}") from None
    if table is not None and isinstance(document, dict):
        if document.get("type") != "batch" or "features" in document or "columns" in document:
            raise Rejected(
                Reason.INVALID, "an Arrow message is a batch, whose features and columns are the table's"
            )
        document["features"] = table
    message = validate(document)
    if key != message.stream.encode():
        found = "is missing" if key is None else f"is {key[:80].decode(errors='replace')!r}"
        raise Rejected(Reason.KEY, f"the key {found}; it must be the stream's name, {message.stream!r}")
    match message:
        case BatchMessage():
            rows = _rows(message, limits)
            check_lengths(message, len(rows.values))
            return message.stream, NewBatch(message.batch, rows, message.ids, message.labels)
        case LabelsMessage():
            limits.check("max_rows", len(message.labels), "labels in a message")
            return message.stream, NewLabels(message.labels, message.batch, message.ids)
        case ConfigureMessage():
            full = _full(message.statistics, limits) if message.statistics else None
            return message.stream, Configure(message.settings, full)
        case ResetMessage():
            return message.stream, Reset()


def _rows(message: BatchMessage, limits: Limits) -> Rows:
    if isinstance(message.features, pa.RecordBatch):
        return tables.from_arrow(message.features, limits)
    return tables.from_lists(message.features, message.columns, limits)


def _full(statistics: Statistics, limits: Limits) -> FullStatistics:
    limits.check("max_columns", len(statistics.center), "columns of statistics")
    columns = None if statistics.columns is None else tuple(statistics.columns)
    return FullStatistics(
        statistics.scaler, np.array([statistics.center, statistics.scale], np.float64), columns
    )
