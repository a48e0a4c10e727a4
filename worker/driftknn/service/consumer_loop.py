"""The worker's main loop, as a member of the consumer group: poll, process, commit.

The worker recovers from a rebalance, a failed commit, a changed topic and a fault in the engine in the same
way: it drops everything that is not committed, and restores its streams.
"""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import orjson
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from driftknn.kafka.connection import CONSUMER, STUCK_SECONDS, Connection
from driftknn.kafka.timeouts import Call, Steps
from driftknn.kafka.unreadable import UnreadableBatches, is_unreadable
from driftknn.service.commit import Committer
from driftknn.service.faults import FaultTracker, MessageFailed
from driftknn.service.monitoring.commit_log import CommitLog
from driftknn.service.monitoring.health import STALLED_SECONDS, Health
from driftknn.service.monitoring.metrics import Metrics
from driftknn.service.records import InputRecord
from driftknn.service.restore import Restorer
from driftknn.service.scheduler import Scheduler
from driftknn.service.stream_store import SaveFailed, StreamStore
from driftknn.service.topic_manager import TopicManager
from driftknn.service.transactions import CommitFailed

log = logging.getLogger("driftknn.worker")

_CLOSE_SECONDS = 3
_CHECK_SECONDS = 0.5

GROUP_PROPERTIES: Mapping[str, object] = {
    "group.protocol": "classic",
    # Round robin spreads the lowest partitions evenly, and those hold the streams; added ones hold none.
    # Range lets this worker join a group that still has workers of a release which offered only range.
    "partition.assignment.strategy": "roundrobin,range",
    "session.timeout.ms": 8000,
    "heartbeat.interval.ms": 500,
    # This also limits a rebalance's wait for lost members, which a restarted broker may never expire.
    "max.poll.interval.ms": STALLED_SECONDS * 1000,
    "coordinator.query.interval.ms": 1000,
    # Short, since a partition that is resumed must wait for the current fetch to end.
    "fetch.wait.max.ms": 100,
}


class ConsumerLoop:
    _GROUP_PROPERTIES = GROUP_PROPERTIES

    def __init__(
        self,
        connection: Connection,
        topics: TopicManager,
        committer: Committer,
        restorer: Restorer,
        health: Health,
        metrics: Metrics,
    ) -> None:
        self._connection, self._topics, self._committer = connection, topics, committer
        self._restorer, self._health, self._metrics = restorer, health, metrics
        self._input = topics.layout.input
        self._partitions: list[int] = []
        self._group_metadata: Any = None
        self._scheduler: Scheduler | None = None
        self._restoring: Steps[StreamStore] | None = None
        self._restore_began = self._checked_at = self._polled_at = 0.0
        self._faults, self._commit_log = FaultTracker(), CommitLog(connection, metrics)
        last_step = "start them once with --on-offset-mismatch group"
        self._unreadable = UnreadableBatches(connection, connection.prefix, last_step)
        self._must_rejoin = self._closed = False
        self._connected_at = self._steady_at = time.monotonic()
        health.phase = "joining the group"
        properties = {**CONSUMER, **self._GROUP_PROPERTIES, "group.id": connection.prefix}
        properties |= {"statistics.interval.ms": 1000, "stats_cb": self._on_statistics}
        self._consumer = connection.open(Consumer, {**properties, "enable.partition.eof": True})
        self._consumer.subscribe([connection.topics.input], self._on_assign, self._on_revoke, self._on_revoke)

    def run(self, *checks: Callable[[], None]) -> None:
        """Returns when the worker is to stop, or needs a new consumer. Each check is called at every step."""
        while not self._health.stopping.is_set() and not self._must_rejoin:
            self._health.mark_alive()
            for check in checks:
                check()
            self._with_recovery(self._step)
        if self._health.stopping.is_set() and self._scheduler and self._scheduler.store.pending.offsets:
            self._with_recovery(self._commit)

    def close(self) -> None:
        """Leave the group at once, so that the others need not wait for the session to time out."""
        self._drop("leaving the group")
        self._closed = True
        with suppress(KafkaException):
            Call(self._consumer.close).wait(self._connection.timeout(_CLOSE_SECONDS))

    def _with_recovery(self, work: Callable[[], None]) -> None:
        try:
            work()
            return
        except MessageFailed as fault:
            log.exception("partition %d has a message at offset %d that could not be handled", *fault.place)
            self._faults.on_message_failed(fault)
        except SaveFailed:
            if not (self._scheduler and self._scheduler.store.pending.stats.durations):
                raise
            log.exception("the state could not be saved; looking for the message that is to blame")
            self._faults.on_save_failed(self._scheduler.store.pending.offsets)
        except MemoryError:
            log.error("out of memory; going back to the last commit")
            self._faults.on_memory_error()
        self._restore(intact=False)
        self._committer.open()

    def _step(self) -> None:
        self._poll()
        if self._scheduler is None:
            self._restore_step()
        elif self._scheduler.step():
            self._commit()
        if time.monotonic() - self._checked_at > _CHECK_SECONDS:
            self._checked_at = time.monotonic()
            self._periodic_checks()

    def _poll(self) -> None:
        """Polling may run a rebalance callback, which drops the streams and replaces the scheduler."""
        scheduler = self._scheduler
        if scheduler and (scheduler.backlog or scheduler.store.pending.offsets):
            # Poll now and then even when the backlog is full, or a rebalance would wait for this worker.
            count = scheduler.backlog.room()
            if not count and time.monotonic() - self._polled_at < _CHECK_SECONDS:
                return
            messages, self._polled_at = self._consumer.consume(count or 1, 0), time.monotonic()
            if self._scheduler is not scheduler:
                return
        else:
            message = self._consumer.poll(0.1 if self._restoring is None else 0)
            messages = [] if message is None else [message]
        for message in messages:
            if message.error() is not None:
                self._on_error(message)
            elif self._scheduler:
                self._scheduler.backlog.add(InputRecord.from_message(message))

    def _commit(self) -> None:
        assert self._scheduler is not None
        began, store = time.monotonic(), self._scheduler.store
        try:
            self._committer.commit(store, self._consumer, self._group_metadata)
        except CommitFailed as failure:
            log.warning("a transaction failed, and its work will be done again: %s", failure)
            self._metrics.count("aborts")
        else:
            self._after_commit(store, time.monotonic() - began)
            return
        # Outside the `except` block: an error that confluent-kafka raised inside it would leak its frames.
        self._restore()

    def _after_commit(self, store: StreamStore, seconds: float) -> None:
        stats = store.committed()
        self._health.mark_progress()
        self._metrics.committed(stats, seconds)
        if stats.durations:
            self._faults.on_commit(store.offsets)
        self._commit_log.write(stats, store.settings.sources)

    def _periodic_checks(self) -> None:
        self._committer.poll()
        if scheduler := self._scheduler:
            lags = scheduler.lags()
            self._metrics.update(scheduler.store.gauges(), lags)
            if self._health.connected and not any(lags.values()):
                self._health.mark_progress()
        # A restore checks the topics itself, and may be waiting for partitions that the input has lost.
        if (found := self._topics.layout.found if self._restoring else self._topics.poll()) is None:
            return
        if found.get(self._connection.topics.input) != self._input:
            log.info("%s has changed; joining the group anew", self._connection.topics.input)
            self._must_rejoin = True
        elif scheduler and found != scheduler.store.layout.found:
            self._restore()  # without leaving the group, since only a partition's owner can save its streams

    def _on_assign(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        if self._closed:
            return
        # Read now: after losing its partitions, the client may report a generation that Kafka does not fence.
        self._group_metadata = consumer.consumer_group_metadata()
        self._must_rejoin |= not consumer.memberid()  # Kafka cannot fence a member that has no id
        # The classic protocol gives the whole assignment, and may do so twice with no revocation in between
        # if the topic's metadata changes before the first has been polled.
        self._partitions = sorted({place.partition for place in places})
        self._health.connected = True
        self._restore()

    def _on_revoke(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        """Assigning here would hold up the whole group, since the client would wait to be unassigned."""
        if not self._closed:
            self._drop("joining the group")
            self._partitions = []

    def _drop(self, phase: str, intact: bool = True) -> None:
        """Stop serving and restoring. `intact` is false if a stream may have been left half changed."""
        if self._restoring is not None:
            self._restoring.close()
        if self._scheduler is not None:
            self._scheduler.backlog.close()
            if intact:
                self._restorer.retain(self._scheduler.store)
        self._scheduler = self._restoring = None
        self._health.phase = phase
        self._metrics.released()

    def _restore(self, intact: bool = True) -> None:
        """Start a restore. Fetching stops until the restore has found the offsets to resume from."""
        self._drop("restoring", intact)
        self._assign([])
        self._restoring = self._restorer.restore(self._consumer, self._partitions)
        self._restore_began = time.monotonic()

    def _assign(self, places: list[TopicPartition]) -> None:
        self._consumer.assign(places)

    def _restore_step(self) -> None:
        if self._restoring is None:
            return
        try:
            next(self._restoring)
        except StopIteration as finished:
            store: StreamStore = finished.value
        else:
            return
        self._restoring, seconds = None, time.monotonic() - self._restore_began
        self._scheduler = scheduler = Scheduler(store, self._consumer, self._faults)
        if store.layout.input != self._input:  # the consumer has cached the old topic's leaders and offsets
            self._must_rejoin = True
            return
        self._assign([TopicPartition(store.layout.topics.input, *place) for place in store.offsets.items()])
        if store.offsets:
            self._commit()
        if self._scheduler is not scheduler:
            return
        self._topics.has_served = True
        if sorted(store.offsets) != self._partitions:
            # The retained streams are now saved on the new state topic, so the rest can be restored.
            self._restore()
            return
        self._metrics.restored(store.named_streams(), store.gauges(), seconds)
        summary = "serving partitions %s; restored %d streams in %.2f s"
        log.info(summary, self._partitions, len(store.streams), seconds)
        self._health.phase = None

    def _on_error(self, message: Message) -> None:
        error = message.error()
        assert error is not None
        if error.code() == KafkaError._PARTITION_EOF:
            if self._scheduler:
                self._scheduler.backlog.mark_end(message.partition() or 0, message.offset() or 0)
            return
        if is_unreadable(message):
            self._unreadable.report(message)
            return
        self._connection.check_authorized(error, "read its input and join its group")
        self._connection.warn_throttled("reading the input", error.str())
        if error.fatal():
            self._must_rejoin = True
        elif error.code() == KafkaError._AUTO_OFFSET_RESET and self._scheduler:
            self._restore()  # the restore finds out why the offset is out of range

    def _on_statistics(self, text: str) -> None:
        if self._closed:
            return
        self._health.note_statistics("consumer", text)
        group, stuck_seconds = orjson.loads(text)["cgrp"], self._connection.timeout(STUCK_SECONDS)
        connected = group["state"] == "up"
        if not connected or group["join_state"] == "steady":
            self._steady_at = time.monotonic()
        elif time.monotonic() - self._steady_at > 2 * stuck_seconds:
            self._on_slow_join(group["join_state"])
        if not connected and (self._scheduler or not self._health.connected):
            self._connection.warn_unreachable()
        if not connected and self._group_metadata is not None:
            self._committer.close()  # its producer would keep waiting for the former coordinator
        self._health.connected = connected
        if connected:
            self._connected_at = time.monotonic()
        elif time.monotonic() - self._connected_at > stuck_seconds:
            log.debug("replacing a consumer that cannot reach its coordinator")
            self._must_rejoin = True

    def _on_slow_join(self, state: str) -> None:
        """In "wait-join" this consumer waits for others. In any other state it may be holding them up."""
        if state == "wait-join":
            detail = "Kafka may be waiting for a member that has stopped polling"
        else:
            detail, self._must_rejoin = f"replacing a consumer stuck in {state}", True
        self._connection.warn_throttled("still joining the group", detail)
