from pathlib import Path
from typing import Any

import click

from driftknn.core.errors import InputError
from driftknn_cli.connecting import connect, kafka_options, start_log, timeout_option
from driftknn_cli.options import config_option
from driftknn_cli.text import printable


@click.command()
@click.argument("name")
@click.argument("file", type=click.Path(dir_okay=False, readable=False, path_type=Path))
@kafka_options
@timeout_option
@config_option
def snapshot(name: str, file: Path, **values: Any) -> None:
    """Save the model of the stream NAME in FILE, for `driftknn restore` or StreamClassifier.load.

    This reads the state topic, so the model is as of one commit, whether or not any worker is running.
    """
    connection = connect(values)

    from driftknn.core.rows import counted
    from driftknn.core.snapshots.saving import take
    from driftknn.kafka.scanning import Scanner
    from driftknn.operating.state import read_stream
    from driftknn.wire.snapshot import is_other_file, pack, write
    from driftknn_cli.outputs import interrupt_on_sigterm

    if is_other_file(file := file.expanduser()):
        raise InputError(f"{file} exists and is not a snapshot; choose another name, or delete it first")
    start_log()
    interrupt_on_sigterm()
    with Scanner(connection, values["timeout"]) as scanner:
        stored = read_stream(scanner, name, whole=True)
    if stored.worker_options is None:
        raise InputError(
            f"the settings of {name!r} are unknown, since version 1 of the state does not record them; "
            "start a worker of this release first"
        )
    learner = stored.load().learner
    if not learner.can_predict:
        raise InputError(f"the stream {name!r} has learned nothing yet, so it has no model to save")
    write(file, data := pack(take(learner, with_waiting=False)))
    rows = counted(learner.history.labelled_rows, "labelled row")
    click.echo(printable(f"Saved the model of {name}, with {rows}, in {file} ({len(data):,} bytes)."))
