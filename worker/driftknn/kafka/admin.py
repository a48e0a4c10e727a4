"""An admin client that describes topics in the background, and is replaced when it gets no answers."""

import time
from collections.abc import Iterable, Mapping
from concurrent import futures
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AdminClient

from driftknn.kafka import disposal
from driftknn.kafka.connection import STUCK_SECONDS, Connection, error_in


class TopicInfo(NamedTuple):
    id: str | None
    """A topic that is deleted and created again gets a new id. Brokers before Kafka 2.8 give none."""
    partitions: int


class DescribeRequest:
    """A request for the ids and the partition counts of topics, which also measures the round trip."""

    def __init__(self, connection: Connection, client: AdminClient, names: list[str], timeout: float) -> None:
        self.sent_at = sent_at = time.monotonic()
        self.futures = client.describe_topics(TopicCollection(names), request_timeout=timeout)
        self._deadline = sent_at + timeout + 1

        def measure(future: futures.Future[object]) -> None:
            if future.exception() is None:
                connection.add_round_trip(time.monotonic() - sent_at)

        next(iter(self.futures.values())).add_done_callback(measure)

    def ready(self, timeout: float = 0) -> bool:
        return not futures.wait(self.futures.values(), timeout).not_done or time.monotonic() > self._deadline

    def result(self) -> dict[str, TopicInfo]:
        """The topics that exist. Raises KafkaException if the request has failed or timed out."""
        found = {}
        for name, future in self.futures.items():
            try:
                error = error_in(future, max(self._deadline - time.monotonic(), 0))
            except TimeoutError:
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT)) from None
            if error is None:
                topic = future.result()
                has_id = topic.topic_id.get_most_significant_bits() != 0
                found[name] = TopicInfo(str(topic.topic_id) if has_id else None, len(topic.partitions))
            elif error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise KafkaException(error)
        return found


class Admin:
    def __init__(self, connection: Connection, properties: Mapping[str, object]) -> None:
        self._connection, self._properties = connection, properties
        self.client = connection.open(AdminClient, properties)
        self._answered_at = self._opened_at = time.monotonic()
        self._latest: DescribeRequest | None = None
        self.last_found: dict[str, TopicInfo] = {}

    def close(self) -> None:
        disposal.close_admin(self.client, list(self._latest.futures.values()) if self._latest else [])

    def describe(self, names: Iterable[str]) -> DescribeRequest:
        self.client.poll(0)  # or its log lines and statistics would pile up
        # The timeout grows while Kafka is silent: a slow broker must answer once for its delay to be known.
        timeout = self._connection.timeout(2) + min(time.monotonic() - self._answered_at, STUCK_SECONDS)
        self._latest = DescribeRequest(self._connection, self.client, list(names), timeout)
        return self._latest

    def result_of(self, request: DescribeRequest) -> dict[str, TopicInfo]:
        """Like `request.result`, but also keeps the result, and replaces a client that gets no answers."""
        try:
            self.last_found = request.result()
        except KafkaException:
            self.replace_if_stuck()
            raise
        self._answered_at = time.monotonic()
        return self.last_found

    def replace_if_stuck(self) -> None:
        silence = time.monotonic() - max(self._answered_at, self._opened_at)
        if silence > self._connection.timeout(STUCK_SECONDS):
            self.close()
            self.client = self._connection.open(AdminClient, self._properties)
            self._opened_at = time.monotonic()
