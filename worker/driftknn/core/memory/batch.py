"""A received batch, from its arrival until nothing needs it any more."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from driftknn.core.settings import Scaler
from driftknn.core.types import Flags, Floats, Ints, Name

BATCH, ROW, LABEL, POSITION = range(4)
"""The columns of a lesson: an int64 table with one line for each row that stopped waiting.

It gives the batch's number, the row in the batch, the class code and the row's place in the order of
learning. The last two are NONE for a row that expired, was never known or met a frozen window.
"""
NONE = -1

SMALL_BATCH = 100
"""A batch with fewer rows than this takes its statistics from the latest rows received."""

# What Python holds beside the values, rounded up, so that limits in bytes also bound tiny batches.
BYTES_PER_BATCH, _BYTES_PER_ID = 1280, 64
_WAITING_BATCH, _WAITING_ROW, _WAITING_ID = 768, 48, 336


@dataclass(slots=True)
class Guess:
    """What was published for a batch, and what the baselines said at that moment, as class codes."""

    classes: Ints
    majority: int
    latest: int
    trials: NDArray[np.uint8] | None = None
    """Whatever the ensemble needs in order to score its candidates."""


@dataclass(slots=True, eq=False)
class Batch:
    number: int
    """Counts the stream's batches in order of arrival."""
    id: Name
    ids: list[Name] | None
    values: Floats
    time: float
    """When it was sent, in seconds."""
    guess: Guess | None = None
    scalings: dict[Scaler, Floats] = field(default_factory=dict)
    kept: Ints | None = None
    """Once the batch is trimmed, the rows that `values` and `ids` still hold, in rising order."""
    lessons: list[Ints] = field(default_factory=list)
    revision: int = 0
    """Rises when anything but `lessons` changes that could not be worked out again."""
    open: Flags | None = field(init=False, default=None)
    """Which rows still wait, for as long as some do and some do not."""
    waiting: int = field(init=False)
    last_position: int = field(init=False, default=NONE)
    overhead: int = field(init=False)
    """About how many bytes the batch itself and its ids take."""

    def __post_init__(self) -> None:
        self.waiting, self.overhead = len(self.values), _overhead(self.ids)

    @property
    def cost(self) -> int:
        """About how many bytes it takes while it waits."""
        row = _WAITING_ROW if self.ids is None else _WAITING_ROW + _WAITING_ID
        return self.overhead + _WAITING_BATCH + self.values.nbytes + row * len(self.values)

    @property
    def self_contained(self) -> bool:
        """Whether its statistics follow from `values` alone."""
        return self.kept is None and len(self.values) >= SMALL_BATCH

    def places(self, rows: Ints) -> Ints:
        """Where rows, numbered as they were sent, are in `values`."""
        return rows if self.kept is None else np.searchsorted(self.kept, rows)

    def row_id(self, row: int) -> Name | None:
        if self.ids is None:
            return None
        return self.ids[row if self.kept is None else int(np.searchsorted(self.kept, row))]

    def record(self, lesson: Ints) -> None:
        """Note that the lesson's rows wait no longer."""
        self.lessons.append(lesson)
        self.waiting -= len(lesson)
        if self.waiting:
            self.open = np.ones(len(self.values), np.bool_) if self.open is None else self.open
            self.open[lesson[:, ROW]] = False
        else:
            self.open = None
        last = lesson.item(POSITION) if len(lesson) == 1 else int(lesson[:, POSITION].max())
        if last > self.last_position:
            self.last_position = last

    def trim(self, lesson: Ints) -> None:
        """Forget every row but those of `lesson`."""
        self.kept = np.sort(lesson[:, ROW])
        self.values = self.values[self.kept]
        self.ids = None if self.ids is None else [self.ids[row] for row in self.kept.tolist()]
        self.lessons, self.overhead = [lesson], _overhead(self.ids)
        self.revision += 1


def _overhead(ids: list[Name] | None) -> int:
    if ids is None:
        return BYTES_PER_BATCH
    return BYTES_PER_BATCH + _BYTES_PER_ID * len(ids) + sum(map(len, map(str, ids)))
