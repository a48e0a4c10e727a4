"""The normalization policies: whose statistics scale a new batch, and whose scale the window.

To add one, enter it in POLICIES, and add its name to `Normalization` in core/settings.py.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol

from driftknn.core.scaling import scalers
from driftknn.core.settings import Normalization, Scaler
from driftknn.core.types import Floats


class Statistics(Protocol):
    """What a policy may use. `PredictionContext` provides it."""

    full: Floats | None

    def first_scaling(self, scaler: Scaler) -> Floats: ...
    def previous_scaling(self, scaler: Scaler) -> Floats: ...
    def current_scaling(self, scaler: Scaler) -> Floats: ...
    def window_values(self) -> Floats: ...


class Policy(NamedTuple):
    scaling: Callable[[Statistics, Scaler], Floats | None]
    """Gives the scaling of the batch, or None to leave the rows as they were sent."""
    window: Literal["same", "own batch"] = "same"
    """The window is scaled as the batch is, or else each row by its own batch's statistics."""
    lasting: bool = True
    """False if the scaling changes with every batch, so that a scaled copy of the window is not kept."""


POLICIES: dict[Normalization, Policy] = {
    "none": Policy(lambda known, scaler: None),
    "first": Policy(lambda known, scaler: known.first_scaling(scaler)),
    "previous": Policy(lambda known, scaler: known.previous_scaling(scaler), "own batch"),
    "full": Policy(lambda known, scaler: known.full),
    "current": Policy(lambda known, scaler: known.current_scaling(scaler), "own batch"),
    "window": Policy(lambda known, scaler: scalers.fit(known.window_values(), scaler), lasting=False),
}
