"""Which partition each stream lives on."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

from confluent_kafka import murmur2

from driftknn.service.topic_layout import TopicLayout
from driftknn.wire.state.changelog import Stored, reading, rows_learned
from driftknn.wire.state.packing import DamagedState
from driftknn.wire.state.partition import PartitionState, Placement

log = logging.getLogger("driftknn.worker")

PLACEMENT_KEYS = (b"checkpoint", b"placement/", b"head/")
"""The key prefixes that `decide_placement` reads. It skips damage, which the partition's owner reports."""


def partition_of(placement: Placement, key: bytes) -> int:
    return placement.homes[key] if key in placement.homes else murmur2(key, placement.partitions)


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
