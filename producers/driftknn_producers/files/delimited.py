"""CSV and other delimited text. Arrow parses simple blocks quickly, and Python's csv module the rest."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain, compress, count, islice, repeat

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from driftknn.core.errors import InputError
from driftknn_producers.files.lines import Lines
from driftknn_producers.files.numbers import is_number
from driftknn_producers.files.raw import Block, RawTable, check_cells, check_width
from driftknn_producers.files.sniffer import CsvStructure, are_row_names, sniff
from driftknn_producers.options import SourceOptions
from driftknn_producers.table import flag, quoted

_COMMENT = re.compile(r"#($|[\s#])")


def read(lines: Lines, options: SourceOptions, names: Sequence[str], tabs: bool) -> RawTable:
    """Read delimited text. `names` are the column names to use for a file without a header."""
    lines.skip(options.skip_lines or 0)
    structure = sniff(lines.peek(), options, tabs)
    top = structure.header or structure.body[0]
    lines.skip((top.last if structure.header else top.first - 1) - lines.number)
    notes = []
    if structure.titles:
        text = quoted(next(filter(None, structure.titles[0].cells)))
        notes.append(f"The table starts at line {top.first}; the lines above it, from {text}, are skipped.")
    names = names or _names(structure, notes)
    check_width(len(names), f"line {top.first}")
    blocks = _BlockParser(lines, structure, names).blocks()
    if _starts_unnamed(structure, options):
        if are_row_names([row.cells[0] for row in structure.body if row.cells[0]]):
            notes.append(
                "The first column has no name, so it is left out as a row index. Name it to keep it."
            )
            blocks = (
                Block(dict(islice(block.columns.items(), 1, None)), block.line_numbers) for block in blocks
            )
        else:
            notes.append(
                f"The first column has no name, but does not look like a row index, so it is used as "
                f"{quoted(names[0])}; {flag('drop', names[0])} leaves it out."
            )
    return RawTable(blocks, notes, decimal="either" if structure.delimiter == ";" else "likely point")


def _starts_unnamed(structure: CsvStructure, options: SourceOptions) -> bool:
    """Whether neither the header nor an option names the first column, which may then be a row index."""
    if not structure.header or structure.header.cells[0] not in ("", "Unnamed: 0"):
        return False
    return not {options.target, *options.drop, *options.categorical} & {"1", "c1", "Unnamed: 0"}


def _names(structure: CsvStructure, notes: list[str]) -> list[str]:
    if structure.header is None:
        top = structure.body[0]
        used_widths = sorted(row.used_width for row in structure.body)
        width = max(min(len(top.cells), used_widths[-1]), used_widths[len(used_widths) // 2])
        notes.append(f"There is no header, so the columns are named c1 to c{width}.")
        return [f"c{index}" for index in range(1, width + 1)]
    cells = structure.header.cells
    width = max(row.used_width for row in (structure.header, *structure.body))
    names: dict[str, None] = {}
    for index, cell in enumerate(cells[:width], 1):
        name = written = (re.sub(r"^# ", "", cell) if index == 1 else cell) or f"c{index}"
        while name in names:
            name = f"{name}_{index}"
        if name != written:
            notes.append(
                f"Column {index} repeats the name {quoted(written)}, so it is called {quoted(name)}."
            )
        names[name] = None
    return list(names)


def split_with_arrow(lines: list[str], width: int, delimiter: str, quote: str) -> list[pa.Array] | None:
    """Columns of strings, or None unless each line is `width` cells that every parser would read alike."""
    text, names = "".join(lines), [str(index) for index in range(width)]
    # Arrow keeps a quote that follows padding, and closes one that is open at the end.
    if not lines or "\ufeff" in text or f" {quote}" in text or lines[-1].count(quote) % 2:
        return None
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data := text.encode()),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(delimiter=delimiter, quote_char=quote),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    return table.combine_chunks().to_batches()[0].columns if len(table) == len(lines) else None


class _BlockParser:
    def __init__(self, lines: Lines, structure: CsvStructure, names: Sequence[str]) -> None:
        self._lines = lines
        self._names = names
        self._delimiter, self._tidy = structure.delimiter, structure.tidy
        header = structure.header.cells[: len(names)] if structure.header else []
        # Joined files repeat their header, which is skipped. A header of numbers is not: it could be data.
        self._header = None if all(map(is_number, filter(None, header))) else header
        self._width = max(len(names), len(structure.body[-1].cells) if structure.body else 0)

    def blocks(self) -> Iterator[Block]:
        for first, lines in self._lines.blocks():
            lines = self._tidy(lines)
            yield self._parse_with_arrow(first, lines) or self._parse_with_csv(first, lines)

    def _parse_with_arrow(self, first: int, lines: list[str]) -> Block | None:
        """Parse a block with Arrow, or return None if the result could differ from `_parse_with_csv`'s."""
        blank = f' \t\n"{self._delimiter}'
        line_numbers = list(compress(count(first), map(str.lstrip, lines, repeat(blank))))
        if len(line_numbers) < len(lines):
            lines = [lines[number - first] for number in line_numbers]
        columns = split_with_arrow(lines, self._width, self._delimiter, '"')
        if columns is None or any(
            pc.any(pc.not_equal(cells, "")).as_py() for cells in columns[len(self._names) :]
        ):
            return None
        firsts = pc.utf8_trim_whitespace(columns[0])
        if self._header and pc.any(pc.is_in(firsts, pa.array(self._header))).as_py():
            return None
        return Block(dict(zip(self._names, columns, strict=False)), line_numbers)

    def _parse_with_csv(self, first: int, lines: list[str]) -> Block:
        rows = {}
        for place, cells in self._records(first, lines):
            with self._lines.faults.collecting():
                if self._is_data(cells, place):
                    check_cells(cells, self._names, place)
                    rows[place] = cells
        return Block.from_rows(self._names, rows.values(), list(rows))

    def _records(self, first: int, lines: list[str]) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's line number and cells. A quoted cell may continue into the next block's lines."""
        record: list[str] = []

        def source() -> Iterator[str]:
            # The added empty line makes a quote left open at the end span two lines, so that it is checked.
            for line in chain(lines, self._lines, [""]):
                record.append(line.removeprefix("\ufeff"))  # each of several joined files may have a BOM
                yield record[-1]

        reader = csv.reader(source(), delimiter=self._delimiter, skipinitialspace=True)
        while (done := reader.line_num) < len(lines):
            record.clear()
            try:
                cells = next(reader)
                if len(record) > 1:  # parse it strictly too, since a stray quote would swallow later rows
                    next(csv.reader(record, reader.dialect, strict=True))
            except csv.Error as error:
                raise InputError(
                    f"line {first + done}: a quote is opened and not closed, or a cell is longer than the "
                    f"limit of {csv.field_size_limit():,} characters."
                ) from error
            yield first + done, cells

    def _is_data(self, cells: list[str], line: int) -> bool:
        if not any(map(str.strip, cells)):
            return False
        if len(cells) < len(self._names):
            return not _COMMENT.match(cells[0])
        if not self._header or cells[0].strip() not in self._header:
            return True
        names = [cell.strip() for cell in cells[: len(self._header)]]
        if names != self._header and sorted(names) == sorted(self._header):
            raise InputError(f"line {line} is a second header. Give joined files the same order of columns.")
        return names != self._header
