"""What lets a user audit a prediction: the shares of the vote, and the rows behind it."""

from typing import TypeAlias

import numpy as np

from driftknn.core.memory.history import History
from driftknn.core.model.vote import Prediction
from driftknn.core.scaling.statistics import LARGEST
from driftknn.core.types import Name

Explanation: TypeAlias = dict[str, list[list[dict[str, object]]]]


def explain(prediction: Prediction, history: History, names: list[Name]) -> Explanation:
    """For each row: the classes that got votes, likeliest first, and the neighbours, nearest first."""
    probabilities: list[list[dict[str, object]]] = [
        [
            {"label": names[code], "probability": round(float(shares[code]), 6)}
            for code in sorted(
                np.flatnonzero(shares).tolist(), key=lambda code: (-shares[code], code != winner)
            )
        ]
        for shares, winner in zip(prediction.probabilities(), prediction.classes.tolist(), strict=True)
    ]
    table, k = history.table, prediction.neighbours.shape[1]
    records = history.neighbour_records(prediction.neighbours.ravel())
    (slots, firsts), (_, rows, codes) = history.slots_of_records(records), records.T
    distances = np.minimum(prediction.distances, LARGEST).ravel()
    columns = (
        table.batch_ids.at(firsts),
        rows.tolist(),
        table.ids.at(slots),
        codes.tolist(),
        distances.tolist(),
    )
    neighbours: list[dict[str, object]] = [
        {"batch": batch, "row": row, "id": row_id, "label": names[code], "distance": distance}
        for batch, row, row_id, code, distance in zip(*columns, strict=True)
    ]
    by_row = [neighbours[start : start + k] for start in range(0, len(neighbours), k)]
    return {"probabilities": probabilities, "neighbours": by_row}
