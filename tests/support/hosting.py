"""A worker's streams on one partition, with a dict for a compacted topic."""

from collections import defaultdict
from dataclasses import astuple

from driftknn.core.settings import Limits
from driftknn.service.conveyor import Conveyor
from driftknn.service.host import Host, Input, Layout
from driftknn.service.settings import ServiceSettings, WorkerSettings
from driftknn.wire.connection import RECORD_OVERHEAD, Topics
from driftknn.wire.state.changelog import sort_records

TOPICS = Topics.under("t")


class Bench:
    def __init__(self, state=None, *, topic_bytes=None, service=None, **limits):
        self._settings = WorkerSettings(ServiceSettings(**(service or {})), Limits(**limits))
        largest = topic_bytes or self._settings.limits.max_message_bytes + RECORD_OVERHEAD
        self._layout = Layout(TOPICS, 1, dict.fromkeys(astuple(TOPICS), largest))
        self.state = dict(state or {})
        self.outputs = defaultdict(list)
        self.letters = []
        self.state_written = 0
        self.restore()

    def restore(self):
        """Forget all that is in memory."""
        checkpoint, streams = sort_records(self.state)
        self.host = Host(self._settings, self._layout)
        self.host.adopt(0, checkpoint.offset if checkpoint else 0, streams)

    def commit(self, *records):
        """Handle the records in one transaction, and return it."""
        conveyor = Conveyor(self.host, {})
        for offset, (key, value, content_type) in enumerate(records, self.host.offsets[0]):
            header = content_type and content_type.encode()
            conveyor.records.append(Input(0, offset, key, value, header, 1_700_000_000.123))
        while conveyor.loaded:
            conveyor.turn()
        pending = self.host.seal()
        for topic, key, value, _, headers in pending.outputs:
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
