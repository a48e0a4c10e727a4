"""Kafka records as the worker holds them, and the headers that it reads and writes."""

import re
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import NamedTuple

from confluent_kafka import Message

Headers = list[tuple[str, str | bytes | None]]

MAX_HEADER_BYTES = 1000
_FORWARDED = "driftknn-forwarded"
_FORWARDED_VALUE = re.compile(rb"to (\d{1,9}) from (\d{1,9})/(\d{1,19}) at (-?\d{1,19}) for ([!-~]{0,40})")


class Origin(NamedTuple):
    """Where a producer put a message that a worker has since forwarded."""

    partition: int
    offset: int
    state: str
    """`Placement.began_in` of the worker that forwarded it."""


class InputRecord(NamedTuple):
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    content_type: bytes | None = None
    time: float = 0.0
    """When its producer sent it, in seconds since the epoch."""
    forwarded_from: Origin | None = None

    @property
    def sent_to(self) -> tuple[int, int]:
        """The partition and the offset at which its producer put it."""
        origin = self.forwarded_from or self
        return origin.partition, origin.offset

    @classmethod
    def from_message(cls, message: Message) -> "InputRecord":
        partition, content_type, origin = message.partition() or 0, None, None
        milliseconds = message.timestamp()[1]
        for name, value in headers_of(message):
            if not isinstance(value, bytes):
                continue
            if name.lower() == "content-type":
                content_type = content_type or value
            # If the header names another partition, a tool has copied the record, so the header is ignored.
            elif name == _FORWARDED and (match := _FORWARDED_VALUE.fullmatch(value)):  # noqa: SIM102
                if int(match[1]) == partition:
                    origin = Origin(int(match[2]), int(match[3]), match[5].decode())
                    milliseconds = int(match[4])
        offset, seconds = message.offset() or 0, milliseconds / 1000
        return cls(partition, offset, message.key(), message.value(), content_type, seconds, origin)

    def kept_headers(self) -> Headers:
        """The headers that a copy of this record needs in order to be decoded in the same way."""
        usable = self.content_type and len(self.content_type) < MAX_HEADER_BYTES
        return [("content-type", self.content_type)] if usable else []

    def forwarding_headers(self, target: int, state: str) -> Headers:
        """The original time goes in a header: Kafka may refuse an old timestamp, or expire it early."""
        partition, offset = self.sent_to
        origin = f"to {target} from {partition}/{offset} at {round(self.time * 1000)} for {state}"
        return [*self.kept_headers(), (_FORWARDED, origin)]


class OutputRecord(NamedTuple):
    topic: str
    partition: int
    key: bytes | None
    value: bytes | None
    headers: Headers | None = None


class OutputRun(NamedTuple):
    """Many records for one topic, with no headers. An object for each would cost as much as producing it."""

    topic: str
    partitions: Sequence[int]
    keys: Sequence[bytes | None]
    values: Sequence[bytes]

    def records(self) -> Iterator[OutputRecord]:
        return map(OutputRecord, repeat(self.topic), self.partitions, self.keys, self.values)


Output = OutputRecord | OutputRun


def headers_of(message: Message) -> Headers:
    try:
        headers = message.headers()
    except (UnicodeDecodeError, SystemError):  # a header's name is not UTF-8
        return []
    return headers if isinstance(headers, list) else []
