import threading
import time
from collections import Counter
from contextlib import closing
from functools import partial
from typing import Any

import click

from driftknn.core.errors import InputError
from driftknn.core.settings import Limits, ModelSettings
from driftknn_cli.connecting import connect, kafka_options, on_signal, start_log
from driftknn_cli.grid import named_streams
from driftknn_cli.options import build, config_option, json_option, option, options_of, unused_option_notes
from driftknn_cli.text import LEAK_WARNING, note, print_json, printable, source_fields
from driftknn_producers.options import ReplayOptions, SourceOptions

_SENDERS_LIMITS = {"max_message_bytes", "max_decoded_bytes", "max_rows", "max_columns"}


@click.command()
@click.argument("source")
@kafka_options
@options_of(ReplayOptions)
@options_of(SourceOptions)
@options_of(ModelSettings, grid=True)
@options_of(Limits, without=Limits.model_fields.keys() - _SENDERS_LIMITS)
@option(
    "--as-events",
    is_flag=True,
    help="Write plain JSON records to NAME.events and NAME.labels, and print a config file for them.",
)
@option(
    "--wait/--no-wait",
    default=True,
    help="Wait for running workers to handle the messages, and fail if they refuse any. [default: wait]",
)
@json_option
@config_option
def replay(source: str, as_events: bool, wait: bool, as_json: bool, **values: Any) -> None:
    """Send SOURCE, a dataset's name or a file, to Kafka: batches first, and their labels later.

    Model options override the worker's for this stream. Comma lists feed one stream for each combination.
    """
    options, source_options = build(ReplayOptions, values), build(SourceOptions, values)
    if as_events and options.learn_only:
        raise InputError("--learn-only sends batches, so it cannot go with --as-events")
    limits, connection = build(Limits, values), connect(values)

    from rich.progress import MofNCompleteColumn

    from driftknn.core.rows import counted
    from driftknn.kafka.scanning import Scanner
    from driftknn.kafka.sending import Sender
    from driftknn.operating.receipts import Receipts
    from driftknn_cli.classes import doubt_about_positive
    from driftknn_cli.outputs import progress_bar
    from driftknn_cli.refusals import report_refusals
    from driftknn_producers.replay import replay as send
    from driftknn_producers.sources import open_source

    start_log()
    opened = open_source(source, source_options)
    streams = named_streams(options.stream or opened.name, values)
    if doubt := doubt_about_positive(opened.classes, map(ModelSettings().updated, streams.values())):
        note(doubt)  # the stream may have that class from elsewhere
    if as_events:
        from driftknn_cli.event_replay import replay_as_events

        replay_as_events(opened, connection, streams, options, source_options.label_delay, as_json)
        return
    leaking = {name for name, pinned in streams.items() if ModelSettings().updated(pinned).leaks_future}
    note(f"Target {opened.describe_target()}", *opened.notes)
    note(*unused_option_notes(values), *[LEAK_WARNING] * bool(leaking))
    limits.check_shape(min(source_options.batch_size, opened.rows), len(opened.columns))
    stop, progress = threading.Event(), progress_bar(MofNCompleteColumn())
    with Scanner(connection, options.timeout) as scanner, Receipts(scanner, streams) as receipts:
        sender = Sender(connection, options.timeout, limits.max_message_bytes, receipts.add)
        with closing(sender), progress:
            on_signal(stop.set)
            total = None if options.loop else opened.rows
            began, on_rows = (
                time.monotonic(),
                partial(progress.advance, progress.add_task("rows", total=total)),
            )
            send(opened, sender, streams, options, source_options.label_delay, stop, on_rows)
        rows, seconds, is_cut_short = (
            int(progress.tasks[0].completed),
            time.monotonic() - began,
            stop.is_set(),
        )
        refused = report_refusals(receipts, stop.is_set) if wait else Counter()
    for name in streams:
        if as_json:
            sent = {"rows": rows, "seconds": round(seconds, 3), "leaks_future": name in leaking}
            sent["refused"] = refused[name]
            print_json({"stream": name} | source_fields(opened) | sent)
        else:
            click.echo(
                f"Kafka confirmed {rows:,} rows and their labels for {printable(name)} in {seconds:.1f} s."
            )
    if refused:
        raise InputError(
            f"the workers refused {counted(refused.total(), 'message')}. `driftknn tail dead-letter` shows "
            "each, and `driftknn redrive` sends them again once the cause is gone"
        )
    if not as_json:
        if options.learn_only:
            note("Nothing is published or scored for them; `driftknn streams` shows what a stream holds.")
        else:
            note("`driftknn tail scores` shows the results.")
        if not options.reset:
            note("An existing stream keeps its window and pinned settings; --reset starts it anew.")
    if is_cut_short and not options.loop:
        raise click.ClickException("stopped before the end of the source")
