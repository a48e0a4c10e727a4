"""A record of the dead-letter topic, as its readers see it."""

import re
from contextlib import suppress
from typing import NamedTuple

import orjson
from confluent_kafka import Message

from driftknn.core.errors import Reason, Rejected
from driftknn.core.settings import Limits

_ORIGIN = re.compile(r"(.+)/(\d{1,9})/(\d{1,19})", re.A)
_ANY_SIZE = Limits(max_rows=1 << 31, max_columns=1 << 31)


def _text(value: str | bytes | None) -> str | None:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


class DeadLetter(NamedTuple):
    partition: int
    offset: int
    time: float
    """When it was refused, in seconds since the epoch."""
    key: bytes | None
    value: bytes | None
    headers: dict[str, str | None]

    @classmethod
    def from_message(cls, message: Message) -> "DeadLetter":
        try:
            headers = {name: _text(value) for name, value in dict(message.headers() or ()).items()}
        except (UnicodeDecodeError, SystemError):  # a header's name is not UTF-8, so no worker wrote it
            headers = {}
        place = message.partition() or 0, message.offset() or 0
        return cls(*place, message.timestamp()[1] / 1000, message.key(), message.value(), headers)

    @property
    def stream(self) -> str | None:
        """The stream that it is for.

        A source's dead letter keeps the event's own key, and names its stream in a header. A message that was
        refused for its key names its stream in its value.
        """
        if self.reason == Reason.KEY and self.value and not self.is_from_source:
            from driftknn.wire.messages import parse  # slow to import, and seldom needed

            with suppress(Rejected, orjson.JSONDecodeError):
                return parse(self.value, _ANY_SIZE).stream
        return self.headers.get("source") or _text(self.key)

    @property
    def is_from_source(self) -> bool:
        """Whether it is a record of a source's own topic, and not a message from the input."""
        return bool(self.headers.get("source"))

    @property
    def is_omitted(self) -> bool:
        """Whether its value was left out, for being too large."""
        return "omitted" in self.headers

    @property
    def reason(self) -> str | None:
        return self.headers.get("reason")

    @property
    def detail(self) -> str | None:
        return self.headers.get("detail")

    @property
    def content_type(self) -> str | None:
        return self.headers.get("content-type")

    @property
    def origin_place(self) -> tuple[str, int, int]:
        """The topic, partition and offset of the record that was refused."""
        match = _ORIGIN.fullmatch(self.headers.get("origin") or "")
        return (match[1], int(match[2]), int(match[3])) if match else ("", -1, -1)

    def as_record(self) -> dict[str, object]:
        """What `Client.dead_letters` gives."""
        return {
            "type": "dead-letter",
            "stream": self.stream,
            "time": self.time,
            "reason": self.reason,
            "detail": self.detail,
            "origin": self.headers.get("origin"),
            "content_type": self.content_type,
            "omitted": self.is_omitted,
            "key": self.key,
            "value": self.value,
        }
