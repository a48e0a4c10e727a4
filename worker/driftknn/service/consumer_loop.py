"""The loop of a group member: poll, handle, commit.

The worker recovers from a rebalance, a failed commit, a changed topic and a fault in the engine in the same
way: it drops everything that is not committed, and restores its streams.
"""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import orjson
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from driftknn.kafka.connection import CONSUMER, STUCK_SECONDS, Connection
from driftknn.kafka.timeouts import Call, Steps
from driftknn.service.commit import CommitFailed, Committer
from driftknn.service.faults import Fault, Faults
from driftknn.service.monitoring.health import STALLED_SECONDS, Health
from driftknn.service.monitoring.metrics import Metrics
from driftknn.service.records import Input
from driftknn.service.restore import Restorer
from driftknn.service.serving import Serving
from driftknn.service.stream_store import Host, SaveFailed
from driftknn.service.topic_keeper import TopicKeeper

log = logging.getLogger("driftknn.worker")

_CLOSE_SECONDS = 3
_LOOK_SECONDS = 0.5
_GROUP = {
    "group.protocol": "classic",
    # Round robin shares out the first partitions evenly, and partitions that were added hold no streams.
    # Range is for a group that still has members of a release which knew no other.
    "partition.assignment.strategy": "roundrobin,range",
    "session.timeout.ms": 8000,
    "heartbeat.interval.ms": 500,
    # Also how long a rebalance waits for old members, which a broker that restarts slowly may never expire.
    "max.poll.interval.ms": STALLED_SECONDS * 1000,
    "coordinator.query.interval.ms": 1000,
    # A partition that is resumed must wait for the fetch under way to end.
    "fetch.wait.max.ms": 100,
}
# The mock answers a waiting fetch only when the wait is over, and takes seconds over a classic join.
_EMBEDDED_GROUP = {"group.protocol": "consumer", "fetch.wait.max.ms": 5}


class Member:
    def __init__(
        self,
        connection: Connection,
        keeper: TopicKeeper,
        committer: Committer,
        restorer: Restorer,
        health: Health,
        metrics: Metrics,
    ) -> None:
        self._connection, self._keeper, self._committer = connection, keeper, committer
        self._restorer, self._health, self._metrics = restorer, health, metrics
        self._input, self._durable = keeper.layout.input, keeper.layout.durable
        self._partitions: list[int] = []
        self._membership: Any = None
        self._serving: Serving | None = None
        self._restoring: Steps[Host] | None = None
        self._restore_began = self._looked_around = self._polled = 0.0
        self._faults = Faults()
        self._broken = self._closed = False
        self._in_touch = self._in_group = time.monotonic()
        health.phase = "joining the group"
        group = {**(_GROUP if self._durable else _EMBEDDED_GROUP), "group.id": connection.prefix}
        events = {
            "enable.partition.eof": True,
            "statistics.interval.ms": 1000,
            "stats_cb": self._on_statistics,
        }
        self._consumer = connection.open(Consumer, {**CONSUMER, **group, **events})
        self._consumer.subscribe([connection.topics.input], self._on_assign, self._on_revoke, self._on_revoke)

    def serve(self, check: Callable[[], None] = lambda: None) -> None:
        """Returns when the worker is to stop, or needs a new consumer. `check` may raise at any turn."""
        while not self._health.stopping.is_set() and not self._broken:
            self._health.turn()
            check()
            self._surviving_faults(self._turn)
        if self._health.stopping.is_set() and self._serving and self._serving.host.pending.offsets:
            self._surviving_faults(self._commit)

    def close(self) -> None:
        """Leave the group at once, so that the others need not wait for the session to time out."""
        self._drop("leaving the group")
        self._closed = True
        with suppress(KafkaException):
            Call(self._consumer.close).wait(self._connection.allow(_CLOSE_SECONDS))

    def _surviving_faults(self, work: Callable[[], None]) -> None:
        try:
            work()
            return
        except Fault as fault:
            log.exception("partition %d has a message at offset %d that could not be handled", *fault.place)
            self._faults.on_message(fault)
        except SaveFailed:
            if not (self._serving and self._serving.host.pending.tally.took):
                raise
            log.exception("the state could not be saved; looking for the message that is to blame")
            self._faults.on_save(self._serving.host.pending.offsets)
        except MemoryError:
            log.error("out of memory; going back to the last commit")
            self._faults.on_memory_error()
        self._restore(intact=False)
        self._committer.open()

    def _turn(self) -> None:
        self._poll()
        if self._serving is None:
            self._restore_step()
        elif self._serving.step():
            self._commit()
        if time.monotonic() - self._looked_around > _LOOK_SECONDS:
            self._looked_around = time.monotonic()
            self._look_around()

    def _poll(self) -> None:
        """May call back, and so drop the streams."""
        serving = self._serving
        if serving and (serving.backlog or serving.host.pending.offsets):
            # With no room, it must still poll now and then, or a rebalance would wait for this member.
            if not (count := serving.backlog.room()) and time.monotonic() - self._polled < _LOOK_SECONDS:
                return
            messages, self._polled = self._consumer.consume(count or 1, 0), time.monotonic()
            if self._serving is not serving:
                return
        else:
            message = self._consumer.poll(0.1 if self._restoring is None else 0)
            messages = [] if message is None else [message]
        for message in messages:
            if message.error() is not None:
                self._on_error(message)
            elif self._serving:
                self._serving.backlog.add(Input.of(message))

    def _commit(self) -> None:
        assert self._serving is not None
        began, host = time.monotonic(), self._serving.host
        try:
            self._committer.commit(host, self._consumer, self._membership)
        except CommitFailed as failure:
            log.warning("a transaction failed, and its work will be done again: %s", failure)
            self._metrics.aborted()
        else:
            self._count(host, time.monotonic() - began)
            return
        # Out here, since an error that confluent-kafka raised in the handler would keep its frames for good.
        self._restore()

    def _count(self, host: Host, seconds: float) -> None:
        tally = host.committed()
        self._health.progressed()
        self._metrics.committed(tally, seconds)
        if tally.took:
            self._faults.on_progress(host.offsets)
        for reason, origin, detail in tally.refusals:
            self._connection.complain(f"dead letter ({reason})", f"{origin}: {detail!r}")

    def _look_around(self) -> None:
        self._committer.poll()
        if serving := self._serving:
            lags = serving.lags()
            self._metrics.holding(serving.host, lags)
            if self._health.connected and not any(lags.values()):
                self._health.progressed()
        # A restore looks at the topics itself, and may be waiting for partitions that the input has lost.
        if (found := self._keeper.layout.found if self._restoring else self._keeper.look()) is None:
            return
        if found.get(self._connection.topics.input) != self._input:
            log.info("%s has changed; joining the group anew", self._connection.topics.input)
            self._broken = True
        elif serving and found != serving.host.layout.found:
            self._restore()  # within the group, since a worker can save only the streams that it still holds

    def _on_assign(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        if self._closed:
            return
        # Taken now: after some losses the client reports a generation that the broker would not check.
        self._membership = consumer.consumer_group_metadata()
        self._broken |= not consumer.memberid()  # lost already, so no fence would hold
        # Kafka's classic protocol names the whole share. It may do so twice with no revocation between, if
        # the topic's metadata changes before the first has been polled.
        kept = () if self._durable else self._partitions
        self._partitions = sorted({*kept, *(place.partition for place in places)})
        self._health.connected = True
        self._restore()

    def _on_revoke(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        if self._closed:
            return
        self._drop("joining the group")
        # Only the embedded broker takes some and leaves others. On Kafka, to assign here would hold up the
        # whole group, since the client would go on waiting to be unassigned.
        kept = () if self._durable else self._partitions
        self._partitions = sorted({*kept} - {place.partition for place in places})
        if self._partitions:
            self._restore()

    def _drop(self, phase: str, intact: bool = True) -> None:
        """`intact` is false if a stream may have been left half changed."""
        if self._restoring is not None:
            self._restoring.close()
        if self._serving is not None:
            self._serving.backlog.close()
            if intact:
                self._restorer.remember(self._serving.host)
        self._serving = self._restoring = None
        self._health.phase = phase
        self._metrics.released()

    def _restore(self, intact: bool = True) -> None:
        """Nothing is fetched until the restore says from where."""
        self._drop("restoring", intact)
        self._fetch_from({})
        self._restoring = self._restorer.restore(self._consumer, self._partitions)
        self._restore_began = time.monotonic()

    def _fetch_from(self, offsets: dict[int, int]) -> None:
        places = [TopicPartition(self._connection.topics.input, *place) for place in offsets.items()]
        if self._durable:
            self._consumer.assign(places)
        else:
            self._consumer.incremental_unassign(self._consumer.assignment())
            self._consumer.incremental_assign(places)

    def _restore_step(self) -> None:
        if self._restoring is None:
            return
        try:
            next(self._restoring)
        except StopIteration as finished:
            host: Host = finished.value
        else:
            return
        self._restoring, seconds = None, time.monotonic() - self._restore_began
        self._serving = serving = Serving(host, self._consumer, self._faults)
        if host.layout.input != self._input:  # this consumer knows the old topic's leaders and offsets
            self._broken = True
            return
        self._fetch_from(host.offsets)
        if host.offsets:
            self._commit()
        if self._serving is not serving:
            return
        self._keeper.has_served = True
        if sorted(host.offsets) != self._partitions:  # the streams that only this worker had are safe now
            self._restore()
            return
        self._metrics.restored(host, seconds)
        log.info(
            "serving partitions %s; restored %d streams in %.2f s",
            self._partitions,
            len(host.streams),
            seconds,
        )
        self._health.phase = None

    def _on_error(self, message: Message) -> None:
        error = message.error()
        assert error is not None
        if error.code() == KafkaError._PARTITION_EOF:
            if self._serving:
                self._serving.backlog.reach_end(message.partition() or 0, message.offset() or 0)
            return
        self._connection.check_allowed(error, "read its input and join its group")
        self._connection.complain("reading the input", error.str())
        if error.fatal():
            self._broken = True
        elif error.code() == KafkaError._AUTO_OFFSET_RESET and self._serving:
            self._restore()  # which finds out what became of the offset

    def _on_statistics(self, text: str) -> None:
        if self._closed:
            return
        self._health.note_statistics("consumer", text)
        group, stuck_seconds = orjson.loads(text)["cgrp"], self._connection.allow(STUCK_SECONDS)
        connected = group["state"] == "up"
        if not connected or group["join_state"] == "steady":
            self._in_group = time.monotonic()
        elif time.monotonic() - self._in_group > 2 * stuck_seconds:
            self._still_joining(group["join_state"])
        if not connected and (self._serving or not self._health.connected):
            self._connection.complain(
                f"waiting for Kafka at {self._connection.bootstrap}", self._connection.trouble()
            )
        if not connected and self._membership is not None:
            self._committer.close()  # it would go on waiting for the coordinator that it knew
        self._health.connected = connected
        if connected:
            self._in_touch = time.monotonic()
        elif time.monotonic() - self._in_touch > stuck_seconds:
            log.debug("replacing a consumer that is out of touch")
            self._broken = True

    def _still_joining(self, state: str) -> None:
        """Only "wait-join" waits for other members. In any other state this one may be holding them up."""
        if state == "wait-join":
            self._connection.complain(
                "still joining the group", "Kafka may be waiting for a member that has stopped polling"
            )
        else:
            self._connection.complain("still joining the group", f"replacing a consumer stuck in {state}")
            self._broken = True
