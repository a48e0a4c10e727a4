"""The views: the ways of measuring distance that a stream tries. One search of a view serves many votes."""

from typing import Literal, NamedTuple

import numpy as np

from driftknn.core.jit import compiled
from driftknn.core.memory.batch import LABEL
from driftknn.core.memory.window import Window
from driftknn.core.model.auto.extras import extend
from driftknn.core.scaling import scalers
from driftknn.core.scaling.policies import Scene
from driftknn.core.search import nearest
from driftknn.core.settings import Scaler
from driftknn.core.types import Flags, Floats, Ints

LONG, SHORT = 4000, 1000

_DEVIATIONS_IN_RANGE = 4.0
_FURTHEST = 1e300
"""A cap on distances, so that sums and differences of them are finite."""


class Pace(NamedTuple):
    rate: float
    """The size of a step."""
    memory: int
    """Before each step, the weights go 1 / 2**memory of the way back to being equal."""


class View(NamedTuple):
    distance: Literal["canberra", "manhattan"]
    normalization: Literal["none", "window", "current"]
    scaler: Scaler
    length: int
    pace: Pace | None
    """How it learns what each column counts for. None leaves the columns as they are, and adds none."""


_STEADY, _QUICK, _FICKLE = Pace(4.0, 6), Pace(10.0, 4), Pace(10.0, 2)

PLAIN = View("canberra", "none", "minmax", SHORT, None)
"""The default model's view."""
VIEWS = (
    View("canberra", "none", "minmax", LONG, _QUICK),
    View("manhattan", "window", "zscore", LONG, _STEADY),
    View("manhattan", "current", "minmax", LONG, _STEADY),
    View("manhattan", "current", "zscore", LONG, _STEADY),
    View("manhattan", "none", "minmax", LONG, _STEADY),
    View("manhattan", "window", "zscore", SHORT, _FICKLE),
    PLAIN,
)


class Layout(NamedTuple):
    """Rows to classify and labelled rows to search, as a view has them."""

    view: View
    queries: Floats
    rows: Floats
    categorical: Flags
    units: Floats
    """What makes the differences in each column comparable, before any learned weight."""

    def search(self, queries: Floats, k: int, weights: Floats) -> tuple[Ints, Floats]:
        """The nearest of `rows`. `weights` has `width` entries, of which a view may use only the first."""
        neighbours, distances = nearest(
            queries,
            self.rows,
            k,
            self.view.distance,
            weights=self.units * weights[: len(self.units)],
            categorical=self.categorical,
        )
        return neighbours, np.minimum(distances, _FURTHEST, out=distances)


def width(categorical: Flags) -> int:
    """The most columns in a layout: the stream's own, age, and a leaning for each category."""
    return len(categorical) + 1 + int(np.count_nonzero(categorical))


def lay_out(view: View, scene: Scene, held_out: int = 0) -> Layout:
    """The batch beside the window, or else the window's latest `held_out` rows beside the rest."""
    window, categorical = scene.history.window, scene.categorical
    # Under Manhattan, one scaler for both sides is a weight for each column, which needs no scaled copy.
    policy = "none" if view.normalization == "window" else view.normalization
    space = scene.space(policy, view.scaler, view.length + held_out)
    stop = len(space.window) - held_out
    queries, rows = space.window[stop:] if held_out else space.queries, space.window[:stop]
    units = _units(view, window, categorical)
    if view.pace:
        labels = window.lessons[-len(space.window) :, LABEL][:stop]
        # A leaning is near 0, where Canberra would make much of nothing.
        categories = np.flatnonzero(categorical & (view.distance == "manhattan"))
        queries, rows = extend(queries, rows, view.length, labels, categories)
        added = np.ones(1 + len(categories))
        categorical, units = np.concatenate([categorical, added == 0]), np.concatenate([units, added])
    return Layout(view, queries, rows, categorical, units)


def _units(view: View, window: Window, categorical: Flags) -> Floats:
    """Under Manhattan a usual difference comes to about 1, which is what two unequal categories count for."""
    if view.distance == "canberra":
        return np.ones(len(categorical))
    if view.normalization == "current":
        return np.where(categorical, 1.0, _DEVIATIONS_IN_RANGE if view.scaler == "minmax" else 1.0)
    return _inverse(window.summary()[scalers.DEVIATION], categorical, view.normalization == "none")


@compiled
def _inverse(deviations: Floats, categorical: Flags, pooled: bool) -> Floats:
    """1 over each numeric column's deviation or, if `pooled`, over their mean. A constant column gets 0."""
    varies, mean = (deviations > 0) & ~categorical, 0.0
    count, units = varies.sum(), categorical.astype(np.float64)
    for column in np.flatnonzero(varies):
        mean += deviations[column] / count
    for column in np.flatnonzero(varies):
        units[column] = 1 / max(mean if pooled else deviations[column], 1e-300)
    return units
