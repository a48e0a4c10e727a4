"""The first SEA concept (Street and Kim, 2001), with the range drifts of Barboza et al. (2023)."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from driftknn.core.errors import InputError
from driftknn_producers.options import SourceOptions
from driftknn_producers.table import Table, find_column

ROWS = 40_000
FEATURES = ("f1", "f2", "f3")
DRIFTING_FEATURE = {"sea": None, "sea-f1": "f1", "sea-f3": "f3"}

_TARGET = "class"
_THRESHOLD = 8.0
STAGE_ROWS = 10_000
# A longer stream repeats these factors: an ever larger one would overflow, and a fixed one would not drift.
_STAGE_FACTORS = (1.0, 10.0, 100.0, 1000.0)


def generate(name: str, options: SourceOptions) -> Table:
    """Generate the stream `name`. Its rows depend only on the seed; a limit just changes their number."""
    names = (*FEATURES, _TARGET)
    for option, values in (("--target", [options.target or _TARGET]), ("--categorical", options.categorical)):
        if any(find_column(option, value, names) != _TARGET for value in values):
            raise InputError(f"{name}: {option} can only be {_TARGET}, as the other columns are continuous.")
    dropped = {find_column("--drop", value, FEATURES) for value in options.drop}
    kept = tuple(feature for feature in FEATURES if feature not in dropped)
    if not kept:
        raise InputError(f"{name}: --drop leaves no feature.")
    rows = options.limit or ROWS

    def blocks() -> Iterator[pa.RecordBatch]:
        random = np.random.default_rng(options.seed)
        for stage, start in enumerate(range(0, rows, STAGE_ROWS)):
            drawn = random.uniform(0, 10, (min(STAGE_ROWS, rows - start), len(FEATURES)))
            columns = dict(zip(FEATURES, drawn.T, strict=True))
            labels = (columns["f1"] + columns["f2"] <= _THRESHOLD).astype(np.int64)
            if drifting := DRIFTING_FEATURE[name]:
                columns[drifting] *= _STAGE_FACTORS[stage % len(_STAGE_FACTORS)]
            yield pa.record_batch({**{feature: columns[feature] for feature in kept}, _TARGET: labels})

    return Table(kept, _TARGET, (0, 1), rows, (), blocks)
