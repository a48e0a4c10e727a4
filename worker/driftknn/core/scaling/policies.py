"""The normalization policies: whose statistics scale a new batch, and whose scale the window.

To add one, write a function, enter it in POLICIES, and add its name to `Normalization` in core/settings.py.
"""

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple, Protocol

from driftknn.core.scaling import scalers
from driftknn.core.settings import Normalization, Scaler
from driftknn.core.types import Floats


class Statistics(Protocol):
    """What a policy may use. `PredictionContext` provides it."""

    def first_scaling(self, scaler: Scaler) -> Floats: ...
    def previous_scaling(self, scaler: Scaler) -> Floats: ...
    def current_scaling(self, scaler: Scaler) -> Floats: ...
    def full_scaling(self) -> Floats | None: ...
    def window_values(self) -> Floats: ...


class PerRow(Enum):
    OWN_BATCH = "each row is scaled by the statistics of the batch that it came in"


class Scalings(NamedTuple):
    """None leaves a side as it was sent."""

    batch: Floats | None
    window: Floats | PerRow | None
    lasting: bool = True
    """False if the window's scaling changes with every batch, so that a scaled copy is not worth keeping."""


class Policy(NamedTuple):
    scalings: Callable[[Statistics, Scaler], Scalings]
    uses_batch_statistics: bool = False
    """Whether it needs the statistics of later batches than the first, which are fitted as each arrives."""


def _none(statistics: Statistics, scaler: Scaler) -> Scalings:
    return Scalings(None, None)


def _first(statistics: Statistics, scaler: Scaler) -> Scalings:
    return Scalings(statistics.first_scaling(scaler), statistics.first_scaling(scaler))


def _previous(statistics: Statistics, scaler: Scaler) -> Scalings:
    return Scalings(statistics.previous_scaling(scaler), PerRow.OWN_BATCH)


def _full(statistics: Statistics, scaler: Scaler) -> Scalings:
    return Scalings(statistics.full_scaling(), statistics.full_scaling())


def _current(statistics: Statistics, scaler: Scaler) -> Scalings:
    return Scalings(statistics.current_scaling(scaler), PerRow.OWN_BATCH)


def _window(statistics: Statistics, scaler: Scaler) -> Scalings:
    fitted = scalers.fit(statistics.window_values(), scaler)
    return Scalings(fitted, fitted, lasting=False)


POLICIES: dict[Normalization, Policy] = {
    "none": Policy(_none),
    "first": Policy(_first),
    "previous": Policy(_previous, uses_batch_statistics=True),
    "full": Policy(_full),
    "current": Policy(_current, uses_batch_statistics=True),
    "window": Policy(_window),
}
