"""Decoded records, whose fields are converted a column at a time. A fault in a cell refuses its record."""

import struct
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
from confluent_kafka import Message
from numpy.typing import NDArray

from driftknn.core.errors import Reason, Rejected
from driftknn.core.settings import LONGEST_NAME
from driftknn.core.types import Flags, Floats, Ints
from driftknn.service.sources import fields
from driftknn.service.sources.config import KEY, TopicSettings
from driftknn.service.sources.projection import Columns
from driftknn.wire.event_keys import MAX_KEY_BYTES

Objects = NDArray[np.object_]

MAX_SECONDS_AHEAD = 3600
"""A record whose time is further ahead of the worker's clock than this is refused."""
_NULL = type(None)


class Chunk:
    """Decoded records. Each method converts a whole column at once if its types allow, or else by cell."""

    def __init__(
        self,
        messages: Sequence[Message],
        columns: Columns,
        refusals: dict[int, Rejected],
        wanted: list[bool] | None = None,
    ) -> None:
        self._messages, self._columns, self.refusals = messages, columns, refusals
        self._wanted = wanted

    def has(self, path: str) -> bool:
        return any(value is not None for value in self._column(path))

    def matches(self, when: Mapping[str, Sequence[object]]) -> Flags:
        """Values are compared as categories are, so 1 matches "1"."""
        found = np.ones(len(self._messages), np.bool_)
        for path, values in when.items():
            wanted = set(map(fields.to_category, values))
            found &= [
                not (cell is None or isinstance(cell, dict | list)) and fields.to_category(cell) in wanted
                for cell in self._column(path)
            ]
        return found

    def only(self, wanted: Flags) -> "Chunk":
        """With the other records emptied, so that no fault of theirs is found."""
        if wanted.all():
            return self
        return Chunk(self._messages, self._columns, self.refusals, wanted.tolist())

    def times_in_passing(self, settings: TopicSettings, now: float) -> Floats:
        """The times of records that are not used, which still show how far their partition has been read."""
        lenient = Chunk(self._messages, self._columns, {})
        times = lenient.times(settings, np.ones(len(self._messages), np.bool_), now)
        times[list(lenient.refusals)] = -np.inf
        if settings.time:  # a Kafka timestamp may be far ahead of the times that the other records give
            times[[cell is None or not str(cell).strip() for cell in self._column(settings.time)]] = -np.inf
        return times

    def numbers(self, paths: Sequence[str]) -> Floats:
        """A column for each path."""
        pack, parts = struct.Struct(f"{len(self._messages)}d").pack, list[Any]()
        for path in paths:
            try:
                parts.append(pack(*self._column(path)))
            except (struct.error, OverflowError):  # not every cell is a number
                parts.append(self._numbers(path))
        table = np.frombuffer(b"".join(parts)).reshape(len(paths), len(self._messages))
        table = table.T.copy()
        if np.isinf(table).any():
            for index in np.flatnonzero(np.isinf(table).any(axis=0)).tolist():
                table[:, index] = self._numbers(paths[index])
        return table

    def _numbers(self, path: str) -> Floats:
        values = self._column(path)
        if set(map(type, values)) <= {float, int, bool, _NULL}:
            with suppress(OverflowError):
                numbers = np.array(values, np.float64)
                if not np.isinf(numbers).any():
                    return numbers
        return np.array(self._convert(path, values, fields.to_number), np.float64)

    def categories(self, path: str) -> list[Any]:
        values = self._column(path)
        if set(map(type, values)) <= {str, int, _NULL}:
            texts = {value: fields.to_category(value) for value in set(values) - {None}}
            return list(map(texts.get, values))
        return self._convert(path, values, fields.to_category)

    def names(self, path: str) -> Objects:
        values = self._column(path)
        kinds = set(map(type, values))
        are_texts = kinds == {str} and all(values) and max(map(len, values)) <= LONGEST_NAME
        if not are_texts and not (kinds == {int} and _as_int64(values) is not None):
            values = self._convert(path, values, fields.to_name)
        return np.fromiter(values, object, len(values))

    def keys(self, is_event: Flags) -> Objects:
        keys = list(map(Message.key, self._messages))
        if max(map(len, filter(None, keys)), default=0) > MAX_KEY_BYTES:
            for index, key in enumerate(keys):
                if key and len(key) > MAX_KEY_BYTES and is_event[index]:
                    self._refuse(index, Reason.LIMIT, f"the key is longer than {MAX_KEY_BYTES:,} bytes")
        return np.fromiter(keys, object, len(keys))

    def times(self, settings: TopicSettings, wanted: Flags, now: float) -> Floats:
        """A record that lacks the field has its Kafka timestamp, or else the present time."""
        times: Floats = np.full(len(wanted), np.nan)
        if settings.time:
            values = self._column(settings.time)
            if not wanted.all():
                values = [value if keep else None for value, keep in zip(values, wanted, strict=True)]
            unit = fields.PER_SECOND.get(settings.time_format or "")
            if unit and set(map(type, values)) == {int} and (counts := _as_int64(values)) is not None:
                times = counts / unit
            else:
                convert = partial(fields.to_seconds, time_format=settings.time_format)
                times = np.array(self._convert(settings.time, values, convert), np.float64)
        if (absent := np.isnan(times)).any():
            stamps = np.fromiter(map(itemgetter(1), map(Message.timestamp, self._messages)), float) / 1000
            times = np.where(absent, np.where(stamps < 0, now, stamps), times)
        for index in np.flatnonzero(wanted & (times > now + MAX_SECONDS_AHEAD)).tolist():
            what = "the record's timestamp" if absent[index] else f"the time in {settings.time!r}"
            hint = "; is time_format right?" if settings.time_format and times[index] > 100 * now else ""
            self._refuse(
                index, Reason.INVALID, f"{what} is {(times[index] - now) / 86400:,.2f} days ahead{hint}"
            )
        return np.maximum(times, 0)

    def require(self, values: Objects, wanted: Flags, role: str, path: str) -> None:
        if all(values.tolist()):  # much quicker than comparing with None
            return
        for index in np.flatnonzero(wanted & ~is_present(values)).tolist():
            where = "no key, which is its id" if path == KEY else f"no {role} at {path!r}"
            self._refuse(index, Reason.INVALID, f"the record has {where}")

    def _column(self, path: str) -> list[Any]:
        if path == KEY:
            keys = map(Message.key, self._messages)
            values = [None if key is None else key.decode(errors="backslashreplace") for key in keys]
        else:
            values = fields.column(self._columns, path)
        if self._wanted is None:
            return values
        return [value if keep else None for value, keep in zip(values, self._wanted, strict=True)]

    def _convert(self, path: str, values: list[Any], convert: Callable[[object], object]) -> list[Any]:
        converted: list[Any] = [None] * len(values)
        for index, value in enumerate(values):
            if value is not None:
                try:
                    converted[index] = convert(value)
                except ValueError as fault:
                    self._refuse(index, Reason.INVALID, f"{path!r} {fault}")
        return converted

    def _refuse(self, index: int, reason: Reason, detail: str) -> None:
        self.refusals.setdefault(index, Rejected(reason, detail))


def _as_int64(integers: list[int]) -> Ints | None:
    """None if one of them is too large."""
    try:
        return np.frombuffer(struct.pack(f"{len(integers)}q", *integers), np.int64)
    except struct.error:
        return None


def is_present(values: Objects) -> Flags:
    present: Flags = np.not_equal(values, np.array(None))
    return present
