"""From the model options and [streams.NAME] tables to the configurations and the streams that they make."""

import click
from click.core import ParameterSource

from driftknn.core.errors import InputError
from driftknn.core.settings import CLASS_OPTIONS, DECISION_OPTIONS, LABEL_OPTIONS, ModelSettings
from driftknn.core.unused_options import unused_options
from driftknn_cli.options import Values, config_table, given, model_grid

_OVERRIDES_CONFIG = (ParameterSource.COMMANDLINE, ParameterSource.ENVIRONMENT)
_USED_BY_AUTO = ("training", *LABEL_OPTIONS, *sorted(DECISION_OPTIONS))


def configurations(values: Values) -> list[ModelSettings]:
    """The grid, without equivalent configurations. `--auto` is one more, or the only one if given alone."""
    others = given(ModelSettings, values).keys() - {"auto", *_USED_BY_AUTO}
    grid = model_grid({**values, "auto": None}) if others or not values.get("auto") else []
    if values.get("auto"):
        grid += model_grid({"auto": True} | {name: values.get(name) for name in _USED_BY_AUTO})
    distinct: dict[object, ModelSettings] = {}
    for settings in grid:
        distinct.setdefault(tuple(effective(settings).items()), settings)
    return list(distinct.values())


def effective(settings: ModelSettings) -> dict[str, object]:
    """The settings that affect this configuration's predictions."""
    left_out = {*unused_options(settings), "explain", "auto"}
    return ({"auto": True} if settings.auto else {}) | settings.model_dump(
        exclude=left_out, exclude_none=True
    )


def stream_tables() -> dict[str, dict[str, object]]:
    """The checked options of each stream that has a table."""
    tables, timeout = {}, click.get_current_context().params.get("label_timeout")
    for name, table in config_table("streams").items():
        if not isinstance(table, dict):
            raise InputError(f"streams.{name} in the config file must be a table of model options")
        tables[name] = options = {key.lower().replace("-", "_"): value for key, value in table.items()}
        for key in options.keys() - LABEL_OPTIONS - CLASS_OPTIONS:  # letter case matters in those
            options[key] = options[key].lower() if isinstance(options[key], str) else options[key]
        try:
            # The label_timeout that a default_label needs may come from outside the table.
            ModelSettings().updated({"label_timeout": timeout} | options)
        except InputError as error:
            nested = any(isinstance(value, dict) for value in table.values())
            hint = '; quote a name with a dot in it, as in [streams."a.b"]' if nested else ""
            raise InputError(f"[streams.{name}] in the config file: {error}{hint}") from None
    return tables


def named_streams(base: str, values: Values) -> dict[str, dict[str, object]]:
    """Map each stream's name to the settings to pin. A name is `base` plus the settings that vary."""
    # The stream's table overrides the rest of the config file, but not flags or variables.
    source, table = click.get_current_context().get_parameter_source, stream_tables().get(base, {})
    values = {**values, **{key: own for key, own in table.items() if source(key) not in _OVERRIDES_CONFIG}}
    pinned = given(ModelSettings, values)
    varying = [name for name, value in pinned.items() if isinstance(value, tuple) and len(value) > 1]
    streams = {}
    for settings in model_grid(values):
        cell = settings.model_dump(include=set(pinned))
        words = (cell[name] if isinstance(cell[name], str) else f"{name}{cell[name]}" for name in varying)
        streams[".".join([base, *words])] = cell
    return streams
