"""The records of the dead-letter topic: a message that was refused, or labels that found no row."""

from driftknn.core.errors import Reason, Rejected
from driftknn.core.events import Unused
from driftknn.core.settings import LONGEST_NAME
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
    origin, detail = "{}/{}/{}".format(layout.topics.input, *record.sent_to), detail[:MAX_HEADER_BYTES]
    refused = OutputRecord(
        layout.topics.input, record.partition, record.key, record.value, record.kept_headers()
    )
    pending.add_output(record.partition, dead_letter(layout, refused, origin, reason, detail))
    # A key that is not its message's stream may be anything, such as a customer's id.
    name = None if reason == Reason.KEY else (record.key or b"")[: 4 * LONGEST_NAME].decode(errors="replace")
    pending.stats.dead_letters.append((name and name[:LONGEST_NAME], reason, origin, detail))


def dead_letter(
    layout: TopicLayout, refused: OutputRecord, origin: str, reason: Reason, detail: str
) -> OutputRecord:
    """It has the refused record's key, value and headers, unless those are too large for the topic."""
    topic, key, value = layout.topics.dead_letter, refused.key, refused.value
    headers: Headers = [
        ("reason", reason.value),
        ("detail", detail[:MAX_HEADER_BYTES].encode(errors="backslashreplace")),
        ("origin", origin),
        *(refused.headers or ()),
    ]
    if len(key or b"") + len(value or b"") > _room(layout):
        key, value = key if len(key or b"") <= RECORD_OVERHEAD // 4 else None, None
        headers.append(("omitted", "too large"))
    return OutputRecord(topic, layout.output_partition(topic, key, refused.partition), key, value, headers)
