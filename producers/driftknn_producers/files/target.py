"""The target column: infer the type of its labels, and check that they are classes."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from driftknn.core.errors import InputError
from driftknn_producers.files.columns import DATE, ValueCounts
from driftknn_producers.files.numbers import NumberParser, canonical_number, categories, is_number
from driftknn_producers.files.raw import Block
from driftknn_producers.table import TARGET_NAMES, flag, listed, normalized_name, quoted

MAX_CLASSES = 100_000
_MAX_INFERRED_CLASSES = 1000
_MAX_FRACTIONS = 20
_PLAIN_INTEGER = re.compile(r"[-+]?(0|[1-9]\d*)([.,]0*|\.\d+[eE][-+]\d+)?")
"""Spellings of a whole number that count as one class. 01 is excluded: it may be a code distinct from 1."""


def default_target_notes(target: str, names: Sequence[str], few_values: Mapping[str, int]) -> list[str]:
    """Name the other likely targets: those named like one, then those with the fewest values."""
    named = [name for name in names if normalized_name(name) in (*TARGET_NAMES, "y")]
    likely = list(dict.fromkeys([*named, *sorted(few_values, key=few_values.__getitem__)]))
    taken = f"The target is {quoted(target)}, the last column{' that --drop leaves' * (target != names[-1])}."
    if target in named or not likely:
        return [taken] * (target != names[-1])
    return [f"{taken} Other likely columns: {listed(likely)}. To choose, give {flag('target', likely[0])}."]


class Target:
    """Labels are kept as text until the end of the file shows whether all are whole numbers."""

    def __init__(self, name: str, parser: NumberParser, categorical: bool, limit: int | None) -> None:
        self.name = name
        self._parser, self._categorical, self._limit = parser, categorical, limit
        self._values = ValueCounts()
        self._first_unlabelled: str | None = None
        self._unlabelled = 0
        self._last = "", ""
        self._integer_labels: pa.Array | None = None

    def convert(self, block: Block) -> pa.Array:
        if self.name not in block.columns:
            cells = pa.nulls(len(block.line_numbers), pa.string())
        else:
            cells = categories(block.text(self.name), self._parser.missing_words(self._categorical))
        self._values.add(cells)
        if cells.null_count and not self._first_unlabelled:
            self._first_unlabelled = block.line(pc.index(cells.is_null(), True).as_py())
        self._unlabelled += cells.null_count
        if cells.null_count < len(cells):
            row = pc.indices_nonzero(cells.is_valid())[-1].as_py()
            self._last = cells[row].as_py(), block.line(row)
        return cells

    def has_too_many_values(self) -> bool:
        """If so, `finish` refuses the column whatever the rest of the file holds."""
        return len(self._values) > (MAX_CLASSES if self._categorical else _MAX_INFERRED_CLASSES)

    def finish(self) -> list[str]:
        """Decide whether the labels are integers or strings, and return the notes on this column."""
        seen, cells = self._values, self._values.total()
        if not seen:
            raise self._error("is empty")
        if self._categorical and self.has_too_many_values():
            raise self._error(f"has more than the limit of {MAX_CLASSES:,} different values")
        notes = [] if self._categorical else self._check_are_classes()
        whole = [self._integer(value) for value in seen]
        alike = seen.alike(lambda one: Decimal(text) if (text := self._parser.number(one)) else one)
        if None not in whole and all(_PLAIN_INTEGER.fullmatch(value) for group in alike for value in group):
            self._integer_labels = pa.array(whole, pa.int64())
        elif alike:
            notes.append(f"The classes {listed(alike[0])} are equal as numbers but are kept apart.")
        label, place = self._last
        if seen[label] == 1 and 3 * len(seen) <= cells and cells + self._unlabelled != self._limit:
            notes.append(
                f"The class {quoted(label)} occurs only in the last row, {place}. "
                "If that row is a total or was cut off, remove it."
            )
        if self._unlabelled:
            rows = "1 row has" if self._unlabelled == 1 else f"{self._unlabelled:,} rows have"
            notes.append(
                f"{rows} no label (first at {self._first_unlabelled}): predicted, but not learned or scored "
                "unless the stream has a default label."
            )
        return notes

    def classes(self) -> tuple[int | str, ...]:
        """The classes in the type that `finish` chose, commonest first."""
        counts, labels = Counter[int | str](), self.labels(pa.array(self._values, pa.string())).to_pylist()
        for label, count in zip(labels, self._values.values(), strict=True):
            counts[label] += count
        return tuple(label for label, _ in counts.most_common())

    def labels(self, cells: pa.Array) -> pa.Array:
        """Give a result of `convert` the type that `finish` chose."""
        if self._integer_labels is None:
            return cells
        return self._integer_labels.take(pc.index_in(cells, pa.array(self._values, pa.string())))

    def _integer(self, value: str) -> int | None:
        text = self._parser.number(value) or (None if self._parser.mark else canonical_number(value, "comma"))
        number = Decimal(text or "inf")
        return int(number) if number.copy_abs() < 2**63 and number == number.to_integral_value() else None

    def _check_are_classes(self) -> list[str]:
        seen, cells, notes = self._values, self._values.total(), []
        fractions = [value for value in seen if is_number(value) and self._integer(value) is None]
        mostly_unique = len(seen) > cells / 2
        found = f"{len(seen):,} different values in {cells:,} rows, such as {seen.example()}"
        otherwise = f", or give {flag('categorical', self.name)} if these are classes"
        if 2 * seen.count(DATE.fullmatch) > cells:
            raise self._error(f"holds dates or times, such as {seen.example()}", otherwise)
        if len(fractions) > _MAX_FRACTIONS or (len(fractions) > 2 and mostly_unique):
            raise self._error(f"looks continuous: {found}", otherwise)
        if self.has_too_many_values() or (mostly_unique and cells >= 50):
            raise self._error(f"looks continuous, or like an id: {found}", otherwise)
        if cells / 2 < seen.count(is_number) < cells:
            words = listed([value for value in seen if not is_number(value)])
            notes.append(f"Most classes are numbers, but not {words}. If it means no label, give --missing.")
        return notes + seen.lookalike_notes(self.name)

    def _error(self, found: str, otherwise: str = "") -> InputError:
        advice = f"Name the column of classes with --target{otherwise}."
        return InputError(f"the target, column {quoted(self.name)}, {found}. {advice}")
