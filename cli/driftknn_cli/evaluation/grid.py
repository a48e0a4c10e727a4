"""Which configurations the model options ask for, and what to call each."""

from collections.abc import Sequence

from driftknn.core.settings import ModelSettings
from driftknn.core.unused_options import unused_options
from driftknn_cli.options import Values, given, model_grid

_DEFAULTS = ModelSettings().model_dump()
_ALWAYS_SHOWN = ("distance", "normalization")


def configurations(values: Values) -> list[ModelSettings]:
    """The grid, without equivalent configurations. `--auto` is one more, or the only one if given alone."""
    others = given(ModelSettings, values).keys() - {"auto", "training"}
    grid = model_grid({**values, "auto": None}) if others or not values.get("auto") else []
    if values.get("auto"):
        grid += model_grid({"auto": True, "training": values.get("training")})
    distinct: dict[object, ModelSettings] = {}
    for settings in grid:
        distinct.setdefault(tuple(effective(settings).items()), settings)
    return list(distinct.values())


def effective(settings: ModelSettings) -> dict[str, object]:
    """The settings that affect this configuration's predictions."""
    if settings.auto:
        return {"auto": True, "training": settings.training}
    return settings.model_dump(exclude={*unused_options(settings), "auto", "explain"})


def details(settings: ModelSettings, grid: Sequence[ModelSettings]) -> str:
    """The settings that distinguish this configuration in the grid, besides distance and normalization."""
    all_settings = [effective(each) for each in grid]
    return " ".join(
        str(value) if name in ("scaler", "training") else f"{name}={_format_value(value)}"
        for name, value in effective(settings).items()
        if name not in _ALWAYS_SHOWN and any(other.get(name, value) != value for other in all_settings)
    )


def shared(grid: Sequence[ModelSettings]) -> str:
    """The settings that titles leave out, because all configurations that use them have the same value."""
    values: dict[str, set[object]] = {}
    for settings in grid:
        for name, value in effective(settings).items():
            values.setdefault(name, set()).add(value)
    return ", ".join(
        f"{name}={_format_value(*found)}"
        for name, found in values.items()
        if len(found) == 1 and name not in (*_ALWAYS_SHOWN, "auto")
    )


def title(settings: ModelSettings, grid: Sequence[ModelSettings]) -> str:
    start = "auto" if settings.auto else f"{settings.distance} / {settings.normalization}"
    return f"{start} {details(settings, grid)}".strip()


def worker_command(settings: ModelSettings) -> str:
    flags = (
        f"--{name}" if value is True else f"--{name} {_format_value(value)}"
        for name, value in effective(settings).items()
        if name in _ALWAYS_SHOWN or value != _DEFAULTS[name]
    )
    return " ".join(("driftknn worker", *flags))


def _format_value(value: object) -> str:
    return str(value).removesuffix(".0")
