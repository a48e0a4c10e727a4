"""From the records of a user's topic to events and labels, a field at a time for many records at once."""

import struct
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import starmap
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from confluent_kafka import Message
from numpy.typing import NDArray

from driftknn.core.errors import Reason, Rejected
from driftknn.core.settings import LONGEST_NAME
from driftknn.core.types import Flags, Floats, Ints
from driftknn.service.sources import fields
from driftknn.service.sources.config import KEY, LabelSettings, SourceSettings, TopicSettings
from driftknn.service.sources.decoders import Decoder, Document
from driftknn.wire.messages import MAX_KEY_BYTES

Objects = NDArray[np.object_]

MAX_SECONDS_AHEAD = 3600
"""A record whose time is further ahead of the worker's clock than this is refused."""
ENOUGH_TO_JUDGE, _REFUSED_FOR_EACH_USABLE = 20, 50
"""So many records that are nearly all unusable, or that all lack a field, point to a mistake in the file."""
_NULL = type(None)


@dataclass(frozen=True, slots=True)
class Refusal:
    message: Message
    rejection: Rejected


class Records(NamedTuple):
    """Columns with an entry for each record. A record is an event, a label, both or neither."""

    offsets: Ints
    times: Floats
    """The record's own time in seconds, or -inf for a refusal."""
    order: Floats
    """The time of its partition at this record, which never goes back. Partitions are merged by it."""
    is_event: Flags
    ids: Objects
    keys: Objects
    numbers: Floats
    """A column for each feature that is not categorical."""
    categories: Objects
    is_label: Flags
    label_ids: Objects
    labels: Objects
    refusals: Objects
    """A `Refusal`, or None."""

    @property
    def size(self) -> int:
        return len(self.offsets)

    def select(self, which: slice | Ints | Flags) -> "Records":
        return Records._make(column[which] for column in self)

    @staticmethod
    def join(parts: Sequence["Records"]) -> "Records":
        return parts[0] if len(parts) == 1 else Records._make(map(np.concatenate, zip(*parts, strict=True)))


class Extractor:
    """Reads one of a source's topics."""

    def __init__(self, source: SourceSettings, topic: str, decoder: Decoder) -> None:
        self.decoder, self._source = decoder, source
        self._settings = source.topics[topic]
        self._has_events = topic == source.topic
        self._labels = source.labels if source.labels and source.labels.topic == topic else None
        self._numeric = [path for path in source.features if path not in source.categorical]
        self.usable = 0
        """How many records have given an event or a label."""
        self.unseen = dict.fromkeys(source.features if self._has_events else ())
        """The paths that none of those records has had."""
        if time_path := source.topics[topic].time:
            self.unseen[time_path] = None

    def extract(self, messages: Sequence[Message], now: float) -> Records:
        """Raises `RegistryUnavailable`. Any fault of a record makes that record a refusal."""
        whole = chunk = _Chunk(messages, *self.decoder.decode_all(messages))
        source, size = self._source, len(messages)
        nothing = np.full(size, None, object)
        label_ids = labels = ids = keys = nothing
        is_event, is_label = np.zeros((2, size), np.bool_)
        numbers = np.zeros((size, len(self._numeric)))
        categories = np.empty((size, len(source.categorical)), object)
        times = np.zeros(size)
        if self._labels:
            label_ids, labels, is_label = self._read_labels(whole, self._labels)
            times = whole.times(self._labels, is_label, now)
        if self._has_events:
            is_event = whole.matches(source.when)
            if self._labels and self._labels.when:
                is_event &= ~is_label
            chunk = whole.only(is_event)
            chunk.fill_numbers(numbers, self._numeric)
            for index, path in enumerate(source.categorical):
                categories[:, index] = chunk.categories(path)
            if is_label.any():  # a label that has none of the features is not an event as well
                is_event &= ~is_label | ~np.isnan(numbers).all(axis=1) | _present(categories).any(axis=1)
            ids, keys = chunk.names(source.id), chunk.keys(is_event)
            chunk.require(ids, is_event, "id", source.id)
            times = np.where(is_event, chunk.times(source, is_event, now), times)
        if (passed_over := ~(is_event | is_label)).any():
            times = np.where(passed_over, whole.times_in_passing(self._settings, now), times)
        refusals = nothing.copy()
        for index, rejection in chunk.refusals.items():
            refusals[index] = Refusal(messages[index], rejection)
            is_event[index] = is_label[index] = False
            times[index] = -np.inf
        self.usable += int(np.count_nonzero(is_event | is_label))
        for path in [path for path in self.unseen if whole.has(path)]:
            del self.unseen[path]
        offsets = np.fromiter(map(Message.offset, messages), np.int64, size)
        events = is_event, ids, keys, numbers, categories
        return Records(offsets, times, times, *events, is_label, label_ids, labels, refusals)

    def _read_labels(self, chunk: "_Chunk", settings: LabelSettings) -> tuple[Objects, Objects, Flags]:
        """Without `when`, every record of a labels topic is one. Among events, its fields tell."""
        is_label = chunk.matches(settings.when)
        chunk = chunk.only(is_label)
        ids = chunk.names(settings.id)
        labels = chunk.names(settings.label) if settings.label else np.full(len(ids), settings.value, object)
        if self._has_events and not settings.when:
            is_label = _present(labels if settings.label else ids)
        chunk.require(ids, is_label, "id", settings.id)
        chunk.require(labels, is_label, "label", settings.label or "")
        return ids, labels, is_label


class _Chunk:
    """Decoded records. Each method converts a whole column at once if its types allow, or else by cell."""

    def __init__(
        self,
        messages: Sequence[Message],
        documents: list[Document],
        refusals: dict[int, Rejected],
        wanted: Flags | None = None,
    ) -> None:
        self._messages, self._documents, self.refusals = messages, documents, refusals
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

    def only(self, wanted: Flags) -> "_Chunk":
        """With the other records emptied, so that no fault of theirs is found."""
        if wanted.all():
            return self
        documents = [
            each if keep else {} for each, keep in zip(self._documents, wanted.tolist(), strict=True)
        ]
        return _Chunk(self._messages, documents, self.refusals, wanted)

    def times_in_passing(self, settings: TopicSettings, now: float) -> Floats:
        """The times of records that are not used, which still show how far their partition has been read."""
        lenient = _Chunk(self._messages, self._documents, {})
        times = lenient.times(settings, np.ones(len(self._messages), np.bool_), now)
        times[list(lenient.refusals)] = -np.inf
        if settings.time:  # a Kafka timestamp may be far ahead of the times that the other records give
            times[[cell is None for cell in self._column(settings.time)]] = -np.inf
        return times

    def fill_numbers(self, table: Floats, paths: Sequence[str]) -> None:
        """If every record has a number in every top-level field, they are packed a row at a time."""
        top_level = [index for index, path in enumerate(paths) if "." not in path and path != KEY]
        rest = set(range(len(paths)))
        with suppress(KeyError, struct.error):
            if len(top_level) > 1:
                rows = map(itemgetter(*(paths[index] for index in top_level)), self._documents)
                packed = np.frombuffer(b"".join(starmap(struct.Struct(f"{len(top_level)}d").pack, rows)))
                if not np.isinf(packed).any():
                    table[:, top_level] = packed.reshape(-1, len(top_level))
                    rest -= set(top_level)
        for index in sorted(rest):
            table[:, index] = self._numbers(paths[index])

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
        if not are_texts and not (kinds == {int} and _fit(values)):
            values = self._convert(path, values, fields.to_name)
        return np.array(values, object)

    def keys(self, is_event: Flags) -> Objects:
        keys = list(map(Message.key, self._messages))
        if max(map(len, filter(None, keys)), default=0) > MAX_KEY_BYTES:
            for index, key in enumerate(keys):
                if key and len(key) > MAX_KEY_BYTES and is_event[index]:
                    self._refuse(index, Reason.LIMIT, f"the key is longer than {MAX_KEY_BYTES:,} bytes")
        return np.array(keys, object)

    def times(self, settings: TopicSettings, wanted: Flags, now: float) -> Floats:
        """A record that lacks the field has its Kafka timestamp, or else the present time."""
        times: Floats = np.full(len(wanted), np.nan)
        if settings.time:
            values = self._column(settings.time)
            if not wanted.all():
                values = [value if keep else None for value, keep in zip(values, wanted, strict=True)]
            if settings.time_format in fields.PER_SECOND and set(map(type, values)) == {int} and _fit(values):
                times = np.array(values, np.float64) / fields.PER_SECOND[settings.time_format]
            else:
                convert = partial(fields.to_seconds, time_format=settings.time_format)
                times = np.array(self._convert(settings.time, values, convert), np.float64)
        if (absent := np.isnan(times)).any():
            stamps = np.array([stamp for _, stamp in map(Message.timestamp, self._messages)]) / 1000
            times = np.where(absent, np.where(stamps < 0, now, stamps), times)
        for index in np.flatnonzero(wanted & (times > now + MAX_SECONDS_AHEAD)).tolist():
            what = "the record's timestamp" if absent[index] else f"the time in {settings.time!r}"
            hint = "; is time_format right?" if settings.time_format and times[index] > 100 * now else ""
            self._refuse(
                index, Reason.INVALID, f"{what} is {(times[index] - now) / 86400:,.2f} days ahead{hint}"
            )
        return np.maximum(times, 0)

    def require(self, values: Objects, wanted: Flags, role: str, path: str) -> None:
        for index in np.flatnonzero(wanted & ~_present(values)).tolist():
            where = "no key, which is its id" if path == KEY else f"no {role} at {path!r}"
            self._refuse(index, Reason.INVALID, f"the record has {where}")

    def _column(self, path: str) -> list[Any]:
        if path != KEY:
            return fields.column(self._documents, path)
        keys = map(Message.key, self._messages)
        return [None if key is None else key.decode(errors="backslashreplace") for key in keys]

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
        if self._wanted is None or self._wanted[index]:
            self.refusals.setdefault(index, Rejected(reason, detail))


def sign_of_a_mistake(records: Records, source: SourceSettings) -> str | None:
    """What a topic's latest records show to be wrong in the source's settings, if anything."""
    refused, usable = int(_present(records.refusals).sum()), int((records.is_event | records.is_label).sum())
    if refused >= ENOUGH_TO_JUDGE and usable <= refused // _REFUSED_FOR_EACH_USABLE:
        count = f"only {usable}" if usable else "none"
        return f"{count} of the latest {records.size} records can be used: {commonest_refusal(records)}"
    by_presence = source.labels and source.labels.value is not None
    if by_presence and records.is_event.sum() >= ENOUGH_TO_JUDGE and records.is_label[records.is_event].all():
        return "each of the latest events would be its own label; pick the labels out with labels.when"
    return None


def commonest_refusal(records: Records) -> str:
    details = Counter(str(refusal.rejection) for refusal in records.refusals if refusal is not None)
    return details.most_common(1)[0][0]


def _fit(integers: list[int]) -> bool:
    return min(integers) >= -(2**63) and max(integers) < 2**63


def _present(values: Objects) -> Flags:
    present: Flags = np.not_equal(values, np.array(None))
    return present
