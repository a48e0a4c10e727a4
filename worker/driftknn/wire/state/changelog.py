"""Keep a stream on a compacted topic: write what changed, and rebuild the stream from what is there.

A record's key is `entry/part/stream`. An entry too large for one record is cut into parts.
"""

import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import pyarrow as pa

from driftknn.core.memory.batch import Batch
from driftknn.core.scaling.fixed_statistics import FirstBatch
from driftknn.core.stream import Stream
from driftknn.core.types import State
from driftknn.wire.state.packing import DamagedState, UnreadableState, pack, unpack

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


def rows_learned(stored: Stored) -> int:
    """How many labelled rows a stream has had. Only its head is read."""
    return int(unpack("head", joined(stored["head"]))["history"]["window"][1])


class _SavedBatch(NamedTuple):
    revision: int
    tables: int
    """How many of the batch's tables of label records are on the topic."""
    later_entries: int
    """In how many entries they are, beside the batch's own."""


class Changelog:
    """Knows which of a stream's entries are on the topic."""

    def __init__(self, name: str, stream: Stream) -> None:
        self.stream, self._name = stream, name
        self.size = 0
        """The bytes of its live records."""
        self._sizes: dict[str, int] = {}
        self._batches: dict[int, _SavedBatch] = {}
        self._unsaved: set[int] = set()
        self._profile: object = None
        self._first: FirstBatch | None = None

    def load(self, stored: Stored) -> None:
        """Fill a new stream from its records."""
        with reading(f"the state of the stream {self._name!r}"):
            self._sizes = {entry: sum(map(len, parts.values())) for entry, parts in stored.items()}
            saved = {entry: unpack(entry, joined(parts)) for entry, parts in stored.items()}
            batches = []
            for number in sorted(int(entry.removeprefix("batch.")) for entry in saved if "batch." in entry):
                later: list[State] = []
                while (entry := _labels_entry(number, len(later))) in saved:
                    later.append(saved[entry])
                batches.append(Batch.restore(number, saved[f"batch.{number}"], later))
                self._batches[number] = _SavedBatch(0, len(batches[-1].records), len(later))
            self._first = FirstBatch.restore(saved["first"]) if batches else None
            self.stream.restore(saved["profile"], saved["head"], self._first, batches)
        self.size, self._profile = sum(self._sizes.values()), self._current_profile()
        # A batch that the restore has revised is written again, in the same commit as the head.
        self._unsaved = self.stream.history.unsaved = {batch.number for batch in batches if batch.revision}

    def write(self, changes: Changes) -> None:
        """Add what has changed since the last call. A batch that came and went since is never written."""
        stream = self.stream
        if stream.history.unsaved is not self._unsaved or stream.is_blank:  # the stream is new, or was reset
            for entry in list(self._sizes):
                self._put(changes, entry, None)
            self._batches, self._profile, self._first = {}, None, None
            self._unsaved = stream.history.unsaved = set(stream.history.batches)
        if stream.is_blank:
            return
        if (profile := self._current_profile()) != self._profile:
            self._profile = profile
            self._put(changes, "profile", stream.save_profile())
        if stream.first_batch is not None and stream.first_batch is not self._first:
            self._first = stream.first_batch
            self._put(changes, "first", stream.first_batch.save())
        for number in sorted(self._unsaved):
            self._write_batch(changes, number)
        self._unsaved.clear()
        self._put(changes, "head", stream.save_head())

    def _current_profile(self) -> object:
        return self.stream.schema, self.stream.classes.count, self.stream.config

    def _write_batch(self, changes: Changes, number: int) -> None:
        batch, saved = self.stream.history.batches.get(number), self._batches.pop(number, None)
        if batch and saved and batch.revision == saved.revision:
            if has_new_labels := len(batch.records) > saved.tables:
                self._put(
                    changes, _labels_entry(number, saved.later_entries), batch.save_records(saved.tables)
                )
            self._batches[number] = _SavedBatch(
                saved.revision, len(batch.records), saved.later_entries + has_new_labels
            )
            return
        for index in range(saved.later_entries if saved else 0):
            self._put(changes, _labels_entry(number, index), None)
        if batch:
            self._put(changes, f"batch.{number}", batch.save())
            self._batches[number] = _SavedBatch(batch.revision, len(batch.records), 0)
        elif saved:
            self._put(changes, f"batch.{number}", None)

    def _put(self, changes: Changes, entry: str, state: State | None) -> None:
        """None deletes the entry."""
        value, before = b"" if state is None else pack(state), self._sizes.pop(entry, 0)
        record_changes(changes, entry, self._name, value, before)
        self.size += len(value) - before
        if value:
            self._sizes[entry] = len(value)


def _labels_entry(batch_number: int, index: int) -> str:
    """The entry for label records that came after their batch was written. Version 1 chose the key."""
    return f"lesson.{batch_number}.{index}"
