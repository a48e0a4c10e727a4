"""Moves the clocks of idle streams, by writing `tick` messages to the input.

A tick goes to the end of its stream's partition, so every label that was sent before it is used first.
It names the stream's latest message, and the stream ignores it if another has come since. So it needs no
proof that the worker is caught up, and does no harm if it is written twice.
"""

import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from driftknn.core.stream import Stream
from driftknn.wire.encoding import Encoded, encode_message

Place = tuple[int, str]

_IDLE_SECONDS = 1.0
"""A stream counts as idle after this long. It is also the least time between ticks, unless work is left."""
_SAVE_SECONDS = 600.0
"""A long wait gets a tick this often, since the time since the last one is lost in a restore."""
_CHECK_SECONDS = 0.05


class _Wait(NamedTuple):
    stream: Stream
    messages: int
    began: float
    """By the worker's clock, when the stream became idle."""
    due: float


class Ticker:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._next_check = clock, math.inf
        self._waits: dict[Place, _Wait] = {}

    def watch(self, place: Place, stream: Stream) -> None:
        """Call this for a stream that was restored, or that has changed."""
        before, clock, now = self._waits.pop(place, None), stream.clock, self._clock()
        if (deadline := stream.next_deadline()) is None:
            return
        is_still_idle = before and before.stream is stream and before.messages == clock.messages
        began = before.began if before and is_still_idle else now - (clock.now - clock.idle_since)
        if deadline <= clock.now:
            due = now
        else:
            due = min(max(began + deadline - clock.idle_since, now + _IDLE_SECONDS), now + _SAVE_SECONDS)
        self._waits[place] = _Wait(stream, clock.messages, began, due)
        self._next_check = min(self._next_check, due)

    def forget(self, place: Place) -> None:
        self._waits.pop(place, None)

    def due_ticks(self) -> Iterator[tuple[int, Encoded]]:
        """Each with its partition. A stream gets no other until `watch` is called for it again."""
        if (now := self._clock()) < self._next_check:
            return
        for (partition, name), wait in self._waits.items():
            if wait.due <= now and wait.messages == wait.stream.clock.messages:
                self._waits[partition, name] = wait._replace(due=math.inf)
                idle = {"since": wait.stream.clock.idle_since, "seconds": now - wait.began}
                yield partition, encode_message("tick", name, messages=wait.messages, **idle)
        soonest = min((wait.due for wait in self._waits.values()), default=math.inf)
        self._next_check = max(soonest, now + _CHECK_SECONDS)
