"""A workbook's sheet, as the CSV text that a spreadsheet would save, so that it is read by the same rules."""

import csv
import io
import re
import zipfile
from datetime import timedelta
from typing import IO, Any

from python_calamine import CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from driftknn.core.errors import InputError
from driftknn_producers.options import SourceOptions
from driftknn_producers.table import listed, normalized_name, quoted

OLD_OR_ENCRYPTED = b"\xd0\xcf\x11\xe0"
"""How an .xls file starts, and any workbook that has a password."""
_PARTS_OF_OTHER_FORMATS = {"xl/workbook.bin": "an .xlsb file", "content.xml": "an OpenDocument file"}
_MAY_GROUP_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_ERROR_CELL = re.compile(rb'(<(?:\w+:)?c\s[^<>]*)t="e"')


def as_csv(stream: IO[bytes], options: SourceOptions) -> tuple[IO[str], list[str]]:
    """The text, in which each row of the sheet has its own number as a line, and the notes."""
    book = CalamineWorkbook.from_filelike(_with_errors_as_text(stream))
    if options.sheet is None:
        names = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
    else:
        names = [name for name in book.sheet_names if normalized_name(name) == normalized_name(options.sheet)]
        if not names:
            raise InputError(
                f"--sheet {quoted(options.sheet)} is not one of its sheets: {listed(book.sheet_names)}."
            )
    sheets = [sheet for sheet in map(book.get_sheet_by_name, names) if sheet.start]
    if not sheets:
        raise InputError("it has no rows.")
    sheet, *others = sorted(sheets, key=lambda each: -each.height * each.width)
    text = io.StringIO()
    mark = "," if options.decimal == "comma" else "."
    rows = ([_text(cell, mark) for cell in row] for row in _unmerged_rows(sheet))
    csv.writer(text, lineterminator="\n").writerows(rows)
    text.seek(0)
    note = f"The sheet {quoted(sheet.name)} is read, as the largest. --sheet chooses another: "
    return text, [f"{note}{listed([each.name for each in others])}."] * bool(others)


def _with_errors_as_text(stream: IO[bytes]) -> IO[bytes]:
    """Calamine returns an error such as #DIV/0! as an empty cell, so a copy marks it as text.

    Only the XML of .xlsx and .xlsm can be marked, so other workbooks are refused.
    """
    if stream.read(len(OLD_OR_ENCRYPTED)) == OLD_OR_ENCRYPTED:
        raise InputError("it is an .xls file, or has a password. Save it as .xlsx, without a password.")
    copy = io.BytesIO()
    with zipfile.ZipFile(stream) as book, zipfile.ZipFile(copy, "w") as changed:
        for name in book.namelist():
            if kind := _PARTS_OF_OTHER_FORMATS.get(name.lower()):
                raise InputError(
                    f"it is {kind}, whose error cells would be taken as missing. Save it as .xlsx."
                )
            changed.writestr(name, _ERROR_CELL.sub(rb'\1t="str"', book.read(name)))
    copy.seek(0)
    return copy


def _unmerged_rows(sheet: CalamineSheet) -> list[list[Any]]:
    """A cell that is merged over several rows is stored in the first alone, but belongs to each."""
    above, left = sheet.start or (0, 0)
    rows: list[list[Any]] = [[]] * above + sheet.to_python()
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            if top >= above and 0 <= column - left < len(row) and any(cell != "" for cell in row):
                row[column - left] = rows[top][column - left]
    return rows


def _text(cell: object, mark: str) -> str:
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, float):  # a stored 1.234 is written as 1.2340, which cannot be taken for thousands
        number = str(int(cell)) if cell.is_integer() else repr(cell)
        return number.replace(".", mark) + "0" * bool(_MAY_GROUP_THOUSANDS.fullmatch(number))
    return str(cell).lower() if isinstance(cell, bool) else " ".join(str(cell).splitlines())
