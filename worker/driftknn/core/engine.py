"""The classifier: receive a batch, predict it, learn its labels. Every way into driftknn runs this."""

from collections.abc import Sequence

import numpy as np

from driftknn.core.errors import Reason, Rejected
from driftknn.core.jit import compiled
from driftknn.core.labels.classes import Classes
from driftknn.core.labels.waiting import Share
from driftknn.core.memory.batch import NONE, Batch, Guess
from driftknn.core.memory.history import History
from driftknn.core.model import auto, distances
from driftknn.core.model.vote import Verdict, vote
from driftknn.core.rows import Rows, Schema
from driftknn.core.scaling.fixed_statistics import First, Full, first_after
from driftknn.core.scaling.policies import USE_OWN_STATISTICS, Scene
from driftknn.core.settings import Limits, ModelSettings
from driftknn.core.types import Floats, Ints, Name

_STEPS_PER_NEIGHBOUR, _STEPS_PER_EXPLAINED = 5000, 50_000
"""Results count as work too, which bounds their memory."""


def capacity(settings: ModelSettings) -> int:
    """How many labelled rows a stream keeps."""
    return auto.WINDOW if settings.auto else settings.window


def check_settings(settings: ModelSettings, schema: Schema | None, full: Full | None, limits: Limits) -> None:
    """Refuse settings that cannot work for a stream with these columns and whole-stream statistics."""
    if settings.leaks_future and (full is None or full.scaler != settings.scaler):
        raise Rejected(
            Reason.SETTINGS,
            f"normalization `full` needs the whole stream's {settings.scaler} statistics in advance; "
            "`driftknn replay --normalization full` sends them",
        )
    width = len(schema.kinds) if schema else 1
    limits.check("max_window_bytes", capacity(settings) * width * 8, "bytes in the window")
    if settings.leaks_future and schema and full:
        try:
            schema.order_of(full.columns, full.scaling.shape[1])
        except Rejected as fault:
            difference = str(fault).rpartition("; ")[0]
            raise Rejected(
                Reason.COLUMNS,
                f"the statistics for `full` are not those of the stream's columns: {difference}; "
                "supply statistics for the same columns, or choose another normalization",
            ) from None


class Model:
    """Callers check first (`admit`, `Classes.check`) and act after, so that a refusal changes nothing."""

    def __init__(self, settings: ModelSettings, limits: Limits) -> None:
        self.settings = settings
        self.limits = limits
        self.gaps = False
        """Whether a row that is held may have a missing cell."""
        self.schema: Schema | None = None
        self.history = History(0)
        self.classes = Classes()
        self.first: First | None = None
        self.full: Full | None = None
        self.ensemble: auto.Ensemble | None = None
        self.seen: Ints = np.zeros(0, np.int64)
        """How often each class has been a label, for the majority baseline."""
        self.latest = NONE
        """The last label received, for the no-change baseline."""
        self._full_scaling: Floats | None = None
        self._checked: Schema | None = None
        """The columns that the settings in force are known to suit."""

    def configure(self, settings: ModelSettings, full: Full | None) -> None:
        """Use checked settings from now on. The window stays, as far as it fits."""
        self.settings, self.full, self._full_scaling, self._checked = settings, full, None, None
        self.history.window.resize(capacity(settings))

    def admit(self, rows: Rows) -> tuple[Schema, Floats]:
        """Check a batch, and put its columns in the stream's order."""
        schema, values = (
            self.schema.conform(rows) if self.schema else (Schema(rows.kinds, rows.columns), rows.values)
        )
        if schema is not self._checked:
            check_settings(self.settings, schema, self.full, self.limits)
            self._checked = schema
        if (work := self.work(len(values), len(schema.kinds))) > self.limits.max_work:
            self.limits.check("max_work", work, "steps of search for a batch")
        self.gaps |= rows.gaps
        return schema, values

    def work(self, rows: int, columns: int) -> int:
        """About how many simple steps it takes to predict that many rows now."""
        settings, window = self.settings, len(self.history.window)
        if settings.auto:
            search = auto.SEARCHES * rows * window * columns
        else:
            search = distances.work(settings.distance, settings.p, rows, window, columns)
        k = settings.k if settings.k < window else window
        if settings.explain:
            return search + rows * (k * _STEPS_PER_EXPLAINED + len(self.classes) * _STEPS_PER_NEIGHBOUR)
        return search + rows * k * _STEPS_PER_NEIGHBOUR

    def receive(
        self, schema: Schema, values: Floats, batch_id: Name, ids: list[Name] | None = None, time: float = 0.0
    ) -> Batch:
        if self.schema is None:
            self.history = History(values.shape[1])
        if schema is not self.schema:
            self.schema, self._full_scaling = schema, None
        batch = self.history.receive(batch_id, ids, values, time)
        self.first = first_after(self.first, self.history, batch)
        # A small batch's statistics come from the rows before it, which will be gone when they are needed.
        if self.settings.auto:
            for scaler in auto.OWN_SCALERS:
                self.history.scaling_of(batch, scaler)
        elif self.settings.normalization in USE_OWN_STATISTICS:
            self.history.scaling_of(batch, self.settings.scaler)
        return batch

    def predict(self, batch: Batch) -> Verdict:
        """Classify a received batch, which keeps the answer until it is scored. The window is not empty."""
        settings, window, scene = self.settings, self.history.window, self._scene(batch)
        if settings.auto:
            self.ensemble = self.ensemble or auto.Ensemble()
            verdict = self.ensemble.predict(scene, len(self.classes))
        else:
            first_spread = settings.spread == "first" and settings.distance in distances.USE_SPREAD
            space = scene.space(settings.normalization, settings.scaler, len(window), first_spread)
            found = distances.DISTANCES[settings.distance](space, settings.k, settings.p)
            verdict = vote(*found, window.lessons, len(self.classes))
        batch.guess = Guess(verdict.classes, int(self.seen.argmax()), self.latest, verdict.trials)
        self.history.revise(batch)
        return verdict

    def learn(self, shares: list[Share], codes: Ints) -> None:
        """Take the class codes of waiting rows."""
        for batch, rows, slots in shares:
            if self.ensemble and batch.guess and batch.guess.trials is not None:
                self.ensemble.score(batch.guess.trials, rows, codes[slots])
        if (new := len(self.classes) - len(self.seen)) > 0:
            self.seen = np.append(self.seen, [0] * new)
        self.latest = _tally(self.seen, codes, self.latest)
        self.history.learn(shares, codes, capacity(self.settings), self.settings.training == "frozen")
        if self.settings.auto and len(self.history.window):
            self.ensemble = self.ensemble or auto.Ensemble()
            self.ensemble.study(self._scene(self.history.batches[self.history.received - 1]))

    def check_labels(self, labels: Sequence[Name | None], expected: int) -> None:
        if len(labels) != expected:
            raise Rejected(Reason.LABELS, f"{len(labels):,} labels for {expected:,} rows")
        self.classes.check(labels, self.limits)

    def expire(self) -> dict[Batch, int]:
        """Give up the oldest waiting batches until the rest fit, but not the newest. Returns rows lost."""
        waiting, lost = self.history.waiting, {}
        while waiting.bytes > self.limits.max_waiting_bytes and len(waiting.batches) > 1:
            batch = waiting.oldest()
            lost[batch] = self.history.abandon(batch)
        return lost

    def _scene(self, batch: Batch) -> Scene:
        assert self.schema is not None
        assert self.first is not None
        if self.full and self._full_scaling is None and self.settings.leaks_future:
            order = self.schema.order_of(self.full.columns, self.full.scaling.shape[1])
            self._full_scaling = self.full.scaling if order is None else self.full.scaling.take(order, axis=1)
        return Scene(batch, self.history, self.schema.categorical, self.first, self._full_scaling, self.gaps)


@compiled
def _tally(seen: Ints, codes: Ints, latest: int) -> int:
    """Count the known labels into `seen`. Returns the last of them, or else `latest`."""
    for code in codes:
        if code != NONE:
            seen[code] += 1
            latest = code
    return latest
