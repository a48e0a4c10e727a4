"""Rows of features as the core holds them, and the columns that a stream expects."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from hashlib import blake2b

import numpy as np

from driftknn.core.errors import Reason, Rejected
from driftknn.core.types import Flags, Floats, State

NUMBER, TEXT, UNKNOWN = "n", "t", "?"
"""A column's kind. It is unknown for as long as every cell has been missing."""


def fingerprint(text: str) -> float:
    """The number that stands for a category.

    A hash needs no dictionary, so a value first seen late costs nothing and a column of unique values cannot
    grow the state. Two given values collide with a chance of 2**-48. Zero is kept for a missing category.
    """
    return 1.0 + int.from_bytes(blake2b(text.encode(errors="surrogatepass"), digest_size=6).digest(), "big")


def category_text(value: object) -> str | None:
    """The text that stands for a category, whatever type it came in, or None for a missing one.

    5411, 5411.0 and "5411" are one category, since a library may hold whole numbers as floats.
    """
    if value is None or value != value:
        return None
    if isinstance(value, float | Decimal):
        value = int(value) if math.isfinite(value) and value == int(value) else float(value)
    if isinstance(value, bytes):
        return value.hex()
    return str(value).lower() if isinstance(value, bool) else str(value)


def listed(names: Iterable[object], most: int = 8) -> str:
    """Users' names for an error message: quoted, escaped and few."""
    shown = [repr(name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


@dataclass(frozen=True, slots=True)
class Rows:
    """A validated table: `values` is (rows, columns), C-ordered, and finite but for NaN, a missing cell."""

    values: Floats
    kinds: str
    columns: tuple[str, ...] | None = None
    gaps: bool = True
    """False if it is known that no cell is missing."""


@dataclass(frozen=True)
class Schema:
    """The columns of a stream, fixed by its first batch."""

    kinds: str
    columns: tuple[str, ...] | None

    @cached_property
    def categorical(self) -> Flags:
        return np.array([kind == TEXT for kind in self.kinds])

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The columns' names, or their positions counted from 0 if the stream gave none."""
        return self.columns or tuple(map(str, range(len(self.kinds))))

    def difference(self, columns: tuple[str, ...] | None, width: int) -> str | None:
        """How these columns differ from the stream's, whatever their order, in words."""
        if columns is None or self.columns is None:
            return (
                None
                if width == len(self.kinds)
                else f"{counted(width, 'column')} where the stream has {len(self.kinds)}"
            )
        sent, known = set(columns), set(self.columns)
        differences = {
            "missing": [name for name in self.columns if name not in sent],
            "new": [name for name in columns if name not in known],
        }
        found = [f"{how}: {listed(names)}" for how, names in differences.items() if names]
        return f"the columns changed ({'; '.join(found)})" if found else None

    def fits(self, rows: Rows) -> bool:
        """Whether `conform` takes these rows."""
        try:
            self.conform(rows, "")
        except Rejected:
            return False
        return True

    def select(self, rows: Rows) -> Rows:
        """The rows in these named columns. One that they lack, or have as another kind, is missing."""
        values = rows.values
        if rows.columns != self.columns or rows.kinds != self.kinds:
            places = {
                column: place
                for place, column in enumerate(zip(rows.columns or (), rows.kinds, strict=False))
            }
            values = np.full((len(values), len(self.kinds)), np.nan)
            for place, column in enumerate(zip(self.names, self.kinds, strict=True)):
                if column in places:
                    values[:, place] = rows.values[:, places[column]]
        return Rows(values, self.kinds, self.columns, rows.gaps or values is not rows.values)

    def with_columns(self, names: tuple[str, ...]) -> "Schema":
        """These columns in place of its own. One that it has keeps its kind."""
        kinds = dict(zip(self.names, self.kinds, strict=True))
        if kinds.keys().isdisjoint(names):
            known = "are" if self.columns else "have no names, and go by their positions:"
            raise Rejected(
                Reason.COLUMNS,
                f"that would keep none of the stream's columns, which {known} {listed(self.names)}; list "
                "every column that the stream is to have",
            )
        return Schema("".join(kinds.get(name, UNKNOWN) for name in names), names)

    def order_of(self, columns: tuple[str, ...] | None) -> list[int] | None:
        """Where each of the stream's columns is among `columns`, or None if they are in place already."""
        if columns is None or self.columns is None or columns == self.columns:
            return None
        place = {name: index for index, name in enumerate(columns)}
        return [place[name] for name in self.columns]

    def conform(self, rows: Rows, advice: str) -> tuple["Schema", Floats]:
        """The schema with whatever the rows add to it, and their values in the stream's column order."""
        values, kinds = rows.values, rows.kinds
        if kinds == self.kinds and rows.columns in (None, self.columns):
            return self, values
        if difference := self.difference(rows.columns, len(kinds)):
            raise Rejected(Reason.COLUMNS, f"{difference}; send the same columns, {advice}")
        if (order := self.order_of(rows.columns)) is not None:
            values, kinds = values.take(order, axis=1), "".join(kinds[index] for index in order)
        if kinds == self.kinds and self.columns:
            return self, values
        merged = "".join(new if old == UNKNOWN else old for old, new in zip(self.kinds, kinds, strict=True))
        for column, (kind, sent) in enumerate(zip(merged, kinds, strict=True)):
            if sent not in (kind, UNKNOWN):
                had, got = ("numbers", "text") if kind == NUMBER else ("text", "numbers")
                raise Rejected(
                    Reason.COLUMNS,
                    f"column {self.names[column]!r} has held {had} and now holds {got}; send {had}, {advice}",
                )
        schema = Schema(merged, self.columns or rows.columns)
        return (self if schema == self else schema), values

    def save(self) -> State:
        return {"kinds": self.kinds, "columns": self.columns}

    @classmethod
    def restore(cls, saved: State) -> "Schema":
        return cls(saved["kinds"], column_names(saved["columns"]))


def column_names(saved: Iterable[str] | None) -> tuple[str, ...] | None:
    return None if saved is None else tuple(saved)
