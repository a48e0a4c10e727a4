"""What a predictor is given: a batch, the window, and both of them scaled by any policy."""

from dataclasses import dataclass, field

import numpy as np

from driftknn.core.memory.history import History
from driftknn.core.memory.long_term import LongTermMemory
from driftknn.core.memory.window import BATCH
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

    def window_values(self) -> Floats:
        return self.history.window.values

    def scaled(
        self, normalization: Normalization, scaler: Scaler, length: int, first_spread: bool = False
    ) -> ScaledRows:
        """The batch beside the window's latest `length` rows. Missing cells get those rows' means."""
        policy, categorical = POLICIES[normalization], self.categorical
        by, queries, window = policy.scaling(self, scaler), self.values, self.history.window.values
        if by is not None:
            queries, window = self._scale(queries, by), self._scale_window(normalization, scaler, by)
        window = window[-length:]
        # Scaling can make gaps too: a column that has no statistics becomes missing.
        may_have_gaps = self.history.has_gaps or by is not None
        if may_have_gaps and ((window_gaps := statistics.has_gaps(window)) or statistics.has_gaps(queries)):
            as_sent = by is None and len(window) == len(self.history.window)
            summary = self.history.window.summary() if as_sent else statistics.summarize(window)
            queries = statistics.fill_gaps(queries, summary, self.categorical)
            if window_gaps:
                window = statistics.fill_gaps(window, summary, self.categorical)
                # A column with no known value is now zeros, which cosine leaves out only if it is numeric.
                categorical = categorical & (summary[statistics.KNOWN] > 0)
        spread = window
        if first_spread:  # the first batch, scaled as the window is
            by = self.first_scaling(scaler) if policy.window == "own batch" else by
            spread = self._scale(self.first_batch.values, by)
            spread = statistics.fill_gaps(spread, statistics.summarize(spread), self.categorical)
        return ScaledRows(queries, window, categorical, spread)

    def _scale(self, values: Floats, by: Floats | None) -> Floats:
        return values if by is None else scalers.apply(values, by, self.categorical)

    def _scale_window(self, normalization: Normalization, scaler: Scaler, by: Floats) -> Floats:
        window, policy, name = self.history.window, POLICIES[normalization], (normalization, scaler)
        if policy.window == "own batch":
            return window.scaled(name, None, lambda rows, records: self._scale_each(rows, records, scaler))
        if not policy.cache_window:
            return self._scale(window.values, by)
        return window.scaled(name, by, lambda rows, _: self._scale(rows, by))

    def _scale_each(self, values: Floats, records: Ints, scaler: Scaler) -> Floats:
        """Window rows, each scaled by the statistics of the batch that it came in."""
        history, numbers = self.history, records[:, BATCH]

        def scale(rows: Floats, number: int) -> Floats:
            return self._scale(rows, history.scaling_of(number, scaler))

        if len(numbers) == 1 or (numbers == numbers[0]).all():
            return scale(values, int(numbers[0]))
        result = np.empty_like(values)
        order = np.argsort(numbers, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
            result[rows] = scale(values[rows], int(numbers[rows[0]]))
        return result
