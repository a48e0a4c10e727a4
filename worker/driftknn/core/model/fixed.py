"""The paper's model: one distance, one normalization policy, and an equal vote of the k nearest rows."""

from driftknn.core.memory.window import LONG_WINDOW
from driftknn.core.model import distances, indexed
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

    def own_bytes(self, columns: int) -> int:
        return indexed.most_bytes(self._settings, columns)

    def predict(self, context: PredictionContext) -> Prediction:
        settings, window = self._settings, context.history.window
        rows = len(window)
        if rows < LONG_WINDOW or not (nearest := indexed.nearest(context, settings)):
            first_spread = settings.spread == "first" and settings.distance in distances.USE_SPREAD
            scaled = context.scaled(settings.normalization, settings.scaler, rows, first_spread)
            scaled.needs_distances = context.needs_distances
            nearest = distances.DISTANCES[settings.distance](scaled, settings.k, settings.p)
        return equal_vote(*nearest, window, context.classes)
