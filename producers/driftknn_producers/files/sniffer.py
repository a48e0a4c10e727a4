"""Detect a delimited file's delimiter, title lines and header from its first lines, like csv.Sniffer."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from statistics import mode

from driftknn.core.errors import InputError
from driftknn_producers.files.numbers import is_missing_number, is_number
from driftknn_producers.options import SourceOptions
from driftknn_producers.table import TARGET_NAMES, normalized_name, quoted

_COMMENT = re.compile(r"#($|[^\d,;|\t])")
"""A line that starts with an order number such as #1001, or with a column named #, is no comment."""
_DELIMITERS = "\t;|,"
"""If two fit equally well, the earlier wins. The comma is last because it can also be a decimal mark."""
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_SAMPLE_COLUMNS = 100


@dataclass(frozen=True)
class SampleRow:
    first: int
    last: int
    """The first and last line of the row, counted from 1. A quoted cell can span lines."""
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def used_width(self) -> int:
        """The number of cells, without the empty ones at the end."""
        return max((index for index, cell in enumerate(self.cells, 1) if cell), default=0)


@dataclass(frozen=True)
class CsvStructure:
    delimiter: str
    titles: list[SampleRow]
    header: SampleRow | None
    body: list[SampleRow]
    """The first rows of data."""
    tidy: Callable[[list[str]], list[str]]
    """Prepares lines for splitting at the delimiter."""


def _collapse_spaces(lines: list[str]) -> list[str]:
    """Replace each run of whitespace with one space, for files whose columns are aligned with spaces."""
    return [" ".join(line.split()) + "\n" for line in lines]


def _strip_semicolons(lines: list[str]) -> list[str]:
    """A spreadsheet that expects semicolons adds some to each line of a file with commas, on saving it."""
    return [line.rstrip("; \n") + "\n" for line in lines]


def sniff(sample: list[str], options: SourceOptions, tabs: bool) -> CsvStructure:
    """Detect the structure from `sample`, the file's first lines after those that --skip-lines skips."""
    offset = options.skip_lines or 0
    stripped = _strip_semicolons(sample)
    is_padded = all(line.rstrip().endswith(";") for line in sample if line.strip())
    is_padded &= 2 * sum(";" in line for line in stripped) < len(sample)
    sample = stripped if is_padded else sample
    delimiter = _delimiter(sample, options.delimiter or ("\t" if tabs else None))
    tidy = _strip_semicolons if is_padded else _collapse_spaces if delimiter == " " else list
    rows = _rows(sample, delimiter, offset)
    if not rows:
        raise InputError("it has no rows.")
    width, fitting = _usual_width(uncommented := [row for row in rows if not _COMMENT.match(row.cells[0])])
    if 4 * fitting < len(uncommented):
        raise InputError(
            f"it has only one column: --delimiter {quoted(delimiter)} does not split its lines, such as "
            f"{quoted(rows[-1].cells[0])}. It needs a feature and a target."
        )
    start = 0 if options.skip_lines is not None else _table_start(rows, width, options)
    top, rest = rows[start], rows[start + 1 :]
    has_header = options.header == "yes" if options.header else _is_header(top, rest, options)
    if has_header is None:
        raise InputError(
            f"line {top.first} could be the columns' names or a row of data: "
            f"{quoted(delimiter.join(top.cells))}. Give --header yes or --header no, "
            "or --skip-lines if it is a title."
        )
    if has_header and _lacks_index_name(top, rest, sample[top.first - offset - 1]):
        top = replace(top, cells=["", *top.cells])
    header, body = (top, rest) if has_header else (None, [top, *rest])
    return CsvStructure(delimiter, rows[:start], header, body, tidy)


def are_row_names(values: Sequence[str]) -> bool:
    """Whether a column could be a row index: its values are unique, and any numbers are plain digits."""
    return len(set(values)) == len(values) and all(
        value.isdecimal() or not is_number(value) for value in values
    )


def _lacks_index_name(header: SampleRow, body: Sequence[SampleRow], written: str) -> bool:
    """Whether the header omits the row index, as R's does. It must be quoted, or the rows numbered."""
    width, firsts = len(header.cells) + 1, [row.cells[0] for row in body]
    if any(len(row.cells) != width for row in body) or all(row.used_width < width for row in body):
        return False
    numbered = any(firsts == [str(start + row) for row in range(len(body))] for start in (0, 1))
    return (numbered and len(body) > 2) or (written.startswith('"') and are_row_names(firsts))


def _rows(sample: list[str], delimiter: str, offset: int = 0) -> list[SampleRow]:
    lines = _collapse_spaces(sample) if delimiter == " " else sample
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, done = [], 0
    with suppress(csv.Error):  # the full read meets the same error, and reports it with its line number
        for cells in reader:
            rows.append(SampleRow(offset + done + 1, offset + reader.line_num, list(map(str.strip, cells))))
            done = reader.line_num
    return [row for row in rows if row.filled]


def _usual_width(rows: Sequence[SampleRow]) -> tuple[int, int]:
    """The commonest row width above one cell, and how many rows have it. Later rows win a tie."""
    widths = Counter(len(row.cells) for row in reversed(rows) if len(row.cells) > 1)
    return widths.most_common(1)[0] if widths else (1, 0)


def _delimiter(sample: list[str], given: str | None) -> str:
    if given is not None:
        delimiter = _DELIMITER_NAMES.get(given.lower(), given)
        if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
            raise InputError(f"--delimiter {quoted(given)} is not one ASCII character, tab or space.")
        return delimiter
    uncommented = [line for line in sample if line.strip() and not _COMMENT.match(line)] or sample
    split = {mark: _rows(uncommented, mark) for mark in _DELIMITERS if mark in "".join(uncommented)}
    fits = {mark: _usual_width(rows)[1] for mark, rows in split.items()}
    best = max(fits.values(), default=0)
    half = len(uncommented) / 2
    if best <= half and _usual_width(_rows(uncommented, " "))[1] > max(best, half):
        return " "

    # If a delimiter splits every line, rule out those that would make a title of the first line.
    if best == len(uncommented):
        fits = {mark: fit for mark, fit in fits.items() if mark in uncommented[0]}

    def score(mark: str) -> tuple[float, int]:
        """Rank by the share of numeric cells: decimal commas and lists such as a|b also split rows evenly."""
        cells = [cell for row in split[mark][-10:] for cell in row.cells[:_SAMPLE_COLUMNS]]
        return sum(map(is_number, cells)) / len(cells), fits[mark]

    return max((mark for mark, fit in fits.items() if fit > 0.8 * best), key=score, default=",")


def _table_start(rows: list[SampleRow], width: int, options: SourceOptions) -> int:
    """The index of the header, or else of the first data row. Only rows that cannot be data are skipped."""
    usual_used_width = mode([row.used_width for row in reversed(rows) if row.filled > 1] or [1])
    start = 0
    for index, row in enumerate(rows[:-1]):
        rest = rows[index + 1 :]
        if _is_title(row, rest[0], width):
            start += start == index
        elif usual_used_width <= row.used_width <= width and row.filled >= usual_used_width - 1:
            # A title with several cells, such as "Exported,2024-05-01", is recognized by the header below it.
            if is_number(row.cells[0]) or not _is_header_above_numbers(rest, options):
                named = not any(map(is_number, row.cells)) and _is_header(row, rest, options)
                return index if named else start
            if row.filled >= rest[0].filled and rest[0].first == row.last + 1:
                raise InputError(
                    f"lines {row.first} and {rest[0].first} both look like the columns' names. If the first "
                    f"is a title, give --skip-lines {row.last}. If the second holds units, remove it."
                )
    return start


def _is_header_above_numbers(rows: list[SampleRow], options: SourceOptions) -> bool:
    """Whether the first row holds only words that no later row repeats, and the next row has numbers."""
    top, below = rows[0], {cell for row in rows[1:] for cell in row.cells[:_SAMPLE_COLUMNS]}
    words = [cell for cell in top.cells if not is_missing_number(cell) and cell not in options.missing]
    if len(words) < 2 or any(is_number(cell) or cell in below for cell in words):
        return False
    return len(rows) > 1 and any(map(is_number, rows[1].cells))


def _is_title(row: SampleRow, below: SampleRow, width: int) -> bool:
    first = row.cells[0]
    if _COMMENT.match(first) and not is_missing_number(first):
        # A comment is a title, except NumPy's header: the last comment, with a cell for each column.
        return len(row.cells) != width or (below.cells[0].startswith("#") and first.startswith("# "))
    return row.filled == 1 and row.used_width < max(2, width) and not any(map(is_number, row.cells))


def _is_header(top: SampleRow, rest: Sequence[SampleRow], options: SourceOptions) -> bool | None:
    """Whether `top` names the columns of the rows below it, or None if that is ambiguous."""
    wanted = {normalized_name(name) for name in (options.target or "", *options.drop, *options.categorical)}
    evidence: Counter[str] = Counter()
    cells = list(enumerate(top.cells))
    for index, cell in cells[:_SAMPLE_COLUMNS] + cells[_SAMPLE_COLUMNS:][-1:]:
        below = [row.cells[index] for row in rest if index < len(row.cells)]
        known = [value for value in below if not is_missing_number(value) and value not in options.missing]
        if is_missing_number(cell) or cell in options.missing:
            continue
        if is_number(cell):
            evidence["number"] += 1
        elif cell not in below and normalized_name(cell) in wanted | TARGET_NAMES:
            return True
        elif 2 * sum(map(is_number, known[:20])) > len(known[:20]):
            evidence["word over numbers"] += 1
        elif cell in below:
            evidence["recurring word"] += 1
        else:
            evidence["word over categories" if len(known) > 4 * len(set(known)) else "word"] += 1
    if evidence["number"]:
        header_like = evidence["word over numbers"] or evidence["word over categories"]
        names = list(filter(None, top.cells))  # pandas calls columns without names 0, 1, 2, ...
        counted = len(names) > 2 and names == list(map(str, range(len(names))))
        return None if header_like or counted else False
    if evidence["word over numbers"] or not evidence["recurring word"]:
        return True
    return False if 2 * evidence["recurring word"] > evidence.total() else None
