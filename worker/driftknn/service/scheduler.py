"""Decides which messages to handle next, and when to commit."""

import logging
import time

from confluent_kafka import Consumer, TopicPartition

from driftknn.core.settings import MIB
from driftknn.service.backlog import Backlog
from driftknn.service.faults import FaultTracker
from driftknn.service.pipeline import ROLLOUT_SECONDS, process
from driftknn.service.records import InputRecord
from driftknn.service.stream_store import StreamStore

log = logging.getLogger("driftknn.worker")

COMMIT_SECONDS, COMMIT_BYTES = 0.5, 128 * MIB
"""The most work in one transaction. A worker with nothing more to read commits at once."""
_CAUGHT_UP_SECONDS = 0.1
"""The longest that a caught-up partition's outputs wait for a commit while other partitions are busy."""
_MIN_COMMIT_BYTES = 6 * MIB
_MAX_OUTPUT_BYTES = 16 * MIB
"""Limits the outputs that are held in memory until their commit."""


class Scheduler:
    def __init__(self, store: StreamStore, consumer: Consumer, faults: FaultTracker) -> None:
        self.store, self._consumer, self._faults = store, consumer, faults
        self.backlog = Backlog(consumer, store.layout.topics.input, store.offsets)
        self._work_began = 0.0

    def step(self) -> bool:
        """Give one partition a turn. Returns whether a commit is due. Raises what `process` does."""
        store, backlog, began = self.store, self.backlog, time.monotonic()
        backlog.end_holds()
        if not store.pending.offsets:
            self._work_began = began
        if had_work := bool(backlog):
            records = backlog.next_turn()
            if count := process(store, records, self._faults):
                backlog.handled(records[0].partition, count, time.monotonic() - began)
            else:
                self._wait_for_rollout(records[0])
        caught_up = backlog.caught_up()
        for partition, end in caught_up.items():
            if end > store.offsets[partition]:
                store.advance(partition, end)
        store.add_ticks()
        if not had_work:
            return bool(store.pending.offsets)
        pending, elapsed = store.pending, time.monotonic() - self._work_began
        outputs_wait = any(pending.outputs.get(partition) for partition in caught_up)
        # Commit sooner when many streams are active: their batches are all still in a window, so all must be
        # written to the state topic.
        max_bytes = max(COMMIT_BYTES // (len(pending.stats.streams) or 1), _MIN_COMMIT_BYTES)
        return bool(pending.offsets) and (
            elapsed >= (_CAUGHT_UP_SECONDS if outputs_wait else COMMIT_SECONDS)
            or pending.input_bytes + pending.output_bytes >= max_bytes
            or pending.output_bytes >= _MAX_OUTPUT_BYTES
        )

    def _wait_for_rollout(self, record: InputRecord) -> None:
        seconds = max(record.time + ROLLOUT_SECONDS - time.time(), 0)
        self.backlog.hold(record.partition, seconds)
        log.warning(
            "partition %d has a batch of the source %r, which is not in this worker's config file. The "
            "partition waits up to %.0f s for a worker that has it, and then makes such batches dead letters",
            *(record.partition, (record.key or b"").decode(), seconds),
        )

    def lags(self) -> dict[int, int]:
        lags = {}
        for partition, offset in self.store.offsets.items():
            place = TopicPartition(self.store.layout.topics.input, partition)
            lags[partition] = max(self._consumer.get_watermark_offsets(place, cached=True)[1] - offset, 0)
        return lags
