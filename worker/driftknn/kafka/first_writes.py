"""A guard against KAFKA-15591, by which a producer's first record to a partition can be lost unnoticed.

A broker that knows nothing of a producer accepts any sequence number from it. If the first request fails,
as it does until a new partition has its leader, and the second succeeds, then the first looks like a
duplicate when it is sent again: it is reported as delivered, and never written. So a partition gets no second
record until its first is confirmed.
"""

import math
import time
from collections.abc import Iterable

_FORGOTTEN_SECONDS = 600
"""A broker forgets an idle producer, by default after a day, and its next record is then a first one."""


class FirstWrites:
    """Tracks the partitions on which one producer's first record is still unconfirmed."""

    def __init__(self) -> None:
        self._unconfirmed: set[tuple[str, int]] = set()
        self._last_written: dict[tuple[str, int], float] = {}

    def may_produce(self, topic: str, partition: int) -> bool:
        """Whether a record may be produced now. If not, flush the producer, call `confirm` and ask again."""
        place, now = (topic, partition), time.monotonic()
        if place in self._unconfirmed:
            return False
        if self._is_new(place, now):
            self._unconfirmed.add(place)
        self._last_written[place] = now
        return True

    def are_past_first(self, topic: str, partitions: Iterable[int]) -> bool:
        """Whether any number of records may be produced to each of these now. If not, use `may_produce`."""
        places, now = [(topic, partition) for partition in partitions], time.monotonic()
        if any(place in self._unconfirmed or self._is_new(place, now) for place in places):
            return False
        self._last_written |= dict.fromkeys(places, now)
        return True

    def _is_new(self, place: tuple[str, int], now: float) -> bool:
        return now - self._last_written.get(place, -math.inf) > _FORGOTTEN_SECONDS

    def confirm(self) -> None:
        """Call this once the broker has acknowledged every record produced so far."""
        self._unconfirmed.clear()
