"""A stream that tunes itself: candidates are judged as labels arrive, and their votes are blended.

docs/auto.md describes the method. No step uses BLAS, `exp`, `pow` or a sum whose order may vary, so every
machine gives the same bits.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from driftknn.core.memory.batch import LABEL
from driftknn.core.model.auto import columns
from driftknn.core.model.auto.ballots import RULES
from driftknn.core.model.auto.election import Election
from driftknn.core.model.auto.trials import judge
from driftknn.core.model.auto.views import VIEWS, View, lay_out, width
from driftknn.core.model.vote import Verdict
from driftknn.core.scaling.policies import Scene
from driftknn.core.settings import Scaler
from driftknn.core.types import Floats, Ints

WINDOW = max(view.length for view in VIEWS)
"""How many labelled rows the stream keeps."""
SEARCHES = 6
"""At most how many searches of the whole window a prediction is worth."""
OWN_SCALERS: tuple[Scaler, ...] = tuple(view.scaler for view in VIEWS if view.normalization == "current")
"""The scalers that candidates fit on each batch as it arrives."""
COPIES = len(OWN_SCALERS)
"""How many scaled copies of the window are kept."""

_FIRST_STUDY, _STUDY_EVERY = 100, 250
"""After how many labelled rows the columns are first weighed, and then weighed again."""
_FIRST_STEPS, _FIRST_RATE = 3, 12.0
"""A young stream takes more and longer steps, having more to learn."""
_LEADERS = 3


class Ensemble:
    def __init__(self, state: dict[str, NDArray[Any]] | None = None) -> None:
        # The first view needs no scaling and minds no outlier, so it starts with double trust.
        trust = np.repeat([2.0] + [1.0] * (len(VIEWS) - 1), len(RULES)) / (len(RULES) * (len(VIEWS) + 1))
        self.state: dict[str, NDArray[Any]] = state or {
            "trust": trust,
            "noise": np.zeros(len(trust) + 2),
            "columns": np.ones((len(VIEWS), 0), np.float16),
            "studied": np.zeros(1, np.int64),
        }
        """All that must survive a restart. It is written with every commit, so it is small."""

    def predict(self, scene: Scene, classes: int) -> Verdict:
        """Changes no state. The verdict's `trials` wait with the batch and come back to `score`."""
        trust = self.state["trust"].reshape(len(VIEWS), len(RULES))
        return Election(scene, classes, trust, self._weights(scene)).hold()

    def score(self, trials: NDArray[np.uint8], rows: Ints, codes: Ints) -> None:
        """`rows` of a predicted batch turned out to have these class codes, NONE where never known."""
        judge(self.state["trust"], self.state["noise"], trials, rows, codes)

    def study(self, scene: Scene) -> None:
        """Weigh the columns anew, if the window has learned enough rows since the last time."""
        window, studied = scene.history.window, int(self.state["studied"][0])
        if len(window) < _FIRST_STUDY or (studied and window.end - studied < _STUDY_EVERY):
            return
        weights, labels = self._weights(scene), window.lessons[:, LABEL]
        eagerness = _FIRST_RATE * WINDOW / (WINDOW + window.end)
        for index, view in enumerate(VIEWS):
            if view.pace:
                pace = view.pace._replace(rate=max(view.pace.rate, eagerness))
                held_out = min(window.end - studied, min(view.length, len(window)) // 2)
                layout = lay_out(view, scene, held_out)
                before = labels[:-held_out][-len(layout.rows) :]
                for _ in range(1 if studied else _FIRST_STEPS):
                    weights[index] = columns.refine(weights[index], pace, layout, labels[-held_out:], before)
        self.state["columns"], self.state["studied"][0] = weights.astype(np.float16), window.end

    def leaders(self) -> list[dict[str, object]]:
        """The few candidates with the most weight, heaviest first."""
        trust = self.state["trust"]
        return [
            {**_CANDIDATES[candidate], "weight": round(float(trust[candidate]), 4)}
            for candidate in np.argsort(-trust, kind="stable")[:_LEADERS].tolist()
        ]

    def _weights(self, scene: Scene) -> Floats:
        """They start again if a column that was all missing turns out to hold categories."""
        stored, shape = self.state["columns"], (len(VIEWS), width(scene.categorical))
        return stored.astype(np.float64) if stored.shape == shape else np.ones(shape)


def _describe(view: View, k: int, part: int) -> dict[str, object]:
    scaled = {} if view.normalization == "none" else {"scaler": view.scaler}
    settings = "/".join([view.distance, view.normalization, *scaled.values()])
    latest = f" latest={view.length // part}" if part > 1 else ""
    return {
        "name": f"{settings} k={k} window={view.length}{latest}",
        "distance": view.distance,
        "normalization": view.normalization,
        **scaled,
        "k": k,
        "window": view.length,
    }


_CANDIDATES = [_describe(view, *rule) for view in VIEWS for rule in RULES]
