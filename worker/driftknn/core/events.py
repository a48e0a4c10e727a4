"""What goes into a stream and what comes out. Inputs are validated at the edge; the core trusts them.

Batches, labels and results are not frozen, though nothing changes an input: a frozen dataclass takes several
times as long to build, and one row may need four.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from driftknn.core.errors import Reason
from driftknn.core.quality.drift import Drift
from driftknn.core.quality.explanation import Explanation
from driftknn.core.quality.scoring import Quality
from driftknn.core.rows import Rows
from driftknn.core.scaling.fixed_statistics import FullStatistics
from driftknn.core.types import Floats, Name, State


@dataclass(slots=True)
class NewBatch:
    batch: Name
    rows: Rows
    ids: list[Name] | None = None
    labels: Sequence[Name | None] | None = None
    time: float | None = None
    from_source: bool = False
    """A source's batch does not move the clock, and its columns replace the stream's."""
    keys: Sequence[bytes | None] = ()
    """The Kafka keys of a source's events, for its output records. The stream does not use them."""


@dataclass(frozen=True, slots=True)
class LearnOnly:
    """A batch of history. It is learned at once, gives no result, and does not move the clock."""

    batch: Name
    rows: Rows
    ids: list[Name] | None
    labels: Sequence[Name | None]


@dataclass(slots=True)
class NewLabels:
    """For the whole of `batch`, or for the rows with these `ids`."""

    labels: Sequence[Name | None]
    batch: Name | None = None
    ids: list[Name] | None = None
    time: float | None = None
    from_source: bool = False
    """A source's labels do not move the clock."""
    times: Sequence[float] | None = None
    """When each of a source's labels was given."""


@dataclass(frozen=True, slots=True)
class Watermark:
    """The stream's source has sent every event and every label from before `time`."""

    time: float


@dataclass(frozen=True, slots=True)
class Tick:
    """The stream has been idle for `seconds`, if its clock still has these `messages` and `idle_since`."""

    messages: int
    since: float
    seconds: float


@dataclass(frozen=True, slots=True)
class Configure:
    settings: Mapping[str, object]
    """None as a value unpins a setting."""
    full: FullStatistics | None = None
    columns: tuple[str, ...] | None = None
    """Every column that the stream is to have."""


@dataclass(frozen=True, slots=True)
class SnapshotPart:
    """The bytes from `offset` on of a file of `size` bytes. The last part replaces the stream's model."""

    upload: str
    offset: int
    size: int
    data: bytes
    unpack: Callable[[bytes, Callable[[int], None] | None], State]
    """Reads the whole file, whose format the core does not know, given a check of the memory to be spent."""


@dataclass(frozen=True, slots=True)
class Reset:
    pass


Event: TypeAlias = NewBatch | LearnOnly | NewLabels | Watermark | Tick | Configure | SnapshotPart | Reset


@dataclass(slots=True)
class Predicted:
    batch: Name
    ids: list[Name] | None
    predictions: list[Name]
    confidence: Floats
    probability: Floats | None
    """Of the positive class, if the stream has one."""
    expected_accuracy: float
    labelled_rows: int
    model: dict[str, object]
    drift: Drift
    explanation: Explanation | None


@dataclass(slots=True)
class Scored:
    batch: Name | None
    """None when the labels were for rows of several batches."""
    ids: list[Name] | None
    row_numbers: list[int] | None
    """The rows' places in their batch, if they have no ids and are not all of it."""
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
    labelled_share: float
    labelled_classes: int
    defaulted: int = 0
    previous_labels: list[Name] | None = None
    """For a correction: the labels that these replace."""


@dataclass(frozen=True, slots=True)
class Unused:
    """Labels that found no row. They become a dead letter, which can be sent again."""

    reason: Reason
    detail: str
    labels: NewLabels


Result: TypeAlias = Predicted | Scored | Unused
