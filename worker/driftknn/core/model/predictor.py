"""What a stream asks of a predictor. core/configuration.py lists the predictors, and selects one."""

from collections.abc import Callable, Mapping
from typing import Protocol

from driftknn.core.model.context import PredictionContext
from driftknn.core.model.vote import Prediction
from driftknn.core.settings import Scaler
from driftknn.core.types import Bytes, Ints, State


class Predictor(Protocol):
    """One that learns nothing beyond the window can inherit every method after `predict`."""

    capacity: int
    """How many labelled rows the window keeps."""
    scaled_copies: int
    """How many scaled copies of the window it needs, at most."""
    batch_scalers: tuple[Scaler, ...]
    """The scalers to fit on each batch as it arrives."""
    adaptive: bool
    """Whether it learns more than the window. If so, it must predict every batch (see auto/trials.py)."""
    has_long_term: bool
    """Whether the stream keeps a long-term memory for it, beside the window."""
    drift_basis: str
    """Names the distance behind `Prediction.drift_distances`. Drift is compared only under one name."""

    def describe(self) -> dict[str, object]:
        """The settings that shape a prediction, as outputs report them."""

    def work(self, rows: int, window_rows: int, columns: int) -> int:
        """About how many simple steps its searches take for a batch, at worst."""

    def predict(self, context: PredictionContext) -> Prediction:
        """Classify the context's batch, changing no state. The window is not empty."""

    def own_bytes(self, columns: int) -> int:
        """The most memory that it needs beside the rows."""
        return 0

    def score_trials(self, name: str, lines: Bytes, codes: Ints) -> None:
        """Learn that the rows with these lines of the trials `name` have these codes, which may be NONE."""

    def adapt(self, context: PredictionContext) -> None:
        """If `adaptive`, called after each message of labels, once its rows are in the window."""

    def forget_columns(self) -> None:
        """The stream's columns are about to change, so drop what was learned about each."""

    def save(self) -> State:
        """What it has learned beyond the window. This is written with every commit, so keep it small."""
        return {}

    def parts(self) -> Mapping[str, Callable[[], State]]:
        """How to save each large thing that it has learned. A part never changes, and no name recurs."""
        return {}

    def restore(self, saved: State, parts: Mapping[str, State], lines: Bytes | None) -> Bytes | None:
        """Carry on from `saved`. Returns the rows' `lines` of trials anew if another release made them."""
