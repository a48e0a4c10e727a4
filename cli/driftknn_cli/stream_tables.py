"""The config file's [streams.NAME] tables, which hold one stream's model options."""

import click
from click.core import ParameterSource

from driftknn.core.errors import InputError
from driftknn.core.settings import ModelSettings
from driftknn_cli.options import Values, config_table

_OVERRIDES_CONFIG = (ParameterSource.COMMANDLINE, ParameterSource.ENVIRONMENT)


def stream_tables() -> dict[str, dict[str, object]]:
    """The checked options of each stream that has a table."""
    return {name: _checked(name, table) for name, table in config_table("streams").items()}


def for_stream(name: str, values: Values) -> Values:
    """The options for one stream. Its table overrides the rest of the file, but not flags or variables."""
    source, table = click.get_current_context().get_parameter_source, stream_tables().get(name, {})
    return {**values, **{key: value for key, value in table.items() if source(key) not in _OVERRIDES_CONFIG}}


def _checked(name: str, table: object) -> dict[str, object]:
    if not isinstance(table, dict):
        raise InputError(f"streams.{name} in the config file must be a table of model options")
    changes = {
        key.lower(): value.lower() if isinstance(value, str) else value for key, value in table.items()
    }
    try:
        ModelSettings().updated(changes)
    except InputError as error:
        nested = any(isinstance(value, dict) for value in table.values())
        hint = '; quote a name with a dot in it, as in [streams."a.b"]' if nested else ""
        raise InputError(f"[streams.{name}] in the config file: {error}{hint}") from None
    return changes
