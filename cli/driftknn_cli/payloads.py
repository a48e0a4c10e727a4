"""A dead letter's payload as one short line for a person to read."""

import orjson

from driftknn.core.errors import Rejected
from driftknn.core.settings import Limits
from driftknn_cli.text import printable

_MOST_CHARACTERS = 300
_ROWS_SHOWN, _COLUMNS_SHOWN = 2, 20


def describe_payload(value: bytes | None, omitted: bool = False) -> str:
    """It has no control characters."""
    if not value:
        return "(not kept: it was too large for the dead-letter topic)" if omitted else "(empty)"
    text = _arrow(value) or value[: 4 * _MOST_CHARACTERS].decode(errors="backslashreplace")
    if value[0] == 0 and len(value) > 5 and (schema := int.from_bytes(value[1:5])):
        text = f"(schema {schema} of a registry) " + value[5 : 4 * _MOST_CHARACTERS].decode(
            errors="backslashreplace"
        )
    if text.lstrip().startswith("{"):  # indented JSON would spend the line on escapes
        text = " ".join(filter(None, map(str.strip, text.split("\n"))))
    if len(text := printable(text)) > _MOST_CHARACTERS or len(value) > 4 * _MOST_CHARACTERS:
        return f"{text[:_MOST_CHARACTERS]}... ({len(value):,} bytes)"
    return text


def _arrow(value: bytes) -> str | None:
    from driftknn.wire import arrow

    if not value.startswith(arrow.MARKER):
        return None
    try:
        envelope, table = arrow.decode(value, Limits())
        head = table.slice(0, _ROWS_SHOWN)
        columns = [column.to_pylist() for column in head.columns[:_COLUMNS_SHOWN]]
    except (Rejected, ValueError, OverflowError):  # Python cannot hold every date that Arrow can
        return None
    shown = {"columns": table.schema.names[:_COLUMNS_SHOWN], "features": list(zip(*columns, strict=True))}
    # An envelope's ids and labels may fill the line, so the rows go before its end.
    start = envelope[: _MOST_CHARACTERS // 3].decode(errors="replace")
    start += "..." * (len(envelope) > _MOST_CHARACTERS // 3)
    shape = f"(Arrow, {table.num_rows:,} x {table.num_columns:,})"
    return f"{shape} {start} {orjson.dumps(shown, default=str).decode()}"
