"""ARFF, as Weka, MOA and OpenML write it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow.compute as pc

from driftknn.core.errors import InputError
from driftknn_producers.files.delimited import split_with_arrow
from driftknn_producers.files.lines import Lines
from driftknn_producers.files.numbers import cleaned, is_number
from driftknn_producers.files.raw import BLOCK_CELLS, Block, Faults, Kind, RawTable, check_cells, check_width
from driftknn_producers.options import SourceOptions
from driftknn_producers.table import listed, quoted

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_BRACED = re.compile(rf"""{{((?:{_QUOTED}|[^}}])*+)}}[\s,]*(%.*)?""")
_WEIGHT = re.compile(r"[\s,}]\{\s*[\d.]+\s*\}[\s,]*(%.*)?$")
# Weka ends a value at a comma or a space. Other writers leave spaces unquoted, or a missing value empty.
_WORD = re.compile(rf"{_QUOTED}|%.*|[^\s,%]+")
_CELL = re.compile(rf"{_QUOTED}|%.*|[^\s,%][^,%]*|(?:^|(?<=,))\s*+(?=,)")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_KINDS: dict[str, Kind | None] = {"date": "date", "string": None}
_KINDS |= dict.fromkeys(("numeric", "real", "integer"), "number")


@dataclass(frozen=True)
class _Attribute:
    name: str
    kind: Kind | None
    values: tuple[str, ...] = ()
    """The values that a nominal attribute declares."""


def read(lines: Lines, options: SourceOptions) -> RawTable:
    attributes = _header(lines)
    kinds = {attribute.name: attribute.kind for attribute in attributes if attribute.kind}
    return RawTable(_blocks(lines, attributes, options.missing), kinds=kinds, missing_marks=("",))


def _header(lines: Lines) -> list[_Attribute]:
    attributes: dict[str, _Attribute] = {}
    for line in map(str.strip, lines):
        keyword = re.split(r"[\s%]", line, maxsplit=1)[0].lower()
        if keyword == "@data" and attributes:
            return list(attributes.values())
        if declared := _ATTRIBUTE.match(line):
            attribute = _attribute(_unquoted(declared[1]), declared[2], lines)
            if attributes.setdefault(attribute.name, attribute) is not attribute:
                raise InputError(f"line {lines.number}: {quoted(attribute.name)} is declared twice.")
            check_width(len(attributes), f"line {lines.number}")
        elif keyword not in ("", "@relation"):
            expected = "@attribute or @data" if attributes else "@attribute"
            raise InputError(f"line {lines.number}: expected {expected}, found {quoted(line)}.")
    raise InputError("it has no @data line.")


def _attribute(name: str, declared: str, lines: Lines) -> _Attribute:
    where = f"line {lines.number}, attribute {quoted(name)}"
    if not declared.startswith("{"):
        if (word := re.split(r"\W", declared, maxsplit=1)[0].lower()) not in _KINDS:
            raise InputError(f"{where}: the type {quoted(declared)} is not numeric, nominal, string or date.")
        return _Attribute(name, _KINDS[word])
    parts = [declared]  # a long list of values may be wrapped
    while "}" not in parts[-1] and not (more := next(iter(lines), "@").strip()).startswith("@"):
        parts.append(more)
    inside = braced[1] if (braced := _BRACED.match(" ".join(parts))) else ""
    if not (values := tuple(filter(None, _values(inside, _CELL if "," in inside else _WORD, where)))):
        raise InputError(f"{where}: its list of values is empty, or a brace is not closed.")
    if not all(map(is_number, values)):
        return _Attribute(name, "category", values)
    # Nominal values that are all numbers are read as numbers, as in other formats. That imposes an order
    # on them, which matters only with more than two values: "numeric_nominal" gets the user a note.
    return _Attribute(name, "numeric_nominal" if len(values) > 2 else "number", values)


def _unquoted(text: str) -> str:
    if text.startswith(("'", '"')):
        text = re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), text[1:-1])
    return text.strip()


def _values(text: str, token: re.Pattern[str], where: str) -> list[str | None]:
    """Only a bare question mark is missing. In quotes it is a value."""
    if token is _WORD and not any(mark in text for mark in "'\"%?"):  # as most sparse rows are
        return list(text.replace(",", " ").split())
    written = [each.strip() for each in token.findall(text) if not each.startswith("%")]
    if "'" not in text and '"' not in text:
        return [None if each == "?" else each for each in written]
    if any(each.startswith(("'", '"')) and not re.fullmatch(_QUOTED, each) for each in written):
        raise InputError(f"{where}: a quote is not closed.")
    return [None if each == "?" else _unquoted(each) for each in written]


def _blocks(lines: Lines, attributes: list[_Attribute], missing: tuple[str, ...]) -> Iterator[Block]:
    step = max(1, BLOCK_CELLS // len(attributes))
    for first, taken in lines.blocks():
        rows = [(number, line.strip()) for number, line in enumerate(taken, first)]
        rows = [(number, line) for number, line in rows if line.strip(", \t") and not line.startswith("%")]
        for start in range(0, len(rows), step):
            block = _parse_rows(rows[start : start + step], attributes, lines.faults)
            for attribute in attributes:
                if attribute.values and block.line_numbers:
                    with lines.faults.collecting():
                        _check_nominal(block, attribute, missing)
            yield block


def _parse_rows(rows: list[tuple[int, str]], attributes: list[_Attribute], faults: Faults) -> Block:
    names = [attribute.name for attribute in attributes]
    lines = [line.removesuffix(",") + "\n" for _, line in rows]  # MOA ends each row with a comma
    text = "".join(lines)
    # Arrow is several times as fast, but takes only rows that are also CSV, with ' as the quote.
    is_csv = not any(mark in text for mark in ('"', "''", "\\", "{", "%", "\t", "'?'"))
    if is_csv and (columns := split_with_arrow(lines, len(names), ",", "'")):
        columns = [cleaned(cells, ["?"]) for cells in columns] if "?" in text else columns
        return Block(dict(zip(names, columns, strict=True)), [number for number, _ in rows])
    # What a sparse row leaves out is zero, which for a nominal attribute means its first value.
    zeros = [one.values[0] if one.values else "0" if one.kind == "number" else None for one in attributes]
    table = {}
    for number, line in rows:
        where = f"line {number}"
        if _WEIGHT.search(line):
            raise InputError(f"{where} ends with a weight in braces. Row weights are not supported.")
        with faults.collecting():
            cells = _sparse(line, where, zeros) if line.startswith("{") else _values(line, _CELL, where)
            if len(cells) < len(names):
                cells = _values(line, _WORD, where)
            check_cells(cells, names, number)
            table[number] = cells
    return Block.from_rows(names, table.values(), list(table))


def _sparse(line: str, where: str, zeros: list[str | None]) -> list[str | None]:
    words = _values(braced[1], _WORD, where) if (braced := _BRACED.fullmatch(line)) else [None]
    try:
        given = dict(zip(map(int, map(str, words[::2])), words[1::2], strict=True))
    except ValueError:
        raise InputError(f"{where}: a sparse row is {{index value, ...}}, not {quoted(line)}.") from None
    if 2 * len(given) < len(words):
        raise InputError(f"{where}: a sparse index is given twice.")
    cells = list(zeros)
    for index, value in given.items():
        if not 0 <= index < len(cells):
            raise InputError(f"{where}: the sparse index {index} is not from 0 to {len(cells) - 1}.")
        cells[index] = value
    return cells


def _check_nominal(block: Block, attribute: _Attribute, missing: tuple[str, ...]) -> None:
    if "?" not in attribute.values:  # some writers quote every cell, also a missing one
        block.columns[attribute.name] = cleaned(block.columns[attribute.name], ["?"])
    cells = cleaned(block.columns[attribute.name], ("", *missing, *attribute.values))
    if (row := pc.index(cells.is_valid(), True).as_py()) >= 0:
        raise InputError(
            f"{block.place(row, attribute.name)}: {quoted(cells[row].as_py())} is not one of the values that "
            f"the attribute declares: {listed(attribute.values)}."
        )
