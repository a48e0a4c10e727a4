"""A stream's clock, which only its messages move, so that work done again gives the same result."""

from dataclasses import dataclass

from driftknn.core.types import State

_DAY = 86_400.0
_SKEW = 60.0
"""How far a message's own time may be ahead of its Kafka timestamp, and not count as the future."""
_NEVER_BELIEVED = 365 * _DAY
_SOURCE_GONE = 3600.0
"""A batch from elsewhere takes the clock over from a source that has sent nothing for this long."""


@dataclass(slots=True)
class Clock:
    """It follows the latest of the messages' times. A large jump counts once a second message agrees.

    Until then the doubted message keeps its own time. If it was wrong, the caller must take that back: no
    row and no label may keep a time later than the one that `observe` or `tick` returns.

    On a stream that has a source, only the source's watermarks move it, since labels may still be unread.
    """

    now: float = 0.0
    messages: int = 0
    """The batches and the messages of labels so far."""
    idle_since: float = 0.0
    """`now` after the latest of them."""
    doubted: float | None = None
    """The time of the latest message, if that was a large jump."""
    jumps: int = 0
    """How many large jumps have been believed."""
    refuted_from: int | None = None
    """The `seq` of the first row whose time was taken back since the last of those."""
    follows_own_times: bool = False
    """Whether the latest batch had a `time`. If so, labels that have none do not move the clock."""
    idle_at: float | None = None
    """By the wall clock, when the stream became idle. Only the writing of ticks depends on this."""
    is_ahead: bool = False
    """Whether `now` rests on times later than their own Kafka timestamps. A sound time then sets it back."""
    second_time: float = 0.0
    """The first message's time is believed at once, and checked against those of the next two."""
    source_sent: float | None = None
    """The Kafka timestamp of the source's latest message, while the clock follows a source."""
    source_stamp: float = 0.0
    """The time of its rows or labels."""

    @property
    def stamp(self) -> float:
        """The time of the rows and labels of the latest message."""
        if self.source_sent is not None:
            return max(self.now, self.source_stamp)
        return self.now if self.doubted is None else self.doubted

    def follow_source(self, sent: float, stamp: float = 0.0, watermark: float = 0.0) -> float | None:
        """Take in a message of the stream's source."""
        latest, self.doubted = None if self.doubted is None else self.now, None
        self.messages, self.idle_at = self.messages + 1, None
        self.source_sent, self.source_stamp, self.is_ahead = sent, stamp, False
        self.idle_since = self.now = max(self.now, watermark)
        return latest

    def leave_source_if_gone(self, sent: float) -> None:
        if self.source_sent is not None and sent - self.source_sent > _SOURCE_GONE:
            self.source_sent = None

    def observe(self, time: float | None, sent: float, timeout: float) -> float | None:
        """Take in a message with this time of its own, if any, and this Kafka timestamp."""
        if self.source_sent is not None:
            return self.follow_source(self.source_sent)
        time = sent if time is None else time
        ahead, far = time - sent if sent > 0 else 0.0, max(_DAY, 2 * timeout)
        largest_step = _SKEW if ahead > _SKEW else far
        doubted, self.doubted = self.doubted, None
        take_back = doubted is not None
        self.messages, self.idle_at = self.messages + 1, None
        if self.messages == 1:
            self.now = sent if ahead > _SKEW else time
        elif self.messages == 2:
            self.second_time = time
        elif self.messages == 3 and max(self.second_time, time) < self.now - far:
            self.now, take_back = max(self.second_time, time), True  # the first message was the wrong one
        if ahead > _NEVER_BELIEVED:
            time = self.now
        elif self.is_ahead and ahead <= _SKEW and time < self.now:
            self.now, self.is_ahead, take_back = time, False, True
        is_retry = time == doubted and ahead > _SKEW
        if doubted is not None and time - self.now > largest_step and not is_retry:
            self.now, self.is_ahead = min(doubted, time), ahead > _SKEW
            self.jumps += 1
        if time - self.now > largest_step:
            self.doubted = time
        elif time > self.now:
            self.now, self.is_ahead = time, ahead > _SKEW
        self.idle_since = self.now
        return self.now if take_back else None

    def tick(self, idle_seconds: float, timeout: float) -> float | None:
        """Move on to so many seconds after the latest message."""
        if self.source_sent is None:
            self.now = max(self.now, self.idle_since + idle_seconds)
        if self.doubted is None or self.now < self.idle_since + timeout:
            return None
        self.doubted = None  # its rows have waited long enough, whether its time was right or wrong
        return self.idle_since

    def save(self) -> State:
        """Its fields, so `Clock(**saved)` restores it."""
        return {name: getattr(self, name) for name in self.__slots__}
