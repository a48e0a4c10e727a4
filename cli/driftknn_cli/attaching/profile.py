"""What each field of a sample holds: numbers, categories, an id, a time or free text."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import cached_property
from itertools import pairwise
from typing import Any

from driftknn.service.sources import fields
from driftknn.service.sources.config import TimeFormat
from driftknn.service.sources.decoders import Document

_ID_WORDS = {"id", "uuid", "guid", "key", "ref", "reference", "token", "hash", "serial"}
_TIME_WORDS = {"time", "timestamp", "ts", "at", "date", "datetime", "created", "updated", "epoch", "ms"}
_CODE_WORDS = {"mcc", "code", "category", "type", "kind", "status", "zip", "zipcode", "postcode", "bin"}
_CODE_WORDS |= {"country", "region", "currency", "channel", "class", "port", "protocol", "sic", "naics"}
_QUANTITY_WORDS = {"amount", "price", "cents", "count", "total", "size", "bytes", "qty", "quantity", "num"}
_QUANTITY_WORDS |= {"n", "nb", "days", "seconds", "minutes", "hours", "age", "year", "limit", "score"}
_EARLIEST_TIME = 946_684_800
"""The year 2000. A number is taken for a time only from here until a few years from now."""
_ENOUGH = 20
"""With fewer values than this, their being distinct shows nothing."""


@dataclass
class Field:
    path: str
    values: list[Any]
    """One for each record that has the field."""

    @cached_property
    def words(self) -> list[str]:
        """The words of the field's own name, which may be in snake case or camel case."""
        return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", self.path.split(".")[-1]).lower())

    @cached_property
    def distinct(self) -> int:
        return len(set(map(repr, self.values)))

    @cached_property
    def names(self) -> set[str]:
        """The values as text, if all could be ids or classes."""
        try:
            return {str(fields.to_name(value)) for value in self.values}
        except ValueError:
            return set()

    @cached_property
    def numbers(self) -> list[float]:
        """The values as numbers, or none if more than a stray few are not."""
        numbers = []
        for value in self.values:
            try:
                numbers.append(fields.to_number(value))
            except ValueError:
                continue
        return numbers if len(numbers) >= 0.95 * len(self.values) else []

    @cached_property
    def time_format(self) -> TimeFormat | None:
        if sum(map(_is_moment, self.values)) >= 0.95 * len(self.values):
            return "iso"
        if self.numbers and not self.named(_QUANTITY_WORDS - {"seconds"}) and not self.is_named_as_id:
            middle, latest = sorted(self.numbers)[len(self.numbers) // 2], time.time() + 1e8
            if self.named(_TIME_WORDS) or max(self.numbers) < 1.1 * min(self.numbers):
                if _EARLIEST_TIME < middle < latest:
                    return "s"
                if _EARLIEST_TIME < middle / 1000 < latest:
                    return "ms"
        return None

    @property
    def is_named_as_id(self) -> bool:
        return bool(self.words) and self.words[-1] in _ID_WORDS

    @property
    def is_unique(self) -> bool:
        """A topic may hold a few records twice."""
        return len(self.names) >= 0.95 * len(self.values) > 0

    @property
    def is_categorical(self) -> bool:
        """Text, or whole numbers that are codes: their order and their differences mean nothing."""
        if not self.numbers:
            return True
        if any(isinstance(value, bool | float | Decimal) for value in self.values):
            return False
        if not all(number.is_integer() for number in self.numbers) or self.named(_QUANTITY_WORDS):
            return False
        if self.is_named_as_id or (self.words and self.words[-1] in _CODE_WORDS):
            return True
        if any(isinstance(value, str) and re.match(r"0\d", value) for value in self.values):
            return True
        # A few values of one length, far apart and not round, such as 5411, 5812 and 7995.
        codes = sorted(set(self.numbers))
        few = 2 < len(codes) <= len(self.values) / 10
        one_length = codes[0] >= 100 and len({len(str(int(code))) for code in codes}) == 1
        sparse = codes[-1] - codes[0] > 10 * len(codes)
        return few and one_length and sparse and any(code % 5 for code in codes)

    def named(self, words: set[str]) -> bool:
        return not words.isdisjoint(self.words)

    def why_left_out(self) -> str | None:
        """Why the field would make a poor feature, or None if it would not."""
        count, distinct = len(self.values), self.distinct
        if not count:
            return "always null in the sample"
        if any(isinstance(value, list) for value in self.values):
            return f"a list; its first item is {self.path}.0"
        if any(isinstance(value, bytes) for value in self.values):
            return "binary data"
        if self.time_format or (self.numbers and self.words[-1:] == ["timestamp"]):
            return "a time"
        if self.is_named_as_id and distinct > min(count / 10, 20):
            return "an id"
        if not self.numbers:
            if sum(str(value).count(" ") for value in self.values) >= 2 * count and distinct > min(
                count / 4, 20
            ):
                return "free text"
            if distinct > count / 2 and count >= _ENOUGH:
                return "an id or free text: most of its values are different"
        elif count >= _ENOUGH and self.is_unique and self._counts_up():
            return "a counter"
        return "the same in every record of the sample" if distinct == 1 and count >= _ENOUGH else None

    def _counts_up(self) -> bool:
        """The sample has one partition after another, so a counter falls back only between them."""
        return sum(after > before for before, after in pairwise(self.numbers)) >= 0.9 * len(self.numbers)


def profile(documents: Sequence[Document]) -> dict[str, Field]:
    """Every field that is not an object, by its path, in order of appearance."""
    values = defaultdict[str, list[Any]](list)
    for document in documents:
        for path, value in _leaves(document):
            values[path] += [] if value is None else [value]
    parents = {path.rsplit(".", depth)[0] for path in values for depth in range(1, path.count(".") + 1)}
    return {path: Field(path, found) for path, found in values.items() if found or path not in parents}


def _leaves(document: Document, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in document.items():
        if isinstance(value, dict) and len(prefix) < 256:
            yield from _leaves(value, f"{prefix}{name}.")
        elif 0 < len(prefix + name) <= 256:
            yield prefix + name, value


def _is_moment(value: object) -> bool:
    if isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\d", value):
        try:
            fields.to_seconds(value, "iso")
        except ValueError:
            return False
        return True
    return isinstance(value, date)
