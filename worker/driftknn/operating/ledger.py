"""The record of which dead letters were sent again, on the topic PREFIX.redriven.

A letter's entry is committed with the messages that it became, so a crash leaves both or neither. Every
redrive of a prefix has the same transactional id. So one that starts stops any that is under way, and reads
the ledger only when nobody else can add to it.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from confluent_kafka import KafkaError, KafkaException, Message, murmur2
from confluent_kafka.admin import AdminClient

from driftknn.core.errors import DeliveryError
from driftknn.core.settings import MIB
from driftknn.kafka.connection import error_of
from driftknn.kafka.embedded import client_backend
from driftknn.kafka.letters import DeadLetter
from driftknn.kafka.ordered_producer import OrderedProducer
from driftknn.kafka.scanning import Scanner
from driftknn.kafka.topics import ledger_topic
from driftknn.wire.encoding import Encoded

_TRANSACTION_SECONDS = 10
"""If a redrive dies in a transaction, the workers cannot read past it until this has passed."""
_LARGEST_MESSAGE = 1000 * 1000 * 1000
"""librdkafka's own maximum. Each message that is sent again has fitted the input topic before."""
_FENCED = (KafkaError._FENCED, KafkaError.PRODUCER_FENCED, KafkaError.INVALID_PRODUCER_EPOCH)


def entry_of(letter: DeadLetter) -> bytes:
    """The time tells apart two letters at one offset, if the dead-letter topic was made again."""
    return b"%d/%d/%d" % (letter.partition, letter.offset, round(letter.time * 1000))


def read_ledger(scanner: Scanner) -> set[bytes]:
    topic, entries = ledger_topic(scanner.connection.prefix), set[bytes]()
    if scanner.has(topic):
        for message in scanner.scan(topic, {}, scanner.ends(topic, scanner.partitions(topic))):
            (entries.discard if message.value() is None else entries.add)(message.key() or b"")
    return entries


class LedgerWriter(OrderedProducer):
    def __init__(self, scanner: Scanner, on_input: Callable[[Message], None]) -> None:
        """Creates the ledger if it is missing, and takes over from any other redrive."""
        connection, topics = scanner.connection, scanner.connection.topics
        self._topic, self._id = ledger_topic(connection.prefix), f"{connection.prefix}.redrive"
        self._timeout = scanner.timeout
        with connection.open(AdminClient) as admin:
            client_backend(connection, admin, scanner.timeout).create_if_missing(self._topic, 1, MIB)
        scanner.refresh()
        held = (
            topic for topic in (topics.input, topics.state) if topic == topics.input or scanner.has(topic)
        )
        self._partitions = min(len(scanner.partitions(topic)) for topic in held)
        seconds = connection.timeout(_TRANSACTION_SECONDS)
        properties = {
            "transactional.id": self._id,
            "transaction.timeout.ms": int(seconds * 1000),
            "message.max.bytes": _LARGEST_MESSAGE,
            "batch.size": 900_000,
        }

        def on_delivered(message: Message) -> None:
            if message.topic() == topics.input:
                on_input(message)

        super().__init__(connection, seconds, on_delivered, properties)
        with self._explaining():
            self._producer.init_transactions(self._timeout)

    def commit(self, messages: Iterable[Encoded], sent: Iterable[bytes], gone: Iterable[bytes] = ()) -> None:
        """Send the messages, add the entries `sent` and delete the entries `gone`: all of it, or none."""
        with self._explaining():
            self._producer.begin_transaction()
            for entry in sent:
                self.produce(self._topic, 0, entry, b"sent")
            for entry in gone:
                self.produce(self._topic, 0, entry, None)
            for message in messages:
                self.produce(self._connection.topics.input, murmur2(message.key, self._partitions), *message)
            self.flush()
            self._producer.commit_transaction(self._timeout)

    def close(self) -> None:
        """Abort any open transaction, which would hold up the workers until it timed out."""
        with suppress(KafkaException):
            self._producer.abort_transaction(2)
        with suppress(KafkaException):
            super().close()

    def _replace_if_cut_off(self, topic: str) -> None:
        """A new producer would fence whichever redrive has taken over, with a ledger that is out of date."""

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (KafkaException, DeliveryError) as failure:
            if isinstance(failure, KafkaException):
                error, cause = error_of(failure), self._connection.redact(error_of(failure).str())
                self._connection.check_authorized(error, f"use the transactional id {self._id}")
            else:
                error, cause = (
                    self._failure[0] if self._failure else KafkaError(KafkaError._FAIL),
                    str(failure),
                )
            if error.code() in _FENCED:
                cause = "another redrive has started, or this one was held up for too long"
            raise DeliveryError(
                f"the redrive stopped: {cause}. Run it again to send the rest; no letter is sent twice"
            ) from None
