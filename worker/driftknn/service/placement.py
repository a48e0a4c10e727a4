"""Settles where streams live, for a state topic that does not say so yet: a new one, or one of version 1."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

from confluent_kafka import murmur2

from driftknn.service.topic_layout import Layout
from driftknn.wire.state.changelog import Stored, reading, rows_learned
from driftknn.wire.state.packing import DamagedState
from driftknn.wire.state.partition import PartitionState, Placement

log = logging.getLogger("driftknn.worker")

SURVEY_KEYS = (b"checkpoint", b"placement/", b"head/")
"""The starts of the keys that `settle` needs. Damage in them is left for the partition's owner to report."""


def settle(states: Sequence[PartitionState], layout: Layout, first_offsets: Mapping[int, int]) -> Placement:
    """Every worker that is given the whole state topic comes to the same placement."""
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
    return Placement(min(counts), _homes(states, min(counts)), began_in=layout.state.id or "")


def _homes(states: Sequence[PartitionState], partitions: int) -> dict[bytes, int]:
    """Version 1 served a stream wherever its messages came, and so may have kept several models of it."""
    copies = defaultdict[str, dict[int, int]](dict)
    for state in states:
        for name, records in state.streams.items() if state.number < partitions else ():
            copies[name][state.number] = _rows_learned(records)
    homes = {}
    for name, rows in copies.items():
        usual = murmur2(name.encode(), partitions)
        if list(rows) != [usual]:
            _, _, home = max((count, place == usual, place) for place, count in rows.items())
            homes[name.encode()] = home
            if len(rows) > 1:
                log.warning(
                    "the stream %r has a model on each of the partitions %s. It goes on with the one on %d, "
                    "which has learned the most; the others stay on the state topic, unused",
                    *(name, sorted(rows), home),
                )
    return homes


def _rows_learned(records: Stored) -> int:
    with suppress(DamagedState), reading("a head"):
        return rows_learned(records)
    return 0
