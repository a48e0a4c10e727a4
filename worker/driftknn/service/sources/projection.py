"""Keeps only the fields that a source's paths lead into, as a list of values for each field."""

from collections.abc import Callable, Collection, Iterable
from functools import reduce
from operator import iadd
from typing import Any

import msgspec

Document = dict[str, Any]
Row = tuple[Any, ...]
Columns = dict[str, list[Any]]
"""By the name of a top-level field: its value in each record, or None where it is absent."""

_NUMBER_OR_ANY = float | bool | str | list[Any] | dict[str, Any] | None
"""Any JSON value. With `int` left out, a whole number is read as a float, which saves converting it later."""
_UNREADABLE = (msgspec.DecodeError, TypeError, UnicodeDecodeError, RecursionError)


class Projection:
    def __init__(self, numeric_paths: Collection[str], other_paths: Collection[str]) -> None:
        # A field's own name may have dots in it, so a whole path is a name too.
        kinds: dict[str, Any] = dict.fromkeys(numeric_paths, _NUMBER_OR_ANY)
        kinds |= dict.fromkeys(other_paths, Any)
        kinds |= {path.partition(".")[0]: Any for path in kinds if "." in path}
        self._names = list(kinds)
        self._parse = _json_parser(kinds)

    def of_json(self, values: Iterable[bytes | None]) -> Columns | None:
        """None unless every value is a JSON object. Its other fields never become Python objects."""
        try:
            return self._parse and self.columns(map(msgspec.structs.astuple, map(self._parse, values)))
        except _UNREADABLE:
            return None

    def row_of_json(self, value: bytes | None) -> Row | None:
        try:
            return self._parse and msgspec.structs.astuple(self._parse(value))
        except _UNREADABLE:
            return None

    def row_of(self, document: Document) -> Row:
        return tuple(map(document.get, self._names))

    def columns(self, rows: Iterable[Row]) -> Columns:
        cells, width = reduce(iadd, rows, list[Any]()), len(self._names)
        return {name: cells[place::width] for place, name in enumerate(self._names)}


def _json_parser(kinds: dict[str, Any]) -> Callable[[Any], msgspec.Struct] | None:
    """None if msgspec cannot take one of the names, which is so if it has a quote or a backslash."""
    names = {f"field{place}": name for place, name in enumerate(kinds)}
    fields = [(field, kinds[name], None) for field, name in names.items()]
    try:
        return msgspec.json.Decoder(msgspec.defstruct("Fields", fields, rename=names, gc=False)).decode
    except ValueError:
        return None
