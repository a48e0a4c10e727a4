"""Read each dataset once, impute missing cells as the paper does, and store it on disk for the pool."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from driftknn.core.errors import InputError
from driftknn.core.rows import NUMBER, TEXT, Rows
from driftknn.core.scaling.fixed_statistics import FullStatistics
from driftknn.core.types import Floats, Name
from driftknn_cli.study.paper import BATCH_SIZE, SYNTHETIC
from driftknn_cli.text import note
from driftknn_producers.catalogue import DATASETS
from driftknn_producers.download import DatasetMissing
from driftknn_producers.offline import Labelled, batches_of, whole_stream
from driftknn_producers.options import SourceOptions
from driftknn_producers.sources import Source, open_source

PARTS = 10
"""The number of equal parts into which Figure 5 cuts a stream."""
_NO_LABEL = -1


@dataclass(frozen=True)
class StoredStream:
    """A stream stored as a file of float64 rows. Each row holds the features and then the class's code."""

    path: Path
    kinds: str
    means: Floats
    """Each column's mean, imputed for missing cells. NaN for a categorical column, which is not imputed."""
    full: FullStatistics | None = None

    def batches(self) -> Iterator[Labelled]:
        width = len(self.kinds) + 1
        with self.path.open("rb") as file:
            while len(block := np.fromfile(file, count=BATCH_SIZE * width).reshape(-1, width)):
                values = np.ascontiguousarray(block[:, :-1])
                np.copyto(values, self.means, where=np.isnan(values))
                codes = block[:, -1].astype(np.int64).tolist()
                yield Labelled(Rows(values, self.kinds), [None if c == _NO_LABEL else c for c in codes])


@dataclass(frozen=True)
class Widest:
    """The feature with the largest standard deviation, with its values cut into PARTS parts."""

    name: str
    parts: list[Floats]


@dataclass(frozen=True)
class Dataset:
    name: str
    rows: int
    trials: list[StoredStream]
    file: Path | None = None
    """The user's own copy, if that was read in place of the catalogue's."""
    widest: Widest | None = None
    notes: tuple[str, ...] = ()

    def origin(self) -> str:
        if self.name in SYNTHETIC:
            return f"generated; the mean of {len(self.trials)} trial{'s' * (len(self.trials) > 1)}"
        if self.file is None:
            return "the published file"
        whole = DATASETS[self.name].rows
        return f"the copy {self.file.name}" + f"; the paper has {whole:,} rows" * (self.rows != whole)


def store_all(
    names: list[str], trials: int, copies: dict[str, Path], options: SourceOptions, folder: Path
) -> tuple[dict[str, Dataset], list[str]]:
    """Store the datasets in `folder`. Returns those that are ready, and the names of the missing ones."""
    ready, causes = {}, {}
    # Read the user's copies first, so that an error in one is reported before any long download.
    for name in sorted(names, key=lambda name: name not in copies):
        try:
            if name in SYNTHETIC:
                ready[name] = synthetic(name, trials, folder)
            else:
                ready[name] = real(name, copies.get(name), options, folder)
                note(*(f"{name}: {line}" for line in ready[name].notes))
        except DatasetMissing as error:
            causes[name] = f"{error} A copy in another form can be given as --file {name}=PATH."
    if not ready:
        raise InputError("every dataset is missing.\n" + "\n".join(causes.values()))
    note(*(f"Missing: {cause}" for cause in causes.values()))
    return {name: ready[name] for name in names if name in ready}, list(causes)


def synthetic(name: str, trials: int, folder: Path) -> Dataset:
    """Generate and store the SEA trials. Trial t, from 0, is `driftknn evaluate NAME --seed t`."""
    stored = [
        _store(open_source(name, SourceOptions(seed=seed, batch_size=BATCH_SIZE)), folder / f"{name}-{seed}")
        for seed in range(trials)
    ]
    return Dataset(name, DATASETS[name].rows, stored)


def real(name: str, file: Path | None, options: SourceOptions, folder: Path) -> Dataset:
    """Store `file`, or else the catalogue's copy. Raises DatasetMissing if that cannot be obtained."""
    entry = DATASETS[name]
    source = open_source(str(file.absolute()) if file else name, options)
    if len(source.columns) != entry.columns:
        raise InputError(
            f"--file: {file} has {len(source.columns):,} features, and {name} has {entry.columns}."
        )
    stored = _store(source, folder / name)
    if sum(any(label is not None for label in labels) for _, labels in stored.batches()) < 2:
        raise InputError(
            f"--file: {file} has nothing to score: it needs labels in two batches of {BATCH_SIZE:,} rows."
        )
    unnamed = source.columns[0] == "c1" and entry.names
    widest = _widest(stored, entry.names if unnamed else source.columns)
    return Dataset(name, source.rows, [stored], file, widest, source.notes)


def _store(source: Source, path: Path) -> StoredStream:
    codes: dict[Name | None, int] = {None: _NO_LABEL}
    width = len(source.columns)
    sums, counts, kinds = np.zeros(width), np.zeros(width), NUMBER * width
    with path.open("wb") as file:
        for rows, labels in batches_of(source):
            kinds = "".join(TEXT if TEXT in pair else NUMBER for pair in zip(kinds, rows.kinds, strict=True))
            sums += np.nansum(rows.values, axis=0)
            counts += np.count_nonzero(~np.isnan(rows.values), axis=0)
            classes = [codes.setdefault(label, len(codes)) for label in labels]
            file.write(np.column_stack([rows.values, classes]).tobytes())
    known = (counts > 0) & np.array([kind == NUMBER for kind in kinds])
    means = np.divide(sums, counts, out=np.full(width, np.nan), where=known)
    return StoredStream(
        path, kinds, means, whole_stream(StoredStream(path, kinds, means).batches(), "minmax")
    )


def _widest(stored: StoredStream, names: tuple[str, ...]) -> Widest | None:
    if np.isnan(stored.means).all():
        return None
    squares = sum(((batch.rows.values - stored.means) ** 2).sum(axis=0) for batch in stored.batches())
    index = int(np.nanargmax(squares))
    column = np.concatenate([batch.rows.values[:, index].copy() for batch in stored.batches()])
    return Widest(names[index], np.array_split(column, PARTS))
