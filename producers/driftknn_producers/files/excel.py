"""A workbook's sheet, as the CSV text that a spreadsheet would save, so that it is read by the same rules."""

import csv
import io
import re
from typing import IO

from python_calamine import CalamineWorkbook, SheetVisibleEnum

from driftknn.core.errors import InputError
from driftknn_producers.options import SourceOptions
from driftknn_producers.table import listed, normalized_name, quoted

_MAY_GROUP_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


def as_csv(stream: IO[bytes], options: SourceOptions) -> tuple[IO[str], list[str]]:
    """The text, in which each row of the sheet has its own number as a line, and the notes."""
    book = CalamineWorkbook.from_filelike(stream)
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
    text.write("\n" * (sheet.start or (0, 0))[0])
    mark = "," if options.decimal == "comma" else "."
    rows = ([_text(cell, mark) for cell in row] for row in sheet.to_python())
    csv.writer(text, lineterminator="\n").writerows(rows)
    text.seek(0)
    note = f"The sheet {quoted(sheet.name)} is read, as the largest. --sheet chooses another: "
    return text, [f"{note}{listed([each.name for each in others])}."] * bool(others)


def _text(cell: object, mark: str) -> str:
    if isinstance(cell, float):  # a stored 1.234 is written as 1.2340, which cannot be taken for thousands
        number = str(int(cell)) if cell.is_integer() else repr(cell)
        return number.replace(".", mark) + "0" * bool(_MAY_GROUP_THOUSANDS.fullmatch(number))
    return str(cell).lower() if isinstance(cell, bool) else " ".join(str(cell).splitlines())
