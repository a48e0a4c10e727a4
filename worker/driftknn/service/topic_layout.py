"""What the topics are like."""

from collections.abc import Mapping
from typing import NamedTuple

from driftknn.kafka.connection import Topics


class TopicInfo(NamedTuple):
    id: str | None
    """A topic that is deleted and made again gets a new id. Brokers before Kafka 2.8 give none."""
    partitions: int


class Layout(NamedTuple):
    topics: Topics
    found: Mapping[str, TopicInfo]
    max_bytes: Mapping[str, int]
    """The largest record of each topic."""
    durable: bool = True
    """False on the embedded broker, which can neither keep state nor commit atomically."""

    @property
    def input(self) -> TopicInfo:
        return self.found[self.topics.input]

    @property
    def state(self) -> TopicInfo:
        return self.found[self.topics.state]
