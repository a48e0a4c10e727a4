"""ARFF, as Weka, MOA and OpenML write it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from driftknn.core.errors import InputError
from driftknn_producers.files.delimited import split_with_arrow
from driftknn_producers.files.lines import Lines
from driftknn_producers.files.numbers import BLANKS, cleaned, is_number
from driftknn_producers.files.raw import BLOCK_CELLS, Block, Kind, RawTable, check_cells, check_width
from driftknn_producers.options import SourceOptions
from driftknn_producers.table import listed, quoted

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_CELL = re.compile(rf"""\s*+(?:({_QUOTED})\s*+|(?!['"])([^,%]*+))(,|%.*|$)""")
_PAIR = re.compile(rf"""\s*+(\d{{1,9}})\s++({_QUOTED}|(?!['"])[^,}}]*+)\s*+(,|}})""")
_NOMINAL = re.compile(rf"""{{((?:{_QUOTED}|[^}}])*+)}}""")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_KINDS: dict[str, Kind | None] = {
    "numeric": "number",
    "real": "number",
    "integer": "number",
    "date": "date",
    "string": None,
}


@dataclass(frozen=True)
class _Attribute:
    name: str
    kind: Kind | None
    values: tuple[str, ...] = ()
    """The values that a nominal attribute declares."""


def read(lines: Lines, options: SourceOptions) -> RawTable:
    attributes = _header(lines)
    kinds = {attribute.name: attribute.kind for attribute in attributes if attribute.kind}
    return RawTable(_blocks(lines, attributes, options.missing), kinds=kinds)


def _header(lines: Lines) -> list[_Attribute]:
    attributes: dict[str, _Attribute] = {}
    for line in map(str.strip, lines):
        keyword = re.split(r"[\s%]", line, maxsplit=1)[0].lower()
        if keyword == "@data":
            if not attributes:
                raise InputError(f"line {lines.number}: @data comes before any @attribute.")
            return list(attributes.values())
        if declared := _ATTRIBUTE.match(line):
            attribute = _attribute(_unquoted(declared[1]), declared[2], lines)
            if attributes.setdefault(attribute.name, attribute) is not attribute:
                raise InputError(f"line {lines.number}: {quoted(attribute.name)} is declared twice.")
            check_width(len(attributes), f"line {lines.number}")
        elif keyword not in ("", "@relation"):
            raise InputError(f"line {lines.number}: expected @attribute or @data, found {quoted(line)}.")
    raise InputError("it has no @data line.")


def _attribute(name: str, declared: str, lines: Lines) -> _Attribute:
    where = f"line {lines.number}, attribute {quoted(name)}"
    if declared.startswith("{"):
        parts = [declared]
        while "}" not in parts[-1]:  # a long list of values may be wrapped
            if (more := next(iter(lines), "@").strip()).startswith("@"):
                break
            parts.append(more)
        nominal = _NOMINAL.match(" ".join(parts))
        values = _cells(nominal[1]) if nominal else None
        if not values or None in values or not any(values):
            raise InputError(f"{where}: its list of values is empty, or a brace or a quote is not closed.")
        known = tuple(filter(None, values))
        if not all(map(is_number, known)):
            return _Attribute(name, "category", known)
        # Nominal values that are all numbers are read as numbers, as in other formats. That imposes an order
        # on them, which matters only with more than two values: "numeric_nominal" gets the user a note.
        return _Attribute(name, "numeric_nominal" if len(known) > 2 else "number", known)
    word = re.split(r"\W", declared, maxsplit=1)[0].lower()
    if word not in _KINDS:
        raise InputError(f"{where}: the type {quoted(declared)} is not numeric, nominal, string or date.")
    return _Attribute(name, _KINDS[word])


def _unquoted(text: str) -> str:
    if text.startswith(("'", '"')):
        text = re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), text[1:-1])
    return text.strip()


def _cells(line: str) -> list[str | None]:
    """The values of a dense row. If a value's quotes are malformed, the list ends there with None."""
    cells: list[str | None] = []
    position = 0
    while cell := _CELL.match(line, position):
        cells.append(_unquoted(cell[1] or cell[2]))
        if cell[3] != ",":
            return cells
        position = cell.end()
    return [*cells, None]


def _blocks(lines: Lines, attributes: list[_Attribute], missing: tuple[str, ...]) -> Iterator[Block]:
    step = max(1, BLOCK_CELLS // len(attributes))
    for first, taken in lines.blocks():
        rows = [(number, line.strip()) for number, line in enumerate(taken, first)]
        rows = [(number, line) for number, line in rows if line.strip(", \t") and not line.startswith("%")]
        for start in range(0, len(rows), step):
            block = _parse_rows(rows[start : start + step], attributes)
            _check_nominal(block, attributes, missing)
            yield block


def _parse_rows(rows: list[tuple[int, str]], attributes: list[_Attribute]) -> Block:
    names, line_numbers = [attribute.name for attribute in attributes], [number for number, _ in rows]
    lines = [line.removesuffix(",") + "\n" for _, line in rows]  # MOA ends each row with a comma
    text = "".join(lines)
    # Arrow is several times as fast, but takes only rows that are also CSV, with ' as the quote.
    is_csv = not any(mark in text for mark in ('"', "''", "\\", "{", "%", "\t"))
    if is_csv and (columns := split_with_arrow(lines, len(names), ",", "'")):
        return Block(dict(zip(names, columns, strict=True)), line_numbers)
    # What a sparse row leaves out is zero, which for a nominal attribute means its first value.
    zeros = [one.values[0] if one.values else "0" if one.kind == "number" else None for one in attributes]
    table = []
    for number, line in rows:
        if line.startswith("{"):
            table.append(_sparse(line, number, zeros))
            continue
        cells = _cells(line if "," in line else line.replace("\t", ","))
        if cells[-1] is None:
            name = quoted(names[len(cells) - 1]) if len(cells) <= len(names) else len(cells)
            raise InputError(f"line {number}, column {name}: a quote is not closed, or text follows it.")
        check_cells(cells, names, number)
        table.append(cells)
    return Block.from_rows(names, table, line_numbers)


def _sparse(line: str, number: int, zeros: list[str | None]) -> list[str | None]:
    cells = list(zeros)
    seen = set()
    position = 1
    while pair := _PAIR.match(line, position):
        index = int(pair[1])
        if index >= len(cells) or index in seen:
            fault = "is given twice" if index in seen else f"is past the last attribute, {len(cells) - 1}"
            raise InputError(f"line {number}: the sparse index {index} {fault}.")
        seen.add(index)
        cells[index] = _unquoted(pair[2])
        position = pair.end(3) if pair[3] == "," else pair.start(3)
    if not re.fullmatch(r"\s*}[\s,]*(%.*)?", line[position:]):
        raise InputError(
            f"line {number}, character {position + 1}: a sparse row is {{index value, ...}}, "
            f"but this one goes on with {quoted(line[position:])}."
        )
    return cells


def _check_nominal(block: Block, attributes: list[_Attribute], missing: tuple[str, ...]) -> None:
    for attribute in attributes:
        if attribute.values:
            cells = cleaned(block.columns[attribute.name], (*BLANKS, *missing, *attribute.values))
            if cells.null_count < len(cells):
                row = pc.index(cells.is_valid(), pa.scalar(True)).as_py()
                raise InputError(
                    f"{block.place(row, attribute.name)}: {quoted(cells[row].as_py())} is not one of the "
                    f"values that the attribute declares: {listed(attribute.values)}."
                )
