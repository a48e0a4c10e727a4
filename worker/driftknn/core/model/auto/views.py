"""The views: the ways of measuring distance that a stream tries. One search of a view serves many votes."""

from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from driftknn.core.memory.window import LABEL
from driftknn.core.model.auto import rolling
from driftknn.core.model.auto.added_columns import add_columns
from driftknn.core.model.auto.rules import Neighbours
from driftknn.core.model.context import PredictionContext, without_gaps
from driftknn.core.scaling.statistics import DEVIATION
from driftknn.core.search import nearest
from driftknn.core.settings import Normalization, Scaler
from driftknn.core.types import Flags, Floats, Ints

LONG, SHORT = 4000, 1000

_DEVIATIONS_IN_RANGE = 4.0
_FURTHEST = 1e300
"""A cap on distances, so that sums and differences of them are finite."""


class Learning(NamedTuple):
    """How a view learns its column weights."""

    rate: float
    """The size of a step."""
    decay_roots: int
    """Before each step, the weights go 1 / 2**decay_roots of the way back to being equal."""


class View(NamedTuple):
    distance: Literal["canberra", "manhattan"]
    normalization: Literal["none", "window", "current", "rolling"]
    scaler: Scaler
    length: int
    learning: Learning | None
    """None leaves the columns as they are, and adds none."""

    @property
    def name(self) -> str:
        """The name under which what was learned about the view is stored. No two views may share one."""
        return f"{self._settings}/{self.length}"

    def describe(self, k: int, part: int) -> dict[str, object]:
        """The candidate of this view and a rule, as outputs report it."""
        latest = f" latest={self.length // part}" if part > 1 else ""
        return {
            "name": f"{self._settings} k={k} window={self.length}{latest}",
            "distance": self.distance,
            "normalization": self.normalization,
            **({} if self.normalization == "none" else {"scaler": self.scaler}),
            "k": k,
            "window": self.length,
        }

    @property
    def reach(self) -> int:
        """How many rows it searches. The rolling view's oldest rows only give the later ones their means."""
        return self.length - rolling.ROWS * (self.normalization == "rolling")

    @property
    def encodes(self) -> bool:
        """Whether it adds target encodings. They are near 0, where Canberra magnifies a tiny difference."""
        return self.learning is not None and self.distance == "manhattan"

    @property
    def _settings(self) -> str:
        return f"{self.distance}/{self.normalization}" + f"/{self.scaler}" * (self.normalization != "none")


_SLOW, _FAST, _FORGETFUL = Learning(4.0, 6), Learning(10.0, 4), Learning(10.0, 2)

PLAIN = View("canberra", "none", "minmax", SHORT, None)
"""The default model's view."""
VIEWS = (
    View("canberra", "none", "minmax", LONG, _FAST),
    View("manhattan", "window", "zscore", LONG, _SLOW),
    View("manhattan", "current", "minmax", LONG, _SLOW),
    View("manhattan", "current", "zscore", LONG, _SLOW),
    View("manhattan", "rolling", "zscore", LONG, _SLOW),
    View("manhattan", "window", "zscore", SHORT, _FORGETFUL),
    PLAIN,
)


class ViewSearch(NamedTuple):
    """Rows to classify and labelled rows to search, scaled and extended for one view."""

    view: View
    queries: Floats
    rows: Floats
    categorical: Flags
    units: Floats
    """What makes the differences in each column comparable, before any learned weight."""

    def nearest(self, queries: Floats, k: int, weights: Floats) -> tuple[Ints, Floats]:
        """The nearest of `rows`. `weights` has `most_columns` entries, and a view may use fewer."""
        neighbours, distances = nearest(
            queries,
            self.rows,
            k,
            self.view.distance,
            weights=self.units * weights[: len(self.units)],
            categorical=self.categorical,
        )
        return neighbours, np.minimum(distances, _FURTHEST, out=distances)

    def neighbours(self, queries: Floats, k: int, weights: Floats) -> Neighbours:
        """As `nearest`, in the form that the voting rules take."""
        found, distances = self.nearest(queries, k, weights)
        return Neighbours(len(self.rows) - 1 - found[:, None], distances[:, None])


def most_columns(categorical: Flags) -> int:
    """A view searches at most the stream's own columns, age, and a target encoding of each category."""
    return len(categorical) + 1 + int(np.count_nonzero(categorical))


def prepare(view: View, context: PredictionContext, held_out: int = 0) -> ViewSearch:
    """The batch beside the window, or else the window's latest `held_out` rows beside the rest."""
    window, categorical = context.history.window, context.categorical
    if view.normalization == "rolling":
        queries, rows = _rolling(view, context, held_out)
    else:
        # Under Manhattan, one scaler for both sides is a weight for each column, which needs no scaled copy.
        policy: Normalization = "current" if view.normalization == "current" else "none"
        scaled = context.shared(policy, view.scaler, view.length + held_out)
        queries, rows = _split(scaled.queries, scaled.window, held_out)
    labels = window.records[: len(window) - held_out, LABEL][-len(rows) :]
    return extended(view, queries, rows, labels, categorical, units_of(view, window.summary(), categorical))


def _split(queries: Floats, rows: Floats, held_out: int) -> tuple[Floats, Floats]:
    return (rows[-held_out:], rows[:-held_out]) if held_out else (queries, rows)


def _rolling(view: View, context: PredictionContext, held_out: int) -> tuple[Floats, Floats]:
    queries, rows = _split(context.values, context.history.window.values[-view.length - held_out :], held_out)
    ends = np.full(len(queries), len(rows)) if context.rows_apart else None
    queries, rows = rolling.centred(queries, rows, context.categorical, ends)
    if not context.history.has_gaps:
        return queries, rows[-view.reach :]
    whole = without_gaps(queries, rows[-view.reach :], context.categorical)
    return whole.queries, whole.window


def extended(
    view: View, queries: Floats, rows: Floats, labels: Ints, categorical: Flags, units: Floats
) -> ViewSearch:
    """Scaled rows that have no cell missing, with the columns that the view adds."""
    if view.learning:
        categories, categorical, added = _added_columns(categorical.tobytes(), view.encodes)
        queries, rows = add_columns(queries, rows, view.length, labels, categories)
        units = np.concatenate([units, added])
    return ViewSearch(view, queries, rows, categorical, units)


@lru_cache(64)
def _added_columns(flags: bytes, encodes: bool) -> tuple[Ints, Flags, Floats]:
    """Given which columns are categories: those to encode, the flags with the added ones, and their units."""
    categorical = np.frombuffer(flags, np.bool_)
    categories = np.flatnonzero(categorical & encodes)
    added = np.ones(1 + len(categories))
    return categories, np.concatenate([categorical, added == 0]), added


def units_of(view: View, summary: Floats, categorical: Flags) -> Floats:
    """Factors that bring a usual Manhattan difference to about 1, the difference of unequal categories.

    `summary` is the window's. Given a stack of summaries, it returns a line for each.
    """
    deviations = summary[..., DEVIATION, :]
    if view.distance == "canberra":
        return np.ones(deviations.shape)
    if view.normalization == "current":
        factors = np.full(deviations.shape, _DEVIATIONS_IN_RANGE if view.scaler == "minmax" else 1.0)
    else:  # the rolling view's values are halved, and a constant column gets 0
        factors = (
            (2 if view.normalization == "rolling" else 1) * (deviations > 0) / np.fmax(deviations, 1e-300)
        )
    return np.where(categorical, 1.0, factors)
