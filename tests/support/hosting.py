"""A worker's streams on one partition, with a dict for a compacted topic."""

from collections import defaultdict
from dataclasses import astuple

from driftknn.core.settings import Limits
from driftknn.kafka.connection import RECORD_OVERHEAD, Topics
from driftknn.service.faults import Faults
from driftknn.service.pipeline import convey
from driftknn.service.records import Input
from driftknn.service.settings import ServiceSettings, WorkerSettings
from driftknn.service.stream_store import Host
from driftknn.service.topic_layout import Layout, TopicInfo
from driftknn.wire.state.partition import PartitionState, Placement

TOPICS = Topics.under("t")


def layout_of(largest, partitions=1):
    names = astuple(TOPICS)
    return Layout(TOPICS, dict.fromkeys(names, TopicInfo("id", partitions)), dict.fromkeys(names, largest))


def handle(host, records):
    while records:
        records = records[convey(host, records, Faults()) :]


class Bench:
    def __init__(self, state=None, *, topic_bytes=None, service=None, **limits):
        self._settings = WorkerSettings(ServiceSettings(**(service or {})), Limits(**limits))
        largest = topic_bytes or self._settings.limits.max_message_bytes + RECORD_OVERHEAD
        self._layout = layout_of(largest)
        self.state = dict(state or {})
        self.outputs = defaultdict(list)
        self.letters = []
        self.state_written = 0
        self.restore()

    def restore(self):
        """Forget all that is in memory."""
        state = PartitionState(0, self.state)
        checkpoint, self.host = state.checkpoint(0), Host(self._settings, self._layout, Placement(1))
        for name, records in state.streams.items():
            self.host.load(0, name, records)
        self.host.start_at(0, checkpoint.offset if checkpoint else 0)

    def commit(self, *records):
        """Handle the records in one transaction, and return it."""
        inputs = []
        for offset, (key, value, content_type) in enumerate(records, self.host.offsets[0]):
            header = content_type and content_type.encode()
            inputs.append(Input(0, offset, key, value, header, 1_700_000_000.123))
        handle(self.host, inputs)
        pending, state = self.host.pending, self.host.seal()
        self.host.committed()
        for topic, _, key, value, headers in [*pending.outputs[0], *state]:
            if topic != TOPICS.state:
                self.outputs[topic.removeprefix("t."), key].append(value)
                self.letters += [dict(headers) | {"key": key, "value": value}] if headers else []
                continue
            self.state_written += len(key) + len(value or b"")
            if value is None:
                self.state.pop(key, None)
            else:
                self.state[key] = value
        return pending
