"""How far in time each of a source's partitions has been read.

A partition's progress is the metadata of its committed offset. So it is committed with the messages that it
describes, it passes to the partition's next owner, and every worker can read that of all partitions.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import orjson

from driftknn.core.types import Floats

FAR_SECONDS = 86_400
"""A time is far ahead of another if it is later by more than this."""
_UNCONFIRMED_SECONDS = 60
"""The furthest that one record moves its partition's time with no second record to confirm it."""


class Place(NamedTuple):
    topic: str
    partition: int


@dataclass(slots=True)
class Progress:
    """Times are seconds since the epoch, and 0 while they are unknown."""

    watermark: float = 0.0
    """Every record of the partition from before this time has been written to the input topic."""
    latest: float = 0.0
    """The partition's time at the last record written."""
    last: float = 0.0
    """That record's own time, which may be unconfirmed."""
    read_at: float = 0.0
    """The worker's clock when it wrote that record."""
    behind: bool = True
    """Whether the partition has a backlog."""
    imported: bool = False
    """Whether its records' own times are far behind their Kafka timestamps."""
    first_partitions: int = 0
    """How many partitions the topic had at the source's first start."""
    checksum: int = 0
    """Of the source's settings, which were tried on the topic before the partition was read with them."""

    def encode(self) -> str:
        return orjson.dumps(self).decode()

    @classmethod
    def decode(cls, metadata: str | None) -> "Progress":
        """An offset that an operator has set has no progress, and so starts without any."""
        try:
            saved = orjson.loads(metadata or "")
            return cls(**{name: saved[name] for name in cls.__slots__ if name in saved})
        except (orjson.JSONDecodeError, TypeError):
            return cls()


def partition_times(times: Floats, latest: float, last: float, now: float) -> Floats:
    """The partition's time at each of its next records. It was `latest` at a record whose time was `last`.

    A record's time counts only as far as the next record's reaches, so one from the far future moves nothing.
    The final record has no next one yet, so the one before it must confirm a long step.
    """
    known = np.flatnonzero(times > -np.inf)
    confirmed = np.full(len(times), latest)
    if len(known):
        own = times[known]
        before = own[-2] if len(own) > 1 else last or own[0]
        short_step = own[-1] <= before + _UNCONFIRMED_SECONDS
        confirmed[known] = np.minimum(own, np.append(own[1:], own[-1] if short_step else before))
    return np.maximum.accumulate(np.maximum(np.minimum(confirmed, now), latest))


def event_time(event_partitions: Iterable[Progress], now: float) -> float:
    """The time of the latest event, moved on by the wall clock since it was read. 0 before the first event.

    Labels have no part in it, so those that come long before their events are still held when these come.
    """
    partitions = list(event_partitions)
    confirmed_by_another = sorted((each.last, each.read_at) for each in partitions)[-2:-1]
    time, read_at = max([(0.0, 0.0), *confirmed_by_another, *((p.latest, p.read_at) for p in partitions)])
    return min(time + max(now - read_at, 0), now) if time else 0.0
