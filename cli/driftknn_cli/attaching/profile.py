"""What each field of a sample holds: numbers, categories, an id, a time or free text."""

import math
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, Literal

from driftknn.service.sources import fields
from driftknn.service.sources.config import KEY, TimeFormat
from driftknn.service.sources.projection import Document

_ID_WORDS = {"id", "uuid", "guid", "key", "ref", "reference", "token", "hash", "serial"}
_TIME_WORDS = {"time", "timestamp", "ts", "at", "date", "datetime", "created", "updated", "epoch", "ms"}
_CODE_WORDS = {"mcc", "code", "category", "type", "kind", "status", "zip", "zipcode", "postcode", "bin"}
_CODE_WORDS |= {"country", "region", "currency", "channel", "class", "port", "protocol", "sic", "naics"}
_VERSION_WORDS = {"version", "ver", "release", "build", "firmware", "fw"}
_QUANTITY_WORDS = {"amount", "price", "cents", "count", "total", "size", "bytes", "qty", "quantity", "num"}
_QUANTITY_WORDS |= {"n", "nb", "days", "seconds", "minutes", "hours", "age", "year", "limit", "score"}
_NUMBERED_WORDS = {"account", "acct", "customer", "cust", "client", "user", "member", "subscriber", "patient"}
_NUMBERED_WORDS |= {"employee", "merchant", "vendor", "supplier", "store", "shop", "device", "card", "phone"}
_NUMBERED_WORDS |= {"invoice", "ticket", "contract", "policy", "product", "sku"}
_NUMBER_WORDS = {"no", "nr", "num", "nbr", "number"}
_UNITS_A_SECOND: dict[TimeFormat, float] = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_EARLIEST_TIME = 946_684_800
"""The year 2000. A number is taken for a time only from here until a few years from now."""
_ENOUGH = 20
"""With fewer values than this, their being distinct shows nothing."""


def is_nearly_all(count: int, total: int) -> bool:
    return count >= 0.95 * total > 0


def is_very_rare(count: int, total: int) -> bool:
    return count <= total / 100


@dataclass
class Field:
    path: str
    values: list[Any]
    """One for each record that has the field."""

    @cached_property
    def words(self) -> list[str]:
        """The words of the field's own name."""
        return _words(self.path.split(".")[-1])

    @cached_property
    def distinct(self) -> int:
        return len(set(map(repr, self.values)))

    @cached_property
    def counts(self) -> Counter[str]:
        """How often each value comes, as text, if nearly all could be ids or classes."""
        return Counter(map(str, self._converted(fields.to_name)))

    @cached_property
    def names(self) -> set[str]:
        return set(self.counts)

    @cached_property
    def numbers(self) -> list[float]:
        """The values as numbers, or none if more than a stray few are not."""
        return [number for number in self._converted(fields.to_number) if not math.isnan(number)]

    @cached_property
    def time_format(self) -> TimeFormat | Literal["mixed"] | None:
        if self._nearly_all(_is_moment):
            return "iso"
        if self._more_than_a_few(_is_moment) and self._converted(
            partial(fields.to_seconds, time_format=None)
        ):
            return "mixed"
        if not self.numbers or self.named(_QUANTITY_WORDS - {"seconds"}) or self.is_reference:
            return None
        middle, latest = sorted(self.numbers)[len(self.numbers) // 2], time.time() + 1e8
        near = sum(abs(number - middle) < middle / 10 for number in self.numbers)
        if self.named(_TIME_WORDS) or is_nearly_all(near, len(self.numbers)):
            for unit, per_second in _UNITS_A_SECOND.items():
                if _EARLIEST_TIME < middle / per_second < latest:
                    return unit
        return None

    @property
    def is_named_as_id(self) -> bool:
        return bool(self.words) and self.words[-1] in _ID_WORDS

    @cached_property
    def is_reference(self) -> bool:
        """Named as an id, or the number of something, as `acct`, `customerNo` and `account.number` are."""
        if self.is_named_as_id:
            return True
        words = self.words
        if words and words[-1] in _NUMBER_WORDS:
            words = words[:-1] or _words(self.path)[-2:-1]
        is_quantity = not (_QUANTITY_WORDS | {"per", "is", "has"}).isdisjoint(words)
        return bool(words) and words[-1] in _NUMBERED_WORDS and not is_quantity and self._is_whole

    @cached_property
    def may_be_id(self) -> bool:
        if not self.names or self.time_format:
            return False
        is_word = not self.numbers and self._nearly_all(lambda value: " " not in str(value))
        return self.is_reference or self.path == KEY or is_word

    @property
    def is_flag(self) -> bool:
        return is_nearly_all(sum(self.counts[name] for name in ("true", "false", "0", "1")), len(self.values))

    @property
    def is_unique(self) -> bool:
        """A topic may hold a few records twice."""
        return is_nearly_all(len(self.names), len(self.values))

    @property
    def is_categorical(self) -> bool:
        """Text, or whole numbers that are codes: their order and their differences mean nothing."""
        if not self.numbers:
            return True
        if self.named(_VERSION_WORDS) and self._nearly_all(lambda value: isinstance(value, str)):
            return True
        if not self._is_whole or (self.named(_QUANTITY_WORDS) and not self.is_reference):
            return False
        if self.is_reference or (self.words and self.words[-1] in _CODE_WORDS):
            return True
        if self._more_than_a_few(lambda value: isinstance(value, str) and bool(re.match(r"0\d", value))):
            return True
        # A few values of one length, far apart and not round, such as 5411, 5812 and 7995.
        counts = Counter(self.numbers)
        usual = [code for code, count in counts.items() if count > 1]
        has_strays = is_very_rare(len(counts) - len(usual), len(self.numbers))
        codes = sorted(usual if has_strays else counts)
        few = 2 < len(codes) <= len(self.values) / 10
        one_length = codes[0] >= 100 and len({len(str(int(code))) for code in codes}) == 1
        sparse = codes[-1] - codes[0] > 10 * len(codes)
        return few and one_length and sparse and any(code % 5 for code in codes)

    def named(self, words: set[str]) -> bool:
        return not words.isdisjoint(self.words)

    def why_left_out(self, records: int) -> str | None:
        """Why the field would make a poor feature of this many records, or None if it would not."""
        count, distinct = len(self.values), self.distinct
        if not count:
            return "always null in the sample"
        if is_very_rare(count, records):
            return f"very rare: in {count:,} of {records:,} sampled events"
        if not self._nearly_all(lambda value: not isinstance(value, list)):
            return f"a list; its first item is {self.path}.0"
        if not self._nearly_all(lambda value: not isinstance(value, bytes)):
            return "binary data"
        if self.time_format or (self.numbers and self.words[-1:] == ["timestamp"]):
            return "a time"
        if self.is_reference and distinct > min(count / 10, 20):
            return "an id"
        if not self.numbers:
            sentences = sum(str(value).count(" ") >= 2 for value in self.values)
            if sentences >= count / 3 and distinct > min(count / 4, 20):
                return "free text"
            if distinct > count / 2 and count >= _ENOUGH:
                return "an id or free text: most of its values are different"
        elif count >= _ENOUGH and self.is_unique and self.counts_up:
            return "a counter"
        is_constant = (len(set(self.numbers)) or len(self.names) or distinct) == 1
        return "the same in every record of the sample" if is_constant and count >= _ENOUGH else None

    @property
    def counts_up(self) -> bool:
        """The sample has one partition after another, so a counter falls back only between them."""
        rises = sum(after > before for before, after in pairwise(self.numbers))
        return rises >= 0.9 * len(self.numbers) > 0

    @cached_property
    def _is_whole(self) -> bool:
        fractions = sum(not number.is_integer() for number in self.numbers)
        if not self.numbers or not is_very_rare(fractions, len(self.numbers)):
            return False
        return not self._more_than_a_few(lambda value: isinstance(value, bool | float | Decimal))

    def _nearly_all(self, test: Callable[[Any], bool]) -> bool:
        return is_nearly_all(sum(map(test, self.values)), len(self.values))

    def _more_than_a_few(self, test: Callable[[Any], bool]) -> bool:
        return not is_very_rare(sum(map(test, self.values)), len(self.values))

    def _converted(self, convert: Callable[[object], Any]) -> list[Any]:
        """The values that can be converted, or none if more than a stray few cannot."""
        converted = []
        for value in self.values:
            try:
                converted.append(convert(value))
            except ValueError:
                continue
        return converted if is_nearly_all(len(converted), len(self.values)) else []


Fields = Mapping[str, Field]


def profile(documents: Sequence[Document]) -> dict[str, Field]:
    """Every field that is not an object, by its path, in order of appearance."""
    values = defaultdict[str, list[Any]](list)
    for document in documents:
        for path, value in fields.leaves(document):
            values[path] += [] if value is None else [value]
    parents = {path.rsplit(".", depth)[0] for path in values for depth in range(1, path.count(".") + 1)}
    return {path: Field(path, found) for path, found in values.items() if found or path not in parents}


def _words(name: str) -> list[str]:
    """The name may be in snake case or camel case."""
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())


def _is_moment(value: object) -> bool:
    if isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\d", value):
        try:
            fields.to_seconds(value, "iso")
        except ValueError:
            return False
        return True
    return isinstance(value, date)
