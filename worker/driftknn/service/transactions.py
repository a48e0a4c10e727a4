"""A transactional producer that outlasts Kafka's failures: it retries, aborts, and replaces itself."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import repeat
from typing import Any, Protocol

from confluent_kafka import KafkaError, KafkaException

from driftknn.core.settings import MIB
from driftknn.kafka import disposal
from driftknn.kafka.connection import PRODUCER, STUCK_SECONDS, Connection, error_of
from driftknn.kafka.first_writes import FirstWrites
from driftknn.kafka.producer import Producer
from driftknn.kafka.timeouts import Call, no_answer
from driftknn.kafka.topics import TopicLayout
from driftknn.service.monitoring.health import Health
from driftknn.service.records import Output, OutputRecord, OutputRun

TRANSACTION_TIMEOUT_MS = 4000
"""A dead worker's open transaction blocks its successor this long, plus up to 10 s until the broker checks.

It can be short because a transaction opens only when the searches are over.
"""
_MAX_DOUBLINGS = 5
_ATTEMPT_SECONDS = 1.0
_QUEUE_BYTES = 32 * MIB
"""The producer holds a copy of each record until it is confirmed."""
_TOO_LARGE = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)


class CommitFailed(Exception):
    """The work may or may not have been committed, so it must be read back from Kafka."""


class KnownTopics(Protocol):
    """What a producer needs of the worker's `TopicManager`."""

    layout: TopicLayout

    def recheck_settings(self) -> None: ...


class TransactionalProducer:
    """A subclass says what goes into a transaction, and in which order."""

    def __init__(self, connection: Connection, topics: KnownTopics, name: str, health: Health) -> None:
        self._connection, self._topics, self._health = connection, topics, health
        self._id = f"{connection.prefix}-{name}"
        self._failures = 0
        self._timeout_seconds = 0.0
        self._producer: Producer | None = None
        self._hung: list[Producer] = []
        """Producers with a call that never returned. They are kept until a new producer has fenced them."""
        self._layout: TopicLayout | None = None
        """The topics that the producer was made for."""
        self._first_writes = FirstWrites()

    def open(self) -> None:
        """Start a producer if there is none. That also ends any transaction left open under this id."""
        if self._layout != self._topics.layout:
            self.close()
        while self._producer is None:
            # Work that keeps failing may simply be too large for the usual timeout.
            doublings = min(max(self._failures - 1, 0), _MAX_DOUBLINGS)
            self._timeout_seconds = self._connection.timeout(TRANSACTION_TIMEOUT_MS / 1000 * 2**doublings)
            timeout = {"transaction.timeout.ms": round(self._timeout_seconds * 1000)}
            self._producer = self._new_producer({"transactional.id": self._id, **timeout})
            try:
                self._complete(Call(partial(self._producer.init_transactions, self._attempt_seconds)))
            except KafkaException as exception:
                self.close()
                self._connection.check_authorized(error_of(exception), f"use the transactional id {self._id}")
                self._connection.warn_throttled("cannot start transactions", error_of(exception).str())
                self._health.sleep(0.5)
        while self._hung:
            disposal.close_hung_producer(self._hung.pop(), self._connection.topics.dead_letter)

    def poll(self) -> None:
        """Drain the producer's log lines and statistics, which would pile up while it is idle."""
        if self._producer is not None:
            with suppress(KafkaException):  # a fatal error, which the next commit meets too
                self._producer.poll(0)

    def close(self) -> None:
        if self._producer is not None:
            disposal.close_producer(self._producer)
            self._producer = None

    @property
    def _attempt_seconds(self) -> float:
        return self._connection.timeout(_ATTEMPT_SECONDS)

    @property
    def _hang_seconds(self) -> float:
        """The seconds after which a call counts as hung."""
        return self._timeout_seconds + 2 * self._attempt_seconds

    def _run(self, transact: Callable[[], None]) -> None:
        """Call a function that begins, fills and commits a transaction. Raises `CommitFailed`."""
        self.open()
        try:
            transact()
        except KafkaException as exception:
            error = error_of(exception)
        except BaseException:
            self.close()  # this leaves the transaction open, and the next producer aborts it
            raise
        else:
            if self._failures > 1:
                self.close()  # this producer has a lengthened timeout, which would slow a failover
            self._failures = 0
            return
        self._abort(error)
        raise CommitFailed(self._connection.redact(error.str()))

    def _new_producer(self, properties: dict[str, Any]) -> Producer:
        self._layout, self._first_writes = self._topics.layout, FirstWrites()
        largest = max(self._layout.max_bytes.values())
        sizes = {
            "message.max.bytes": largest,
            "batch.size": min(900_000, largest),
            "queue.buffering.max.kbytes": max(_QUEUE_BYTES, 2 * largest) // 1024,
            "linger.ms": 5,  # spares the brokers many small requests. A commit sends at once what lingers.
        }
        statistics = self._health.statistics_of("producer")
        return self._connection.open(Producer, {**PRODUCER, **sizes, **statistics, **properties})

    def _produce(self, producer: Producer, outputs: Iterable[Output]) -> None:
        """An error here must fail the transaction, which would otherwise commit without the record."""
        held_back: list[Output] = []
        first_writes = self._first_writes
        for output in outputs:
            if isinstance(output, OutputRecord):
                if first_writes.may_produce(output.topic, output.partition):
                    self._produce_record(producer, output)
                else:
                    held_back.append(output)
            elif first_writes.are_past_first(output.topic, set(output.partitions)):
                self._produce_run(producer, output)
            else:
                self._produce(producer, [*held_back, *output.records()])
                held_back.clear()
        if held_back:
            # A first record that failed has failed the transaction too, so the rest cannot commit without it.
            if producer.flush(self._hang_seconds):
                raise no_answer()
            self._first_writes.confirm()
            self._produce(producer, held_back)

    def _produce_record(self, producer: Producer, record: OutputRecord) -> None:
        topic, partition, key, value, headers = record
        while True:
            try:
                producer.produce(topic, value, key, partition, headers=headers)
                return
            except BufferError:
                self._wait_for_room(producer)

    def _produce_run(self, producer: Producer, run: OutputRun) -> None:
        """With no Python code for each record. `queued` gets an entry for each that the producer takes."""
        queued: list[None] = []
        while len(queued) < len(run.values):
            rest = (column[len(queued) :] for column in (run.values, run.keys, run.partitions))
            try:
                queued.extend(map(producer.produce, repeat(run.topic), *rest))
            except BufferError:
                self._wait_for_room(producer)

    def _wait_for_room(self, producer: Producer) -> None:
        producer.poll(0.01)
        self._health.mark_alive()

    def _complete(self, call: Call) -> None:
        """Retry a call that timed out: it may yet succeed, so only a new producer can safely abort it."""
        deadline = time.monotonic() + STUCK_SECONDS + self._timeout_seconds
        while True:
            try:
                call.wait(self._hang_seconds)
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
                self._connection.warn_throttled("waiting for Kafka", error_of(exception).str())
                self._health.sleep(0.05)
                call = Call(call.function)

    def _abort(self, error: KafkaError) -> None:
        """End the failed transaction, which would otherwise hold up the restore that follows."""
        self._failures += 1
        self._first_writes = FirstWrites()
        try:
            if error.fatal() or self._failures > 1 or self._producer is None:
                self.close()
            else:
                self._complete(Call(partial(self._producer.abort_transaction, self._attempt_seconds)))
        except KafkaException:
            self.close()
        self._connection.check_authorized(error, "write its topics and commit its group's offsets")
        if error.code() in _TOO_LARGE:
            self._topics.recheck_settings()
        # The producer that fenced this one has ended its transaction. If that is a worker with a duplicate
        # id, a new producer now would fence it before its first commit, by which it can be detected.
        if error.code() != KafkaError._FENCED:
            self.open()
