"""Which partition each stream lives on, and the forwarding of a message that was put on another one."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from confluent_kafka import murmur2

from driftknn.core.errors import Reason, Rejected
from driftknn.kafka.topics import TopicLayout
from driftknn.service.records import MAX_HEADER_BYTES, InputRecord, OutputRecord
from driftknn.service.stream_store import StreamStore
from driftknn.wire.state.changelog import Stored, reading, rows_learned
from driftknn.wire.state.packing import DamagedState
from driftknn.wire.state.partition import PartitionState, Placement

log = logging.getLogger("driftknn.worker")

PLACEMENT_KEYS = (b"checkpoint", b"placement/", b"head/")
"""The key prefixes that `decide_placement` reads. It skips damage, which the partition's owner reports."""


def partition_of(placement: Placement, key: bytes) -> int:
    return placement.homes[key] if key in placement.homes else murmur2(key, placement.partitions)


class Misplaced(NamedTuple):
    target: int | None
    """None to skip a copy that was forwarded under an earlier state, since its original is read again."""


def check_partition(store: StreamStore, record: InputRecord) -> Misplaced | None:
    """None if the record is to be decoded where it is. Raises `Rejected` if it is too large to forward."""
    layout, placement, key, value = store.layout, store.placement, record.key, record.value or b""
    if origin := record.forwarded_from:
        if origin.state == placement.began_in and record.partition < placement.partitions:
            return None  # a message is forwarded at most once
        reading_began = placement.first_offset(origin.partition, layout.input.id)
        read_again = placement.input_id == layout.input.id and origin.offset >= reading_began
        if origin.state != placement.began_in and read_again:
            return Misplaced(None)
    if not key or (target := partition_of(placement, key)) == record.partition:
        return None
    if (record.partition, key) in store.restored_keys:
        return None
    store.settings.limits.check("max_message_bytes", len(value), "bytes in a message")
    if len(key) + len(value) + 2 * MAX_HEADER_BYTES > layout.max_bytes[layout.topics.input]:
        raise Rejected(
            Reason.LIMIT,
            f"the message belongs on partition {target}, and is too large to be forwarded to it; raise "
            f"max.message.bytes on {layout.topics.input}, or send it there yourself",
        )
    return Misplaced(target)


def forward(store: StreamStore, record: InputRecord, target: int | None) -> None:
    if target is not None:
        headers = record.forwarding_headers(target, store.placement.began_in)
        copy = OutputRecord(store.layout.topics.input, target, record.key, record.value, headers)
        store.pending.add_output(record.partition, copy)
        store.pending.stats.count("forwarded_messages")


def decide_placement(
    states: Sequence[PartitionState], layout: TopicLayout, first_offsets: Mapping[int, int]
) -> Placement:
    """For a partition with no stored placement: the state topic is new, or has version 1 of the format.

    `states` covers the whole state topic, so that every worker decides on the same placement.
    """
    counts = []
    for state in states:
        with suppress(DamagedState):
            if placement := state.placement():
                return placement
            if checkpoint := state.checkpoint(state.number):
                counts.append(checkpoint.partitions)
    if not counts:
        firsts = tuple(first_offsets[partition] for partition in range(layout.input.partitions))
        return Placement(layout.input.partitions, {}, layout.input.id, firsts, layout.state.id or "")
    return Placement(min(counts), _pinned_partitions(states, min(counts)), began_in=layout.state.id or "")


def _pinned_partitions(states: Sequence[PartitionState], partitions: int) -> dict[bytes, int]:
    """Version 1 served a stream wherever its messages came, and so may have kept several models of it."""
    copies = defaultdict[str, dict[int, int]](dict)
    for state in states:
        for name, records in state.streams.items() if state.number < partitions else ():
            copies[name][state.number] = _rows_learned(records)
    pinned = {}
    for name, rows in copies.items():
        usual = murmur2(name.encode(), partitions)
        if list(rows) != [usual]:
            _, _, best = max((count, place == usual, place) for place, count in rows.items())
            pinned[name.encode()] = best
            if len(rows) > 1:
                log.warning(
                    "the stream %r has a model on each of the partitions %s. It goes on with the one on %d, "
                    "which has learned the most; the others stay on the state topic, unused",
                    *(name, sorted(rows), best),
                )
    return pinned


def _rows_learned(records: Stored) -> int:
    with suppress(DamagedState), reading("a head"):
        return rows_learned(records)
    return 0
