"""Fetched messages that wait for their turn, in a queue for each partition.

librdkafka keeps one queue for all partitions, in which a burst on one would hold up the rest. So messages are
moved here as they come, the partitions get equal time, and one that is far enough ahead is paused.
"""

import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice

from confluent_kafka import Consumer, TopicPartition

from driftknn.core.runs.plan import LEAST_MESSAGES
from driftknn.core.settings import MIB
from driftknn.service.records import InputRecord

_MAX_BYTES = 8 * MIB
"""Above this, no more messages are taken from librdkafka, which stops fetching when its own queue is full."""
_RECORD_BYTES = 300
"""Python's overhead for each record, in addition to its key and value."""
_AHEAD_SECONDS = 0.6
"""The work that the queues should hold in all. A partition resumes at half, which must outlast a fetch."""
_TURN_SECONDS = 0.02
_SMALL_BYTES = 4096
"""A turn has enough such messages for a run, even if they have been too slow for that, handled one by one."""
_MAX_IN_A_POLL = 5000
"""Many times what a turn handles, so that a burst is soon taken out of the other partitions' way."""


@dataclass(slots=True)
class _Queue:
    next_offset: int
    """The offset after the last record fetched."""
    records: deque[InputRecord] = field(default_factory=deque)
    end: int | None = None
    """The partition's end, if the fetches have reached it."""
    seconds_each: float = 0.0
    """A running mean of the time that one of its messages takes."""
    seconds_used: float = 0.0
    paused: bool = False


class Backlog:
    def __init__(self, consumer: Consumer, topic: str, offsets: Mapping[int, int]) -> None:
        self._consumer, self._topic = consumer, topic
        self._queues = {partition: _Queue(offset) for partition, offset in offsets.items()}
        self._busy: dict[int, _Queue] = {}
        """The queues that have records."""
        self._bytes, self._recent_size = 0, float(_MAX_BYTES)
        self._least_used = 0.0
        self._held_until: dict[int, float] = {}

    def __bool__(self) -> bool:
        return bool(self._busy)

    def room(self) -> int:
        """How many more messages to poll for, assuming that they are as large as the recent ones."""
        if self._bytes >= _MAX_BYTES:
            return 0
        return min(int((_MAX_BYTES - self._bytes) / self._recent_size) + 1, _MAX_IN_A_POLL)

    def add(self, record: InputRecord) -> None:
        queue, size = self._queues.get(record.partition), _size(record)
        if queue is None or record.offset < queue.next_offset or record.partition in self._held_until:
            return
        if not queue.records:  # a partition earns no extra time by being idle
            queue.seconds_used = max(queue.seconds_used, self._least_used)
            self._busy[record.partition] = queue
        queue.records.append(record)
        queue.next_offset, queue.end = record.offset + 1, None
        self._bytes += size
        self._recent_size = max(size, self._recent_size / 2)

    def mark_end(self, partition: int, offset: int) -> None:
        if (queue := self._queues.get(partition)) and partition not in self._held_until:
            queue.end = offset

    def caught_up(self) -> dict[int, int]:
        """The end offset of each partition that has nothing more to handle."""
        queues = self._queues.items()
        return {number: queue.end for number, queue in queues if queue.end is not None and not queue.records}

    def next_turn(self) -> list[InputRecord]:
        """About a turn's worth of records, from the partition that has had the least time."""
        queue = min(self._busy.values(), key=lambda each: each.seconds_used)
        self._least_used = queue.seconds_used
        count = int(_TURN_SECONDS / queue.seconds_each) + 1 if queue.seconds_each else 1
        if _size(queue.records[0]) <= _SMALL_BYTES:
            count = max(count, 2 * LEAST_MESSAGES)
        return list(islice(queue.records, count))

    def handled(self, partition: int, count: int, seconds: float) -> None:
        """Remove the first `count` records of the turn, which took `seconds` to handle."""
        queue = self._queues[partition]
        self._bytes -= sum(_size(queue.records.popleft()) for _ in range(count))
        queue.seconds_used += seconds
        queue.seconds_each += (seconds / count - queue.seconds_each) * (0.25 if queue.seconds_each else 1)
        if not queue.records:
            del self._busy[partition]
        if len(self._queues) > 1:
            self._pause_if_ahead(partition, queue)

    def hold(self, partition: int, seconds: float) -> None:
        """Drop the partition's records, which would take the others' room, and fetch them again later."""
        queue = self._busy.pop(partition)
        queue.next_offset, queue.end = queue.records[0].offset, None
        self._bytes -= sum(map(_size, queue.records))
        queue.records.clear()
        self._set_paused(partition, queue, True)
        self._held_until[partition] = time.monotonic() + seconds

    def end_holds(self) -> None:
        for partition in [each for each, until in self._held_until.items() if until < time.monotonic()]:
            del self._held_until[partition]
            queue = self._queues[partition]
            self._set_paused(partition, queue, False)
            self._consumer.seek(TopicPartition(self._topic, partition, queue.next_offset))

    def close(self) -> None:
        """Resume every partition, since librdkafka would keep it paused in the next assignment."""
        for partition, queue in self._queues.items():
            self._set_paused(partition, queue, False)

    def _pause_if_ahead(self, partition: int, queue: _Queue) -> None:
        """A pause also drops the partition's messages from librdkafka's queue, to be fetched again."""
        share = _AHEAD_SECONDS / max(len(self._busy), 1)
        ahead = len(queue.records) * queue.seconds_each
        self._set_paused(partition, queue, ahead > (share / 2 if queue.paused else share))

    def _set_paused(self, partition: int, queue: _Queue, paused: bool) -> None:
        if paused != queue.paused:
            queue.paused = paused
            change = self._consumer.pause if paused else self._consumer.resume
            change([TopicPartition(self._topic, partition)])


def _size(record: InputRecord) -> int:
    return len(record.value or b"") + len(record.key or b"") + _RECORD_BYTES
