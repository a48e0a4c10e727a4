"""Finds a field in documents by its dotted path, and converts its values.

A converter takes one value that is not None, and raises ValueError with the words that follow the field's
name in a dead letter.
"""

import math
from collections.abc import Iterator
from datetime import UTC, date, datetime
from decimal import Decimal
from hashlib import blake2b
from itertools import repeat
from typing import Any
from uuid import UUID

from driftknn.core.rows import category_text
from driftknn.core.settings import LONGEST_NAME
from driftknn.core.types import Name
from driftknn.service.sources.config import TimeFormat
from driftknn.service.sources.projection import Columns, Document

MILLISECONDS_FROM = 1e11
"""As seconds this is the year 5138, and as milliseconds 1973."""
PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}


def leaves(document: Document, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The path and the value of every field that is not an object."""
    for name, value in document.items():
        if isinstance(value, dict) and len(prefix) < 256:
            yield from leaves(value, f"{prefix}{name}.")
        elif 0 < len(prefix + name) <= 256:
            yield prefix + name, value


def column(columns: Columns, path: str) -> list[Any]:
    """The value at this path in each record, or None where it is absent."""
    first, dot, rest = path.partition(".")
    values = columns[first]
    try:
        for name in rest.split(".") if dot else ():
            values = list(map(dict.get, values, repeat(name)))
    except TypeError:  # some value on the way is not an object
        pairs = zip(columns[path], columns[first], strict=True)
        return [_find(outer, rest) if own is None else own for own, outer in pairs]
    return values


def _find(value: object, path: str) -> object:
    """A number in the path picks an item of a list. A field's own name may have dots in it."""
    if isinstance(value, dict) and path in value:
        return value[path]
    name, dot, rest = path.partition(".")
    if isinstance(value, list) and name.isdecimal() and int(name) < len(value):
        return _find(value[int(name)], rest) if dot else value[int(name)]
    return _find(value.get(name), rest) if dot and isinstance(value, dict) else None


def to_number(value: object) -> float:
    """Text is read if it spells a number, since many producers write decimals and 64-bit integers so."""
    if not isinstance(value, int | float | Decimal | str):
        raise ValueError(f"is {_kind(value)}, not a number")
    try:
        number = math.nan if isinstance(value, str) and not value.strip() else float(value)
    except ValueError:
        if _spells_boolean(value):
            return float(str(value).strip().lower() == "true")
        raise ValueError("is text, not a number; if it holds categories, list it in `categorical`") from None
    except OverflowError:
        number = math.inf
    if math.isinf(number):
        raise ValueError("is infinite")
    return number


def to_category(value: object) -> str | None:
    """5411, 5411.0 and "5411" are one category. A long text is replaced by its hash, to bound a batch."""
    if isinstance(value, dict | list):
        raise ValueError(f"is {_kind(value)}, not a category")
    text = category_text(value)
    return blake2b(text.encode(errors="replace")).hexdigest() if text and len(text) > LONGEST_NAME else text


def to_name(value: object) -> Name:
    """An id or a class."""
    if type(name := _plain(value)) is int:
        return name if -(2**63) <= name < 2**63 else to_name(str(name))
    if not isinstance(name, str):
        raise ValueError(f"is {_kind(value)}, not an integer or a string")
    if not 0 < len(name) <= LONGEST_NAME:
        raise ValueError(f"is longer than {LONGEST_NAME} characters" if name else "is empty")
    return name


def to_seconds(value: object, time_format: TimeFormat | None) -> float:
    """Seconds since the epoch. A time with no zone is in UTC. With no format, the value shows which it is."""
    if isinstance(value, str) and not value.strip():
        return math.nan  # as if it were absent
    if isinstance(value, str) and time_format in (None, "iso"):
        try:
            value = datetime.fromisoformat(value)
        except ValueError:
            if time_format:
                raise ValueError('is not a time of the time_format "iso"') from None
    if isinstance(value, date):
        moment = value if isinstance(value, datetime) else datetime(value.year, value.month, value.day)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    try:
        number = math.nan if _spells_boolean(value) or time_format == "iso" else to_number(value)
    except ValueError:
        number = math.nan
    if math.isnan(number):
        raise ValueError("is not a time" + (f' of the time_format "{time_format}"' if time_format else ""))
    if time_format:
        return number / PER_SECOND[time_format]
    return next((number / unit for unit in PER_SECOND.values() if number / unit < MILLISECONDS_FROM), number)


def _spells_boolean(value: object) -> bool:
    return isinstance(value, bool | str) and str(value).strip().lower() in ("false", "true")


def _plain(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float | Decimal) and math.isfinite(value) and value == int(value):
        return int(value)
    if isinstance(value, bytes):
        return value.hex()
    return str(value) if isinstance(value, UUID) else value


def _kind(value: object) -> str:
    kinds = {dict: "an object", list: "a list", float: "a fraction", bytes: "binary data"}
    return kinds.get(type(value), f"a {type(value).__name__}")
