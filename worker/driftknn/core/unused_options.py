"""Which settings have no bearing on predictions, given the others."""

from collections.abc import Iterable, Sequence

from driftknn.core.settings import ModelSettings

_PICKED_BY_AUTO = ("distance", "p", "normalization", "scaler", "k", "window", "spread")


def unused_options(settings: ModelSettings) -> dict[str, str]:
    """Each setting that has no effect, with the circumstance."""
    found = {"threshold": "without a positive class"} if settings.positive is None else {}
    if settings.auto:
        return found | dict.fromkeys(_PICKED_BY_AUTO, "with auto, which picks its own")
    if settings.distance != "minkowski":
        found["p"] = "unless the distance is minkowski"
    if settings.normalization == "none":
        found["scaler"] = "while the normalization is none"
    if settings.distance not in ("mahalanobis", "seuclidean"):
        found["spread"] = "unless the distance is mahalanobis or seuclidean"
    return found


def without_effect(names: Iterable[str], grid: Sequence[ModelSettings], has_clock: bool = True) -> list[str]:
    """A sentence, starting with the name, for each of `names` that no settings in the grid use."""
    each = [unused_options(settings) for settings in grid]
    for settings, unused in zip(grid, each, strict=True):
        if not has_clock and settings.default_label is None:
            unused["label_timeout"] = "without a default label, since only a worker has a clock"
    return [f"{name} has no effect {each[0][name]}." for name in names if all(name in one for one in each)]
