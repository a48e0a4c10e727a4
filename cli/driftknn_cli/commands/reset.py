import sys
from typing import TYPE_CHECKING, Any

import click

from driftknn.core.errors import InputError
from driftknn_cli.connecting import connect, kafka_options, start_log, timeout_option
from driftknn_cli.options import config_option, flag
from driftknn_cli.text import note, printable

if TYPE_CHECKING:
    from driftknn.operating.state import StoredStream

_EVERYTHING = "its model, its waiting rows, its totals and its pinned settings"


@click.command()
@click.argument("name")
@kafka_options
@flag("--yes", "-y", is_flag=True, help="Do not ask for a confirmation.")
@timeout_option
@config_option
def reset(name: str, yes: bool, **values: Any) -> None:
    """Forget the stream NAME: its model, its waiting rows, its totals and its pinned settings.

    It says what would be lost, asks for a confirmation, and waits until a worker has done it.
    """
    connection = connect(values)

    from driftknn.kafka.scanning import Scanner
    from driftknn.operating.control import apply
    from driftknn.operating.state import read_stream
    from driftknn.wire.encoding import encode_message

    start_log()
    message = encode_message("reset", name)
    with Scanner(connection, values["timeout"]) as scanner:
        stored = None if scanner.is_embedded else read_stream(scanner, name)
        note(f"A reset of {name} loses {_losses(stored) if stored else _EVERYTHING}.")
        if not yes:
            if not sys.stdin.isatty():
                raise InputError("nothing was reset; add --yes, since there is no terminal to confirm on")
            click.confirm("Reset it?", abort=True, err=True)
        apply(scanner, name, [message], stored.partition if stored else None)
    click.echo(printable(f"A worker has reset {name}."))


def _losses(stored: "StoredStream") -> str:
    from driftknn.core.rows import counted
    from driftknn.operating.summary import summarize
    from driftknn.wire.state.packing import UnreadableState

    try:
        summary = summarize(stored)
    except UnreadableState:
        return _EVERYTHING
    pinned = [f"{key} = {summary.settings[key]}" for key, by in summary.set_by.items() if by == "pinned"]
    losses = [
        f"its model of {counted(summary.labelled_rows, 'labelled row')}",
        counted(summary.waiting_rows, "waiting row"),
        *[counted(summary.held_labels, "held label")] * bool(summary.held_labels),
        f"the totals of {counted(summary.rows, 'scored row')}",
        *[f"its pinned settings ({', '.join(pinned)})"] * bool(pinned),
    ]
    return f"{', '.join(losses[:-1])} and {losses[-1]}"
