"""The paper's model: one distance, one normalization policy, and an equal vote of the k nearest rows."""

from driftknn.core.model import distances
from driftknn.core.model.context import PredictionContext
from driftknn.core.model.predictor import Predictor
from driftknn.core.model.vote import Prediction, equal_vote
from driftknn.core.scaling.policies import POLICIES
from driftknn.core.settings import ModelSettings, Scaler


class FixedKnn(Predictor):
    adaptive = has_long_term = False

    def __init__(self, settings: ModelSettings) -> None:
        self._settings, self.capacity = settings, settings.window
        self.scaled_copies = int(settings.normalization != "none")
        per_batch = POLICIES[settings.normalization].window == "own batch"
        self.batch_scalers: tuple[Scaler, ...] = (settings.scaler,) if per_batch else ()
        names = ("distance", "p", "normalization", "scaler", "spread", "window")
        self.drift_basis = " ".join(str(getattr(settings, name)) for name in names)
        self._description = settings.describe()

    def describe(self) -> dict[str, object]:
        return self._description

    def work(self, rows: int, window_rows: int, columns: int) -> int:
        return distances.work(self._settings.distance, self._settings.p, rows, window_rows, columns)

    def predict(self, context: PredictionContext) -> Prediction:
        settings, records = self._settings, context.history.window.records
        first_spread = settings.spread == "first" and settings.distance in distances.USE_SPREAD
        rows = context.scaled(settings.normalization, settings.scaler, len(records), first_spread)
        neighbours, found = distances.DISTANCES[settings.distance](rows, settings.k, settings.p)
        return equal_vote(neighbours, found, records, context.classes)
