import difflib
import faulthandler
import gc
import os
import signal
from typing import Any

import click

from driftknn.core.errors import InputError
from driftknn.core.settings import Limits, ModelSettings
from driftknn.service.settings import ServiceSettings, WorkerSettings
from driftknn.service.sources.config import parse_sources
from driftknn_cli.connecting import client_properties, connect, kafka_options, on_signal, start_log
from driftknn_cli.grid import stream_tables
from driftknn_cli.options import (
    build,
    config_folder,
    config_option,
    config_table,
    option,
    options_of,
    unused_option_notes,
)
from driftknn_cli.text import LEAK_WARNING, note


@click.command()
@kafka_options
@options_of(ServiceSettings)
@options_of(ModelSettings)
@options_of(Limits)
@option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
    help="The least that is logged. [default: info]",
)
@config_option
def worker(log_level: str, **values: Any) -> None:
    """Serve streams from Kafka, exactly once, until SIGTERM.

    Model options are the defaults for every stream. A [streams.NAME] table in the config file overrides
    them for one stream, and a `configure` message overrides both. A [sources.NAME] table feeds a stream
    from topics of your own; `driftknn attach` writes one.
    """
    model = build(ModelSettings, values)
    streams = {name: model.updated(table) for name, table in stream_tables().items()}
    sources, registry = parse_sources(config_table("sources"), config_folder()), client_properties("registry")
    service_settings, limits = build(ServiceSettings, values), build(Limits, values)
    settings = WorkerSettings(service_settings, limits, model, streams, sources, registry)
    connection = connect(values)
    start_log(log_level, timestamps=True)
    models = [model, *streams.values()]
    note(*unused_option_notes(values, models), *[LEAK_WARNING] * any(each.leaks_future for each in models))
    note(*_source_notes(settings))
    on_signal(None)  # exit at once on a signal, since there is no work to commit yet
    # A crash in native code prints every thread's stack, and so does SIGUSR1.
    faulthandler.enable()
    if hasattr(signal, "SIGUSR1"):
        faulthandler.register(signal.SIGUSR1)

    # Arrow's own allocator would hold on to tens of megabytes, for buffers that live for one message.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    from driftknn.service.worker import Worker

    # Parsed JSON and uncommitted work are many small objects in no cycle, so collect garbage less often.
    gc.set_threshold(20_000)
    service = Worker(connection, settings)
    on_signal(service.stop)
    service.run()


def _source_notes(settings: WorkerSettings) -> list[str]:
    """Settings that are allowed, and are most likely a mistake. Raises `InputError` for a plain one."""
    notes = []
    for name, source in settings.sources.items():
        model = settings.streams.get(name, settings.model)
        others = settings.streams.keys() - settings.sources.keys()
        close = [] if name in settings.streams else difflib.get_close_matches(name, others, 1)
        notes += [f"The options of the stream {each!r} do not apply to the source {name}." for each in close]
        if source.labels and source.labels.value is not None and model.default_label is None:
            notes.append(
                f"Every label of the source {name} is {source.labels.value!r}, so it would predict nothing "
                f"else. Set label_timeout and default_label under [streams.{name}]."
            )
            if close and settings.streams[close[0]].default_label is not None:
                raise InputError(" ".join(notes[-2:]))
    return notes
