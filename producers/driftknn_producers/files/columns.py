"""Infer from the whole file whether a feature is numeric or categorical, or refuse it as ambiguous."""

import re
from collections import Counter
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftknn.core.errors import InputError
from driftknn_producers.files.numbers import NumberParser, categories, is_missing_number, is_number
from driftknn_producers.files.raw import FOOTER, SECOND_HEADER, Block, Kind
from driftknn_producers.table import flag, listed, normalized_name, quoted

MAX_CATEGORIES = 10_000
"""A text column with more distinct values is refused as ids or free text, unless declared categorical."""

_MANY_CATEGORIES = 1000
_MANY_NUMBERS = 20
_MANY_RUNS = 10

_MONTH = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?"
    r"|nov(ember)?|dec(ember)?)\.?"
)
_TIME = r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)?\s?([ap]m)?\s?(z|[a-z]{3,4}|[-+]\d\d:?(\d\d)?)?"
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}|(19|20)\d\d[-/](\d\d|w\d\d|q\d)|\d\d?/\d{4}"
    rf"|\d\d?(st|nd|rd|th|\.)?[-/ ]?{_MONTH}([-/, ]*\d{{2,4}})?|{_MONTH}[-/ ]\d+(st|nd|rd|th)?(,? \d{{2,4}})?"
    r"|\d\d?\.? [^\W\d]{3,10}\.? \d{4}|\d{4}年\d\d?月\d\d?日|\d\d?\.\d\d?\."
)
_DATE = re.compile(
    rf"([a-z]{{3,9}},? )?({_DAY})([t, ]+{_TIME}( \d{{4}})?)?|([\d./-]{{3,10}}[t_, ]+)?{_TIME}"
    r"|(19|20)\d{6}[t_ -]\d{2,6}z?",
    re.IGNORECASE,
)
# A number inside text: any number (A17), a number with a fraction (USD 1.50), a number and a unit (3 kg).
_NUMBER_IN_TEXT = re.compile(r"\D{0,12}\d[\d.,' ]{0,30}\D{0,12}")
_FRACTION_IN_TEXT = re.compile(r"\D{0,12}\d[\d.,' ]{0,30}[.,]\d+\D{0,12}")
_NUMBER_WITH_UNIT = re.compile(r"\W{0,4}\d[\d.,' ]{0,30}\D{1,12}")
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid))$|[a-z](Id|ID)$")


def as_text(cells: pa.Array, name: str) -> pa.Array:
    try:
        return cells.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(
            f"column {quoted(name)} holds {quoted(str(cells.type))}, which is neither numbers nor text. "
            f"Leave it out with {flag('drop', name)}."
        ) from error


class ValueCounts:
    """How often each value of a column occurs."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()

    def add(self, cells: pa.Array) -> list[str]:
        """Count `cells`, and return the values not seen before, in order of first appearance."""
        counted = pc.value_counts(cells.drop_null())
        values = counted.field("values").to_pylist()
        new = [value for value in values if value not in self.counts]
        self.counts.update(dict(zip(values, counted.field("counts").to_pylist(), strict=True)))
        return new

    def total(self, test: Callable[[str], object] = bool) -> int:
        return sum(count for value, count in self.counts.items() if test(value))

    def mostly_dates(self) -> bool:
        return self.total(_DATE.fullmatch) > self.total() / 2

    def alike(self, key: Callable[[str], object]) -> list[list[str]]:
        """The groups of different values that have the same key."""
        groups: dict[object, list[str]] = {}
        for value in self.counts:
            groups.setdefault(key(value), []).append(value)
        return [group for group in groups.values() if len(group) > 1]

    def lookalike_notes(self, column: str) -> list[str]:
        """A note on the first values that differ only as UP and up do, since they may be typing errors."""
        alike = self.alike(lambda value: normalized_name(value).rstrip("."))[:1]
        return [f"In column {quoted(column)}, {listed(one)} look alike but are kept apart." for one in alike]

    def example(self) -> str:
        return quoted(next(iter(self.counts)))


class Feature:
    """One feature column. Its first values decide its kind, and the rest of the file must agree with it."""

    def __init__(self, name: str, parser: NumberParser, declared: Kind | None, categorical: bool) -> None:
        self.name = name
        if declared == "date" and not categorical:
            raise self._error("holds dates or times")
        self.kind: Kind | None = "category" if categorical else declared
        self._parser = parser
        self._missing = parser.missing_words(self.kind == "category")
        self._values = ValueCounts()
        self._first_text: tuple[Block, int] | None = None
        self._runs = 0
        self._last_category: str | None = None
        self._number_count = 0
        self._previous = -np.inf
        self._rising = True

    def convert(self, block: Block) -> pa.Array:
        """This column of a block: as numbers, or as text if it is categorical or its kind is not known."""
        cells = block.columns[self.name]
        if self.kind != "category" and (pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)):
            return self._numbers(cells.cast(pa.float64(), safe=False), block)
        cells = as_text(cells, self.name)
        if self.kind != "category":
            numbers, bad_row = self._parser.parse(cells)
            if bad_row is None:
                numbers = self._numbers(numbers, block)
                return numbers if self.kind else categories(cells, self._missing)
            if self.kind:
                raise self._non_numeric_error(block, bad_row)
            self.kind, self._first_text = "category", (block, bad_row)
        cells = categories(cells, self._missing)
        if len(self._values.counts) <= MAX_CATEGORIES:
            self._values.add(cells)
        if self._first_text:
            self._count_runs(cells.drop_null())
            if len(self._values.counts) > MAX_CATEGORIES:
                self.finish()
        return cells

    def summary(self) -> str:
        """The column's name and its number of categories, for a note."""
        distinct = len(self._values.counts)
        count = f"over {MAX_CATEGORIES:,}" if distinct > MAX_CATEGORIES else f"{distinct:,}"
        return f"{quoted(self.name)} ({count} value{'s' * (distinct != 1)})"

    def read_back(self, block: pa.RecordBatch, fill_value: float | None) -> pa.Array:
        """This column of a converted block, in its final type. If the types differ, every cell is missing."""
        final = pa.string() if self.kind == "category" else pa.float64()
        if (index := block.schema.get_field_index(self.name)) < 0:
            return pa.repeat(pa.scalar(fill_value, pa.float64()), len(block)).cast(final)
        return cells if (cells := block.column(index)).type == final else pa.nulls(len(block), final)

    def finish(self) -> list[str]:
        """Return the notes on this column. Raises if its text is really numbers, dates or ids."""
        name, drop = quoted(self.name), flag("drop", self.name)
        named_id = _ID_NAME.search(self.name)
        if self.kind is None:
            return [f"Column {name} is empty, so it has no effect on predictions."]
        counts_up = self._rising and self._number_count >= 20
        named_time = normalized_name(self.name) in ("date", "timestamp")
        if self.kind != "category" and (named_id or named_time or counts_up):
            return [
                f"Column {name} looks like an id or a time, and is used as a number; {drop} leaves it out."
            ]
        return self._check_text(self._first_text, bool(named_id)) if self._first_text else []

    def _check_text(self, first_text: tuple[Block, int], named_id: bool) -> list[str]:
        """Check that a text column holds categories, and not dates, ids or numbers in an unknown form."""
        name, drop, seen = quoted(self.name), flag("drop", self.name), self._values
        if seen.mostly_dates():
            raise self._error(f"holds dates or times, such as {seen.example()}")
        values = [value for value in seen.counts if not is_missing_number(value)]
        numbers = {value for value in values if is_number(value)}
        cells, distinct = seen.total(), len(seen.counts)
        if 2 * seen.total(numbers.__contains__) >= cells or 2 * len(numbers) > len(values):
            raise self._non_numeric_error(*first_text)
        # A short file needs a higher share of distinct values: 10 flights may well go to 10 airports.
        share = 0.5 if named_id else 0.9 if cells >= 50 else 0.99 if cells >= 20 else 1
        mostly_unique = distinct > min(MAX_CATEGORIES, share * cells)
        numbered, fractions, measures = (
            2 * sum(bool(form.fullmatch(value)) for value in values) > len(values) > 4
            for form in (_NUMBER_IN_TEXT, _FRACTION_IN_TEXT, _NUMBER_WITH_UNIT)
        )
        with_units = f"numbers that carry units or other text, such as {seen.example()}"
        if (fractions and distinct > _MANY_NUMBERS) or (mostly_unique and (fractions or measures)):
            raise InputError(
                f"column {name} holds {with_units}. Save them as plain numbers, leave the column out with "
                f"{drop}, or give {flag('categorical', self.name)} to use it as a category."
            )
        if mostly_unique:
            found = f"{distinct:,} different values in {cells:,} rows, such as {seen.example()}"
            raise self._error(f"looks like an id or free text: {found}")
        notes = seen.lookalike_notes(self.name)
        if named_id or distinct > min(_MANY_CATEGORIES, max(4, cells / 2)):
            notes.append(f"Column {name} is used as {distinct:,} categories; if it is an id, give {drop}.")
        elif distinct >= _MANY_RUNS and self._runs <= 1.1 * distinct:
            notes.append(
                f"Column {name} looks like an id or a time, as its values, such as {seen.example()}, come "
                f"in runs and do not return. It is used as categories; {drop} leaves it out."
            )
        elif fractions or measures or (numbered and distinct > _MANY_NUMBERS):
            notes.append(
                f"Column {name} is used as categories, as it holds {with_units}. Save amounts as plain "
                f"numbers; leave an id out with {drop}; {flag('categorical', self.name)} confirms a category."
            )
        return notes

    def _count_runs(self, known: pa.Array) -> None:
        """Count runs of equal values. A column with about one run per value is probably an id or a time."""
        if len(known):
            changes = pc.not_equal(known[1:], known[:-1]).true_count
            self._runs += changes + (known[0].as_py() != self._last_category)
            self._last_category = known[-1].as_py()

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
            if self._rising:
                rising = values[0] > self._previous and (values[1:] > values[:-1]).all()
                self._rising, self._previous = bool(rising and (values % 1 == 0).all()), values[-1]
        return numbers

    def _non_numeric_error(self, block: Block, row: int) -> InputError:
        """The error for text in a numeric column. It blames the whole line if that is a header or footer."""
        place, cell = block.place(row, self.name), str(block.columns[self.name][row].as_py()).strip()
        hint = ""
        if block.unit == "line":
            line = [str(cells[row].as_py() or "").strip() for cells in block.columns.values()]
            names_in_line = set(map(normalized_name, line)) & set(map(normalized_name, block.columns))
            if 2 * len(names_in_line) > len(line):
                return InputError(f"line {block.line_numbers[row]} is {SECOND_HEADER}")
            if len(line) > 2 and sum(map(bool, line)) == 1:
                return InputError(f"{place}: {quoted(cell)} is not a number, and stands alone. {FOOTER}")
            hint = f" {FOOTER}" * (row >= len(block.line_numbers) - 3)
        if is_number(cell):
            mark = self._parser.mark or "point"
            return InputError(
                f"{place}: {quoted(cell)} does not fit the decimal {mark} of the other numbers. Correct it, "
                f"name the mark with --decimal, or give {flag('categorical', self.name)}."
            )
        return InputError(
            f"{place}: {quoted(cell)} is not a number, though the column holds numbers. Correct it, or give "
            f"{flag('missing', cell)} if it means a missing value, or {flag('categorical', self.name)} if "
            f"the column is a category.{hint}"
        )

    def _error(self, found: str) -> InputError:
        return InputError(
            f"column {quoted(self.name)} {found}. Leave it out with {flag('drop', self.name)}, "
            f"or give {flag('categorical', self.name)} to use it as a category."
        )
