"""One way to read every stream of rows: a generator, a dataset of the catalogue or a user's file."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Literal, TypeVar

import pyarrow as pa

from driftknn.core.errors import InputError
from driftknn_producers import catalogue, files, sea
from driftknn_producers.options import SourceOptions
from driftknn_producers.table import Table

T = TypeVar("T")

_MIN_SCORED_ROWS = 100
_BATCHES_OF_SHORT_SOURCE = 10


@dataclass(frozen=True)
class Chunk:
    """One batch of rows. Every chunk of a source has the same schema."""

    features: pa.RecordBatch
    """Named columns, each float64 (finite; null is missing) or string (a category)."""
    labels: list[int | str | None]
    """Integers if the whole target column is whole numbers, else strings; None where missing."""


@dataclass(frozen=True)
class Source(Table):
    """Rows that were all validated when the source was opened, so that a replay cannot fail half way."""

    name: str
    batch_size: int

    def chunks(self) -> Iterator[Chunk]:
        """The rows in chunks of the batch size; the last may be shorter. Each call starts afresh."""
        features = list(range(len(self.columns)))
        for batch in _rebatch(self.blocks(), self.batch_size):
            yield Chunk(batch.select(features), batch.column(len(features)).to_pylist())


def open_source(source: str, options: SourceOptions) -> Source:
    """Open a catalogue name, a path, or "-" for standard input. Bad data or options raise InputError."""
    name, table = _load(source, options)
    return Source(**vars(table), name=name, batch_size=options.batch_size)


def batched_for_scoring(source: Source, options: SourceOptions) -> Source:
    """The source with a batch size that leaves rows to score, since the first batch is only learned from.

    The default size shrinks to fit a short source. A size that the user gave is kept, or refused.
    """
    size, rows = source.batch_size, source.rows
    smaller = max(rows // _BATCHES_OF_SHORT_SOURCE, 1)
    if "batch_size" not in options.model_fields_set and 1 < rows < size + _MIN_SCORED_ROWS:
        note = (
            f"{rows:,} rows are too few for batches of {size:,}, so the batch size is {smaller:,}. "
            "--batch-size sets another."
        )
        return replace(source, batch_size=smaller, notes=(*source.notes, note))
    if rows == 1:
        raise InputError("nothing to score: there is one row, and the first batch is only learned from.")
    if rows <= size:
        limited = ", or raise --limit" * (rows == options.limit)
        raise InputError(
            f"nothing to score: the first batch is only learned from, and with --batch-size {size} it holds "
            f"all {rows:,} rows. Try --batch-size {smaller}{limited}."
        )
    return source


def _load(source: str, options: SourceOptions) -> tuple[str, Table]:
    if source in sea.DRIFTING_FEATURE:
        return source, sea.generate(source, options)
    if source in catalogue.DATASETS:
        return source, catalogue.load(catalogue.DATASETS[source], options)
    if source == "-":
        return "stdin", files.load(None, options)
    path = Path(source).expanduser()
    try:
        path.stat()
    except FileNotFoundError as error:
        close = get_close_matches(source.lower(), catalogue.DATASETS, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"The datasets are {', '.join(catalogue.DATASETS)}."
        raise InputError(f"{source!r} is neither a file nor a dataset. {hint}") from error
    except (OSError, ValueError) as error:
        raise InputError(f"{source!r} cannot be opened: {error}") from error
    return files.bare_name(path.name), files.load(path, options)


def _rebatch(blocks: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    parts: list[pa.RecordBatch] = []
    held = 0
    for block in blocks:
        start = 0
        while start < len(block):
            parts.append(block.slice(start, size - held))
            start += len(parts[-1])
            held += len(parts[-1])
            if held == size:
                yield parts[0] if len(parts) == 1 else pa.concat_batches(parts)
                parts, held = [], 0
    if parts:
        yield pa.concat_batches(parts)


def delayed(batches: Iterable[T], delay: int) -> Iterator[tuple[Literal["batch", "labels"], int, T]]:
    """Yield (kind, number, batch) in sending order: the labels of batch t just before batch t + `delay`."""
    unlabelled: deque[tuple[int, T]] = deque()
    for number, batch in enumerate(batches):
        if len(unlabelled) == delay:
            yield "labels", *unlabelled.popleft()
        yield "batch", number, batch
        unlabelled.append((number, batch))
    for number, batch in unlabelled:
        yield "labels", number, batch
