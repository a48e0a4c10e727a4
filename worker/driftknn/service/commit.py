"""The one owner of the commit order."""

import logging
import time
from contextlib import suppress
from functools import partial
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

from driftknn.core.errors import InputError
from driftknn.core.settings import MIB
from driftknn.service.bounded import Call, no_answer
from driftknn.service.health import Health
from driftknn.service.host import Host, Layout, Output, Pending
from driftknn.service.startup import OFFSET_NOTE
from driftknn.wire.connection import PRODUCER, STUCK_SECONDS, Connection, error_of

log = logging.getLogger("driftknn.worker")

TRANSACTION_TIMEOUT_MS = 4000
"""A dead worker's open transaction blocks its successor this long, plus up to 10 s until the broker looks.

It can be short because a transaction opens only when the searches are over.
"""
_MOST_DOUBLINGS = 5
_ATTEMPT_SECONDS = 1.0
_LIGHT_BYTES = MIB
"""After more work than this, encoding the state may take long, so it is done before the transaction opens."""


class CommitFailed(Exception):
    """The work is lost, or may be. Drop the state in memory and restore it: Kafka knows the truth."""


class Committer:
    """Commits outputs, dead letters, state and offsets together, or none of them."""

    def __init__(self, connection: Connection, layout: Layout, instance_id: str, health: Health) -> None:
        self._connection, self._layout, self._health = connection, layout, health
        self._id = f"{connection.prefix}-{instance_id}"
        self._failures = 0
        self._producer: Producer | None = None
        self._beginning: Call | None = None
        """The next transaction's first step, taken early. Kafka hears nothing until its first record."""

    def commit(self, host: Host, consumer: Consumer, membership: Any) -> None:
        """Seal the host's pending work, and commit it.

        `membership` is the group metadata as it was at assignment, by which Kafka fences a zombie.
        """
        self.open()
        producer, light = self._producer, host.pending.size < _LIGHT_BYTES and not self._failures
        assert producer is not None
        pending = host.pending if light else host.seal()
        offsets, ready = self._offsets(pending), len(pending.outputs)
        send_offsets = partial(producer.send_offsets_to_transaction, offsets, membership, _ATTEMPT_SECONDS)
        beginning, self._beginning = self._beginning or Call(producer.begin_transaction), None
        try:
            beginning.wait(self._patience)
            self._produce(producer, pending.outputs)
            # librdkafka waits a millisecond after the first record. The offsets and the state go meanwhile.
            sending = Call(send_offsets)
            try:
                if light:
                    self._produce(producer, host.seal().outputs[ready:])
            finally:
                self._finish(sending)
            self._finish(Call(partial(producer.commit_transaction, _ATTEMPT_SECONDS)))
        except KafkaException as exception:
            self._abandon(producer, error_of(exception))
            raise CommitFailed(self._connection.redact(error_of(exception).str())) from None
        if self._failures > 1:
            self.close()  # its longer timeout would slow a failover
        else:
            self._beginning = Call(producer.begin_transaction)
        self._failures = 0

    def open(self) -> None:
        """Be ready to commit. A new producer also settles whatever its predecessor left open."""
        while self._producer is None:
            properties = {"transactional.id": self._id, "transaction.timeout.ms": self._timeout_ms}
            producer = self._new_producer(properties)
            try:
                self._finish(Call(partial(producer.init_transactions, _ATTEMPT_SECONDS)))
                self._producer = producer
            except KafkaException as exception:
                self._connection.check_allowed(error_of(exception), f"use the transactional id {self._id}")
                self._connection.complain("cannot start transactions", error_of(exception).str())
                self._health.pause(0.5)

    def close(self) -> None:
        if self._beginning is not None:
            with suppress(KafkaException):
                self._beginning.wait(_ATTEMPT_SECONDS)
            self._beginning = None
        if self._producer is not None:
            self._producer.purge()
            self._producer = None

    @property
    def _timeout_ms(self) -> int:
        """Work that keeps failing may simply be too large for the usual timeout."""
        return TRANSACTION_TIMEOUT_MS << min(max(self._failures - 1, 0), _MOST_DOUBLINGS)

    @property
    def _patience(self) -> float:
        """The seconds after which a call counts as hung."""
        return self._timeout_ms / 1000 + 2 * _ATTEMPT_SECONDS

    def _new_producer(self, properties: dict[str, Any]) -> Producer:
        largest = max(self._layout.max_bytes.values())
        sizes = {"message.max.bytes": largest, "batch.size": min(900_000, largest), "linger.ms": 0}
        return self._connection.open(Producer, {**PRODUCER, **sizes, **properties})

    def _offsets(self, pending: Pending) -> list[TopicPartition]:
        topic, note = self._layout.topics.input, f"{OFFSET_NOTE}{self._layout.partitions}"
        return [
            TopicPartition(topic, partition, offset, note) for partition, offset in pending.offsets.items()
        ]

    def _produce(self, producer: Producer, outputs: list[Output]) -> None:
        """A refusal here must fail the transaction, which would otherwise commit without the record."""
        for topic, key, value, partition, headers in outputs:
            while True:
                try:
                    producer.produce(topic, value, key, partition, headers=headers)
                    break
                except BufferError:
                    producer.poll(0.05)
                    self._health.turn()

    def _finish(self, call: Call) -> None:
        """A call that timed out may yet succeed, so it is made again. Only a new producer may give it up."""
        deadline = time.monotonic() + STUCK_SECONDS + self._timeout_ms / 1000
        while True:
            try:
                call.wait(self._patience)
                self._health.connected = True
                return
            except KafkaException as exception:
                if not error_of(exception).retriable():
                    raise
                if time.monotonic() > deadline:
                    raise no_answer() from None
                self._health.connected = False
                self._connection.complain("waiting for Kafka", error_of(exception).str())
                self._health.pause(0.05)
                call = Call(call.function)

    def _abandon(self, producer: Producer, error: KafkaError) -> None:
        self._failures += 1
        try:
            if error.fatal() or self._failures > 1:
                self.close()
            else:
                self._finish(Call(partial(producer.abort_transaction, _ATTEMPT_SECONDS)))
        except KafkaException:
            self.close()
        self._connection.check_allowed(error, "write its topics and commit its group's offsets")
        if error.code() in (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE):
            raise InputError("a topic's max.message.bytes was lowered while the worker ran; start it again")
        if error.code() == KafkaError._FENCED:
            log.warning("fenced: a transaction timed out, or another worker has the same --instance-id")


class PlainCommitter(Committer):
    """At least once, for the embedded broker, which throws a transaction's offsets away."""

    def open(self) -> None:
        if self._producer is None:
            self._producer = self._new_producer({"message.timeout.ms": 10_000})

    def commit(self, host: Host, consumer: Consumer, membership: Any) -> None:
        assert self._producer is not None
        pending = host.seal()
        try:
            self._produce(self._producer, pending.outputs)
            if self._producer.flush(5):
                raise CommitFailed("the broker did not confirm the outputs")
            consumer.commit(offsets=self._offsets(pending), asynchronous=False)
        except KafkaException as exception:
            raise CommitFailed(error_of(exception).str()) from None
