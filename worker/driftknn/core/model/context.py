"""What a predictor is given: a batch, the window, and both of them scaled by any policy."""

from dataclasses import dataclass, field

import numpy as np

from driftknn.core.memory.history import History
from driftknn.core.memory.long_term import LongTermMemory
from driftknn.core.memory.window import BATCH, LONG_WINDOW, WindowRows
from driftknn.core.scaling import scalers, statistics
from driftknn.core.scaling.fixed_statistics import FirstBatch
from driftknn.core.scaling.policies import POLICIES
from driftknn.core.settings import Normalization, Scaler
from driftknn.core.types import Flags, Floats, Ints


@dataclass(slots=True)
class ScaledRows:
    """A batch and the window, scaled and with no cell missing, ready for a distance."""

    queries: Floats
    window: Floats
    categorical: Flags
    spread: Floats
    """The rows that variances are taken from."""
    needs_distances: bool = True


def filled(
    queries: Floats, window: Floats, window_gaps: bool, summary: Floats, categorical: Flags
) -> tuple[Floats, Floats, Flags]:
    """Both tables with the window's means in their missing cells, and which columns are then categories."""
    queries = statistics.fill_gaps(queries, summary, categorical)
    if not window_gaps:
        return queries, window, categorical
    # A column with no known value becomes zeros, which cosine leaves out only if it is numeric.
    is_known = summary[statistics.KNOWN] > 0
    return queries, statistics.fill_gaps(window, summary, categorical), categorical & is_known


def without_gaps(queries: Floats, rows: Floats, categorical: Flags) -> ScaledRows:
    if (has_gaps := statistics.has_gaps(rows)) or statistics.has_gaps(queries):
        queries, rows, categorical = filled(queries, rows, has_gaps, statistics.summarize(rows), categorical)
    return ScaledRows(queries, rows, categorical, rows)


@dataclass(slots=True)
class PredictionContext:
    batch: int
    """The number of the batch whose rows, or some of them, are in `values`."""
    values: Floats
    history: History
    categorical: Flags
    classes: int
    first_batch: FirstBatch
    full: Floats | None
    rows_apart: bool = field(default=False, kw_only=True)
    """Whether each row must get the answer that it would get alone, even if that is slower."""
    needs_distances: bool = field(default=True, kw_only=True)
    """If not, a predictor may answer with distances that have no column."""
    _shared: dict[object, ScaledRows] = field(default_factory=dict, init=False)

    @property
    def long_term(self) -> LongTermMemory:
        """For a predictor that `has_long_term`."""
        assert self.history.long_term is not None
        return self.history.long_term

    def first_scaling(self, scaler: Scaler) -> Floats:
        return self.first_batch.scaling_of(scaler)

    def previous_scaling(self, scaler: Scaler) -> Floats:
        return self.history.scaling_of(self.history.batch_before(self.batch), scaler)

    def current_scaling(self, scaler: Scaler) -> Floats:
        return self.history.scaling_of(self.batch, scaler)

    def window_scaling(self, scaler: Scaler) -> Floats:
        window = self.history.window
        if scaler == "robust" or (scaler == "minmax" and len(window) < LONG_WINDOW):
            return scalers.fit(window.values, scaler)
        return scalers.from_summary(window.summary(), scaler)

    def scaled(
        self, normalization: Normalization, scaler: Scaler, length: int, first_spread: bool = False
    ) -> ScaledRows:
        """The batch beside the window's latest `length` rows. Missing cells get those rows' means."""
        by, categorical = POLICIES[normalization].scaling(self, scaler), self.categorical
        queries, rows = self.scale(self.values, by), self.scaled_window(normalization, scaler, by)
        window = rows.values[-length:]
        # Scaling can make gaps too: a column that has no statistics becomes missing.
        may_have_gaps = self.history.has_gaps or by is not None
        if may_have_gaps and ((window_gaps := rows.has_gaps(length)) or statistics.has_gaps(queries)):
            summary = rows.summary() if len(window) == len(rows) else statistics.summarize(window)
            queries, window, categorical = filled(queries, window, window_gaps, summary, categorical)
        spread = self.first_spread(normalization, scaler, by) if first_spread else window
        return ScaledRows(queries, window, categorical, spread)

    def shared(self, normalization: Normalization, scaler: Scaler, length: int) -> ScaledRows:
        """As `scaled`, for a predictor that may ask for the same rows several times."""
        key = normalization, None if normalization == "none" else scaler, length
        if key not in self._shared:
            self._shared[key] = self.scaled(normalization, scaler, length)
        return self._shared[key]

    def first_spread(self, normalization: Normalization, scaler: Scaler, by: Floats | None) -> Floats:
        """The first batch, scaled as the window is, and with no cell missing."""
        by = self.first_scaling(scaler) if POLICIES[normalization].window == "own batch" else by
        spread = self.scale(self.first_batch.values, by)
        return statistics.fill_gaps(spread, statistics.summarize(spread), self.categorical)

    def scale(self, values: Floats, by: Floats | None) -> Floats:
        return values if by is None else scalers.apply(values, by, self.categorical)

    def scaled_window(self, normalization: Normalization, scaler: Scaler, by: Floats | None) -> WindowRows:
        """The window under a policy that scales the batch `by` this."""
        window, policy, name = self.history.window, POLICIES[normalization], (normalization, scaler)
        if by is None:
            return window
        if policy.window == "own batch":
            return window.transformed(
                name, None, lambda at: self._scale_each(window.values[at:], window.records[at:], scaler)
            )
        if not policy.cache_window:
            return WindowRows(self.scale(window.values, by), window.end)
        return window.transformed(name, by, lambda at: self.scale(window.values[at:], by))

    def _scale_each(self, values: Floats, records: Ints, scaler: Scaler) -> Floats:
        """Window rows, each scaled by the statistics of the batch that it came in."""
        history, numbers = self.history, records[:, BATCH]

        def scale(rows: Floats, number: int) -> Floats:
            return self.scale(rows, history.scaling_of(number, scaler))

        if len(numbers) == 1 or (numbers == numbers[0]).all():
            return scale(values, int(numbers[0]))
        result = np.empty_like(values)
        order = np.argsort(numbers, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
            result[rows] = scale(values[rows], int(numbers[rows[0]]))
        return result
