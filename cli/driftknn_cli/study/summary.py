"""A study's results beside the paper's: each cell, Tables III to V, and VI to VIII computed from them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, TypeVar

from driftknn.core.settings import Distance, Normalization
from driftknn_cli.study.paper import DEPLOYABLE, DISTANCES, POLICIES, REAL, TOLERANCE, Cell, published
from driftknn_cli.study.prepare import Dataset

T = TypeVar("T")
Accuracies = Mapping[Cell, float]


Curve = list[tuple[int, int, int]]
"""For each scored batch: (batch number from 0, rows, correct predictions)."""


def accuracy_of(curve: Curve) -> float:
    return sum(correct for _, _, correct in curve) / sum(rows for _, rows, _ in curve)


@dataclass(frozen=True)
class Result:
    cell: Cell
    trials: int
    curve: Curve
    """Summed over the trials, which are equally long."""
    refitted: float | None = None
    """The accuracy with the spread refitted on each window, or None if that would change nothing."""

    @property
    def accuracy(self) -> float:
        return accuracy_of(self.curve)

    @property
    def paper(self) -> float:
        return published()[self.cell]

    @property
    def difference(self) -> float:
        return self.accuracy - self.paper

    @property
    def agrees(self) -> bool:
        return abs(self.difference) <= TOLERANCE

    def describe(self) -> dict[str, object]:
        return self.cell._asdict() | {
            "accuracy": round(self.accuracy, 6),
            "paper": self.paper,
            "difference": round(self.difference, 6),
            "refitted": None if self.refitted is None else round(self.refitted, 6),
            "rows": sum(rows for _, rows, _ in self.curve) // self.trials,
            "trials": self.trials,
            "leaks_future": self.cell.settings().leaks_future,
        }


def policy_victories(accuracies: Accuracies, datasets: Sequence[str]) -> Counter[Normalization]:
    """Table VI: on each dataset, the policy with the best mean over the distances."""
    wins: Counter[Normalization] = Counter()
    for name in datasets:
        means = {p: fmean(accuracies[Cell("V", name, d, p)] for d in DISTANCES) for p in DEPLOYABLE}
        wins.update(_best(means))
    return wins


def distance_victories(accuracies: Accuracies, datasets: Sequence[str]) -> Counter[Distance]:
    """Table VII: on each dataset and under each policy, the best distance."""
    wins: Counter[Distance] = Counter()
    for name in datasets:
        for policy in DEPLOYABLE:
            wins.update(_best({d: accuracies[Cell("V", name, d, policy)] for d in DISTANCES}))
    return wins


def distance_mean(accuracies: Accuracies, dataset: str, distance: Distance) -> float:
    """One cell of Table VIII: a distance's mean accuracy over the deployable policies."""
    return fmean(accuracies[Cell("V", dataset, distance, policy)] for policy in DEPLOYABLE)


def _best(scores: Mapping[T, float]) -> list[T]:
    """The keys with the top score. As in the paper, scores that are equal to three decimals tie."""
    top = round(max(scores.values()), 3)
    return [name for name, score in scores.items() if round(score, 3) == top]


@dataclass(frozen=True)
class DatasetTable:
    """One dataset's part of a table: a row for each distance, a column for each policy."""

    table: str
    dataset: str
    rows: dict[Distance, list[Result]]

    def means(self) -> list[tuple[float, float]]:
        """Each column's mean: ours, then the paper's."""
        columns = zip(*self.rows.values(), strict=True)
        return [(fmean(r.accuracy for r in column), fmean(r.paper for r in column)) for column in columns]


@dataclass(frozen=True)
class DerivedTable:
    """One of Tables VI to VIII. `refitted` is with the spread taken from each window."""

    table: str
    keys: tuple[str, ...]
    rows: Mapping[Any, Sequence[float]]
    """For each value of `keys`: reproduced, paper, refitted."""


@dataclass(frozen=True)
class Study:
    results: Sequence[Result]
    datasets: Mapping[str, Dataset]
    missing: Sequence[str]

    @property
    def real(self) -> list[str]:
        return [name for name in REAL if name in self.datasets]

    @property
    def agreeing(self) -> int:
        return sum(result.agrees for result in self.results)

    def blocks(self) -> list[DatasetTable]:
        found = {result.cell: result for result in self.results}
        return [
            DatasetTable(
                table, name, {d: [found[Cell(table, name, d, p)] for p in POLICIES] for d in DISTANCES}
            )
            for table, name in dict.fromkeys((cell.table, cell.dataset) for cell in found)
        ]

    def derived(self) -> list[DerivedTable]:
        """Tables VI to VIII. The paper's are recomputed over only the datasets that ran, to be comparable."""
        if not (real := self.real):
            return []
        ours = {result.cell: result.accuracy for result in self.results}
        refitted = ours | {r.cell: r.refitted for r in self.results if r.refitted is not None}
        sides = (ours, published(), refitted)
        policies = [policy_victories(side, real) for side in sides]
        distances = [distance_victories(side, real) for side in sides]
        means = {(n, d): [distance_mean(side, n, d) for side in sides] for n in real for d in DISTANCES}
        return [
            DerivedTable("VI", ("normalization",), {(p,): [won[p] for won in policies] for p in DEPLOYABLE}),
            DerivedTable("VII", ("distance",), {(d,): [won[d] for won in distances] for d in DISTANCES}),
            DerivedTable("VIII", ("dataset", "distance"), means),
        ]

    def summary_lines(self) -> list[str]:
        lines = [f"{self.agreeing} of {len(self.results)} cells are within {TOLERANCE} of the paper."]
        lines += [
            f"{name}: {each.rows:,} rows from {each.origin()}."
            for name, each in self.datasets.items()
            if each.file
        ]
        if self.missing:
            lines.append(f"Missing, and not run: {', '.join(self.missing)}.")
        return lines
