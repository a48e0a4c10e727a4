from typing import Any

import click

from driftknn.core.settings import Limits, ModelSettings
from driftknn.service.settings import ServiceSettings, WorkerSettings
from driftknn_cli.connecting import start_log
from driftknn_cli.grid import named_streams
from driftknn_cli.options import build, config_option, json_option, option, options_of, unused_option_notes
from driftknn_cli.text import LEAK_WARNING, note
from driftknn_producers.options import ReplayOptions, SourceOptions


@click.command()
@click.argument("source", default="sea-f1")
@options_of(ModelSettings, grid=True)
@options_of(SourceOptions)
@options_of(ReplayOptions, without={"reset", "timeout"})
@options_of(
    ServiceSettings, without=ServiceSettings.model_fields.keys() - {"metrics_host", "metrics_port", "threads"}
)
@options_of(Limits)
@option("--keep-running", is_flag=True, help="Leave the broker, the worker and /metrics up until Ctrl-C.")
@json_option
@config_option
def demo(source: str, keep_running: bool, as_json: bool, **values: Any) -> None:
    """Stream SOURCE (default: sea-f1) through an embedded broker and a worker, and watch the accuracy.

    SOURCE is a dataset's name or a file. Comma lists in model options run a stream for each combination.
    """
    options, source_options = build(ReplayOptions, values), build(SourceOptions, values)
    settings = WorkerSettings(build(ServiceSettings, values), build(Limits, values))

    from driftknn_cli.classes import check_positive
    from driftknn_cli.demonstration.run import Demonstration
    from driftknn_producers.sources import batched_for_scoring, open_source

    start_log("error")
    opened = open_source(source, source_options)
    if not options.loop:
        opened = batched_for_scoring(opened, source_options)
    streams = named_streams(options.stream or opened.name, values)
    models = [ModelSettings().updated(each) for each in streams.values()]
    check_positive(opened.classes, models)
    leaks = any(each.leaks_future for each in models)
    note(*opened.notes, *unused_option_notes(values), *[LEAK_WARNING] * leaks)
    Demonstration(source, opened, streams, options, source_options, settings).run(keep_running, as_json)
