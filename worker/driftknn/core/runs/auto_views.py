"""Auto's views of a run. Each row is searched for in the window as it was when the row came."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from driftknn.core.learner import Learner
from driftknn.core.memory.window import LABEL
from driftknn.core.model.auto import rolling
from driftknn.core.model.auto.rules import Neighbours
from driftknn.core.model.auto.views import View, extended, units_of
from driftknn.core.model.context import without_gaps
from driftknn.core.runs import batch_scalings
from driftknn.core.runs.scan import Scan, Table, table_of
from driftknn.core.types import Floats, Ints


class _Sides(NamedTuple):
    queries: Floats
    rows: Floats
    """The window's, and then those that the run adds to it."""


class RunViews:
    """Make it before any of the run's rows is learned."""

    def __init__(
        self,
        learner: Learner,
        views: Sequence[View],
        row_slots: Ints,
        learned: Ints,
        labels: Ints,
        ends: Ints,
    ) -> None:
        """Each row's window reaches up to its entry of `ends` in the present one and the rows `learned`."""
        context, table, window = learner.latest_context(), learner.table, learner.history.window
        self._views, self._window, self._first, self._ends = views, window, window.start, ends
        self._categorical = categorical = context.categorical
        rows, records = window.followed_by(table.values[learned], labels)
        self.records, self.queries = records.copy(), table.values[row_slots]
        starts = np.maximum(ends - learner.config.predictor.capacity, 0)
        self.summaries = window.summaries_ahead(rows, starts, ends)
        self._sides: dict[str, _Sides] = {"none": _Sides(self.queries, rows.copy())}
        """By `_form_of` a view."""
        self._sides["rolling"] = _Sides(*rolling.centred(self.queries, rows, categorical, ends))
        self._scalers = learner.config.predictor.batch_scalers
        for scaler in self._scalers:
            held = context.scaled_window("current", scaler, context.current_scaling(scaler)).values
            scaled = batch_scalings.scaled(table, np.append(row_slots, learned), scaler, categorical)
            self._sides[scaler] = _Sides(scaled[: len(ends)], np.concatenate([held, scaled[len(ends) :]]))
        self._starts = [np.maximum(ends - view.reach, 0) for view in views]
        self._units = [units_of(view, self.summaries, categorical) for view in views]
        self._labels = self.records[:, LABEL].copy()
        self._tables: dict[object, Table | None] = {}

    def use_weights(self, column_weights: Floats) -> None:
        """Call this before the first search, and whenever the weights are learned again."""
        self._weights, self._scans = column_weights, dict[int, Scan | None]()

    def pass_on_scaled_rows(self) -> None:
        """Call this once rows are learned. The window would else scale them again, one batch at a time."""
        window = self._window
        for scaler in self._scalers:
            scaled = self._sides[scaler].rows[window.start - self._first : window.end - self._first]
            window.transformed(("current", scaler), None, lambda at: scaled[at:].copy())  # noqa: B023

    def search(self, view: int, rows: Ints, k: int) -> Neighbours:
        if view not in self._scans:
            self._scans[view] = self._scan_of(view)
        if scan := self._scans[view]:
            return scan.search(rows, k)
        found = Neighbours(np.empty((len(rows), 1, k), np.int64), np.empty((len(rows), 1, k)))
        for index, row in enumerate(rows.tolist()):
            found.ages[index], found.distances[index] = self._search_a_copy(view, row, k)
        return found

    def _scan_of(self, number: int) -> Scan | None:
        view, starts, categorical = self._views[number], self._starts[number], self._categorical
        if not len(starts):
            return None
        if (key := (_form_of(view), view.reach)) not in self._tables:
            self._tables[key] = table_of(*self._sides[key[0]], self._labels, categorical, starts, self._ends)
        table = self._tables[key]
        return table and Scan(view, table, categorical, self._units[number], self._weights[number])

    def _search_a_copy(self, number: int, row: int, k: int) -> Neighbours:
        """For numbers that are too large or too small for a scan."""
        view, its_window = self._views[number], slice(self._starts[number][row], self._ends[row])
        (queries, rows), categorical = self._sides[_form_of(view)], self._categorical
        whole = without_gaps(queries[row : row + 1], rows[its_window], categorical)
        labels, units = self._labels[its_window], self._units[number][row]
        search = extended(view, whole.queries, whole.window, labels, categorical, units)
        return search.neighbours(search.queries, k, self._weights[number])


def _form_of(view: View) -> str:
    """Views that differ only in their units search the same rows."""
    return {"current": view.scaler, "rolling": "rolling"}.get(view.normalization, "none")
