"""Infer from the whole file whether a feature is numeric or categorical, or of no use to a distance."""

import re
from collections import Counter
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftknn.core.errors import InputError
from driftknn_producers.files.numbers import NumberParser, categories, is_missing_number, is_number
from driftknn_producers.files.raw import Block, Kind
from driftknn_producers.table import flag, listed, normalized_name, quoted

MAX_CATEGORIES = 10_000
"""A text column with more distinct values is left out as ids or free text, unless declared categorical."""
_FEW_VALUES, _MANY_VALUES = 10, 20

_MONTH = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?"
    r"|nov(ember)?|dec(ember)?)\.?"
)
_TIME = r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)?\s?([ap]m)?\s?(z|[a-z]{3,4}|[-+]\d\d:?(\d\d)?)?"
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}|(19|20)\d\d[-/](\d\d|w\d\d|q\d)|\d\d?/\d{4}"
    rf"|\d\d?(st|nd|rd|th|\.)?[-/ ]?{_MONTH}([-/, ]*\d{{2,4}})?|{_MONTH}[-/ ]\d+(st|nd|rd|th)?(,? \d{{2,4}})?"
    r"|\d\d?\.? [^\W\d]{3,10}\.? \d{4}|\d{4}年\d\d?月\d\d?日|\d\d?\.\d\d?\.|[01]\d\.20\d\d"
)
DATE = re.compile(
    rf"([a-z]{{3,9}},? )?({_DAY})([t, ]+{_TIME}( \d{{4}})?)?|([\d./-]{{3,10}}[t_, ]+)?{_TIME}"
    r"|(19|20)\d{6}[t_ -]\d{2,6}z?",
    re.IGNORECASE,
)
_AMOUNT = re.compile(
    r"(?![\d.]+$|\d+-\w)(\D{0,12}\d[\d.,' ]{0,30}[.,]\d+\D{0,12}|\W{0,4}\d[\d.,' ]{0,30}\D{1,12})"
)
"""A fraction inside text (USD 1.50), or a number and a unit (3 kg). A17, 17-A and 10.0.0.1 are codes."""
_FRACTION, _CODE = re.compile(r"\d[.,]\d"), re.compile(r"'?\d{3,}")
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid))$|[a-z](Id|ID)$")
_CODE_NAME = re.compile(r"(\b|_)(zip|post(al)?|product|item).?code$|(\b|_)(zip|phone|sku|mcc)$|nr\.?$", re.I)
_DATE_NAME = re.compile(
    r"(?i:(?<!to.)(\b|_)(date|datetime|fecha)(\b|_)|datum|timestamp|[ _]at$|^(time|ts|day|month|created)$)"
    r"|[a-z](?<!To)(Date|At)$"
)
_DATE_RANGES = [(32_874, 54_789), (19e6, 21e6), *((6.3e8 * 1000**n, 2.6e9 * 1000**n) for n in range(4))]
"""A spreadsheet's days from 1990 to 2050, yyyymmdd, and those years in Unix time: s, ms, µs and ns."""


class ValueCounts(Counter[str]):
    """How often each value of a column occurs."""

    def add(self, cells: pa.Array) -> None:
        values, counts = pc.value_counts(cells.drop_null()).flatten()
        self.update(dict(zip(values.to_pylist(), counts.to_pylist(), strict=True)))

    def count(self, test: Callable[[str], object]) -> int:
        return sum(count for value, count in self.items() if test(value))

    def alike(self, key: Callable[[str], object]) -> list[list[str]]:
        """The groups of different values that have the same key."""
        groups: dict[object, list[str]] = {}
        for value in self:
            groups.setdefault(key(value), []).append(value)
        return [group for group in groups.values() if len(group) > 1]

    def lookalike_notes(self, column: str) -> list[str]:
        """A note on the first values that differ only as UP and up do, since they may be typing errors."""
        alike = self.alike(lambda value: normalized_name(value).rstrip("."))[:1]
        return [f"In column {quoted(column)}, {listed(one)} look alike but are kept apart." for one in alike]

    def example(self) -> str:
        return quoted(next(iter(self)))


class Feature:
    """One feature column. It is numeric until a cell is text, and `finish` judges what that text is."""

    def __init__(self, name: str, parser: NumberParser, declared: Kind | None, categorical: bool) -> None:
        self.name = name
        self.kind: Kind | None = "category" if categorical else declared
        self.left_out: str | None = "dates or times" if self.kind == "date" else None
        """What the column holds, if that is why it is left out."""
        self._parser = parser
        self._declared = self.kind
        self._values = ValueCounts()
        self._first_text: tuple[str, str] | None = None
        """The first cell that is no number: its place and its text."""
        self._has_na = False
        self._number_count = 0
        self._first_numbers: set[float] = set()
        self._low, self._high, self._rising = np.inf, -np.inf, True

    def convert(self, block: Block) -> pa.Array:
        """This column of a block: as numbers, or as text if it is categorical or its kind is not known."""
        if self.left_out or (self._first_text and len(self._values) > MAX_CATEGORIES):
            return pa.nulls(len(block.line_numbers))
        cells = block.columns[self.name]
        if self.kind != "category" and (pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)):
            return self._numbers(cells.cast(pa.float64(), safe=False), block)
        cells = block.text(self.name)
        if self.kind != "category":
            numbers, bad_row = self._parser.parse(cells)
            if bad_row is None:
                numbers = self._numbers(numbers, block)
                return numbers if self.kind else categories(cells, self._parser.missing_words(False))
            place, text = block.place(bad_row, self.name), cells[bad_row].as_py().strip()
            self.kind, self._first_text = "category", (place, text)
        missing = self._parser.missing_words(self._declared == "category")
        self._has_na = self._has_na or ("NA" in missing and pc.index(cells, "NA").as_py() >= 0)
        cells = categories(cells, missing)
        if self._declared == "category":  # pandas writes the codes of a column that has a gap as 5411.0
            cells = pc.replace_substring_regex(cells, r"^(-?\d+)\.0$", r"\1")
        if len(self._values) <= MAX_CATEGORIES:
            self._values.add(cells)
        return cells

    @property
    def distinct(self) -> int:
        """The number of different values. It is exact up to MAX_CATEGORIES, or for numbers _FEW_VALUES."""
        return len(self._values or self._first_numbers)

    def could_be_target(self) -> bool:
        most = min(_FEW_VALUES, (self._values.total() + self._number_count) / 2)
        return 2 <= self.distinct <= most and all(each % 1 == 0 for each in self._first_numbers)

    def summary(self) -> str:
        """The column's name and its number of categories, for a note."""
        count = f"over {MAX_CATEGORIES:,}" if self.distinct > MAX_CATEGORIES else f"{self.distinct:,}"
        return f"{quoted(self.name)} ({count} value{'s' * (self.distinct != 1)})"

    def read_back(self, block: pa.RecordBatch, fill_value: float | None) -> pa.Array:
        """This column of a converted block, in its final type. If the types differ, every cell is missing."""
        final = pa.string() if self.kind == "category" else pa.float64()
        if (index := block.schema.get_field_index(self.name)) < 0:
            return pa.repeat(pa.scalar(fill_value, pa.float64()), len(block)).cast(final)
        return cells if (cells := block.column(index)).type == final else pa.nulls(len(block), final)

    def finish(self) -> list[str]:
        """Decide whether the column is left out, and return its notes. Raises if it is partly numbers."""
        name, drop, named_id = quoted(self.name), flag("drop", self.name), bool(_ID_NAME.search(self.name))
        if self.kind is None:
            return [f"Column {name} is empty, so it has no effect on predictions."]
        if self._first_text:
            return self._judge_text(*self._first_text, named_id)
        named_date = _DATE_NAME.search(self.name)
        counts_up = self._rising and self._number_count >= 20
        if named_date and any(low <= self._low <= self._high <= high for low, high in _DATE_RANGES):
            self.left_out = "dates or times, as numbers"
        elif self._number_count and (named_id or counts_up or (named_date and self._high > 10_000)):
            return [
                f"Column {name} looks like an id or a time, and is used as a number; {drop} leaves it out."
            ]
        elif self._number_count and _CODE_NAME.search(self.name):
            return [f"Column {name} is used as a number; for codes, give {flag('categorical', self.name)}."]
        return []

    def _judge_text(self, place: str, text: str, named_id: bool) -> list[str]:
        name, drop, seen = quoted(self.name), flag("drop", self.name), self._values
        cells, numbers = seen.total() + self._number_count, set(filter(is_number, seen))
        words = [value for value in seen if value not in numbers and not is_missing_number(value)]
        dates = set(filter(DATE.fullmatch, seen))
        has_numbers = bool(numbers or self._number_count)
        if 2 * seen.count(dates.__contains__) > cells or (2 * len(dates) > len(words) and not has_numbers):
            self.left_out = "dates or times"
            return []
        units = [] if named_id else _with_units(words)
        # Codes such as 536365 and C536379 are text, though most of them look like numbers.
        are_codes = named_id or (len(words) > _MANY_VALUES and all(map(_CODE.fullmatch, numbers)))
        are_codes &= not (dates or self._declared)
        is_prose = cells >= 20 and 2 * seen.count(lambda value: value.count(" ") > 2) > cells
        # A short file needs a higher share of distinct values: 10 flights may well go to 10 airports.
        share = 0.9 if cells >= 50 else 0.99 if cells >= 20 else 1
        share = 0.5 if named_id or is_prose or (are_codes and has_numbers) else share
        mostly_unique = len(seen) > min(MAX_CATEGORIES, share * seen.total())
        if self._number_count or self._declared:  # the earlier blocks were not kept as text
            is_numeric = not (are_codes and mostly_unique)
        else:
            is_numeric = not are_codes and (2 * seen.count(is_number) >= cells or len(numbers) > len(words))
        if is_numeric:
            raise InputError(self._not_a_number(place, text, words))
        if units and (mostly_unique or sum(map(bool, map(_FRACTION.search, units))) > _MANY_VALUES):
            raise InputError(
                f"column {name} holds numbers that carry units or other text, such as {quoted(units[0])}. "
                f"Save them as plain numbers, leave the column out with {drop}, or give "
                f"{flag('categorical', self.name)} to use it as a category."
            )
        if mostly_unique:
            self.left_out = "free text" if is_prose else "an id"
            return []
        notes = seen.lookalike_notes(self.name)
        if self._has_na and any(map(str.isupper, seen)):
            keep = flag("categorical", self.name)
            notes.append(f"In column {name}, 'NA' is read as missing. If it is a value, give {keep}.")
        if units:
            notes.append(f"Column {name} is used as categories: its numbers carry units ({seen.example()}).")
        return notes

    def _numbers(self, numbers: pa.Array, block: Block) -> pa.Array:
        values = numbers.to_numpy(zero_copy_only=False)
        if self._parser.missing:
            values = np.where(np.isin(values, self._parser.missing_values()), np.nan, values)
        finite = np.isfinite(values)
        if not finite.all():
            if len(infinite := np.flatnonzero(np.isinf(values))):
                cell = str(block.columns[self.name][infinite[0]].as_py()).strip()
                raise InputError(
                    f"{block.place(infinite[0], self.name)}: {quoted(cell)} is infinite, so no distance "
                    f"can be computed. Correct it, or give {flag('missing', cell)} to read it as missing."
                )
            numbers, values = pa.array(values, mask=~finite), values[finite]
        if len(values):
            self.kind = self.kind or "number"
            self._number_count += len(values)
            if len(self._first_numbers) <= _FEW_VALUES:
                self._first_numbers.update(pc.unique(values)[: _FEW_VALUES + 1].to_pylist())
            if self._rising:
                rising = values[0] > self._high and (values[1:] > values[:-1]).all()
                self._rising = bool(rising and (values % 1 == 0).all())
            self._low, self._high = min(self._low, values.min()), max(self._high, values.max())
        return numbers

    def _not_a_number(self, place: str, text: str, words: list[str]) -> str:
        categorical = flag("categorical", self.name)
        if is_number(text):
            return (
                f"{place}: {quoted(text)} does not fit the decimal {self._parser.mark or 'point'} of the "
                f"other numbers. Correct it, name the mark with --decimal, or give {categorical}."
            )
        others = [word for word in words if word != text]
        nor = f" Nor {'is' if len(others) == 1 else 'are'} {listed(others)}." if others else ""
        footer = " If the line is a footer or a second header, remove it." * (self._values[text] == 1)
        missing = flag("missing", text, *(others if len(others) < 5 else []))
        return (
            f"{place}: {quoted(text)} is not a number, though the column holds numbers.{nor} Correct it, or "
            f"give {missing} if it means a missing value, or {categorical} if it is a category.{footer}"
        )


def _with_units(words: list[str]) -> list[str]:
    """The words that are amounts, if most are. Amounts share a few units, unlike ids such as 1037-QRSTA."""
    amounts = list(filter(_AMOUNT.fullmatch, words))
    units = {re.sub(r"[\d\W]", "", amount).lower() for amount in amounts}
    return amounts if 2 * len(amounts) > len(words) > 4 and len(units) <= min(5, len(words) / 2) else []
