"""The normalization policies: whose statistics scale a new batch, and whose scale the window.

To add one, enter it in POLICIES, and add its name to `Normalization` in core/settings.py.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol

from driftknn.core.settings import Normalization, Scaler
from driftknn.core.types import Floats


class ScalingSources(Protocol):
    """What a policy may use. To offer more, add it here and to `PredictionContext` (model/context.py)."""

    full: Floats | None

    def first_scaling(self, scaler: Scaler) -> Floats: ...
    def previous_scaling(self, scaler: Scaler) -> Floats: ...
    def current_scaling(self, scaler: Scaler) -> Floats: ...
    def window_scaling(self, scaler: Scaler) -> Floats: ...


class Policy(NamedTuple):
    scaling: Callable[[ScalingSources, Scaler], Floats | None]
    """Gives the scaling of the batch, or None to leave the rows as they were sent."""
    window: Literal["same", "own batch"] = "same"
    """The window is scaled as the batch is, or else each row by its own batch's statistics."""
    cache_window: bool = True
    """False if the scaling changes with every batch, so that a scaled copy of the window is not kept."""


POLICIES: dict[Normalization, Policy] = {
    "none": Policy(lambda sources, scaler: None),
    "first": Policy(lambda sources, scaler: sources.first_scaling(scaler)),
    "previous": Policy(lambda sources, scaler: sources.previous_scaling(scaler), "own batch"),
    "full": Policy(lambda sources, scaler: sources.full),
    "current": Policy(lambda sources, scaler: sources.current_scaling(scaler), "own batch"),
    "window": Policy(lambda sources, scaler: sources.window_scaling(scaler), cache_window=False),
}
