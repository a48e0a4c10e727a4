"""Opens Kafka clients, for the worker and for applications, and masks secrets in their errors and logs."""

import logging
import re
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ClusterMetadata  # type: ignore[attr-defined]

from driftknn.core.errors import DeliveryError, InputError
from driftknn.kafka.settings import KafkaSettings
from driftknn.kafka.tokens import TokenCache, TokenProvider, Tokens, login_properties

K = TypeVar("K")
log = logging.getLogger("driftknn.kafka")

RECORD_OVERHEAD = 16 * 1024
"""Room in a record for its key, its headers and Kafka's framing."""

STUCK_SECONDS = 10
"""A client that gets no answer for this long is replaced, since librdkafka does not always reconnect."""

_SECRET = re.compile(
    r"password|passphrase|secret|token$|jaas|key\.pem|private\.key|oauthbearer\.config|^ssl_key"
)
_RESERVED = {
    "acks",
    "auto.offset.reset",
    "bootstrap.servers",
    "enable.auto.commit",
    "enable.idempotence",
    "enable.partition.eof",
    "group.id",
    "group.protocol",
    "isolation.level",
    "partition.assignment.strategy",
    "partitioner",
    "transactional.id",
}
"""Properties that users may not set, since ordering, delivery and exactly-once depend on them."""

_UNAUTHORIZED = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
}
_WARNING_INTERVAL_SECONDS = 10
_ROUND_TRIPS = 30
"""Added to every timeout. A new client needs about half as many for its first answer over SASL_SSL."""
_LONGEST_ROUND_TRIP = 2.0
_ROUTINE_LOGS = ("FAIL", "CONFWARN", "REQTMOUT", "GETPID", "METADATAUPDATE", "TXNERR")

PRODUCER = {"enable.idempotence": True, "compression.type": "lz4"}
CONSUMER = {
    "enable.auto.commit": False,
    "isolation.level": "read_committed",
    "auto.offset.reset": "error",  # any other value would skip data silently
    "fetch.queue.backoff.ms": 10,
    "fetch.error.backoff.ms": 100,
    # librdkafka decompresses a whole fetch at once, and sparse rows compress hundreds of times, so only a
    # small fetch bounds its memory. A message larger than this is still fetched, on its own.
    "fetch.max.bytes": 64 * 1024,
    "queued.max.messages.kbytes": 4 * 1024,
}


class Topics(NamedTuple):
    input: str
    predictions: str
    scores: str
    dead_letter: str
    state: str

    @classmethod
    def under(cls, prefix: str) -> "Topics":
        names = ("input", "predictions", "scores", "dead-letter", "state")
        return cls(*(f"{prefix}.{name}" for name in names))


class SharedKnowledge(NamedTuple):
    """What a worker passes on to the process that it has forked."""

    round_trips: deque[float]
    tokens: Tokens | None


def error_of(exception: KafkaException) -> KafkaError:
    error: KafkaError = exception.args[0]
    return error


def error_in(request: Future[Any], timeout: float | None = None) -> KafkaError | None:
    """Wait for an admin request, and return its error if it has failed."""
    exception = request.exception(timeout)
    return error_of(exception) if isinstance(exception, KafkaException) else None


class Connection:
    """Makes Kafka clients with the user's properties, and remembers why the last attempt failed."""

    def __init__(
        self,
        settings: KafkaSettings,
        properties: Mapping[str, Any] | None = None,
        token_provider: TokenProvider | None = None,
    ) -> None:
        self.bootstrap, self.prefix = settings.bootstrap, settings.prefix
        self.topics = Topics.under(settings.prefix)
        self._properties = dict(properties or {})
        if taken := sorted(_RESERVED & self._properties.keys()):
            raise InputError(f"the Kafka property {taken[0]} is set by driftknn and cannot be changed")
        secrets = {str(value) for name, value in self._properties.items() if _SECRET.search(name) and value}
        self._secrets = sorted(secrets, key=len, reverse=True)
        self._tokens: TokenCache | None = None
        if token_provider is not None:
            self._tokens = TokenCache(token_provider, partial(self.warn_throttled, "cannot renew the token"))
            self._properties = login_properties(self._properties) | self._properties
            self._properties["oauth_cb"] = self._tokens.oauth_cb
        self._last_error: KafkaError | None = None
        self._warned_at: dict[str, float] = {}
        self._round_trips: deque[float] = deque(maxlen=5)
        self._log = logging.Logger("librdkafka")
        self._log.addHandler(_LogRelay(self.redact))

    def redact(self, text: object) -> str:
        shown = self._tokens.redact(str(text)) if self._tokens else str(text)
        for secret in self._secrets:
            shown = shown.replace(secret, "***")
        return shown

    def open(self, kind: Callable[[dict[str, Any]], K], properties: Mapping[str, Any] | None = None) -> K:
        """A client with our `properties`, which the user's override."""
        if self._tokens and (failure := self._tokens.prepare()):
            raise InputError(self.redact(failure))
        common = {
            "bootstrap.servers": self.bootstrap,
            "client.id": "driftknn",
            # A topic that the broker made by itself would have the wrong partitions and settings.
            "allow.auto.create.topics": False,
            "logger": self._log,
            "error_cb": self._on_error,
            "reconnect.backoff.max.ms": 1000,
            "retry.backoff.ms": 20,
            "retry.backoff.max.ms": 200,
            "socket.keepalive.enable": True,
            "topic.metadata.refresh.interval.ms": 30_000,
        }
        merged = {**common, **(properties or {}), **self._properties}
        if "fetch.max.bytes" in (properties or {}):
            # A consumer sends no messages, yet librdkafka refuses a fetch size below their limit.
            merged["message.max.bytes"] = merged["fetch.max.bytes"]
        session = str(self._properties.get("session.timeout.ms", ""))
        if "max.poll.interval.ms" in (properties or {}).keys() - self._properties and session.isdecimal():
            # librdkafka refuses a poll interval below the session timeout.
            merged["max.poll.interval.ms"] = max(merged["max.poll.interval.ms"], int(session))
        try:
            return kind(merged)
        except KafkaException as error:
            raise InputError(f"Kafka properties: {self.redact(error_of(error).str())}") from None
        except SystemError as error:
            # A constructor waits a second for its token, and wraps a Ctrl-C that comes meanwhile in this.
            raise error.__cause__ or error from None

    def add_round_trip(self, seconds: float) -> None:
        """Record how long a broker took to answer a request."""
        self._round_trips.append(min(seconds, _LONGEST_ROUND_TRIP))

    def knowledge(self) -> SharedKnowledge:
        return SharedKnowledge(self._round_trips.copy(), self._tokens.held() if self._tokens else None)

    def follow(self, knowledge: SharedKnowledge) -> None:
        self._round_trips = knowledge.round_trips
        if self._tokens and knowledge.tokens:
            self._tokens.follow(knowledge.tokens)

    def timeout(self, seconds: float) -> float:
        """`seconds`, which suits a nearby broker, extended in proportion to the measured round trip."""
        return seconds + _ROUND_TRIPS * min(self._round_trips.copy(), default=0.0)

    def try_metadata(self, admin: AdminClient, timeout: float) -> ClusterMetadata | None:
        """The cluster's metadata, or None if no broker answers. Raises if the login or TLS is refused."""
        try:
            return admin.list_topics(timeout=timeout)
        except KafkaException:
            admin.poll(0)
        if error := self._last_error:
            text = error.str().lower()
            # A broker that is going down can also cut a handshake short.
            refused = error.code() == KafkaError._AUTHENTICATION and "transport failure" not in text
            if self._tokens and self._tokens.has_lapsed:
                refused = False  # the next token may be accepted
            if refused or "certificate verify failed" in text:
                raise InputError(f"Kafka at {self.bootstrap} refused the connection: {self.last_failure()}")
        return None

    def wait_for_metadata(self, admin: AdminClient, timeout: float) -> ClusterMetadata:
        """For applications and commands, which give up after `timeout`. A worker waits without a limit."""
        deadline = time.monotonic() + timeout
        while (metadata := self.try_metadata(admin, min(timeout, 1.0))) is None:
            if time.monotonic() > deadline:
                raise DeliveryError(
                    f"no Kafka broker at {self.bootstrap} after {timeout:g} s: {self.last_failure()}"
                )
            self.warn_unreachable()
        return metadata

    def committed(self, consumer: Consumer, partitions: Iterable[int], limit: float) -> list[TopicPartition]:
        """The group's offsets on the input topic. Raises KafkaException if any of them cannot be read."""
        places = [TopicPartition(self.topics.input, partition) for partition in partitions]
        offsets = consumer.committed(places, timeout=self.timeout(limit)) if places else []
        if error := next((each.error for each in offsets if each.error), None):
            raise KafkaException(error)
        return offsets

    def is_cut_off(self, client: Consumer | Producer, topic: str) -> bool:
        """After a broker's slow restart, librdkafka is sometimes left with no brokers, and never retries."""
        try:
            client.list_topics(topic, timeout=self.timeout(2))
        except KafkaException:
            return True
        return False

    def last_failure(self) -> str:
        if self._tokens and (failure := self._tokens.last_failure()):
            return self.redact(failure)
        return self.redact(self._last_error.str()) if self._last_error else "no answer"

    def check_authorized(self, error: KafkaError, what: str) -> None:
        if error.code() in _UNAUTHORIZED:
            raise InputError(
                f"Kafka does not allow this user to {what} ({error.name()}); "
                "grant the ACLs that docs/security.md lists"
            )

    def warn_throttled(self, what: str, detail: object) -> None:
        """Log a warning, unless one with the same `what` was logged in the last few seconds."""
        now = time.monotonic()
        if now - self._warned_at.get(what, -_WARNING_INTERVAL_SECONDS) >= _WARNING_INTERVAL_SECONDS:
            self._warned_at[what] = now
            log.warning("%s: %s", what, self.redact(detail))

    def warn_unreachable(self) -> None:
        self.warn_throttled(f"waiting for Kafka at {self.bootstrap}", self.last_failure())

    def _on_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            # Masked now, since the error may be kept for longer than a token is remembered.
            self._last_error = KafkaError(error.code(), self.redact(error.str()))


class _LogRelay(logging.Handler):
    """Relays librdkafka's log. Connection failures go at debug level, since `warn_throttled` reports them."""

    def __init__(self, redact: Callable[[str], str]) -> None:
        super().__init__()
        self._redact = redact

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        routine = record.levelno < logging.WARNING or text.startswith(_ROUTINE_LOGS)
        log.log(logging.DEBUG if routine else record.levelno, "%s", self._redact(text))
