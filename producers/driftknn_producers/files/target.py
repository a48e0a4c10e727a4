"""The target column: infer the type of its labels, and check that they are classes."""

import re
from collections import Counter
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from driftknn.core.errors import InputError
from driftknn_producers.files.columns import ValueCounts, as_text
from driftknn_producers.files.numbers import NumberParser, canonical_number, categories, is_number
from driftknn_producers.files.raw import Block
from driftknn_producers.table import flag, listed, quoted

MAX_CLASSES = 100_000
_MAX_INFERRED_CLASSES = 1000
_MANY_CLASSES = 100
_MAX_FRACTIONS = 20
_PLAIN_INTEGER = re.compile(r"[-+]?(0|[1-9]\d*)([.,]0*|\.\d+[eE][-+]\d+)?")
"""Spellings of a whole number that count as one class. 01 is excluded: it may be a code distinct from 1."""


class Target:
    """Labels are kept as text until the end of the file shows whether all are whole numbers."""

    def __init__(self, name: str, parser: NumberParser, categorical: bool, limit: int | None) -> None:
        self.name = name
        self._parser = parser
        self._categorical = categorical
        self._missing = parser.missing_words(categorical)
        self._values = ValueCounts()
        self._first_text: str | None = None
        self._first_unlabelled: str | None = None
        self._unlabelled = 0
        self._limit = limit
        self._last: tuple[str, str] | None = None
        self._integer_labels: tuple[pa.Array, pa.Array] | None = None

    def convert(self, block: Block) -> pa.Array:
        if self.name not in block.columns:
            cells = pa.nulls(len(block.line_numbers), pa.string())
        else:
            stored = block.columns[self.name]
            missing = (*self._missing, "nan") if pa.types.is_floating(stored.type) else self._missing
            cells = categories(as_text(stored, self.name), missing)
        new = self._values.add(cells)
        if not self._first_text and (word := next((cell for cell in new if not is_number(cell)), None)):
            self._first_text = f"{quoted(word)} at {block.place(pc.index(cells, word).as_py(), self.name)}"
        if cells.null_count and not self._first_unlabelled:
            self._first_unlabelled = block.line(pc.index(cells.is_null(), True).as_py())
        self._unlabelled += cells.null_count
        if cells.null_count < len(cells):
            row = pc.indices_nonzero(cells.is_valid())[-1].as_py()
            self._last = cells[row].as_py(), block.line(row)
        if len(self._values.counts) > MAX_CLASSES:
            raise InputError(
                f"the target, column {quoted(self.name)}, has more than the limit of {MAX_CLASSES:,} "
                "different values. Name the column of classes with --target."
            )
        if len(self._values.counts) > _MAX_INFERRED_CLASSES and not self._categorical:
            self._check_are_classes()
        return cells

    def finish(self) -> list[str]:
        """Decide whether the labels are integers or strings, and return the notes on this column."""
        values = list(self._values.counts)
        if not values:
            raise InputError(
                f"the target, column {quoted(self.name)}, is empty. Name the column of classes with --target."
            )
        whole = [self._integer(value) for value in values]
        alike = self._values.alike(lambda one: Decimal(text) if (text := self._parser.number(one)) else one)
        if None not in whole and all(_PLAIN_INTEGER.fullmatch(value) for group in alike for value in group):
            alike = []
            self._integer_labels = pa.array(values, pa.string()), pa.array(whole, pa.int64())
        notes = [] if self._categorical else self._check_are_classes()
        notes += [
            f"The classes {listed(group)} are equal as numbers but are kept apart." for group in alike[:1]
        ]
        notes += self._last_class_notes()
        if len(values) == 1:
            notes.append(f"The target {quoted(self.name)} has one class only, {quoted(values[0])}.")
        if self._unlabelled:
            rows = "1 row has" if self._unlabelled == 1 else f"{self._unlabelled:,} rows have"
            notes.append(
                f"{rows} no label (first at {self._first_unlabelled}): predicted, but not learned or scored "
                "unless the stream has a default label."
            )
        return notes

    def classes(self) -> tuple[int | str, ...]:
        """The classes in the type that `finish` chose, commonest first."""
        counts = Counter[int | str]()
        written = self._values.counts
        labels = self.labels(pa.array(written, pa.string())).to_pylist()
        for label, count in zip(labels, written.values(), strict=True):
            counts[label] += count
        return tuple(label for label, _ in counts.most_common())

    def labels(self, cells: pa.Array) -> pa.Array:
        """Give a result of `convert` the type that `finish` chose."""
        if self._integer_labels is None:
            return cells
        written, integers = self._integer_labels
        return integers.take(pc.index_in(cells, written))

    def _last_class_notes(self) -> list[str]:
        """A note if the last labelled row has a class of its own, like a total, unless most are as rare."""
        counts, cells = self._values.counts, self._values.total()
        if not self._last or cells + self._unlabelled == self._limit or 3 * len(counts) > cells:
            return []
        label, place = self._last
        return [
            f"The class {quoted(label)} occurs only in the last row, {place}. "
            "If that row is a total or was cut off, remove it."
        ] * (counts[label] == 1)

    def _integer(self, value: str) -> int | None:
        text = self._parser.number(value) or (None if self._parser.mark else canonical_number(value, "comma"))
        number = Decimal(text or "inf")
        return int(number) if number.copy_abs() < 2**63 and number == number.to_integral_value() else None

    def _check_are_classes(self) -> list[str]:
        seen = self._values
        values, cells = list(seen.counts), seen.total()
        numbers = [value for value in values if is_number(value)]
        fractions = [value for value in numbers if self._integer(value) is None]
        mostly_unique = len(values) > cells / 2
        found = f"{len(values):,} different values in {cells:,} rows, such as {seen.example()}"
        if seen.mostly_dates():
            raise self._error(f"holds dates or times, such as {seen.example()}")
        if len(fractions) > _MAX_FRACTIONS or (len(fractions) > 2 and mostly_unique):
            raise self._error(f"looks continuous: {found}")
        if len(values) > _MAX_INFERRED_CLASSES or (mostly_unique and cells >= 50):
            raise self._error(f"looks continuous, or like an id: {found}")
        notes = []
        if len(values) > _MANY_CLASSES or fractions or (mostly_unique and cells >= 10):
            notes.append(
                f"The target {quoted(self.name)} has {found}. Each is a class. "
                "If this is the wrong column, give --target."
            )
        if self._first_text and 2 * seen.total(is_number) > cells:
            notes.append(
                f"Most classes are numbers, but not {self._first_text}. If it means no label, give --missing."
            )
        return notes + seen.lookalike_notes(self.name)

    def _error(self, found: str) -> InputError:
        return InputError(
            f"the target, column {quoted(self.name)}, {found}. Name the column of classes with --target, "
            f"or give {flag('categorical', self.name)} if these are classes."
        )
