"""The one owner of the commit order."""

import logging
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

from driftknn.core.settings import MIB
from driftknn.kafka import disposal
from driftknn.kafka.connection import PRODUCER, STUCK_SECONDS, Connection, error_of
from driftknn.kafka.first_writes import FirstWrites
from driftknn.kafka.timeouts import Call, no_answer
from driftknn.service.monitoring.health import Health
from driftknn.service.records import Output
from driftknn.service.stream_store import Host
from driftknn.service.topic_keeper import Description, TopicKeeper
from driftknn.service.topic_layout import Layout
from driftknn.service.twins import Identity

log = logging.getLogger("driftknn.worker")

TRANSACTION_TIMEOUT_MS = 4000
"""A dead worker's open transaction blocks its successor this long, plus up to 10 s until the broker looks.

It can be short because a transaction opens only when the searches are over.
"""
_MOST_DOUBLINGS = 5
_ATTEMPT_SECONDS = 1.0
_LIGHT_BYTES = MIB
"""After more work than this, encoding the state may take long, so it is done before the transaction opens."""
_QUEUE_BYTES = 32 * MIB
"""The producer holds a copy of each record until it is confirmed."""
_TOO_LARGE = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)


class CommitFailed(Exception):
    """The work is lost, or may be. Drop the state in memory and restore it: Kafka knows the truth."""


class Committer:
    """Commits outputs, dead letters, state and offsets together, or none of them."""

    def __init__(
        self, connection: Connection, keeper: TopicKeeper, identity: Identity, health: Health
    ) -> None:
        self._connection, self._keeper, self._identity, self._health = connection, keeper, identity, health
        self._id = f"{connection.prefix}-{identity.instance_id}"
        self._failures = 0
        self._timeout_seconds = 0.0
        self._producer: Producer | None = None
        self._hung: list[Producer] = []
        """Producers with a call that never returned, until a successor has fenced them."""
        self._layout: Layout | None = None
        """The topics that the producer was made for."""
        self._first_writes = FirstWrites()
        self._beginning: Call | None = None
        """The next transaction's first step, taken early. Kafka hears nothing until its first record."""

    def commit(self, host: Host, consumer: Consumer, membership: Any) -> None:
        """Commit the host's pending work.

        `membership` is the group metadata as it was at assignment, by which Kafka fences a zombie.
        """
        self.open()
        try:
            self._transact(host, membership)
        except KafkaException as exception:
            error = error_of(exception)
        except BaseException:
            self.close()  # with the transaction open, for the next producer to abort
            raise
        else:
            if self._failures > 1:
                self.close()  # its longer timeout would slow a failover
            elif self._producer is not None:
                self._beginning = Call(self._producer.begin_transaction)
            self._failures = 0
            return
        self._abandon(error)
        raise CommitFailed(self._connection.redact(error.str()))

    def open(self) -> None:
        """Be ready to commit. A new producer also settles whatever its predecessor left open."""
        if self._layout != self._keeper.layout:
            self.close()
        while self._producer is None:
            # Work that keeps failing may simply be too large for the usual timeout.
            doublings = min(max(self._failures - 1, 0), _MOST_DOUBLINGS)
            self._timeout_seconds = self._connection.allow(TRANSACTION_TIMEOUT_MS / 1000 * 2**doublings)
            timeout = {"transaction.timeout.ms": round(self._timeout_seconds * 1000)}
            self._producer = self._new_producer({"transactional.id": self._id, **timeout})
            try:
                self._finish(Call(partial(self._producer.init_transactions, self._attempt_seconds)))
            except KafkaException as exception:
                self.close()
                self._connection.check_allowed(error_of(exception), f"use the transactional id {self._id}")
                self._connection.complain("cannot start transactions", error_of(exception).str())
                self._health.pause(0.5)
        while self._hung:
            disposal.end_hung_producer(self._hung.pop(), self._connection.topics.dead_letter)

    def poll(self) -> None:
        """Take in the producer's log lines and statistics, which would pile up while it is idle."""
        if self._producer is not None:
            with suppress(KafkaException):  # a fatal error, which the next commit meets too
                self._producer.poll(0)

    def close(self) -> None:
        if self._beginning is not None:
            with suppress(KafkaException):
                self._beginning.wait(_ATTEMPT_SECONDS)
            self._beginning = None
        if self._producer is not None:
            disposal.end_producer(self._producer)
            self._producer = None

    @property
    def _attempt_seconds(self) -> float:
        return self._connection.allow(_ATTEMPT_SECONDS)

    @property
    def _patience(self) -> float:
        """The seconds after which a call counts as hung."""
        return self._timeout_seconds + 2 * self._attempt_seconds

    def _transact(self, host: Host, membership: Any) -> None:
        producer, pending, topics = self._producer, host.pending, host.layout.topics
        assert producer is not None
        light = (
            pending.read + pending.written < _LIGHT_BYTES and bool(pending.tally.took) and not self._failures
        )
        state = [] if light else host.seal()
        offsets, seconds = self._offsets(host), self._attempt_seconds
        beginning, self._beginning = self._beginning or Call(producer.begin_transaction), None
        beginning.wait(self._patience)
        self._produce(producer, chain(*pending.outputs.values(), state))
        # librdkafka waits a millisecond after the first record. The rest is sent meanwhile.
        sending = Call(partial(producer.send_offsets_to_transaction, offsets, membership, seconds))
        try:
            description = self._keeper.describe([topics.input, topics.state])
            if light:
                self._produce(producer, host.seal())
        finally:
            self._finish(sending)
        self._check_topics(description, host.layout)
        self._finish(Call(partial(producer.commit_transaction, seconds)))
        self._first_writes.confirm()

    def _check_topics(self, description: Description, layout: Layout) -> None:
        """Asked after the last fetch, so nothing read from a topic that replaced the input is committed."""
        found = description.result()
        for name in (layout.topics.input, layout.topics.state):
            if name not in found or found[name].id != layout.found[name].id:
                raise KafkaException(KafkaError(KafkaError._UNKNOWN_TOPIC, f"{name} was deleted", fatal=True))

    def _new_producer(self, properties: dict[str, Any]) -> Producer:
        self._layout, self._first_writes = self._keeper.layout, FirstWrites()
        largest = max(self._layout.max_bytes.values())
        sizes = {
            "message.max.bytes": largest,
            "batch.size": min(900_000, largest),
            "queue.buffering.max.kbytes": max(_QUEUE_BYTES, 2 * largest) // 1024,
            "linger.ms": 0,
        }
        statistics = self._health.statistics_of("producer")
        return self._connection.open(Producer, {**PRODUCER, **sizes, **statistics, **properties})

    def _offsets(self, host: Host) -> list[TopicPartition]:
        topic, signature = host.layout.topics.input, self._identity.signature()
        return [TopicPartition(topic, *place, signature) for place in host.pending.offsets.items()]

    def _produce(self, producer: Producer, outputs: Iterable[Output]) -> None:
        """A refusal here must fail the transaction, which would otherwise commit without the record."""
        held_back = []
        for output in outputs:
            topic, partition, key, value, headers = output
            if not self._first_writes.admit(topic, partition):
                held_back.append(output)
                continue
            while True:
                try:
                    producer.produce(topic, value, key, partition, headers=headers)
                    break
                except BufferError:
                    producer.poll(0.01)
                    self._health.turn()
        if held_back:
            # A first record that failed has failed the transaction too, so the rest cannot commit without it.
            if producer.flush(self._patience):
                raise no_answer()
            self._first_writes.confirm()
            self._produce(producer, held_back)

    def _finish(self, call: Call) -> None:
        """A call that timed out may yet succeed, so it is made again. Only a new producer may give it up."""
        deadline = time.monotonic() + STUCK_SECONDS + self._timeout_seconds
        while True:
            try:
                call.wait(self._patience)
                self._health.connected = True
                return
            except KafkaException as exception:
                if call.hung and self._producer is not None:
                    self._hung.append(self._producer)
                if not error_of(exception).retriable():
                    raise
                if time.monotonic() > deadline:
                    raise no_answer() from None
                self._health.connected = False
                self._connection.complain("waiting for Kafka", error_of(exception).str())
                self._health.pause(0.05)
                call = Call(call.function)

    def _abandon(self, error: KafkaError) -> None:
        """End the failed transaction, which would otherwise hold up the restore that follows."""
        self._failures += 1
        self._first_writes = FirstWrites()
        try:
            if error.fatal() or self._failures > 1 or self._producer is None:
                self.close()
            else:
                self._finish(Call(partial(self._producer.abort_transaction, self._attempt_seconds)))
        except KafkaException:
            self.close()
        self._connection.check_allowed(error, "write its topics and commit its group's offsets")
        if error.code() in _TOO_LARGE:
            self._keeper.recheck_settings()
        # Whoever fenced the producer has ended its transaction. If that was a twin, a new producer now would
        # fence it in turn before it has committed, and so before it can be found.
        if error.code() != KafkaError._FENCED:
            self.open()


class PlainCommitter(Committer):
    """At least once, for the embedded broker, which throws a transaction's offsets away."""

    def open(self) -> None:
        if self._producer is None:
            self._producer = self._new_producer({"message.timeout.ms": 10_000})

    def commit(self, host: Host, consumer: Consumer, membership: Any) -> None:
        self.open()
        assert self._producer is not None
        state = host.seal()
        try:
            self._produce(self._producer, chain(*host.pending.outputs.values(), state))
            if self._producer.flush(5):
                raise CommitFailed("the broker did not confirm the outputs")
            self._first_writes.confirm()
            consumer.commit(offsets=self._offsets(host), asynchronous=False)
        except KafkaException as exception:
            raise CommitFailed(error_of(exception).str()) from None

    @property
    def _patience(self) -> float:
        return 5
