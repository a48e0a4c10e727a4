"""A worker's pipeline and store without Kafka: one partition, and a dict in place of the state topic."""

from collections import Counter, defaultdict

from driftknn.core.settings import Limits
from driftknn.kafka.admin import TopicInfo
from driftknn.kafka.connection import RECORD_OVERHEAD, Topics
from driftknn.kafka.topics import TopicLayout
from driftknn.service.faults import FaultTracker
from driftknn.service.pipeline import process
from driftknn.service.records import InputRecord, OutputRun
from driftknn.service.settings import ServiceSettings, WorkerSettings
from driftknn.service.stream_store import StreamStore
from driftknn.service.ticker import Ticker
from driftknn.wire.state.partition import PartitionState, Placement

TOPICS = Topics.under("t")
SENT = 1_700_000_000.123


def layout_of(largest, partitions=1, outputs=()):
    found = dict.fromkeys([*TOPICS, *outputs], TopicInfo("id", partitions))
    return TopicLayout(TOPICS, found, dict.fromkeys(TOPICS, largest))


def handle(store, records):
    while records:
        records = records[process(store, records, FaultTracker()) :]


def records_of(outputs):
    return [one for each in outputs for one in (each.records() if isinstance(each, OutputRun) else [each])]


class OfflineWorker:
    def __init__(self, state=None, *, topic_bytes=None, service=None, sources=None, **limits):
        self._settings = WorkerSettings(
            ServiceSettings(**(service or {})), Limits(**limits), sources=sources or {}
        )
        largest = topic_bytes or self._settings.limits.max_message_bytes + RECORD_OVERHEAD
        self._layout = layout_of(largest, outputs=[each.output for each in self._settings.sources.values()])
        self.state = dict(state or {})
        self.outputs = defaultdict(list)
        self.dead_letters = []
        self.state_written = 0
        self.published, self.counts = [], Counter()
        """Every output's kind and value in order, and what all the streams have counted."""
        self._wall_clock = 0.0
        self.restore()

    def restore(self):
        """Drop the streams in memory, and restore them from `state`."""
        state = PartitionState(0, self.state)
        checkpoint, self.store = state.checkpoint(0), StreamStore(self._settings, self._layout, Placement(1))
        self.store.ticker = Ticker(lambda: self._wall_clock)
        for name, records in state.streams.items():
            self.store.load(0, name, records)
        self.store.start_at(0, checkpoint.offset if checkpoint else 0)

    def idle(self, seconds):
        """Let time pass with no input but the worker's own ticks. Returns those."""
        ticks, end = [], self._wall_clock + seconds
        while self._wall_clock < end:
            self._wall_clock = min(self._wall_clock + max(seconds / 1000, 0.25), end)
            if due := [tick for _, tick in self.store.ticker.due_ticks()]:
                self.commit(*due)
                ticks += due
        return ticks

    def commit(self, *records, sent=SENT):
        """Handle records with this Kafka timestamp in one transaction, and return its pending work."""
        inputs = []
        for offset, (key, value, content_type) in enumerate(records, self.store.offsets[0]):
            header = content_type and content_type.encode()
            inputs.append(InputRecord(0, offset, key, value, header, sent))
        handle(self.store, inputs)
        pending, state = self.store.pending, self.store.state_records()
        for stats in self.store.committed().streams.values():
            self.counts.update(stats.counts)
        for topic, _, key, value, headers in records_of([*pending.outputs[0], *state]):
            if topic != TOPICS.state:
                self.outputs[topic.removeprefix("t."), key].append(value)
                self.published.append((topic.removeprefix("t."), value))
                self.dead_letters += [dict(headers) | {"key": key, "value": value}] if headers else []
                continue
            self.state_written += len(key) + len(value or b"")
            if value is None:
                self.state.pop(key, None)
            else:
                self.state[key] = value
        return pending
