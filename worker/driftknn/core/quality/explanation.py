"""What lets a user audit a prediction: the shares of the vote, and the rows behind it."""

import numpy as np

from driftknn.core.memory.history import History
from driftknn.core.model.vote import Prediction
from driftknn.core.scaling.statistics import LARGEST
from driftknn.core.types import Name


def explain(
    prediction: Prediction, history: History, names: list[Name]
) -> dict[str, list[list[dict[str, object]]]]:
    """For each row: the classes that got votes, likeliest first, and the neighbours, nearest first."""

    def neighbour(record: list[int], distance: float) -> dict[str, object]:
        number, row, code, _ = record
        batch = history.batches[number]
        return {
            "batch": batch.id,
            "row": row,
            "id": batch.id_of(row),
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
        for shares, winner in zip(prediction.probabilities(), prediction.classes.tolist(), strict=True)
    ]
    records = history.window.records[prediction.neighbours].tolist()
    distances = np.minimum(prediction.distances, LARGEST).tolist()
    return {
        "probabilities": probabilities,
        "neighbours": [list(map(neighbour, *pair)) for pair in zip(records, distances, strict=True)],
    }
