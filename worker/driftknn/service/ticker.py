"""Moves the clocks of idle streams, by writing `tick` messages to the input.

A tick goes to the end of its stream's partition, so every label that was sent before it is used first.
It names the stream's latest message, and the stream ignores it if another has come since. So it needs no
proof that the worker is caught up, and does no harm if it is written twice.
"""

import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from driftknn.core.clock import IDLE_SECONDS
from driftknn.core.stream import Stream
from driftknn.wire.encoding import Encoded, encode_message

Place = tuple[int, str]

_CHECK_SECONDS = 0.05


class _Wait(NamedTuple):
    stream: Stream
    messages: int
    began: float
    """By the wall clock, when the stream became idle."""
    due: float


class Ticker:
    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock, self._next_check = clock, math.inf
        self._waits: dict[Place, _Wait] = {}

    def watch(self, place: Place, stream: Stream) -> None:
        """Call this for a stream that was restored, or that has changed and is about to be saved."""
        clock, now = stream.clock, self._clock()
        deadline = stream.next_deadline()
        if clock.idle_at is None and (deadline is not None or stream.learner.waiting.rows):
            clock.idle_at = now - (clock.now - clock.idle_since)
        if deadline is None or clock.idle_at is None:
            self.forget(place)
            return
        due = max(clock.idle_at + deadline - clock.idle_since, now + IDLE_SECONDS)
        self._waits[place] = _Wait(
            stream, clock.messages, clock.idle_at, now if deadline <= clock.now else due
        )
        self._next_check = min(self._next_check, self._waits[place].due)

    def forget(self, place: Place) -> None:
        self._waits.pop(place, None)

    def due_ticks(self) -> Iterator[tuple[int, Encoded]]:
        """Each with its partition. A stream gets no other until `watch` is called for it again."""
        if (now := self._clock()) < self._next_check:
            return
        for (partition, name), wait in self._waits.items():
            if wait.due <= now and wait.messages == wait.stream.clock.messages:
                self._waits[partition, name] = wait._replace(due=math.inf)
                idle = {"since": wait.stream.clock.idle_since, "seconds": max(now - wait.began, 0.0)}
                yield partition, encode_message("tick", name, messages=wait.messages, **idle)
        soonest = min((wait.due for wait in self._waits.values()), default=math.inf)
        self._next_check = max(soonest, now + _CHECK_SECONDS)
