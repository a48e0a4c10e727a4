"""The records of the dead-letter topic: a message that was refused, or labels that found no row."""

from driftknn.core.errors import Reason, Rejected
from driftknn.core.events import Unused
from driftknn.kafka.connection import RECORD_OVERHEAD
from driftknn.kafka.topics import TopicLayout
from driftknn.service.pending import Pending
from driftknn.service.records import MAX_HEADER_BYTES, Headers, InputRecord, OutputRecord
from driftknn.wire.publishing import encode_labels

_SENDABLE_BYTES = 900_000
"""Labels are split so that a producer with Kafka's default size limit can send them again."""


def add_refused(pending: Pending, layout: TopicLayout, record: InputRecord, rejection: Rejected) -> None:
    _add(pending, layout, record, rejection.reason, str(rejection))


def add_unused(pending: Pending, layout: TopicLayout, cause: InputRecord, name: str, unused: Unused) -> None:
    """The origin is that of `cause`: the message that had the labels, or at which their wait ended."""
    key = name.encode()
    for value in encode_labels(name, unused.labels, min(_room(layout) - len(key), _SENDABLE_BYTES)):
        _add(
            pending,
            layout,
            cause._replace(key=key, value=value, content_type=None),
            unused.reason,
            unused.detail,
        )


def _room(layout: TopicLayout) -> int:
    return layout.max_bytes[layout.topics.dead_letter] - RECORD_OVERHEAD * 3 // 4


def _add(pending: Pending, layout: TopicLayout, record: InputRecord, reason: Reason, detail: str) -> None:
    topic, detail = layout.topics.dead_letter, detail[:MAX_HEADER_BYTES]
    origin = "{}/{}/{}".format(layout.topics.input, *record.sent_to)
    headers: Headers = [
        ("reason", reason.value),
        ("detail", detail.encode(errors="backslashreplace")),
        ("origin", origin),
        *record.kept_headers(),
    ]
    key, value = record.key, record.value
    if len(key or b"") + len(value or b"") > _room(layout):
        key, value = key if len(key or b"") <= RECORD_OVERHEAD // 4 else None, None
        headers.append(("omitted", "too large"))
    partition = layout.output_partition(topic, key, record.partition)
    pending.add_output(record.partition, OutputRecord(topic, partition, key, value, headers))
    pending.stats.count("dead_letters", 1, reason.value)
    pending.stats.dead_letters.append((reason, origin, detail))
