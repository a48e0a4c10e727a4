"""What goes into a stream and what comes out. Inputs are validated at the edge; the core trusts them.

Results are not frozen: a frozen dataclass takes several times as long to build, and one row may need two.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from driftknn.core.quality.drift import Drift
from driftknn.core.quality.scoring import Quality
from driftknn.core.rows import Rows
from driftknn.core.scaling.fixed_statistics import FullStatistics
from driftknn.core.types import Floats, Name


@dataclass(frozen=True, slots=True)
class NewBatch:
    batch: Name
    rows: Rows
    ids: list[Name] | None = None
    labels: Sequence[Name | None] | None = None


@dataclass(frozen=True, slots=True)
class NewLabels:
    """For the whole of `batch`, or for the rows with these `ids`."""

    labels: Sequence[Name | None]
    batch: Name | None = None
    ids: list[Name] | None = None


@dataclass(frozen=True, slots=True)
class Configure:
    settings: Mapping[str, object]
    """None as a value unpins a setting."""
    full: FullStatistics | None = None


@dataclass(frozen=True, slots=True)
class Reset:
    pass


Event: TypeAlias = NewBatch | NewLabels | Configure | Reset


@dataclass(slots=True)
class Predicted:
    batch: Name
    ids: list[Name] | None
    predictions: list[Name]
    confidence: Floats
    model: dict[str, object]
    drift: Drift
    explanation: dict[str, list[list[dict[str, object]]]] | None


@dataclass(slots=True)
class Scored:
    batch: Name | None
    """None when the labels were for rows of several batches."""
    ids: list[Name] | None
    predictions: list[Name]
    labels: Sequence[Name | None]
    rows: int
    correct: int
    total_rows: int
    total_correct: int
    quality: Quality
    leaks_future: bool
    delay_batches: int
    delay_seconds: float


@dataclass(frozen=True, slots=True)
class Counted:
    """Something that is counted and not published."""

    what: Literal["rows_expired", "batches_repeated", "batches_replaced"]
    count: int = 1


Result: TypeAlias = Predicted | Scored | Counted
