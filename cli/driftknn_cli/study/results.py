"""What was measured for a cell, beside what the paper prints."""

from dataclasses import dataclass

from driftknn_cli.study.paper import TOLERANCE, Cell, published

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
