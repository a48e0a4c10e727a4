"""The configurations ranked by accuracy, and the recommendation. The terminal and the report share it."""

from collections.abc import Sequence
from itertools import starmap

from driftknn_cli.config_file import document, setting, table
from driftknn_cli.evaluation.run import Outcome
from driftknn_cli.grid import effective

BASELINES = {"majority": "majority", "no_change": "no-change"}
"""Maps each baseline's key in a score's `quality` to the name that is shown."""
_ALWAYS_SHOWN = ("distance", "normalization")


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
        self._values: dict[str, set[object]] = {}
        """The values that each setting takes in the configurations that it affects."""
        for outcome in outcomes:
            for name, value in effective(outcome.settings).items():
                self._values.setdefault(name, set()).add(value)

    def title(self, outcome: Outcome) -> str:
        settings = outcome.settings
        start = "auto" if settings.auto else f"{settings.distance} / {settings.normalization}"
        return f"{start} {self.details(outcome)}".strip()

    def details(self, outcome: Outcome) -> str:
        """The settings that distinguish this configuration, besides distance and normalization."""
        return " ".join(
            str(value) if name in ("scaler", "training") else f"{name}={_format_value(value)}"
            for name, value in effective(outcome.settings).items()
            if name not in _ALWAYS_SHOWN and len(self._values[name]) > 1
        )

    def shared(self) -> str:
        """The settings that titles leave out, since all configurations that use them have the same value."""
        return ", ".join(
            f"{name}={_format_value(*found)}"
            for name, found in self._values.items()
            if len(found) == 1 and name not in (*_ALWAYS_SHOWN, "auto")
        )

    def rank(self, outcome: Outcome) -> int | None:
        """The rank, from 1. Ties share a rank, and a configuration that leaks the future has none."""
        if outcome.settings.leaks_future:
            return None
        return 1 + sum(other.correct > outcome.correct for other in self.deployable)

    def config(self, stream: str) -> str | None:
        """The config file's table that gives `stream` the winner's settings.

        It has every setting that affects the winner, since one left out would follow the worker's options.
        """
        if self.winner is None:
            return None
        settings = {"auto": False} | effective(self.winner.settings)
        return document([table("streams", stream), *starmap(setting, settings.items())])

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


def _format_value(value: object) -> str:
    return str(value).removesuffix(".0")
