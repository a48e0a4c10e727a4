"""The paper's protocol, and the accuracies that it prints in Tables III to V."""

import csv
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from driftknn.core.settings import Distance, ModelSettings, Normalization

CITATION = (
    "Barboza, de Almeida, Britto Jr and Cruz, “Distance Functions and Normalization Under Stream Scenarios”, "
    "IJCNN 2023, arXiv:2307.00106"
)
BATCH_SIZE = 1000
TRIALS = 30
TOLERANCE = 0.02
"""A cell this near to the published figure counts as reproduced."""

SYNTHETIC = ("sea-f1", "sea-f3")
REAL = ("electricity", "airlines", "poker", "covertype", "gas")
TABLES = {"III": SYNTHETIC, "IV": SYNTHETIC, "V": REAL}
CAPTIONS = {
    "III": "SEA, trained on the first batch only",
    "IV": "SEA, retrained on the previous batch",
    "V": "real datasets, retrained on the previous batch",
    "VI": "victories of each policy",
    "VII": "victories of each distance",
    "VIII": "mean accuracy of each distance",
}
DISTANCES: tuple[Distance, ...] = (
    *("euclidean", "manhattan", "cosine", "chebyshev"),
    *("mahalanobis", "seuclidean", "minkowski", "canberra"),
)
DEPLOYABLE: tuple[Normalization, ...] = ("none", "first", "previous")
POLICIES: tuple[Normalization, ...] = (*DEPLOYABLE, "full")


class Cell(NamedTuple):
    table: str
    dataset: str
    distance: Distance
    normalization: Normalization

    def settings(self) -> ModelSettings:
        """The paper's settings. All are explicit, so that a changed default cannot change the study."""
        return ModelSettings(
            distance=self.distance,
            p=1.5,
            normalization=self.normalization,
            scaler="minmax",
            k=3,
            window=BATCH_SIZE,
            training="frozen" if self.table == "III" else "retrain",
            spread="first",
        )

    def refitted(self) -> ModelSettings | None:
        """The settings with the spread refitted on each window, or None if that would change nothing.

        Refitting undoes any scaling of the columns, so one run without normalization serves all four
        policies.
        """
        if self.distance not in ("mahalanobis", "seuclidean") or self.settings().training == "frozen":
            return None
        return self.settings().updated({"spread": "window", "normalization": "none"})


def cells(table: str, dataset: str) -> list[Cell]:
    return [Cell(table, dataset, distance, policy) for distance in DISTANCES for policy in POLICIES]


@cache
def published() -> dict[Cell, float]:
    lines = files(__package__).joinpath("published.csv").read_text(encoding="utf-8").splitlines()
    rows = {(row["table"], row["dataset"], row["distance"]): row for row in csv.DictReader(lines)}
    return {
        cell: float(rows[cell[:3]][cell.normalization])
        for table, datasets in TABLES.items()
        for dataset in datasets
        for cell in cells(table, dataset)
    }
