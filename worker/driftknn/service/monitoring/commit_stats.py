"""What happened since the last commit. It reaches the metrics only if that commit succeeds."""

from collections import defaultdict
from dataclasses import dataclass, field

from driftknn.core.errors import Reason
from driftknn.core.events import Predicted, Result, Scored
from driftknn.core.quality.drift import Drift
from driftknn.core.stream import Stream


@dataclass(slots=True)
class Activity:
    stream: Stream
    counts: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))
    drifts: list[Drift] = field(default_factory=list)
    """Of every batch predicted, since a jump may last for one batch alone."""
    scored: Scored | None = None

    def add(self, result: Result) -> None:
        if isinstance(result, Predicted):
            self.drifts.append(result.drift)
            self.counts["rows_predicted"] += len(result.predictions)
        elif isinstance(result, Scored):
            self.scored = result
            self.counts["rows_scored"] += result.rows
            self.counts["rows_correct"] += result.correct
        else:
            self.counts[result.what] += result.count


@dataclass(slots=True)
class Tally:
    streams: dict[str, Activity] = field(default_factory=dict)
    refusals: list[tuple[Reason, str, str]] = field(default_factory=list)
    """The reason, origin and detail of each dead letter."""
    sent_at: list[float] = field(default_factory=list)
    """Each input message's timestamp."""
    took: list[float] = field(default_factory=list)
    """The seconds that each took to handle."""
    read: int = 0
    written: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))
    """Bytes by topic."""
    forwarded: int = 0
    replaced: set[str] = field(default_factory=set)
    """The topics that were found to have been deleted and made again."""

    def of(self, name: str, stream: Stream) -> Activity:
        if (activity := self.streams.get(name)) is None:
            activity = self.streams[name] = Activity(stream)
        return activity
