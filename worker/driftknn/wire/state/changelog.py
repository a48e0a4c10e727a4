"""Keep a stream on a compacted topic: write what changed, and rebuild the stream from what is there.

A record's key is `entry/part/stream`. An entry too large for one record is cut into parts.
"""

import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import pyarrow as pa

from driftknn.core.labels.early import EarlyLabels
from driftknn.core.memory import pages
from driftknn.core.scaling.fixed_statistics import FirstBatch
from driftknn.core.snapshots.upload import Upload
from driftknn.core.stream import Stream
from driftknn.core.types import State
from driftknn.wire.state import migrations
from driftknn.wire.state.packing import DamagedState, UnreadableState, pack, unpack
from driftknn.wire.state.paging import Pages

PART_BYTES = 512 * 1024
"""Small enough for a topic with Kafka's default size limit."""

Changes = dict[bytes, bytes | None]
"""Records by key. None is a tombstone."""
Stored = dict[str, dict[int, bytes]]
"""A stream's records, by entry and part."""

_PART = "model."
_PAGES_PER_RELEASE = 256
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


class Changelog:
    """Knows which of a stream's entries are on the topic."""

    def __init__(self, name: str, stream: Stream) -> None:
        self.stream, self._name = stream, name
        self.size = 0
        """The bytes of its live records."""
        self._sizes: dict[str, int] = {}
        self._pages: Pages | None = None
        self._early: EarlyLabels | None = None
        self._profile: object = None
        self._first: FirstBatch | None = None
        self._parts: set[str] = set()
        self._upload = stream.upload

    def load(self, stored: Stored) -> None:
        """Fill a new stream from its records. Each is taken out of `stored` once read, to save memory."""

        def take(entry: str) -> State:
            return unpack(entry, joined(stored.pop(entry)))

        def numbers(kind: str) -> list[int]:
            return sorted(int(entry.partition(".")[2]) for entry in stored if entry.startswith(f"{kind}."))

        def numbered(kind: str) -> Iterator[tuple[int, State]]:
            return ((number, take(f"{kind}.{number}")) for number in numbers(kind))

        def rows() -> Iterator[tuple[State, State | None]]:
            changes = pages.latest_changes(journal)
            for start in numbers("rows"):
                page = take(f"rows.{start}")
                sizes[start] = len(page["records"])
                if not len(sizes) % _PAGES_PER_RELEASE:
                    # The records that were read are freed, but stay resident unless malloc is told.
                    pa.system_memory_pool().release_unused()
                labels = take(f"labels.{start}") if f"labels.{start}" in stored else None
                yield page, pages.with_changes(page, labels, changes)

        stream, sizes = self.stream, dict[int, int]()
        with reading(f"the state of the stream {self._name!r}"):
            self._sizes = {entry: sum(map(len, parts.values())) for entry, parts in stored.items()}
            profile, head = take("profile"), take("head")
            self._first = FirstBatch.restore(take("first")) if profile["schema"] else None
            if is_version_1 := "clock" not in head:
                head, old_pages = migrations.from_batches(
                    head, {entry: take(entry) for entry in list(stored)}
                )
            journal = [take(f"changes.{number}") for number in range(len(numbers("changes")))]
            early, digests = (numbered(kind) for kind in ("early", "digests"))
            parts = {
                entry.removeprefix(_PART): take(entry) for entry in list(stored) if entry.startswith(_PART)
            }
            all_rows = old_pages if is_version_1 else rows()
            stream.restore(profile, head, self._first, all_rows, early, digests, parts)
            self._parts = set(parts)
            self._upload = stream.upload = Upload.restore(numbered("upload"))
        self.size, self._profile = sum(self._sizes.values()), self._current_profile()
        if not is_version_1:  # else the next write replaces every entry
            changed = [entry["records"]["seq"].copy() for entry in journal]
            self._pages, self._early = Pages(stream.learner.table, sizes, changed), stream.early
            stream.early.unsaved = set()

    def write(self, changes: Changes) -> None:
        """Add what has changed since the last call. A row that came and went since is never written."""
        stream, learner = self.stream, self.stream.learner
        if stream.early is not self._early or stream.is_blank:  # the stream is new, or was reset
            for entry in list(self._sizes):
                self._put(changes, entry, None)
            self._pages = self._profile = self._first = None
            self._parts = set()
            self._early, stream.early.unsaved = stream.early, set(stream.early.pages)
            stream.digests.unsaved = set(stream.digests.pages)
        if stream.is_blank:
            return
        if (profile := self._current_profile()) != self._profile:
            self._profile = profile
            self._put(changes, "profile", stream.save_profile())
        if learner.first_batch is not None and learner.first_batch is not self._first:
            self._first = learner.first_batch
            self._put(changes, "first", learner.first_batch.save())
        if self._pages is None or self._pages.table is not learner.table:
            self._pages = Pages(learner.table)
        for entry, state in self._pages.changes():
            self._put(changes, entry, state)
        for page in sorted(stream.early.unsaved or ()):
            self._put(
                changes, f"early.{page}", stream.early.save_page(page) if page in stream.early.pages else None
            )
        for page in sorted(stream.digests.unsaved):
            self._put(changes, f"digests.{page}", stream.digests.save_page(page))
        stream.early.unsaved, stream.digests.unsaved = set(), set()
        parts = learner.config.predictor.parts()
        for name in sorted(self._parts ^ parts.keys()):
            self._put(changes, _PART + name, parts[name]() if name in parts else None)
        self._parts = set(parts)
        if stream.upload.id or self._upload.id:
            self._write_upload(changes)
        self._put(changes, "head", stream.save_head())

    def _write_upload(self, changes: Changes) -> None:
        if (upload := self.stream.upload) is not self._upload:
            for number in range(len(self._upload.parts)):
                self._put(changes, f"upload.{number}", None)
            self._upload = upload
        for number in range(len(upload.parts)):
            if f"upload.{number}" not in self._sizes:
                self._put(changes, f"upload.{number}", upload.save_part(number))

    def unsaved_rows(self) -> int:
        table = self.stream.learner.table
        if self._pages is None or self._pages.table is not table or self._pages.journal_is_full:
            return table.count
        changed = sum(map(len, table.unsaved.labelled + table.unsaved.revised))
        return changed + table.next_seq - table.unsaved.saved_until

    def _current_profile(self) -> object:
        learner = self.stream.learner
        return learner.schema, learner.classes.count, learner.config

    def _put(self, changes: Changes, entry: str, state: State | None) -> None:
        """None deletes the entry."""
        value, before = b"" if state is None else pack(state), self._sizes.pop(entry, 0)
        record_changes(changes, entry, self._name, value, before)
        self.size += len(value) - before
        if value:
            self._sizes[entry] = len(value)
