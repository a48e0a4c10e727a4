"""What a stream's head and profile say about it. Neither grows with its rows."""

import time
from dataclasses import dataclass
from typing import Any, Literal

from driftknn.core.clock import Clock
from driftknn.core.quality.forecast import Forecast
from driftknn.core.quality.scoring import Scoreboard
from driftknn.core.rows import NUMBER, TEXT, Schema
from driftknn.core.settings import ModelSettings
from driftknn.core.types import Name, State
from driftknn.operating.state import StoredStream
from driftknn.wire.state.changelog import reading

SetBy = Literal["pinned", "table", "worker", "default", "unknown"]
"""A `configure` message, the worker's [streams.NAME] table, its other options, or none of these. Version 1
of the state has no record of the worker's options, so there an option is pinned or unknown."""

_KINDS = {NUMBER: "number", TEXT: "category"}
_BUILT_IN = ModelSettings().model_dump()


@dataclass(frozen=True)
class Summary:
    stream: str
    partition: int
    columns: list[str]
    """Their names, or their positions if the stream gave none."""
    kinds: list[str]
    classes: list[Name]
    settings: dict[str, Any]
    set_by: dict[str, SetBy]
    labelled_rows: int
    """How many rows the model has to go on."""
    waiting_rows: int
    oldest_waiting_seconds: float | None
    held_labels: int
    rows: int
    """How many rows have been scored."""
    accuracy: float | None
    quality: dict[str, dict[str, object]]
    """As in a score record."""
    updated: float
    """When the stream last changed, in seconds since the epoch."""


def summarize(stored: StoredStream) -> Summary:
    """Raises `UnreadableState` if the stream is damaged, or was written by a newer release."""
    head, profile = stored.entry("head"), stored.entry("profile")
    with reading(f"the state of the stream {stored.name!r}"):
        schema = Schema.restore(profile["schema"]) if profile["schema"] else Schema("", None)
        board, history = Scoreboard.restore(head["scoreboard"]), head["history"]
        start, end = history["window"]
        settings, set_by = _settings(stored, profile["config"]["pinned"])
        return Summary(
            stream=stored.name,
            partition=stored.partition,
            columns=list(schema.names),
            kinds=[_KINDS.get(kind, "unknown") for kind in schema.kinds],
            classes=profile["classes"],
            settings=settings,
            set_by=set_by,
            labelled_rows=history["long_term"]["rows"] if history.get("long_term") else end - start,
            waiting_rows=head["waiting"][0] if "clock" in head else head["waiting"],
            oldest_waiting_seconds=_oldest_waiting_seconds(stored, head),
            held_labels=head.get("early_labels", 0),
            rows=board.rows,
            accuracy=board.correct / board.rows if board.rows else None,
            quality=board.quality(profile["classes"], Forecast(head["forecast"]).positive).describe(),
            updated=stored.committed_at,
        )


def _settings(stored: StoredStream, pinned: dict[str, Any]) -> tuple[dict[str, Any], dict[str, SetBy]]:
    options, table = stored.worker_options, stored.table
    settings, set_by = dict[str, Any](), dict[str, SetBy]()
    for key, built_in in _BUILT_IN.items():
        if key in pinned:
            settings[key], set_by[key] = pinned[key], "pinned"
        elif key in table:
            settings[key], set_by[key] = table[key], "table"
        elif options is None:
            settings[key], set_by[key] = None, "unknown"
        else:
            settings[key] = options.get(key, built_in)
            set_by[key] = "default" if settings[key] == built_in else "worker"
    return settings, set_by


def _oldest_waiting_seconds(stored: StoredStream, head: State) -> float | None:
    """The row's age by the stream's clock, which moves on with the wall clock while the stream is idle."""
    if "clock" not in head and len(stored.records) > 2:  # version 1, read whole
        head = stored.load().save_head()
    if (came := head.get("oldest_waiting")) is None:
        return None
    clock = Clock(**head["clock"])
    idle = max(time.time() - (clock.idle_at or stored.committed_at), 0.0)
    return round(max(float(clock.idle_since - came), 0.0) + idle, 3)
