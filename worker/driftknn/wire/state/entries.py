"""Each kind of entry, written and read back side by side."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from driftknn.core.labels.classes import Classes
from driftknn.core.memory.batch import BATCH, LABEL, POSITION, ROW, Batch, Guess
from driftknn.core.memory.history import History
from driftknn.core.model.auto import Ensemble
from driftknn.core.rows import Schema
from driftknn.core.scaling.fixed_statistics import First, Full
from driftknn.core.scaling.scalers import has_gaps
from driftknn.core.stream import Stream
from driftknn.core.types import Ints
from driftknn.wire.state.packing import Packer, Unpacker


def _names(columns: list[str] | None) -> tuple[str, ...] | None:
    return None if columns is None else tuple(columns)


def write_profile(stream: Stream) -> bytes:
    """What seldom changes: the columns, the classes and the settings."""
    packer, schema, full = Packer(), stream.model.schema, stream.model.full
    return packer.finish(
        {
            "schema": schema and {"kinds": schema.kinds, "columns": schema.columns},
            "classes": stream.model.classes.names,
            "pinned": stream.pinned,
            "full": full
            and {"scaler": full.scaler, "columns": full.columns, "scaling": packer.array(full.scaling)},
        }
    )


def read_profile(value: bytes, stream: Stream) -> tuple[dict[str, object], Full | None]:
    """Returns the settings, to be put into force once the rest is read."""
    unpacker = Unpacker(value)
    stored = unpacker.document
    if schema := stored["schema"]:
        stream.model.schema = Schema(schema["kinds"], _names(schema["columns"]))
    stream.model.classes = Classes(stored["classes"])
    full = stored["full"]
    return stored["pinned"], full and Full(
        full["scaler"], unpacker.array(full["scaling"]), _names(full["columns"])
    )


def write_first(first: First) -> bytes:
    packer = Packer()
    return packer.finish(
        {
            "values": packer.array(first.values),
            "scalings": {scaler: packer.array(scaling) for scaler, scaling in first.scalings.items()},
            "provisional": packer.array(first.provisional),
        }
    )


def read_first(value: bytes) -> First:
    unpacker = Unpacker(value)
    stored = unpacker.document
    scalings = {scaler: unpacker.array(pointer) for scaler, pointer in stored["scalings"].items()}
    return First(unpacker.array(stored["values"]), scalings, unpacker.array(stored["provisional"]))


def write_head(stream: Stream) -> bytes:
    """What changes with every message."""
    packer, model, history = Packer(), stream.model, stream.model.history
    return packer.finish(
        {
            "batches": len(history.batches),
            "waiting": history.waiting.rows,
            "recent": history.recent,
            "window": [history.window.start, history.window.end],
            "largest_batch": stream.largest_batch,
            "seen": packer.integers(model.seen),
            "latest": model.latest,
            "totals": packer.array(stream.scoreboard.totals),
            "by_class": packer.array(stream.scoreboard.by_class),
            "leaked": stream.leaked,
            "drift": packer.array(stream.drift.state),
            "drift_basis": stream.drift.basis,
            "auto": model.ensemble
            and {name: packer.array(array) for name, array in model.ensemble.state.items()},
        }
    )


def rows_learned(head: bytes) -> int:
    """How many labelled rows a stream has had, from its head alone."""
    return int(Unpacker(head).document["window"][1])


def read_head(value: bytes, stream: Stream, batches: list[Batch]) -> None:
    unpacker, model = Unpacker(value), stream.model
    stored = unpacker.document
    if (len(batches), sum(batch.waiting for batch in batches)) != (stored["batches"], stored["waiting"]):
        raise ValueError("its batches are not those that its head counts")
    width = len(model.schema.kinds) if model.schema else 0
    model.history = History.rebuilt(width, batches, stored["recent"], *stored["window"])
    model.gaps = any(has_gaps(batch.values) for batch in batches)
    model.seen, model.latest = unpacker.integers(stored["seen"]), stored["latest"]
    if stored["auto"]:
        model.ensemble = Ensemble({name: unpacker.array(pointer) for name, pointer in stored["auto"].items()})
    stream.largest_batch, stream.leaked = stored["largest_batch"], stored["leaked"]
    stream.scoreboard.totals = unpacker.array(stored["totals"])
    stream.scoreboard.by_class = unpacker.array(stored["by_class"])
    stream.drift.state, stream.drift.basis = unpacker.array(stored["drift"]), stored["drift_basis"]


def write_batch(batch: Batch) -> bytes:
    """The batch with its lessons so far."""
    packer = Packer()
    stored: dict[str, Any] = {"id": batch.id, "time": batch.time, "values": packer.array(batch.values)}
    if batch.ids is not None:
        stored["ids"] = batch.ids
    if batch.kept is not None:
        stored["kept"] = packer.integers(batch.kept)
    if batch.scalings and not batch.self_contained:
        stored["scalings"] = {scaler: packer.array(scaling) for scaler, scaling in batch.scalings.items()}
    if guess := batch.guess:
        trials = None if guess.trials is None else packer.array(guess.trials)
        stored["guess"] = [packer.integers(guess.classes), guess.majority, guess.latest, trials]
    if batch.lessons:
        stored["lesson"] = _pack_lessons(packer, batch.lessons)
    return packer.finish(stored)


def write_lessons(lessons: Sequence[Ints]) -> bytes:
    packer = Packer()
    return packer.finish({"lesson": _pack_lessons(packer, lessons)})


def read_batch(number: int, value: bytes, later_lessons: Sequence[bytes]) -> Batch:
    unpacker = Unpacker(value)
    stored = unpacker.document
    batch = Batch(number, stored["id"], stored.get("ids"), unpacker.array(stored["values"]), stored["time"])
    batch.kept = unpacker.integers(stored["kept"]) if "kept" in stored else None
    batch.scalings = {
        scaler: unpacker.array(pointer) for scaler, pointer in stored.get("scalings", {}).items()
    }
    for source in (unpacker, *map(Unpacker, later_lessons)):
        if columns := source.document.get("lesson"):
            rows, labels, positions = map(source.integers, columns)
            lesson = np.empty((len(rows), 4), np.int64)
            lesson[:, BATCH], lesson[:, ROW], lesson[:, LABEL], lesson[:, POSITION] = (
                number,
                rows,
                labels,
                positions,
            )
            batch.record(lesson)
    if batch.waiting and "guess" in stored:
        classes, majority, latest, trials = stored["guess"]
        batch.guess = Guess(unpacker.integers(classes), majority, latest, trials and unpacker.array(trials))
    return batch


def _pack_lessons(packer: Packer, lessons: Sequence[Ints]) -> list[object]:
    lines = lessons[0] if len(lessons) == 1 else np.concatenate(lessons)
    return [packer.integers(lines[:, column]) for column in (ROW, LABEL, POSITION)]
