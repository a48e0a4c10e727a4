"""The streams that a replay feeds: one for each configuration in the grid of model options."""

from driftknn.core.settings import ModelSettings
from driftknn_cli.options import Values, given, model_grid
from driftknn_cli.stream_tables import for_stream


def named_streams(base: str, values: Values) -> dict[str, dict[str, object]]:
    """Map each stream's name to the settings to pin. A name is `base` plus the settings that vary."""
    values = for_stream(base, values)
    pinned = given(ModelSettings, values)
    varying = [name for name, value in pinned.items() if isinstance(value, tuple) and len(value) > 1]
    streams = {}
    for settings in model_grid(values):
        cell = settings.model_dump(include=set(pinned))
        words = (cell[name] if isinstance(cell[name], str) else f"{name}{cell[name]}" for name in varying)
        streams[".".join([base, *words])] = cell
    return streams
