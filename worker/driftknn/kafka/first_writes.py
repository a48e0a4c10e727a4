"""A guard against KAFKA-15591, by which a producer's first record to a partition can be lost unnoticed.

A broker that knows nothing of a producer accepts any sequence number from it. If the first request fails,
as it does until a new partition has its leader, and the second succeeds, then the first looks like a
duplicate when it is sent again: it is reported as delivered, and never written. So a partition gets no second
record until its first is confirmed.
"""

import time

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
        if place not in self._last_written or now - self._last_written[place] > _FORGOTTEN_SECONDS:
            self._unconfirmed.add(place)
        self._last_written[place] = now
        return True

    def confirm(self) -> None:
        """Call this once the broker has acknowledged every record produced so far."""
        self._unconfirmed.clear()
