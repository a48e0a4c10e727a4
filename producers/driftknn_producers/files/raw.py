"""What the reader of every format returns: blocks of cells whose types are yet to be inferred."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, Self

import pyarrow as pa

from driftknn.core.errors import InputError
from driftknn.wire.tables import categories_as_text
from driftknn_producers.table import flag, quoted

MAX_COLUMNS = 20_000
"""Rows are stored dense, so a wider file or a mistyped sparse index is refused before it fills memory."""
BLOCK_CELLS = 1 << 20
"""The most cells in a block. A limit on text is not enough, since a short sparse row can be very wide."""

MAX_FAULTS = 10

Kind = Literal["number", "numeric_nominal", "category", "date"]
""""numeric_nominal" is an ARFF nominal attribute whose values are all numbers, and are read as numbers."""


@dataclass(frozen=True)
class Block:
    """Consecutive rows. Each column holds strings as written, or the type that the format stores."""

    columns: dict[str, pa.Array]
    line_numbers: Sequence[int]
    """For messages: each row's first line, counted from 1. In Parquet and Avro it is the row's number."""
    unit: str = "line"

    @classmethod
    def from_rows(cls, names: Sequence[str], rows: Iterable[Sequence[str | None]], lines: list[int]) -> Self:
        columns = zip(names, zip(*rows, strict=False), strict=False)
        return cls({name: pa.array(cells, pa.string()) for name, cells in columns}, lines)

    def text(self, column: str) -> pa.Array:
        cells = self.columns[column]
        try:
            if pa.types.is_floating(cells.type) or pa.types.is_decimal(cells.type):
                cells = categories_as_text(cells.dictionary_encode())
            return cells.cast(pa.string())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise InputError(
                f"column {quoted(column)} holds {quoted(str(cells.type))}, which is neither numbers nor "
                f"text. Leave it out with {flag('drop', column)}."
            ) from error

    def line(self, row: int) -> str:
        return f"{self.unit} {self.line_numbers[row]}"

    def place(self, row: int, column: str) -> str:
        return f"{self.line(row)}, column {quoted(column)}"


@dataclass(frozen=True)
class RawTable:
    """A file's blocks and its format's metadata. The default target is the first block's last column."""

    blocks: Iterator[Block]
    notes: list[str] = field(default_factory=list)
    kinds: dict[str, Kind] = field(default_factory=dict)
    """The column types that the file declares."""
    decimal: Literal["point", "likely point", "either"] = "point"
    missing_marks: tuple[str, ...] = ("", "?")
    """The cells that are missing even in a column that is declared categorical."""
    has_nulls: bool = False
    """Whether the format has a null of its own. Then the text NA is a value, such as North America."""
    columns_can_grow: bool = False
    """Whether later blocks can bring new columns."""
    fill_value: float | None = None
    """The value of a column in the blocks that lack it."""
    order: Callable[[list[str]], list[str]] = list
    """Puts the columns in their final order, when later blocks have added some."""


class Faults(list[str]):
    """What is wrong with a file. Reading goes on where it can, so that one run reports everything."""

    @contextmanager
    def collecting(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.append(str(error))
            if len(self) >= MAX_FAULTS:
                raise InputError("there may be more faults.") from error


def check_width(columns: int, where: str) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"{where}: {columns:,} columns are more than the limit of {MAX_COLUMNS:,}.")


def check_cells(cells: Sequence[str | None], names: Sequence[str], line: int) -> None:
    """Refuse a row that is too short or too long. Extra cells are allowed if they are empty."""
    if len(cells) < len(names):
        fault = f"column {quoted(names[len(cells)])}: the row ends after {len(cells)} of {len(names)} cells"
        raise InputError(f"line {line}, {fault}. If the line is a footer or was cut off, remove it.")
    for index, cell in enumerate(cells[len(names) :], len(names) + 1):
        if cell and cell.strip():
            fault = f"column {index}: {quoted(cell)} lies past the table's {len(names)} columns"
            raise InputError(f"line {line}, {fault}. Quote a value that holds the delimiter.")
