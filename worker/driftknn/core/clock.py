"""A stream's clock, which only its messages move, so that a backlog gives the same result as live traffic."""

from dataclasses import dataclass, fields
from typing import NamedTuple

from driftknn.core.events import NewBatch, NewLabels, Watermark

IDLE_SECONDS = 1.0
"""A stream that has had no message for this long may get a tick."""
_DAY = 86_400.0
_SKEW = 60.0
"""How far one machine's clock may be ahead of another's, and its times not count as the future."""
_NEVER_BELIEVED = 365 * _DAY
_SOURCE_GONE = 3600.0
"""A batch from elsewhere takes the clock over from a source that has sent nothing for this long."""


class Arrival(NamedTuple):
    """When a message was sent, by its Kafka timestamp, and when it was read, by the reader's own clock."""

    timestamp: float
    read_at: float

    @property
    def sent(self) -> float:
        """The timestamp, unless that is in the future. 0 or less if the message has none."""
        return self.read_at if self.timestamp - self.read_at > _SKEW else self.timestamp


class Step(NamedTuple):
    """What a move of the clock means for the times that rows and held labels already have."""

    take_back_to: float | None = None
    """Any later time was wrong, and must be lowered to this."""
    has_jumped: bool = False
    """Whether a large jump has just been believed."""


PLAIN_STEP = Step()


@dataclass(slots=True)
class Clock:
    """It follows the latest of the messages' times. A large jump counts once a second message agrees.

    Until then the doubted message keeps its own time, which a later `Step` may take back.

    On a stream that has a source, only the source's watermarks move it, since labels may still be unread.
    """

    now: float = 0.0
    messages: int = 0
    """The batches and the messages of labels so far."""
    idle_since: float = 0.0
    """`now` after the latest of them."""
    doubted: float | None = None
    """The time of the latest message, if that was a large jump."""
    follows_own_times: bool = False
    """Whether the latest batch had a `time`. If so, labels that have none do not move the clock."""
    idle_at: float | None = None
    """By the wall clock, when the stream became idle. It times ticks, and the age that `streams` shows."""
    is_ahead: bool = False
    """Whether `now` rests on messages from the future. A sound one then sets it back."""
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

    def observe(self, event: NewBatch | NewLabels | Watermark, arrival: Arrival, timeout: float) -> Step:
        """Take in a message. `timeout` is the stream's label_timeout, or 0."""
        self.messages, self.idle_at = self.messages + 1, None
        doubted, self.doubted = self.doubted, None
        if isinstance(event, Watermark):
            step = self._follow_source(arrival.sent, doubted, watermark=event.time)
        elif event.from_source:
            step = self._follow_source(arrival.sent, doubted, stamp=event.time or 0.0)
        elif self.source_sent is not None and not self._takes_over(event, arrival.sent - self.source_sent):
            step = self._follow_source(self.source_sent, doubted)
        else:
            self.source_sent = None
            time, is_ahead = self._time_of(event, arrival)
            if self.messages == 1:
                self.now, self.is_ahead = arrival.sent if is_ahead else time, is_ahead and event.time is None
            step = self._follow_message(time, is_ahead, doubted, far=max(_DAY, 2 * timeout))
        self.idle_since = self.now
        return step

    def tick(self, idle_seconds: float, timeout: float) -> Step:
        """Move on to so many seconds after the latest message."""
        if self.source_sent is None:
            self.now = max(self.now, self.idle_since + idle_seconds)
        if self.doubted is None or self.now < self.idle_since + timeout:
            return PLAIN_STEP
        self.doubted = None  # its rows have waited long enough, whether its time was right or wrong
        return Step(take_back_to=self.idle_since)

    def become(self, other: "Clock") -> None:
        for each in fields(self):
            setattr(self, each.name, getattr(other, each.name))

    def _follow_source(
        self, sent: float, doubted: float | None, stamp: float = 0.0, watermark: float = 0.0
    ) -> Step:
        step = PLAIN_STEP if doubted is None else Step(take_back_to=self.now)
        self.source_sent, self.source_stamp, self.is_ahead = sent, stamp, False
        self.now = max(self.now, watermark)
        return step

    @staticmethod
    def _takes_over(event: NewBatch | NewLabels, source_silent_for: float) -> bool:
        return isinstance(event, NewBatch) and source_silent_for > _SOURCE_GONE

    def _time_of(self, event: NewBatch | NewLabels, arrival: Arrival) -> tuple[float, bool]:
        """The time that a message stands for, and whether the message claims to be from the future."""
        time, sent = event.time, arrival.sent
        if isinstance(event, NewBatch):
            self.follows_own_times = time is not None
        elif time is None and self.follows_own_times:
            time = self.now  # its timestamp may be years after the rows' times, as when history is loaded
        if time is None:
            return sent, arrival.timestamp > sent
        ahead = time - sent if sent > 0 else 0.0
        return self.now if ahead > _NEVER_BELIEVED else time, ahead > _SKEW

    def _follow_message(self, time: float, is_ahead: bool, doubted: float | None, far: float) -> Step:
        """A step of over `far` seconds is a large jump. For a message from the future, any real step is."""
        went_back = self._go_back_if_wrong(time, is_ahead, far)
        largest_step = _SKEW if is_ahead else far
        has_jumped = False
        is_retry = is_ahead and time == doubted  # the same message again is no second opinion
        if doubted is not None and time - self.now > largest_step and not is_retry:
            self.now, self.is_ahead, has_jumped = min(doubted, time), is_ahead, True
        if time - self.now > largest_step:
            self.doubted = time
        elif time > self.now:
            self.now, self.is_ahead = time, is_ahead
        return Step(self.now, has_jumped) if went_back or doubted is not None else PLAIN_STEP

    def _go_back_if_wrong(self, time: float, is_ahead: bool, far: float) -> bool:
        """The clock was wrong if it rests on messages from the future, or on a stray first message."""
        before = self.now
        if self.messages == 2:
            self.second_time = time
        elif self.messages == 3 and max(self.second_time, time) < self.now - far:
            self.now = max(self.second_time, time)
        if self.is_ahead and not is_ahead and time < self.now:
            self.now, self.is_ahead = time, False
        return self.now < before
