"""Keep a stream on a compacted topic: write what changed, and rebuild the stream from what is there.

A record's key is `entry/part/stream`. An entry too large for one record is cut into parts.
"""

import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import pyarrow as pa

from driftknn.core.memory.history import History
from driftknn.core.stream import Stream
from driftknn.wire.state import entries
from driftknn.wire.state.packing import DamagedState, UnreadableState

PART_BYTES = 512 * 1024
"""Small enough for a topic with Kafka's default size limit."""

Changes = dict[bytes, bytes | None]
"""Records by key. None is a tombstone."""
Stored = dict[str, dict[int, bytes]]
"""A stream's records, by entry and part."""

_DAMAGE = (ValueError, LookupError, TypeError, OSError, struct.error, pa.ArrowException)


def record_changes(changes: Changes, entry: str, name: str, value: bytes, size_before: int) -> None:
    """Replace an entry of `size_before` bytes, part by part. An empty value deletes it."""
    for part, start in enumerate(range(0, max(size_before, len(value)), PART_BYTES)):
        changes[f"{entry}/{part}/{name}".encode()] = value[start : start + PART_BYTES] or None


def joined(parts: Mapping[int, bytes]) -> bytes:
    return b"".join(parts[number] for number in range(len(parts)))


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Report a record that cannot be decoded as `DamagedState`."""
    try:
        yield
    except (UnreadableState, MemoryError):
        raise
    except _DAMAGE as error:
        raise DamagedState(f"{what} is damaged ({error!r})") from None


class _Saved(NamedTuple):
    revision: int
    lessons: int
    lesson_entries: int


class Changelog:
    """Knows which of a stream's entries are on the topic."""

    def __init__(self, name: str, stream: Stream) -> None:
        self.stream = stream
        self.size = 0
        """The bytes of its live records."""
        self._name = name
        self._sizes: dict[str, int] = {}
        self._history: History | None = None
        self._batches: dict[int, _Saved] = {}
        self._touched: set[int] = set()
        self._profile: object = None
        self._first: object = None

    def load(self, stored: Stored) -> None:
        """Fill a new stream from its records."""
        with reading(f"the state of the stream {self._name!r}"):
            self._load({entry: joined(parts) for entry, parts in stored.items()})

    def _load(self, values: dict[str, bytes]) -> None:
        stream, batches = self.stream, []
        pinned, full = entries.read_profile(values["profile"], stream)
        for number in sorted(int(entry[6:]) for entry in values if entry.startswith("batch.")):
            later: list[bytes] = []
            while (value := values.get(f"lesson.{number}.{len(later)}")) is not None:
                later.append(value)
            batches.append(entries.read_batch(number, values[f"batch.{number}"], later))
            self._batches[number] = _Saved(0, len(batches[-1].lessons), len(later))
        entries.read_head(values["head"], stream, batches)
        if batches:
            stream.model.first = entries.read_first(values["first"])
        stream.pin(pinned, full)
        self._sizes = {entry: len(value) for entry, value in values.items()}
        self.size = sum(self._sizes.values())
        self._profile, self._first = self._current_profile(), stream.model.first
        self._watch(stream.model.history)

    def write(self, changes: Changes) -> None:
        """Add what has changed since the last call. A batch that came and went since is never written."""
        stream, model = self.stream, self.stream.model
        if model.history is not self._history or stream.is_blank:  # new, or reset
            for entry in list(self._sizes):
                self._put(changes, entry, b"")
            self._batches, self._profile, self._first = {}, None, None
            self._watch(model.history)
            self._touched.update(model.history.batches)
        if stream.is_blank:
            return
        if (profile := self._current_profile()) != self._profile:
            self._profile = profile
            self._put(changes, "profile", entries.write_profile(stream))
        if model.first is not None and model.first is not self._first:
            self._first = model.first
            self._put(changes, "first", entries.write_first(model.first))
        for number in sorted(self._touched):
            self._write_batch(changes, number)
        self._touched.clear()
        self._put(changes, "head", entries.write_head(stream))

    def _watch(self, history: History) -> None:
        self._history, history.on_change = history, self._touched.add
        self._touched.clear()

    def _current_profile(self) -> object:
        model = self.stream.model
        return model.schema, len(model.classes), self.stream.pinned, model.full

    def _write_batch(self, changes: Changes, number: int) -> None:
        batch, saved = self.stream.model.history.batches.get(number), self._batches.get(number)
        if batch and saved and batch.revision == saved.revision:
            if len(batch.lessons) > saved.lessons:
                value = entries.write_lessons(batch.lessons[saved.lessons :])
                self._put(changes, f"lesson.{number}.{saved.lesson_entries}", value)
                self._batches[number] = _Saved(saved.revision, len(batch.lessons), saved.lesson_entries + 1)
            return
        for index in range(saved.lesson_entries if saved else 0):
            self._put(changes, f"lesson.{number}.{index}", b"")
        if batch:
            self._put(changes, f"batch.{number}", entries.write_batch(batch))
            self._batches[number] = _Saved(batch.revision, len(batch.lessons), 0)
        elif saved:
            self._put(changes, f"batch.{number}", b"")
            del self._batches[number]

    def _put(self, changes: Changes, entry: str, value: bytes) -> None:
        """An empty value deletes the entry."""
        before = self._sizes.pop(entry, 0)
        record_changes(changes, entry, self._name, value, before)
        self.size += len(value) - before
        if value:
            self._sizes[entry] = len(value)
