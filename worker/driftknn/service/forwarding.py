"""Forwards a message to its stream's partition, if its producer put it on another one."""

from typing import NamedTuple

from driftknn.core.errors import Reason, Rejected
from driftknn.service.placement import partition_of
from driftknn.service.records import MAX_HEADER_BYTES, InputRecord, OutputRecord
from driftknn.service.stream_store import StreamStore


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
