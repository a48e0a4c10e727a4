"""The loop of a group member: poll, handle, commit.

Streams are in memory only from a restore until the next doubt about them. A rebalance, a failed commit and
a fault in the engine all have the same cure: drop everything that is not committed, and restore.
"""

import logging
import time
from collections import deque
from contextlib import suppress
from typing import Any

import orjson
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from driftknn.core.settings import MIB
from driftknn.service.bounded import Call
from driftknn.service.commit import CommitFailed, Committer
from driftknn.service.conveyor import Conveyor, Fault
from driftknn.service.health import Health
from driftknn.service.host import Host, Input, Layout
from driftknn.service.metrics import Metrics
from driftknn.service.restore import Restorer, Steps
from driftknn.service.tally import Tally
from driftknn.wire.connection import CONSUMER, STUCK_SECONDS, Connection

log = logging.getLogger("driftknn.worker")

COMMIT_SECONDS, COMMIT_BYTES = 0.5, 128 * MIB
"""Under a backlog, how much work one transaction gathers. With nothing more to read, it commits at once."""
_LEAST_COMMIT_BYTES = 6 * MIB
_CLOSE_SECONDS = 3
_POLL_MESSAGES, _POLL_SECONDS, _POLL_BYTES = 32, 0.02, MIB
_GROUP = {
    "group.protocol": "classic",
    "partition.assignment.strategy": "range",
    "session.timeout.ms": 8000,
    "heartbeat.interval.ms": 500,
    "coordinator.query.interval.ms": 1000,
}
# The mock answers a waiting fetch only when the wait is over, and takes seconds over a classic join.
_EMBEDDED_GROUP = {"group.protocol": "consumer", "fetch.wait.max.ms": 5}


class Member:
    def __init__(
        self,
        connection: Connection,
        layout: Layout,
        committer: Committer,
        restorer: Restorer,
        health: Health,
        metrics: Metrics,
    ) -> None:
        self._connection, self._layout, self._committer = connection, layout, committer
        self._restorer, self._health, self._metrics = restorer, health, metrics
        self._partitions: list[int] = []
        self._membership: Any = None
        self._conveyor: Conveyor | None = None
        self._restoring: Steps[Host] | None = None
        self._restore_began = self._work_began = self._looked_around = 0.0
        self._fetched: deque[Message] = deque()
        self._faulty: dict[tuple[int, int], str] = {}
        self._broken = self._closed = False
        self._in_touch = self._in_group = time.monotonic()
        health.phase = "joining the group"
        group = {**(_GROUP if layout.durable else _EMBEDDED_GROUP), "group.id": connection.prefix}
        events = {
            "enable.partition.eof": True,
            "statistics.interval.ms": 1000,
            "stats_cb": self._on_statistics,
        }
        self._consumer = connection.open(Consumer, {**CONSUMER, **group, **events})
        self._consumer.subscribe([layout.topics.input], self._on_assign, self._on_revoke, self._on_revoke)

    @property
    def _host(self) -> Host | None:
        return self._conveyor.host if self._conveyor else None

    def serve(self) -> None:
        """Returns when the worker is to stop, or when it needs a new consumer."""
        while not self._health.stopping.is_set() and not self._broken:
            self._health.turn()
            if not self._fetched and not (self._conveyor and self._conveyor.loaded):
                self._poll()
            conveyor, fetched = self._conveyor, self._fetched
            while fetched and fetched[0].error() is None:
                message = fetched.popleft()
                if conveyor:
                    conveyor.records.append(_record(message))
            if fetched and not (conveyor and conveyor.loaded):
                self._on_error(fetched.popleft())
            elif conveyor is None:
                self._restore_step()
            else:
                self._step(conveyor)
        if self._host and self._host.pending.offsets:
            self._commit(self._host)

    def close(self) -> None:
        """Leave the group at once, so that the others need not wait for the session to time out."""
        self._drop("leaving the group")
        self._closed = True
        with suppress(KafkaException):
            Call(self._consumer.close).wait(_CLOSE_SECONDS)

    def _poll(self) -> None:
        """May call back, and so drop the host."""
        host = self._host
        if host is None or not host.pending.offsets:
            if (message := self._consumer.poll(0.1 if self._restoring is None else 0)) is not None:
                self._fetched.append(message)
        elif (
            messages := self._consumer.consume(_worth_polling(host.pending.tally), 0)
        ) and self._host is host:
            self._fetched.extend(messages)

    def _step(self, conveyor: Conveyor) -> None:
        host, now = conveyor.host, time.monotonic()
        if not host.pending.offsets:
            self._work_began = now
        if conveyor.loaded:
            try:
                conveyor.turn()
            except Fault as fault:
                # Go back to the last commit, and refuse the message when it comes again: otherwise it would
                # stop every worker in turn.
                log.exception(
                    "partition %d has a message at offset %d that could not be handled", *fault.place
                )
                self._faulty[fault.place] = f"driftknn failed on this message: {fault.__cause__!r}"
                self._restore()
                return
            if time.monotonic() - self._work_began < COMMIT_SECONDS and host.pending.size < _room(host):
                return
        if host.pending.offsets:
            self._commit(host)
        if self._host and now - self._looked_around > 0.5:
            self._looked_around = now
            self._look_around(host)

    def _commit(self, host: Host) -> None:
        began, pending = time.monotonic(), host.pending
        try:
            self._committer.commit(host, self._consumer, self._membership)
        except CommitFailed as failure:
            log.warning("a transaction failed, and its work will be done again: %s", failure)
            self._metrics.aborted()
        else:
            self._metrics.committed(pending.tally, time.monotonic() - began)
            for reason, origin, detail in pending.tally.refusals:
                self._connection.complain(f"dead letter ({reason})", f"{origin}: {detail!r}")
            return
        # Out here, the failure no longer keeps the old producer alive beside the new.
        self._restore()
        self._committer.open()

    def _look_around(self, host: Host) -> None:
        lags = {}
        for partition, offset in host.offsets.items():
            place = TopicPartition(self._layout.topics.input, partition)
            lags[partition] = max(self._consumer.get_watermark_offsets(place, cached=True)[1] - offset, 0)
        self._metrics.holding(host, lags)
        if self._health.connected and not any(lags.values()):
            self._metrics.progressed()

    def _on_assign(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        if self._closed:
            return
        # Taken now: after some losses the client reports a generation that the broker would not check.
        self._membership = consumer.consumer_group_metadata()
        self._broken |= not consumer.memberid()  # lost already, so no fence would hold
        # Kafka's classic protocol names the whole share. It may do so twice with no revocation between, if
        # the topic's metadata changes before the first has been polled.
        kept = () if self._layout.durable else self._partitions
        self._partitions = sorted({*kept, *(place.partition for place in places)})
        self._health.connected = True
        self._restore()

    def _on_revoke(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        if self._closed:
            return
        self._drop("joining the group")
        # Only the embedded broker takes some and leaves others. On Kafka, to assign here would hold up the
        # whole group, since the client would go on waiting to be unassigned.
        kept = () if self._layout.durable else self._partitions
        self._partitions = sorted({*kept} - {place.partition for place in places})
        if self._partitions:
            self._restore()

    def _drop(self, phase: str) -> None:
        if self._restoring is not None:
            self._restoring.close()
        self._conveyor = self._restoring = None
        self._fetched.clear()
        self._health.phase = phase
        self._metrics.released()

    def _restore(self) -> None:
        """Nothing is fetched until the restore says from where."""
        self._drop("restoring")
        self._fetch_from({})
        self._restoring = self._restorer.restore(self._consumer, self._partitions)
        self._restore_began = time.monotonic()

    def _fetch_from(self, offsets: dict[int, int]) -> None:
        places = [TopicPartition(self._layout.topics.input, *place) for place in offsets.items()]
        if self._layout.durable:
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
            seconds = time.monotonic() - self._restore_began
            self._fetch_from(host.offsets)
            self._conveyor, self._restoring, self._health.phase = Conveyor(host, self._faulty), None, None
            self._metrics.restored(host, seconds)
            log.info(
                "serving partitions %s; restored %d streams in %.2f s",
                self._partitions,
                len(host.streams),
                seconds,
            )

    def _on_error(self, message: Message) -> None:
        error = message.error()
        assert error is not None
        if error.code() == KafkaError._PARTITION_EOF:
            partition, end = message.partition() or 0, message.offset() or 0
            if self._host and end > self._host.offsets.get(partition, end):
                self._host.advance(partition, end)
            return
        self._connection.check_allowed(error, "read its input and join its group")
        self._connection.complain("reading the input", error.str())
        if error.fatal():
            self._broken = True
        elif error.code() == KafkaError._AUTO_OFFSET_RESET and self._host:
            self._restore()  # which finds out what became of the offset

    def _on_statistics(self, text: str) -> None:
        if self._closed:
            return
        group = orjson.loads(text)["cgrp"]
        connected = group["state"] == "up"
        if not connected or group["join_state"] == "steady":
            self._in_group = time.monotonic()
        elif time.monotonic() - self._in_group > 2 * STUCK_SECONDS:
            self._still_joining(group["join_state"])
        if not connected and (self._host or not self._health.connected):
            self._connection.complain(
                f"waiting for Kafka at {self._connection.bootstrap}", self._connection.trouble()
            )
        if not connected and self._membership is not None:
            self._committer.close()  # it would go on waiting for the coordinator that it knew
        self._health.connected = connected
        if connected:
            self._in_touch = time.monotonic()
        elif time.monotonic() - self._in_touch > STUCK_SECONDS:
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


def _room(host: Host) -> int:
    """Little of one stream's backlog is still in its state at the commit. Of many streams', nearly all is."""
    return max(COMMIT_BYTES // (len(host.pending.tally.streams) or 1), _LEAST_COMMIT_BYTES)


def _worth_polling(tally: Tally) -> int:
    """As many messages as the conveyor takes in a turn, if they are like the latest.

    More would keep the group waiting for its next poll, or leave the CPU's cache before their turn.
    """
    if not tally.took:
        return 1
    # Labels are quick, so look past them.
    seconds, size = max(*tally.took[-4:], 1e-6), tally.read / len(tally.took) + 1
    return int(min(_POLL_MESSAGES, _POLL_SECONDS / seconds, _POLL_BYTES / size)) or 1


def _record(message: Message) -> Input:
    place = message.partition() or 0, message.offset() or 0
    return Input(
        *place, message.key(), message.value(), _content_type(message), message.timestamp()[1] / 1000
    )


def _content_type(message: Message) -> bytes | None:
    try:
        headers = message.headers()
    except (UnicodeDecodeError, SystemError):  # a header's name is not UTF-8
        return None
    for name, value in headers if isinstance(headers, list) else ():
        if name.lower() == "content-type" and isinstance(value, bytes):
            return value
    return None
