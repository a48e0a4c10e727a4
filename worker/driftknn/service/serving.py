"""The work on restored partitions: which messages to handle next, and when to commit."""

import time

from confluent_kafka import Consumer, TopicPartition

from driftknn.core.settings import MIB
from driftknn.service.backlog import Backlog
from driftknn.service.faults import Faults
from driftknn.service.pipeline import convey
from driftknn.service.stream_store import Host

COMMIT_SECONDS, COMMIT_BYTES = 0.5, 128 * MIB
"""Under a backlog, how much work one transaction gathers. With nothing more to read, it commits at once."""
_PROMPT_SECONDS = 0.1
"""How long a partition that has caught up waits for the others' work, to share a commit with it."""
_LEAST_COMMIT_BYTES = 6 * MIB
_MOST_OUTPUT_BYTES = 16 * MIB
"""Outputs stay in memory until their commit."""


class Serving:
    def __init__(self, host: Host, consumer: Consumer, faults: Faults) -> None:
        self.host, self._consumer, self._faults = host, consumer, faults
        self.backlog = Backlog(consumer, host.layout.topics.input, host.offsets)
        self._work_began = 0.0

    def step(self) -> bool:
        """Give one partition a turn. Returns whether a commit is due. Raises what `convey` does."""
        host, backlog, began = self.host, self.backlog, time.monotonic()
        if not host.pending.offsets:
            self._work_began = began
        if had_work := bool(backlog):
            records = backlog.next_turn()
            count = convey(host, records, self._faults)
            backlog.handled(records[0].partition, count, time.monotonic() - began)
        caught_up = backlog.caught_up()
        for partition, end in caught_up.items():
            if end > host.offsets[partition]:
                host.advance(partition, end)
        if not had_work:
            return bool(host.pending.offsets)
        pending, gathered = host.pending, time.monotonic() - self._work_began
        answer_waits = any(pending.outputs.get(partition) for partition in caught_up)
        # With many streams, nearly all their batches are still in a window at the commit, and must be saved.
        room = max(COMMIT_BYTES // (len(pending.tally.streams) or 1), _LEAST_COMMIT_BYTES)
        return (
            gathered >= (_PROMPT_SECONDS if answer_waits else COMMIT_SECONDS)
            or pending.read + pending.written >= room
            or pending.written >= _MOST_OUTPUT_BYTES
        )

    def lags(self) -> dict[int, int]:
        lags = {}
        for partition, offset in self.host.offsets.items():
            place = TopicPartition(self.host.layout.topics.input, partition)
            lags[partition] = max(self._consumer.get_watermark_offsets(place, cached=True)[1] - offset, 0)
        return lags
