"""Turns a record that cannot be used into a record for the dead-letter topic."""

from driftknn.core.errors import Rejected
from driftknn.kafka.connection import RECORD_OVERHEAD
from driftknn.service.records import MAX_HEADER_BYTES, Headers, InputRecord, OutputRecord
from driftknn.service.stream_store import Pending
from driftknn.service.topic_layout import TopicLayout


def add_dead_letter(pending: Pending, layout: TopicLayout, record: InputRecord, rejection: Rejected) -> None:
    topic, detail = layout.topics.dead_letter, str(rejection)[:MAX_HEADER_BYTES]
    origin = "{}/{}/{}".format(layout.topics.input, *record.sent_to)
    headers: Headers = [
        ("reason", rejection.reason.value),
        ("detail", detail.encode(errors="backslashreplace")),
        ("origin", origin),
        *record.kept_headers(),
    ]
    key, value = record.key, record.value
    if len(key or b"") + len(value or b"") > layout.max_bytes[topic] - RECORD_OVERHEAD * 3 // 4:
        key, value = key if len(key or b"") <= RECORD_OVERHEAD // 4 else None, None
        headers.append(("omitted", "too large"))
    partition = layout.output_partition(topic, key, record.partition)
    pending.add_output(record.partition, OutputRecord(topic, partition, key, value, headers))
    pending.stats.count("dead_letters", 1, rejection.reason.value)
    pending.stats.dead_letters.append((rejection.reason, origin, detail))
