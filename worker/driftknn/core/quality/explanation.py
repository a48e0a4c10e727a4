"""What lets a user audit a prediction: the shares of the vote, and the rows behind it."""

from typing import TypeAlias

import numpy as np

from driftknn.core.memory.history import History
from driftknn.core.memory.window import LABEL, ROW
from driftknn.core.model.vote import Prediction
from driftknn.core.scaling.statistics import LARGEST
from driftknn.core.types import Floats, Ints, Name

Explanation: TypeAlias = dict[str, list[list[dict[str, object]]]]


def explain(prediction: Prediction, history: History, names: list[Name]) -> Explanation:
    """For each row: the classes that got votes, likeliest first, and the neighbours, nearest first.

    Where no neighbour has the predicted class, the rows behind the trees' votes for it are shown instead.
    """
    probabilities: list[list[dict[str, object]]] = [
        [
            {"label": names[code], "probability": round(float(shares[code]), 6)}
            for code in sorted(
                np.flatnonzero(shares).tolist(), key=lambda code: (-shares[code], code != winner)
            )
        ]
        for shares, winner in zip(prediction.probabilities(), prediction.classes.tolist(), strict=True)
    ]
    rows, k = prediction.neighbours.shape
    found = _describe(prediction.neighbours.ravel(), prediction.distances.ravel(), history, names)
    by_row = [found[start : start + k] for start in range(0, len(found), k)]
    if prediction.tree_neighbours:
        codes = history.neighbour_records(prediction.neighbours.ravel())[:, LABEL].reshape(rows, k)
        unexplained = np.flatnonzero((codes != prediction.classes[:, None]).all(axis=1))
        by_trees = prediction.tree_neighbours(unexplained, prediction.classes[unexplained], k)
        for row, (neighbours, distances) in zip(unexplained.tolist(), by_trees, strict=True):
            if len(neighbours):
                described = _describe(neighbours, distances, history, names)
                by_row[row] = [each | {"by_trees": True} for each in described]
    return {"probabilities": probabilities, "neighbours": by_row}


def _describe(
    neighbours: Ints, distances: Floats, history: History, names: list[Name]
) -> list[dict[str, object]]:
    table, records = history.table, history.neighbour_records(neighbours)
    slots, firsts = history.slots_of_records(records)
    columns = (
        table.batch_ids.at(firsts),
        records[:, ROW].tolist(),
        table.ids.at(slots),
        records[:, LABEL].tolist(),
        np.minimum(distances, LARGEST).tolist(),
    )
    return [
        {"batch": batch, "row": row, "id": row_id, "label": names[code], "distance": distance}
        for batch, row, row_id, code, distance in zip(*columns, strict=True)
    ]
