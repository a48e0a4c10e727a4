"""One pass over a source, which feeds a stream for each configuration."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from driftknn.core.errors import InputError
from driftknn.core.events import NewLabels, Predicted, Scored
from driftknn.core.jit import compile_timer
from driftknn.core.settings import IN_PROCESS, LABEL_OPTIONS, ModelSettings
from driftknn.core.stream import Stream
from driftknn.core.types import Name
from driftknn.core.warmup import rehearse
from driftknn_cli.classes import classes_to_show
from driftknn_cli.evaluation.criteria import Counts
from driftknn_cli.evaluation.significance import STRETCHES
from driftknn_producers.offline import Labelled, batches_of, events_of, new_stream, whole_stream
from driftknn_producers.sources import Source


class Outcome:
    """The result of evaluating one configuration."""

    def __init__(
        self, settings: ModelSettings, stream: Stream, last: Scored, seconds: float, so_far: list[Counts]
    ) -> None:
        """`seconds` is the time spent in the engine, which excludes reading the source and compiling."""
        self.settings = settings
        self.model: dict[str, Any] = stream.learner.config.predictor.describe()
        """The `model` field of a prediction: the settings, and with `--auto` the final leading candidates."""
        self.rows, self.correct = last.total_rows, last.total_correct
        self.quality: dict[str, Any] = last.quality.describe()
        self.accuracy = self.correct / self.rows
        self.rows_per_second = self.rows / seconds
        self.so_far, self.counts = so_far, so_far[-1]
        """The counts of scored rows at the end of each stretch of the stream, and of the last."""
        self.has_one_class = last.labelled_classes == 1
        self.classes = classes_to_show(
            self.quality["lifetime"], self.rows, last.labelled_classes, settings.positive
        )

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


def run(
    source: Source,
    grid: Sequence[ModelSettings],
    delay: int,
    max_classes: int,
    watchers: Sequence[Watcher],
    advance: Callable[[int], None],
) -> list[Outcome]:
    """The outcome of each configuration, in the grid's order. `advance` gets each batch's row count."""
    # Waiting rows need no memory limit here: every batch's labels come within `delay` batches.
    limits = IN_PROCESS.model_copy(update={"max_waiting_bytes": 1 << 62, "max_classes": max_classes})
    scalers = {settings.scaler for settings in grid if settings.leaks_future}
    full = {scaler: whole_stream(batches_of(source), scaler) for scaler in scalers}
    # A file has no times, so a row's wait ends when its batch's labels come, and it takes any default then.
    default, timeless = grid[0].default_label, [each.updated(dict.fromkeys(LABEL_OPTIONS)) for each in grid]
    streams = [
        new_stream(each, full[each.scaler] if each.leaks_future else None, limits) for each in timeless
    ]
    rehearse(timeless)
    labels: dict[object, Sequence[Name | None]] = {}

    def batches() -> Iterator[Labelled]:
        for number, batch in enumerate(batches_of(source)):
            if default is not None:
                batch = batch._replace(labels=[default if label is None else label for label in batch.labels])
            labels[number] = batch.labels
            advance(len(batch.labels))
            for watcher in watchers:
                watcher.read(number, batch)
            yield batch

    seconds, scores = [0.0] * len(grid), dict[int, Scored]()
    so_far = [dict[int, Counts]() for _ in grid]
    scored_batches = max(math.ceil(source.rows / source.batch_size) - 1, 1)  # the first is only learned from
    for event in events_of(batches(), delay):
        for index, stream in enumerate(streams):
            with compile_timer() as compiling:  # missing cells, for example, need more than was rehearsed
                began = time.perf_counter()
                results = stream.handle(event)
                seconds[index] += time.perf_counter() - began - compiling()
            for result in results:
                if isinstance(result, Scored):
                    scores[index] = result
                    stretch = (int(result.batch or 0) - 1) * STRETCHES // scored_batches
                    so_far[index][stretch] = Counts.so_far(stream.learner)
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
    return [
        Outcome(grid[index], stream, scores[index], seconds[index], [*so_far[index].values()])
        for index, stream in enumerate(streams)
    ]
