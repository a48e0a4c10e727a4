"""`driftknn replay --as-events`: prints a config file, then sends the records that it describes."""

import re
import threading
import time
from collections.abc import Mapping
from contextlib import closing
from functools import partial

import click
import pyarrow as pa
from rich.progress import MofNCompleteColumn

from driftknn.core.errors import InputError
from driftknn.core.settings import ModelSettings
from driftknn.kafka.connection import Connection
from driftknn.kafka.plain_sender import PlainSender
from driftknn.kafka.topics import source_group
from driftknn_cli.config_file import document, setting, table
from driftknn_cli.connecting import on_signal
from driftknn_cli.outputs import progress_bar
from driftknn_cli.text import note, print_json
from driftknn_producers.events import id_field, replay_events, topics_of
from driftknn_producers.options import ReplayOptions
from driftknn_producers.sources import Source

Streams = Mapping[str, Mapping[str, object]]


def replay_as_events(
    dataset: Source,
    connection: Connection,
    streams: Streams,
    options: ReplayOptions,
    label_delay: int,
    as_json: bool,
) -> None:
    """Each of `streams`, a name with its model options, becomes a source on the same two topics."""
    if options.reset or options.encoding:
        raise InputError("--as-events writes plain JSON records, so it takes no --reset or --encoding")
    if any(ModelSettings().updated(settings).leaks_future for settings in streams.values()):
        raise InputError("--as-events cannot send the statistics that the normalization `full` needs")
    name = _topic_safe(options.stream or dataset.name)
    streams = {_topic_safe(stream): settings for stream, settings in streams.items()}
    group, config = source_group(connection.prefix, next(iter(streams))), _config(dataset, name, streams)
    note(f"Target {dataset.describe_target()}", *dataset.notes)
    stop, progress = threading.Event(), progress_bar(MofNCompleteColumn())
    with closing(PlainSender(connection, topics_of(name), group, options.timeout, stop)) as sender:
        # The file comes first, so that a worker can be started with it while the records are being sent.
        if as_json:
            print_json({"config": config})
        else:
            click.echo(config, nl=False)
        on_signal(stop.set)
        with progress:
            began, task = (
                time.monotonic(),
                progress.add_task("rows", total=None if options.loop else dataset.rows),
            )
            replay_events(dataset, sender, name, options, label_delay, stop, partial(progress.advance, task))
    rows, seconds = int(progress.tasks[0].completed), time.monotonic() - began
    if as_json:
        print_json({"topics": topics_of(name), "rows": rows, "seconds": round(seconds, 3)})
    else:
        note(f"Kafka confirmed {rows:,} events and their labels in {seconds:.1f} s.")
        note("Save the printed file, and serve them with `driftknn worker --config FILE`.")
    if stop.is_set() and not options.loop:
        raise click.ClickException("stopped before the end of the source")


def _topic_safe(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]", "-", name)[:180]


def _config(dataset: Source, name: str, streams: Streams) -> str:
    (events, labels), lines = topics_of(name), []
    categorical = [each.name for each in next(dataset.chunks()).features.schema if each.type == pa.string()]
    for stream, settings in streams.items():
        lines += ["", table("sources", stream), setting("topic", events), setting("format", "json")]
        lines += [setting("id", id_field(dataset.columns)), setting("features", dataset.columns)]
        lines += [setting("categorical", categorical)] * bool(categorical)
        lines += [setting("output", f"{stream}.predictions"), "", table("sources", stream, "labels")]
        lines += [setting("topic", labels), setting("id", "id"), setting("label", "label")]
        if given := [setting(key, value) for key, value in settings.items() if value is not None]:
            lines += ["", table("streams", stream), *given]
    return document(lines[1:])
