"""The topics' ids, partition counts and size limits."""

from collections.abc import Mapping
from typing import NamedTuple

from confluent_kafka import murmur2

from driftknn.kafka.admin import TopicInfo
from driftknn.kafka.connection import Topics


class TopicLayout(NamedTuple):
    topics: Topics
    found: Mapping[str, TopicInfo]
    max_bytes: Mapping[str, int]
    """The size of the largest record that may be written, by topic."""

    @property
    def input(self) -> TopicInfo:
        return self.found[self.topics.input]

    @property
    def state(self) -> TopicInfo:
        return self.found[self.topics.state]

    def output_partition(self, topic: str, key: bytes | None, input_partition: int) -> int:
        count = self.found[topic].partitions
        return murmur2(key, count) if key else input_partition % count
