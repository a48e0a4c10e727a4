"""The records of a state partition that belong to no stream, and the sorting of a partition's records."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from driftknn.wire.state.changelog import Changes, Stored, joined, reading, record_changes
from driftknn.wire.state.packing import pack, unpack

_CHECKPOINT = b"checkpoint"
_NO_STREAM = ""
"""Stands for the stream's name in a key. No stream has an empty name."""


class Checkpoint(NamedTuple):
    """The input that the state reflects."""

    offset: int
    partitions: int
    """How many partitions hold streams."""
    topic_ids: tuple[str | None, str | None] | None = None
    """Kafka's ids of the input topic and of the state topic. Version 1 has none."""

    def write(self, changes: Changes, partition: int) -> None:
        """A partition that was added to the input shares a state partition, so its key has its number."""
        key = _CHECKPOINT if partition < self.partitions else b"%s.%d" % (_CHECKPOINT, partition)
        changes[key] = pack(self._asdict())


@dataclass(frozen=True)
class Placement:
    """Which partition each stream lives on. It is settled when the state begins, and never changes."""

    partitions: int
    """The input's partition count at that time."""
    homes: Mapping[bytes, int] = field(default_factory=dict)
    """By key, the streams that version 1 stored where murmur2 does not put them."""
    input_id: str | None = None
    first_offsets: tuple[int, ...] = ()
    """Where the reading of that input topic began. What came before does not count as lost."""
    began_in: str = ""
    """The id of the state topic at that time, which tells this state from any that was deleted before."""

    def first_offset(self, partition: int, input_id: str | None) -> int:
        known = input_id == self.input_id and partition < len(self.first_offsets)
        return self.first_offsets[partition] if known else 0

    def state_partition(self, input_partition: int) -> int:
        return input_partition % self.partitions

    def document(self) -> dict[str, Any]:
        return vars(self) | {"homes": {key.decode(): home for key, home in self.homes.items()}}

    @classmethod
    def from_document(cls, stored: Mapping[str, Any]) -> "Placement":
        homes = {name.encode(): home for name, home in stored["homes"].items()}
        firsts = tuple(stored["first_offsets"])
        return cls(stored["partitions"], homes, stored["input_id"], firsts, stored["began_in"])


class PartitionState:
    """The live records of one state partition. A value is decoded only when it is asked for."""

    def __init__(self, number: int, records: Mapping[bytes, bytes]) -> None:
        self.number, self.keys = number, list(records)
        self.streams = defaultdict[str, Stored](lambda: defaultdict(dict))
        self.foreign_keys: list[bytes] = []
        self._checkpoints: dict[int, bytes] = {}
        for key, value in records.items():
            try:
                self._sort(key, value)
            except ValueError:
                self.foreign_keys.append(key)
        self._own = self.streams.pop(_NO_STREAM, {})

    def checkpoint(self, input_partition: int) -> Checkpoint | None:
        if input_partition not in self._checkpoints:
            return None
        with reading("the checkpoint"):
            stored = unpack("checkpoint", self._checkpoints[input_partition])
            ids = stored.get("topic_ids")
            return Checkpoint(stored["offset"], stored["partitions"], ids and (ids[0], ids[1]))

    def placement(self) -> Placement | None:
        with reading("the placement of streams"):
            stored = self._document("placement")
            return None if stored is None else Placement.from_document(stored)

    def options(self) -> dict[str, Any] | None:
        """The options of the worker that served this partition last."""
        with reading("the record of the options"):
            return self._document("options")

    def replace(self, changes: Changes, entry: str, document: dict[str, Any]) -> None:
        """Write "placement" or "options", unless the partition has that very document."""
        value, parts = pack(document), self._own.get(entry, {})
        if b"".join(parts.values()) != value:
            record_changes(changes, entry, _NO_STREAM, value, sum(map(len, parts.values())))

    def keys_of(self, name: str) -> list[bytes]:
        entries = self.streams[name].items()
        return [f"{entry}/{part}/{name}".encode() for entry, parts in entries for part in parts]

    def _document(self, entry: str) -> dict[str, Any] | None:
        return unpack(entry, joined(self._own[entry])) if entry in self._own else None

    def _sort(self, key: bytes, value: bytes) -> None:
        if key == _CHECKPOINT:
            self._checkpoints[self.number] = value
        elif key.startswith(_CHECKPOINT + b"."):
            self._checkpoints[int(key.partition(b".")[2])] = value
        else:
            entry, part, name = key.decode().split("/", 2)
            number = int(part)
            self.streams[name][entry][number] = value
