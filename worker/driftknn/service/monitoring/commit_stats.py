"""Figures on the work since the last commit. They reach the metrics only if that work is committed."""

from collections import defaultdict
from dataclasses import dataclass, field

from driftknn.core.errors import Reason
from driftknn.core.events import Predicted, Result, Scored
from driftknn.core.quality.drift import Drift
from driftknn.core.stream import Stream


@dataclass(slots=True)
class StreamStats:
    stream: Stream
    counts: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))
    drifts: list[Drift] = field(default_factory=list)
    """One for every batch predicted, since a jump may show in a single batch."""
    expected_accuracy: float | None = None
    scored: Scored | None = None

    def add(self, results: list[Result]) -> None:
        """Also takes over what the stream has counted."""
        for result in results:
            if isinstance(result, Predicted):
                self.drifts.append(result.drift)
                self.expected_accuracy = result.expected_accuracy
                self.counts["rows_predicted"] += len(result.predictions)
            elif isinstance(result, Scored) and result.previous_labels is None:
                self.scored = result
                self.counts["rows_scored"] += result.rows
                self.counts["rows_correct"] += result.correct
        for name, count in self.stream.counts.items():
            self.counts[name] += count
        self.stream.counts.clear()


@dataclass(slots=True)
class CommitStats:
    streams: dict[str, StreamStats] = field(default_factory=dict)
    counts: defaultdict[tuple[str, ...], int] = field(default_factory=lambda: defaultdict(int))
    """By a counter's name in `SERVICE_METRICS`, followed by its label values."""
    dead_letters: list[tuple[str | None, Reason, str, str]] = field(default_factory=list)
    """The stream, reason, origin and detail of each dead letter."""
    timestamps: list[float] = field(default_factory=list)
    durations: list[float] = field(default_factory=list)
    """The seconds that each input message took to process."""
    replaced: set[str] = field(default_factory=set)
    """The topics that were found to have been deleted and made again."""

    def count(self, name: str, amount: int = 1, *labels: str) -> None:
        self.counts[name, *labels] += amount

    def of(self, name: str, stream: Stream) -> StreamStats:
        return self.streams.get(name) or self.streams.setdefault(name, StreamStats(stream))
