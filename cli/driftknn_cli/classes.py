"""The classes that accuracy hides: the positive class and the rare ones. `demo` and `evaluate` show them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from driftknn.core.errors import InputError
from driftknn.core.quality.positive import find_class, not_among
from driftknn.core.settings import ModelSettings
from driftknn.core.types import NONE, Name
from driftknn_cli.text import format_metric, printable

_RARE = 0.25
"""A class is rare below this part of an even share of the rows. Of two classes, that is an eighth."""
_MOST_SHOWN = 4
ONE_CLASS = (
    "Every label has the same class, so the figures mean nothing. If a row with no label has another "
    "class, name that with --default-label, and give a --label-timeout."
)


class ClassFigures(NamedTuple):
    name: Name
    rows: int
    share: float
    recall: float | None
    precision: float | None

    @property
    def title(self) -> str:
        return printable(f"{self.name!r:.40}")

    def describe(self) -> str:
        return (
            f"recall {format_metric(self.recall)}, precision {format_metric(self.precision)} "
            f"({self.rows:,} row{'s' * (self.rows != 1)}, {self.share:.2%})"
        )


def classes_to_show(
    lifetime: Mapping[str, Any], total: int, classes: int, positive: Name | None
) -> list[ClassFigures]:
    """From the figures of `total` rows: the positive class, then the rare ones, the larger first."""
    recall, precision = (
        {each["label"]: each[name] for each in lifetime[name]} for name in ("recall", "precision")
    )
    rows = {each["label"]: round(each["labelled"]) for each in lifetime["support"]}
    names = sorted(
        (name for name in rows if 0 < rows[name] * classes < _RARE * total), key=lambda n: -rows[n]
    )
    if positive is not None and (code := find_class(positive, list(rows))) != NONE:
        names.insert(0, list(rows)[code])
    return [
        ClassFigures(name, rows[name], rows[name] / total, recall.get(name), precision.get(name))
        for name in list(dict.fromkeys(names))[:_MOST_SHOWN]
    ]


def classes_with_default(classes: Sequence[Name], settings: ModelSettings) -> list[Name]:
    """A source's classes, commonest first. A default label that is none of them comes first."""
    default = settings.default_label
    return list(classes) if default is None or default in classes else [default, *classes]


def doubt_about_positive(classes: Sequence[Name], grid: Iterable[ModelSettings]) -> str | None:
    for settings in grid:
        names = classes_with_default(classes, settings)
        if settings.positive is not None and find_class(settings.positive, names) == NONE:
            return f"--positive: {not_among(settings.positive, names)}"
    return None


def check_positive(classes: Sequence[Name], grid: Iterable[ModelSettings]) -> None:
    if doubt := doubt_about_positive(classes, grid):
        raise InputError(doubt)
