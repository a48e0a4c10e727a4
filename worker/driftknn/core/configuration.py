"""A stream's settings, the predictor that they select, and the checks that they must pass."""

from collections.abc import Callable, Mapping

import numpy as np

from driftknn.core.errors import Reason, Rejected
from driftknn.core.memory.pages import TRIALS
from driftknn.core.memory.table import RowTable
from driftknn.core.model.auto.predictor import AutoKnn
from driftknn.core.model.fixed import FixedKnn
from driftknn.core.model.predictor import Predictor
from driftknn.core.rows import Schema
from driftknn.core.scaling.fixed_statistics import FullStatistics
from driftknn.core.settings import Limits, ModelSettings, pinned_after
from driftknn.core.types import Bytes, Floats, Ints, State

PREDICTORS: dict[str, Callable[[ModelSettings], Predictor]] = {"fixed": FixedKnn, "auto": AutoKnn}
"""By the name under which each one's state is stored."""

_STEPS_PER_NEIGHBOUR, _STEPS_PER_EXPLAINED = 5000, 50_000
"""Each neighbour that is returned counts as work too, so that the limit on work also bounds memory."""


class Configuration:
    """A change of settings makes a new one, so a change that is refused leaves the old one as it was."""

    def __init__(
        self,
        defaults: ModelSettings,
        limits: Limits,
        pinned: Mapping[str, object] | None = None,
        full: FullStatistics | None = None,
    ) -> None:
        self._defaults, self._limits, self.pinned, self.full = defaults, limits, dict(pinned or {}), full
        self.settings = defaults.updated(self.pinned)
        self.timeout = self.settings.timeout_seconds
        """`label_timeout` in seconds, or 0 if there is none."""
        name = "auto" if self.settings.auto else "fixed"
        self.predictor = PREDICTORS[name](self.settings)
        self._predictors: dict[str, Predictor] = {name: self.predictor}
        """A predictor that was switched off stays here, and has what it learned when it is switched on."""
        self._checked_schema: Schema | None = None

    def changed(self, changes: Mapping[str, object], full: FullStatistics | None) -> "Configuration":
        pinned = pinned_after(self.pinned, changes)
        if "default_label" in pinned and self._defaults.label_timeout:
            # Else the stream could not be restored by a worker whose options have lost the timeout.
            pinned.setdefault("label_timeout", self._defaults.label_timeout)
        config = self.with_pinned(pinned, full)
        parts = {name: save() for name, save in self.predictor.parts().items()}
        config.restore_predictors(self.save_predictors(), parts)
        return config

    def with_pinned(self, pinned: Mapping[str, object], full: FullStatistics | None) -> "Configuration":
        """One whose predictor has learned nothing."""
        return Configuration(self._defaults, self._limits, pinned, full or self.full)

    def check(self, schema: Schema | None) -> None:
        """Refuse settings that cannot work for a stream with these columns, or with none yet."""
        if schema is not None and schema is self._checked_schema:
            return
        if self.settings.leaks_future and (self.full is None or self.full.scaler != self.settings.scaler):
            raise Rejected(
                Reason.SETTINGS,
                f"normalization `full` needs the whole stream's {self.settings.scaler} statistics in "
                "advance; `driftknn replay --normalization full` sends them",
            )
        width = len(schema.kinds) if schema else 1
        self._limits.check("max_window_bytes", self.predictor.capacity * width * 8, "bytes in the window")
        if schema is not None:
            self.full_scaling(schema)
        self._checked_schema = schema

    def full_scaling(self, schema: Schema) -> Floats | None:
        """The whole stream's scaling in the schema's column order, if the policy is `full`."""
        return self.full.scaling_for(schema) if self.full and self.settings.leaks_future else None

    def work(self, rows: int, columns: int, window_rows: int, classes: int) -> int:
        """About how many simple steps it takes to predict a batch of this shape."""
        neighbours = self.settings.k if self.settings.k < window_rows else window_rows
        if self.settings.explain:
            results = neighbours * _STEPS_PER_EXPLAINED + classes * _STEPS_PER_NEIGHBOUR
        else:
            shares = 0 if self.settings.positive is None else classes
            results = (neighbours + shares) * _STEPS_PER_NEIGHBOUR
        return self.predictor.work(rows, window_rows, columns) + rows * results

    def score_trials(self, name: str, lines: Bytes, codes: Ints) -> None:
        """The predictor that made the trials may have been switched off since, so each is told."""
        for predictor in self._predictors.values():
            predictor.score_trials(name, lines, codes)

    def forget_columns(self) -> None:
        for predictor in self._predictors.values():
            predictor.forget_columns()

    def save(self) -> State:
        return {"pinned": self.pinned, "full": self.full and self.full.save()}

    def save_predictors(self) -> State:
        return {name: saved for name, predictor in self._predictors.items() if (saved := predictor.save())}

    @classmethod
    def restore(cls, saved: State, defaults: ModelSettings, limits: Limits) -> "Configuration":
        return cls(defaults, limits, saved["pinned"], saved["full"] and FullStatistics.restore(saved["full"]))

    def restore_predictors(
        self, saved: State, parts: Mapping[str, State], table: RowTable | None = None
    ) -> None:
        """The rows' trials in `table` are brought up to date, and saved again with the predictor."""
        trials = table and table.attachments.get(TRIALS)
        for name, state in saved.items():
            if name not in self._predictors:
                self._predictors[name] = PREDICTORS[name](self.settings)
            lines = self._predictors[name].restore(
                state, parts, trials.pool[: trials.used] if trials else None
            )
            if table and trials and lines is not None:
                trials.pool = lines
                table.unsaved.revised.append(table.records["seq"][np.flatnonzero(trials.handles)])
