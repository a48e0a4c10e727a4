from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from driftknn.core.errors import InputError
from driftknn.core.settings import IN_PROCESS
from driftknn_cli.connecting import connect, kafka_options, start_log, timeout_option
from driftknn_cli.options import config_option
from driftknn_cli.text import LEAK_WARNING, note, printable

if TYPE_CHECKING:
    from driftknn.core.learner import Learner
    from driftknn.core.rows import Schema
    from driftknn.operating.state import StoredStream
    from driftknn.service.sources.config import SourceSettings


@click.command()
@click.argument("name")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@kafka_options
@timeout_option
@config_option
def restore(name: str, file: Path, **values: Any) -> None:
    """Give the stream NAME the model in FILE, and wait until its worker has taken it.

    FILE is from `driftknn snapshot` or StreamClassifier.save. The stream may be new. One that exists keeps
    its waiting rows, its totals and its rules for labels. The model is replaced whole or not at all.
    """
    connection = connect(values)

    from driftknn.wire import snapshot

    with snapshot.naming(file):
        saved = snapshot.unpack(snapshot.read(file))  # before the slow imports, so that a fault shows at once

    from driftknn.core.rows import counted
    from driftknn.core.snapshots import saving
    from driftknn.kafka.scanning import Scanner
    from driftknn.operating.control import apply
    from driftknn.operating.state import NoSuchStream, read_stream, read_worker_options
    from driftknn.service.settings import recorded_limits, recorded_source
    from driftknn.wire.encoding import encode_message

    start_log()
    with snapshot.naming(file):
        model = saving.load(saved, IN_PROCESS)
    if not model.can_predict:
        raise InputError(f"{file}: its model has learned nothing")
    data = snapshot.pack(saving.take(model, with_waiting=False))
    with Scanner(connection, values["timeout"]) as scanner:
        stored, options, notes = None, None, []
        try:
            if not scanner.is_embedded:
                options = (stored := read_stream(scanner, name)).worker_options
        except NoSuchStream as error:
            options = read_worker_options(scanner)
            notes.append(f"The stream is new{error.hint}.")
        source = recorded_source(options or {}, name)
        if source and model.schema:
            notes += _fit_to_source(model.schema, source, file)
        parts = snapshot.parts(data, snapshot.part_bytes(recorded_limits(options or {}).max_message_bytes))
        messages = (encode_message("restore", name, **fields) for fields in parts)
        apply(scanner, name, messages, stored.partition if stored else None)
    rows = counted(model.history.labelled_rows, "labelled row")
    click.echo(printable(f"A worker has given {name} the model in {file}, with {rows}."))
    note(*notes, *(_changes(stored, model, has_source=source is not None) if stored else ()))
    note(*[LEAK_WARNING] * model.config.settings.leaks_future)


def _fit_to_source(schema: "Schema", source: "SourceSettings", file: Path) -> list[str]:
    """Say what the source's next event will do to the model's columns, or refuse if it would keep none."""
    from driftknn.core.rows import NUMBER, TEXT, UNKNOWN, listed

    kinds = {path: TEXT if path in source.categorical else NUMBER for path in source.features}
    is_by_position = schema.columns is None and len(schema.kinds) == len(kinds)
    names = source.features if is_by_position else schema.names
    kept = {
        name
        for name, kind in zip(names, schema.kinds, strict=True)
        if name in kinds and kind in (kinds[name], UNKNOWN)
    }
    if not kept or (is_by_position and len(kept) < len(kinds)):
        raise InputError(
            f"{file}: its columns ({listed(schema.names)}) do not match the features of the stream's source "
            f"({listed(source.features)}) in name and kind, so its model could not predict their events"
        )
    notes = []
    if dropped := [name for name in names if name not in kept]:
        notes.append(f"The source's next event drops the snapshot's {listed(dropped, 50)} from the model.")
    if added := [name for name in kinds if name not in kept]:
        notes.append(f"The snapshot's rows have no values for the source's {listed(added, 50)}.")
    return notes


def _changes(before: "StoredStream", model: "Learner", has_source: bool) -> Iterator[str]:
    from driftknn.core.rows import Schema, listed
    from driftknn.core.snapshots.adoption import differing_settings

    profile, new = before.entry("profile"), model.schema
    settings = before.defaults.updated(profile["config"]["pinned"])
    if pinned := differing_settings(settings, model.config.settings):
        yield f"It now has {', '.join(f'{key} = {value}' for key, value in pinned.items())}, pinned."
    if has_source:
        return
    old = profile["schema"] and Schema.restore(profile["schema"])
    if new and old and (old.difference(new.columns, len(new.kinds)) or old.order_of(new.columns)):
        yield f"Its batches must now have the columns {listed(new.names, 50)}."
        yield f"Until now they had {listed(old.names, 50)}."
