"""What lets a user audit a prediction: the shares of the vote, and the rows behind it."""

import numpy as np

from driftknn.core.engine import Model
from driftknn.core.model.vote import Verdict
from driftknn.core.scaling.scalers import LARGEST
from driftknn.core.types import Ints


def explain(model: Model, verdict: Verdict, rows: Ints) -> dict[str, list[list[dict[str, object]]]]:
    """For each of `rows`: the classes that got votes, likeliest first, and the neighbours, nearest first."""
    names, history = model.classes.names, model.history

    def neighbour(line: list[int], distance: float) -> dict[str, object]:
        number, row, code, _ = line
        batch = history.batches[number]
        return {
            "batch": batch.id,
            "row": row,
            "id": batch.row_id(row),
            "label": names[code],
            "distance": distance,
        }

    probabilities: list[list[dict[str, object]]] = [
        [
            {"label": names[code], "probability": round(float(shares[code]), 6)}
            for code in sorted(
                np.flatnonzero(shares).tolist(), key=lambda code: (code != winner, -shares[code])
            )
        ]
        for shares, winner in zip(verdict.probabilities()[rows], verdict.classes[rows].tolist(), strict=True)
    ]
    lines = history.window.lessons[verdict.neighbours[rows]].tolist()
    distances = np.minimum(verdict.distances[rows], LARGEST).tolist()
    return {
        "probabilities": probabilities,
        "neighbours": [list(map(neighbour, *pair)) for pair in zip(lines, distances, strict=True)],
    }
