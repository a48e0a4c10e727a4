"""The configurations ranked by accuracy, and the recommendation. The terminal and the report share it."""

from collections.abc import Sequence

from driftknn_cli.evaluation import grid
from driftknn_cli.evaluation.run import Outcome

BASELINES = {"majority": "majority", "no_change": "no-change"}
"""Maps each baseline's key in a score's `quality` to the name that is shown."""


class Ranking:
    def __init__(self, outcomes: Sequence[Outcome]) -> None:
        self.outcomes = outcomes
        """In the grid's order."""
        self.ranked = sorted(outcomes, key=lambda each: (-each.correct, each.settings.leaks_future))
        self.deployable = [each for each in self.ranked if not each.settings.leaks_future]
        self.winner = self.deployable[0] if self.deployable else None
        # Every configuration scores the same rows, so they share their baselines.
        self.rows = outcomes[0].rows
        lifetime = outcomes[0].quality["lifetime"]
        self.baselines: dict[str, float] = {name: lifetime[key] for key, name in BASELINES.items()}
        self._grid = [each.settings for each in outcomes]

    def title(self, outcome: Outcome) -> str:
        return grid.title(outcome.settings, self._grid)

    def details(self, outcome: Outcome) -> str:
        return grid.details(outcome.settings, self._grid)

    def shared(self) -> str:
        return grid.shared(self._grid)

    def rank(self, outcome: Outcome) -> int | None:
        """The rank, from 1. Ties share a rank, and a configuration that leaks the future has none."""
        if outcome.settings.leaks_future:
            return None
        return 1 + sum(other.correct > outcome.correct for other in self.deployable)

    def command(self) -> str | None:
        return grid.worker_command(self.winner.settings) if self.winner else None

    def warning(self) -> str | None:
        """A warning if no configuration can be deployed, or if the best does not beat the baselines."""
        if self.winner is None:
            return (
                "Nothing is recommended: every configuration leaks the future. Try another --normalization."
            )
        name, baseline = max(self.baselines.items(), key=lambda item: item[1])
        if self.winner.quality["lifetime"]["accuracy"] > baseline:
            return None
        return (
            f"The best configuration ({self.winner.accuracy:.4f}) does not beat the {name} baseline "
            f"({baseline:.4f}), which ignores the features."
        )
