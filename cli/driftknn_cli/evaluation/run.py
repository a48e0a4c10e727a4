"""One pass over a source, which feeds a stream for each configuration."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from driftknn.core.errors import InputError
from driftknn.core.events import NewLabels, Predicted, Scored
from driftknn.core.settings import IN_PROCESS, ModelSettings
from driftknn.core.stream import Stream
from driftknn.core.types import Name
from driftknn.core.warmup import rehearse
from driftknn_producers.offline import Labelled, batches_of, events_of, new_stream, whole_stream
from driftknn_producers.options import SourceOptions
from driftknn_producers.sources import Source


@dataclass(frozen=True)
class Outcome:
    """The result of evaluating one configuration."""

    settings: ModelSettings
    model: dict[str, Any]
    """The `model` field of a prediction: the settings, and with `--auto` the final leading candidates."""
    rows: int
    correct: int
    quality: dict[str, Any]
    seconds: float
    """The time spent in the engine, which excludes reading the source and compiling."""

    @property
    def accuracy(self) -> float:
        return self.correct / self.rows

    @property
    def rows_per_second(self) -> float:
        return self.rows / self.seconds

    def describe(self) -> dict[str, object]:
        return self.model | {
            "rows": self.rows,
            "correct": self.correct,
            "accuracy": self.accuracy,
            "rows_per_second": round(self.rows_per_second, 1),
            "quality": self.quality,
        }


class Watcher:
    """Hooks that `run` calls. Batches are numbered from 0, and configurations by their index in the grid."""

    def read(self, number: int, batch: Labelled) -> None:
        pass

    def predicted(
        self, configuration: int, number: int, result: Predicted, labels: Sequence[Name | None]
    ) -> None:
        """`labels` are the batch's true labels, which the stream has not received yet."""

    def scored(self, configuration: int, number: int, result: Scored) -> None:
        pass


class ProgressWatcher(Watcher):
    """Calls `advance` with the number of rows in each batch that is read."""

    def __init__(self, advance: Callable[[int], None]) -> None:
        self._advance = advance

    def read(self, number: int, batch: Labelled) -> None:
        self._advance(len(batch.labels))


def check_length(source: Source, options: SourceOptions) -> None:
    """Refuse a source of only one batch: the first batch is only learned from, so nothing would be scored."""
    if source.rows <= options.batch_size:
        limited = ", or raise --limit" * (source.rows == options.limit)
        advice = f"Try --batch-size {max(source.rows // 10, 1)}{limited}." if source.rows > 1 else ""
        raise InputError(
            f"nothing to score: the first batch is only learned from, and with --batch-size "
            f"{options.batch_size} it holds all {source.rows:,} rows. {advice}".strip()
        )


def run(
    source: Source, grid: Sequence[ModelSettings], delay: int, max_classes: int, watchers: Sequence[Watcher]
) -> list[Outcome]:
    """The outcome of each configuration, in the grid's order."""
    # Waiting rows need no memory limit here: every batch's labels come within `delay` batches.
    limits = IN_PROCESS.model_copy(update={"max_waiting_bytes": 1 << 62, "max_classes": max_classes})
    scalers = {settings.scaler for settings in grid if settings.leaks_future}
    full = {scaler: whole_stream(batches_of(source), scaler) for scaler in scalers}
    streams = [new_stream(each, full[each.scaler] if each.leaks_future else None, limits) for each in grid]
    rehearse(grid)
    labels: dict[object, Sequence[Name | None]] = {}

    def batches() -> Iterator[Labelled]:
        for number, batch in enumerate(batches_of(source)):
            labels[number] = batch.labels
            for watcher in watchers:
                watcher.read(number, batch)
            yield batch

    seconds, scores = [0.0] * len(grid), dict[int, Scored]()
    for event in events_of(batches(), delay):
        for index, stream in enumerate(streams):
            began = time.perf_counter()
            results = stream.handle(event)
            seconds[index] += time.perf_counter() - began
            for result in results:
                if isinstance(result, Scored):
                    scores[index] = result
                    for watcher in watchers:
                        watcher.scored(index, int(result.batch or 0), result)
                elif isinstance(result, Predicted):
                    for watcher in watchers:
                        watcher.predicted(index, int(result.batch), result, labels[result.batch])
        if isinstance(event, NewLabels):
            del labels[event.batch]
    if not scores:
        raise InputError(
            "nothing to score: the labels all lie in one batch, which is only learned from. "
            "Check --target, or try a smaller --batch-size."
        )
    return [_outcome(stream, scores[index], seconds[index]) for index, stream in enumerate(streams)]


def _outcome(stream: Stream, last: Scored, seconds: float) -> Outcome:
    settings, quality = stream.config.settings, last.quality.describe()
    return Outcome(
        settings, stream.config.predictor.describe(), last.total_rows, last.total_correct, quality, seconds
    )
