"""From the records of a user's topic to events and labels, a field at a time for many records at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from confluent_kafka import Message

from driftknn.core.errors import Rejected
from driftknn.core.types import Flags, Floats, Ints
from driftknn.service.sources.chunk import Chunk, Objects, is_present
from driftknn.service.sources.config import LabelSettings, SourceSettings
from driftknn.service.sources.decoders import Decoder
from driftknn.service.sources.projection import Projection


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
        labels, events = self._labels, source if self._has_events else None
        paths = [path for each in (events, labels) if each for path in (each.id, each.time, *each.when)]
        paths += [labels.label if labels else None, *(events.categorical if events else ())]
        self._projection = Projection(self._numeric if events else (), list(filter(None, paths)))
        self.usable = 0
        """How many records have given an event or a label."""
        self.unseen = dict.fromkeys(source.features if self._has_events else ())
        """The paths that none of those records has had."""
        if time_path := source.topics[topic].time:
            self.unseen[time_path] = None

    def extract(self, messages: Sequence[Message], now: float) -> Records:
        """Raises `RegistryUnavailable`. Any fault of a record makes that record a refusal."""
        whole = chunk = Chunk(messages, *self.decoder.project(messages, self._projection))
        source, size = self._source, len(messages)
        nothing = np.empty(size, object)  # full of None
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
            numbers = chunk.numbers(self._numeric)
            for index, path in enumerate(source.categorical):
                categories[:, index] = chunk.categories(path)
            if is_label.any():  # a label that has none of the features is not an event as well
                is_event &= ~is_label | ~np.isnan(numbers).all(axis=1) | is_present(categories).any(axis=1)
            ids, keys = chunk.names(source.id), chunk.keys(is_event)
            chunk.require(ids, is_event, "id", source.id)
            times = np.where(is_event, chunk.times(source, is_event, now), times)
        if (passed_over := ~(is_event | is_label)).any():
            times = np.where(passed_over, whole.times_in_passing(self._settings, now), times)
        refusals = nothing.copy() if chunk.refusals else nothing
        for index, rejection in chunk.refusals.items():
            refusals[index] = Refusal(messages[index], rejection)
            is_event[index] = is_label[index] = False
            times[index] = -np.inf
        self.usable += int(np.count_nonzero(is_event | is_label))
        for path in [path for path in self.unseen if whole.has(path)]:
            del self.unseen[path]
        events = is_event, ids, keys, numbers, categories
        return Records(_offsets(messages), times, times, *events, is_label, label_ids, labels, refusals)

    def _read_labels(self, chunk: Chunk, settings: LabelSettings) -> tuple[Objects, Objects, Flags]:
        """Without `when`, every record of a labels topic is one. Among events, its fields tell."""
        is_label = chunk.matches(settings.when)
        chunk = chunk.only(is_label)
        ids = chunk.names(settings.id)
        labels = chunk.names(settings.label) if settings.label else np.full(len(ids), settings.value, object)
        if self._has_events and not settings.when:
            is_label = is_present(labels if settings.label else ids)
        chunk.require(ids, is_label, "id", settings.id)
        chunk.require(labels, is_label, "label", settings.label or "")
        return ids, labels, is_label


def _offsets(messages: Sequence[Message]) -> Ints:
    first, last = messages[0].offset() or 0, messages[-1].offset() or 0
    if last - first == len(messages) - 1:
        return np.arange(first, last + 1)
    return np.fromiter(map(Message.offset, messages), np.int64, len(messages))
