"""Reads the streams' committed state from the state topic. It needs no worker, and disturbs none."""

import difflib
import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from confluent_kafka import murmur2

from driftknn.core.errors import InputError
from driftknn.core.settings import IN_PROCESS, ModelSettings
from driftknn.core.stream import Stream
from driftknn.core.types import State
from driftknn.kafka.scanning import Scanner
from driftknn.service.placement import partition_of
from driftknn.service.settings import recorded_model, recorded_table
from driftknn.wire.state.changelog import Changelog, Stored, joined, reading, rows_learned
from driftknn.wire.state.packing import DamagedState, unpack
from driftknn.wire.state.partition import PartitionState

_SUMMARY = (b"head/", b"profile/")
_OF_PARTITION = (b"checkpoint", b"placement/", b"options/")
_OPEN_TRANSACTION_SECONDS = 2.0
_LAST_PASS_SECONDS = 1.0

Wanted = Callable[[bytes], bool]
"""Whether to keep the record with this key."""


def nearest(name: str, others: Iterable[str]) -> str:
    """The end of a sentence that names the most similar of `others`, or nothing if none is similar."""
    by_lower_case = {each.lower(): each for each in others}
    close = difflib.get_close_matches(name.lower(), by_lower_case, 1)
    return f"; the nearest is {by_lower_case[close[0]]!r}" if close else ""


class NoSuchStream(InputError):
    def __init__(self, name: str, others: Iterable[str]) -> None:
        self.hint = nearest(name, others)
        super().__init__(f"there is no stream named {name!r}{self.hint}")


@dataclass(frozen=True)
class StoredStream:
    """A stream as of one commit."""

    name: str
    partition: int
    offset: int
    """The first offset of its input partition that this state does not reflect."""
    committed_at: float
    """When the stream last changed, in seconds since the epoch."""
    worker_options: Mapping[str, Any] | None
    """`WorkerSettings.shared_options` of its latest worker. Version 1 of the state has none."""
    records: Stored

    def entry(self, entry: str) -> State:
        with reading(f"the state of the stream {self.name!r}"):
            return unpack(entry, joined(self.records[entry]))

    @property
    def table(self) -> dict[str, Any]:
        """The options that its [streams.NAME] table sets apart from the worker's."""
        return recorded_table(self.worker_options or {}, self.name)

    @property
    def defaults(self) -> ModelSettings:
        """The settings that hold where the stream has pinned none."""
        return recorded_model(self.worker_options or {}, self.name)

    def load(self) -> Stream:
        """The stream as its worker has it. It must have been read `whole`."""
        stream = Stream(self.defaults, IN_PROCESS)
        Changelog(self.name, stream).load(dict(self.records))
        return stream


def read_streams(scanner: Scanner) -> list[StoredStream]:
    """Every stream by name, with only its head and its profile, so memory does not grow with its rows."""
    return _streams(_read(scanner, _partitions(scanner), lambda key: key.startswith(_SUMMARY)))


def read_stream(scanner: Scanner, name: str, *, whole: bool = False) -> StoredStream:
    """One stream's head and profile, or with `whole` all its records. Raises `NoSuchStream`."""
    key, partitions = name.encode(errors="replace"), _partitions(scanner)

    def wanted(record: bytes) -> bool:
        is_own = record.split(b"/", 2)[-1] == key
        return record.startswith(b"head/") or (is_own and (whole or record.startswith(_SUMMARY)))

    (usual,) = read = _read(scanner, [murmur2(key, len(partitions))], wanted)
    placement = usual.state.placement()
    if not (placement and name in usual.state.streams and partition_of(placement, key) == usual.number):
        read += _read(scanner, set(partitions) - {usual.number}, wanted)
    streams = {each.name: each for each in _streams(read)}
    if name not in streams:
        raise NoSuchStream(name, streams)
    return streams[name]


def read_worker_options(scanner: Scanner) -> dict[str, Any]:
    """The `WorkerSettings.shared_options` that were recorded last. Version 1 of the state has none."""
    partitions = _read(scanner, _partitions(scanner), lambda key: False)
    return max(partitions, key=lambda each: each.times.get(b"options/0/", 0)).state.options() or {}


def _partitions(scanner: Scanner) -> range:
    if scanner.is_embedded:
        raise InputError(
            "the embedded broker keeps no state, so this needs real Kafka; `driftknn tail scores` and the "
            "worker's /metrics show its streams"
        )
    return scanner.partitions(scanner.connection.topics.state)


class _Partition:
    """A commit's records count only once its checkpoint is read, which a worker writes after them."""

    state: PartitionState

    def __init__(self, number: int) -> None:
        self.number = number
        self.records: dict[bytes, bytes] = {}
        self.times: dict[bytes, float] = {}
        self._latest: dict[bytes, bytes | None] = {}

    def add(self, key: bytes, value: bytes | None, milliseconds: int) -> None:
        self._latest[key] = value
        if key.startswith((b"head/0/", b"options/0/")):
            self.times[key] = milliseconds / 1000
        elif key == b"checkpoint":
            for changed, latest in self._latest.items():
                if latest is None:
                    self.records.pop(changed, None)
                else:
                    self.records[changed] = latest
            self._latest.clear()


def _read(scanner: Scanner, numbers: Collection[int], wanted: Wanted) -> list[_Partition]:
    """Compaction may remove a record for a newer one past the end, so a long pass is followed by another."""
    topic, partitions = scanner.connection.topics.state, {each: _Partition(each) for each in numbers}
    starts: dict[int, int] = {}
    ends, last_pass = _stable_ends(scanner, numbers), math.inf
    while True:
        began = time.monotonic()
        for message in scanner.scan(topic, starts, ends):
            if (key := message.key() or b"").startswith(_OF_PARTITION) or wanted(key):
                partitions[message.partition() or 0].add(key, message.value(), message.timestamp()[1])
        seconds = time.monotonic() - began
        if seconds < scanner.connection.timeout(_LAST_PASS_SECONDS) or seconds > last_pass:
            break  # in the second case the workers write faster than this reads, and it would never end
        starts, ends, last_pass = ends, scanner.ends(topic, numbers, stable=True), seconds
    for each in partitions.values():
        each.state = PartitionState(each.number, each.records)
    return list(partitions.values())


def _stable_ends(scanner: Scanner, numbers: Collection[int]) -> dict[int, int]:
    """A commit reaches each topic a moment after it is confirmed, so open transactions get time to end."""
    topic, deadline = scanner.connection.topics.state, time.monotonic() + _OPEN_TRANSACTION_SECONDS
    written = scanner.ends(topic, numbers)
    while True:
        ends = scanner.ends(topic, numbers, stable=True)
        if all(ends[each] >= written[each] for each in numbers) or time.monotonic() > deadline:
            return ends
        time.sleep(0.02)


def _streams(partitions: Iterable[_Partition]) -> list[StoredStream]:
    copies = defaultdict[str, list[StoredStream]](list)
    count = 0
    for partition in partitions:
        if checkpoint := partition.state.checkpoint(partition.number):
            count = checkpoint.partitions
            for stream in _served_on(partition, checkpoint.offset):
                copies[stream.name].append(stream)

    def rank(copy: StoredStream) -> tuple[int, bool, int]:
        """Version 1 may have several models of a stream. This picks the one that the workers will."""
        rows = 0
        with suppress(DamagedState), reading("a head"):
            rows = rows_learned(copy.records)
        return rows, copy.partition == murmur2(copy.name.encode(), count), copy.partition

    return [max(each, key=rank) if len(each) > 1 else each[0] for _, each in sorted(copies.items())]


def _served_on(partition: _Partition, offset: int) -> Iterator[StoredStream]:
    state = partition.state
    placement, options = state.placement(), state.options()
    for name, records in state.streams.items():
        if not placement or placement.homes.get(name.encode(), state.number) == state.number:
            changed = partition.times.get(f"head/0/{name}".encode(), 0.0)
            yield StoredStream(name, state.number, offset, changed, options, records)
