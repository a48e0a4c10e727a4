"""The configurations in order, and the recommendation. The terminal and the report share it."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import starmap

from driftknn_cli.classes import ONE_CLASS
from driftknn_cli.config_file import document, setting, table
from driftknn_cli.evaluation.criteria import CRITERIA, Criterion
from driftknn_cli.evaluation.curves import PrecisionRecall, f1
from driftknn_cli.evaluation.run import Outcome
from driftknn_cli.evaluation.significance import FEWEST_STRETCHES, Lead, paired_test
from driftknn_cli.grid import effective

BASELINES = {"majority": "majority", "no_change": "no-change"}
"""Maps each baseline's key in a score's `quality` to the name that is shown."""
_ALWAYS_SHOWN = ("distance", "normalization")


class Ranking:
    def __init__(self, outcomes: Sequence[Outcome], criterion: Criterion) -> None:
        self._undefined = criterion if math.isnan(criterion.of(outcomes[0].counts)) else None
        if self._undefined:
            criterion = CRITERIA["accuracy"]
        self.criterion, self.outcomes = criterion, outcomes
        """In the grid's order."""
        self._figures = {each: criterion.of(each.counts) for each in outcomes}
        # Thresholds tie in average precision, so F1 decides among them.
        tie_break = CRITERIA["macro-f1"] if criterion.key == "average_precision" else criterion
        self.ranked = sorted(
            outcomes,
            key=lambda each: (-self.figure(each), each.settings.leaks_future, -tie_break.of(each.counts)),
        )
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

    def figure(self, outcome: Outcome) -> float:
        """The one by which it is ranked."""
        return self._figures[outcome]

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
        return 1 + sum(self.figure(other) > self.figure(outcome) for other in self.deployable)

    @cached_property
    def leads(self) -> dict[Outcome, Lead | None]:
        """The winner's lead over each other configuration that can be deployed, in their order."""
        return {
            other: paired_test(self.criterion, self.deployable[0].so_far, other.so_far)
            for other in self.deployable[1:]
        }

    def describe(self, outcome: Outcome) -> dict[str, object]:
        lead = self.leads.get(outcome)
        behind = lead and {
            "by": round(lead.size, 6),
            "margin": round(lead.margin, 6),
            "p_value": lead.p_value,
        }
        return outcome.describe() | {"rank": self.rank(outcome), "behind": behind}

    def verdict(self) -> str | None:
        """Whether the winner's lead is more than noise."""
        rivals = [(other, lead) for other, lead in self.leads.items() if not self._is_winners_twin(other)]
        if not rivals:
            return None
        (second, lead), name = rivals[0], self.criterion.title
        if self.rank(second) == 1:
            text = f"The best two tie in {name}."
        elif lead is None:
            return (
                "There is too little data to tell the winner's lead from noise. That takes "
                f"{FEWEST_STRETCHES} scored batches, with each class in more than one."
            )
        else:
            chance = "p < 0.001" if lead.p_value < 0.001 else f"p = {lead.p_value:.3f}"
            finding = "is more than" if lead.is_clear else "may be"
            text = (
                f"The winner's lead over {self.title(second)} {finding} "
                f"noise: {lead.size:.4f} in {name}, give or take {lead.margin:.4f} ({chance}, paired over "
                f"{lead.stretches} stretches of the stream)."
            )
        if close := sum(bool(each and not each.is_clear) for _, each in rivals[1:]):
            text += f" Its lead over {close} of those further down may be noise."
        return text

    def _is_winners_twin(self, other: Outcome) -> bool:
        """Whether it differs only by a threshold, which average precision does not depend on."""
        winner = self.deployable[0].settings
        alike = other.settings.model_copy(update={"threshold": winner.threshold})
        return self.criterion.key == "average_precision" and effective(alike) == effective(winner)

    def class_notes(self) -> list[str]:
        """What to know of the positive class and the rare ones, for the best configuration."""
        best = self.winner or self.ranked[0]
        if not best.classes:
            return []
        first, *others = best.classes
        notes = [f"Recall and precision are for the class {first.title}: {first.share:.2%} of the rows."]
        notes += [f"The rare class {each.title} has {each.describe()}." for each in others]
        if best.settings.positive is None:
            if self.criterion.key == "accuracy":
                notes[0] += " Accuracy says little about so rare a class."
            notes.append("Name the class that matters with --positive, for its probability and a threshold.")
        elif best.counts.by_level.any(axis=1).all():
            curve = PrecisionRecall.of(best.counts.by_level)
            at, area = curve.best_f1(), best.quality["lifetime"]["average_precision"]
            if curve.thresholds[at] > 0:
                notes.append(
                    f"{self.title(best)} has an average precision of {area:.3f}. Its F1 was highest at "
                    f"--threshold {curve.thresholds[at]:g}, with recall {curve.recall[at]:.3f} and precision "
                    f"{curve.precision[at]:.3f}."
                )
        return notes

    def config(self, stream: str) -> str | None:
        """The config file's table that gives `stream` the winner's settings.

        It has every setting that affects the winner, since one left out would follow the worker's options.
        """
        if self.winner is None:
            return None
        settings = {"auto": False} | effective(self.winner.settings)
        return document([table("streams", stream), *starmap(setting, settings.items())])

    def warning(self) -> str | None:
        """A warning if no configuration can be deployed, or if the best is of little use."""
        if self.winner is None:
            return (
                "Nothing is recommended: every configuration leaks the future. Try another --normalization."
            )
        if self.winner.has_one_class:
            return ONE_CLASS
        if self._undefined:
            return (
                f"The ranking is by accuracy, since {self._undefined.title} needs scored rows both of a "
                "class and not of it. The first batch is only learned from, so try a smaller --batch-size."
            )
        if self.criterion.key != "accuracy":
            best, constant = (
                self.figure(self.winner),
                self.criterion.of(self.winner.counts.of_constant_answer()),
            )
            if best > constant:
                return _threshold_warning(self.winner)
            return (
                f"The best {self.criterion.title} ({best:.4f}) does not beat that of a constant answer "
                f"({constant:.4f}), which ignores the features."
            )
        name, baseline = max(self.baselines.items(), key=lambda item: item[1])
        if self.winner.quality["lifetime"]["accuracy"] > baseline:
            return _threshold_warning(self.winner)
        return (
            f"The best configuration ({self.winner.accuracy:.4f}) does not beat the {name} baseline "
            f"({baseline:.4f}), which ignores the features."
        )


def _threshold_warning(outcome: Outcome) -> str | None:
    """If the threshold has under half of the F1 that a lower one had."""
    settings, counts = outcome.settings, outcome.counts.by_level
    if settings.positive is None or not counts.any(axis=1).all():
        return None
    curve, positives = PrecisionRecall.of(counts), counts[1].sum()
    at, reached = curve.best_f1(), int((curve.thresholds >= settings.threshold).sum())
    recall, precision = (curve.recall[reached - 1], curve.precision[reached - 1]) if reached else (0.0, 0.0)
    is_lower = 0 < curve.thresholds[at] < settings.threshold
    if not is_lower or 2 * f1(recall, precision) >= f1(curve.recall[at], curve.precision[at]):
        return None
    return (
        f"With a threshold of {settings.threshold:g}, only {recall * positives:,.0f} of the {positives:,.0f} "
        f"rows of {settings.positive!r:.40} were found. Try --threshold {curve.thresholds[at]:g} before you "
        "deploy."
    )


def _format_value(value: object) -> str:
    return str(value).removesuffix(".0")
