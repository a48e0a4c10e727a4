"""Parse numbers and missing values as people and spreadsheets write them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftknn.core.errors import InputError
from driftknn_producers.files.raw import Block, RawTable
from driftknn_producers.options import SourceOptions
from driftknn_producers.table import quoted

_MISSING = ("N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "null", "NULL", "\\N")
_MISSING_NUMBERS = {"", "?", "none", "na", "n.a.", "-nan", *(word.lower() for word in _MISSING)}
"""Missing values of a numeric column. The list for categories is shorter, since "none" can be a category."""

Mark = Literal["point", "comma"]

_GROUP_SEPARATORS = " \u00a0\u202f\u2009'\u2019"
_CURRENCY = re.compile("[A-Z]{0,2}[$]|[£¥\u0e3f\u20a0-\u20c0]")
# Dashes that are typed for a minus, and the full-width digits and signs of East Asian keyboards.
_ASCII = dict.fromkeys((0x2212, *range(0x2010, 0x2015)), "-") | {
    ord(char) + 0xFEE0: char for char in "0123456789.,+-%"
}
_ODD_SPACE = re.compile("[\u00a0\u2000-\u200a\u202f\u3000]")


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands}{_GROUP_SEPARATORS}]\d{{3}})+"
    if thousands == ",":
        grouped += r"|[1-9]\d?(?:,\d\d)+,\d{3}"  # Indian grouping, as in 1,23,456
    return re.compile(
        rf"(?P<whole>{grouped}|\d+|(?=[{decimal}]\d))(?:[{decimal}](?P<fraction>\d*))?"
        r"(?:[eE](?P<exponent>[-+]?\d{1,9}))?",
        re.ASCII,
    )


_DIGITS = {"point": _pattern(".", ","), "comma": _pattern(",", ".")}
_KEPT_AS_TEXT = re.compile(r"""="(.*)"|'(.*)""")
"""A spreadsheet's two ways to keep a number as it was typed."""
_AFFIXES = re.compile(r"(?P<before>[^\d.,]*)(?P<digits>.*[\d.,])(?P<after>[^\d.,]*)")
_NEGATIVE = ("-n", "n-", "(n)")
_SIGNS = {"n", "+n", *_NEGATIVE}
_INFINITY = re.compile(r"[-+]?(inf|infinity|∞)", re.IGNORECASE)
_GROUPED_MONEY = re.compile(r"[-( ]*[$£¥][-( ]*\d+,")
"""£30,000 is not ambiguous, since those who write these signs first use a decimal point."""
_SAMPLE_CELLS = 2000


def canonical_number(cell: str, mark: Mark) -> str | None:
    """The number in a cell as Python writes it, such as "-1234.5e0" for "-1.234,5 €"; else None."""
    cell = cell.strip().translate(_ASCII)
    if _INFINITY.fullmatch(cell):
        return "-inf" if cell.startswith("-") else "inf"
    if len(cell) > 400:
        return None
    if kept := _KEPT_AS_TEXT.fullmatch(cell):
        cell = kept[1] or kept[2] or ""
    if _CURRENCY.subn("", "".join(cell.split())) == ("-", 1):  # zero, in a spreadsheet's accounting format
        return "0.0e0"
    affixes = _AFFIXES.fullmatch(cell)
    if not affixes or not (parts := _DIGITS[mark].fullmatch(affixes["digits"])):
        return None
    # One unit may stand anywhere among the signs: -$1, $-1, $(1), ($1), (1 €).
    around, units = _CURRENCY.subn("", "".join(f"{affixes['before']}0{affixes['after']}".split()), count=1)
    percent = not units and "%" in affixes["after"]
    signs = around.replace("%", "", percent).replace("0", "n")
    if signs not in _SIGNS:
        return None
    sign = "-" if signs in _NEGATIVE else ""
    whole = re.sub(r"\D", "", parts["whole"]) or "0"
    exponent = int(parts["exponent"] or 0) - 2 * percent
    return f"{sign}{whole}.{parts['fraction'] or 0}e{exponent}"


def is_number(cell: str) -> bool:
    """Whether a cell is a number with either decimal mark."""
    return bool(canonical_number(cell, "point") or canonical_number(cell, "comma"))


def is_missing_number(cell: str) -> bool:
    return cell.strip().lower() in _MISSING_NUMBERS


def cleaned(cells: pa.Array, missing: Iterable[str]) -> pa.Array:
    """Strip whitespace from the cells, and replace the values in `missing` with null."""
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(cells, pa.array(list(missing), pa.string())), None, cells)


def categories(cells: pa.Array, missing: Iterable[str]) -> pa.Array:
    """Clean the cells and normalize their accents and spaces, so that values that look equal are equal."""
    coded = pc.dictionary_encode(cleaned(cells, missing))
    values = [
        unicodedata.normalize("NFC", _ODD_SPACE.sub(" ", value)) for value in coded.dictionary.to_pylist()
    ]
    return pa.array(values, pa.string()).take(coded.indices)


def _may_contain(cells: pa.Array, marks: bytes) -> bool:
    """Whether a cell may contain any of these bytes. Scanning the buffer is much faster than a regex."""
    text = cells.buffers()[2].to_pybytes()
    return any(mark in text for mark in marks)


class NumberParser:
    """Parses one file's numbers. `mark`, the decimal mark, is None until some cell reveals it."""

    def __init__(self, raw: RawTable, options: SourceOptions) -> None:
        self.mark: Mark | None = "point" if raw.decimal == "point" else options.decimal
        self.missing = tuple(word.strip() for word in options.missing)
        self._missing_marks, self._point_likely = raw.missing_marks, raw.decimal == "likely point"
        self._missing_text = _MISSING if raw.has_nulls else ("NA", *_MISSING)
        self._inferred = self.mark is None
        self._doubt: str | None = None
        """While the decimal point is only a guess: the cell that it was guessed from."""

    def infer_mark(self, names: Sequence[str], block: Block) -> None:
        """Infer the decimal mark from these columns. Raises if all the evidence is like 1,234."""
        votes = {"point": 0, "comma": 0}
        # The first cell that reads both ways, keyed by whether its mark is a comma.
        ambiguous: dict[bool, str] = {}
        for name in names if self.mark is None or self._doubt else ():
            if not _may_contain(cells := block.columns[name], b".,"):
                continue
            marked = pc.unique(cells.filter(pc.match_substring_regex(cells, "[.,]")))
            sample = marked[: max(20, _SAMPLE_CELLS // len(names))].to_pylist()
            # Among addresses or remarks, a cell such as 192.168.100.200 is a number only by chance.
            for cell in sample if 2 * sum(map(is_number, sample)) >= len(sample) else ():
                point, comma = canonical_number(cell, "point"), canonical_number(cell, "comma")
                if point and _GROUPED_MONEY.match(cell):
                    comma = None
                if bool(point) != bool(comma):
                    votes["point" if point else "comma"] += 1
                elif point and ("," in cell) not in ambiguous:
                    place = block.place(pc.index(cells, cell).as_py(), name)
                    ambiguous["," in cell] = f"{place}: the mark in {quoted(cell)}"
        if any(votes.values()):
            self.mark = self.mark or ("comma" if votes["comma"] > votes["point"] else "point")
            self._doubt = None
        elif ambiguous and self.mark is None:
            self.mark = "point"
            if True in ambiguous or not self._point_likely:
                raise InputError(
                    f"{ambiguous[max(ambiguous)]} could be a decimal mark or could group thousands. "
                    "Give --decimal comma or --decimal point."
                )
            self._doubt = ambiguous[False]

    def notes(self) -> list[str]:
        if self._doubt:
            return [f"At {self._doubt} is read as a decimal mark. For thousands, give --decimal comma."]
        return ["Numbers are read with a decimal comma."] * (self._inferred and self.mark == "comma")

    def number(self, cell: str) -> str | None:
        return canonical_number(cell, self.mark or "point")

    def missing_words(self, categorical: bool) -> tuple[str, ...]:
        return *self._missing_marks, *(() if categorical else self._missing_text), *self.missing

    def missing_values(self) -> list[float]:
        """The --missing values that are numbers. They are compared by value, so -999 also matches -999.0."""
        numbers = (self.number(word) or canonical_number(word, "point") for word in self.missing)
        return [float(number) for number in numbers if number]

    def parse(self, cells: pa.Array) -> tuple[pa.Array, int | None]:
        """The cells as float64 with null for missing, and the index of the first non-numeric cell, if any."""
        # A cast that fails is slow, so it is not tried on cells that are padded or missing.
        numbers = None if _may_contain(cells, b" ?N") else self._cast(cells)
        if numbers is None:
            cells = cleaned(cells, self.missing_words(categorical=False))
            numbers = self._cast(cells)
        if numbers is not None:
            return numbers, None
        coded = pc.dictionary_encode(cells)
        values = np.full(len(coded.dictionary), np.nan)
        for index, cell in enumerate(coded.dictionary.to_pylist()):
            if number := self.number(cell):
                values[index] = float(number)
            elif not is_missing_number(cell):
                return pa.nulls(len(cells), pa.float64()), pc.index(coded.indices, index).as_py()
        return pa.array(values, from_pandas=True).take(coded.indices), None

    def _cast(self, cells: pa.Array) -> pa.Array | None:
        """Convert with Arrow, which is fast but takes only plain numbers. Returns None if it fails."""
        if self.mark == "comma":
            if _may_contain(cells, b"."):
                return None
            cells = pc.replace_substring(cells, ",", ".")
        try:
            return cells.cast(pa.float64())
        except pa.ArrowInvalid:
            return None
