import threading

import click

from driftknn_cli.connecting import on_signal
from driftknn_cli.options import config_option, json_option
from driftknn_cli.text import note, print_json


@click.command()
@json_option
@config_option
def broker(as_json: bool) -> None:
    """Run the embedded broker alone, for trying things in several terminals.

    It prints its address, which is a free loopback port. It keeps 5 MiB a partition, in memory, and gives
    none of the exactly-once guarantee.
    """
    from driftknn.kafka.embedded import EmbeddedBroker

    stop, embedded = threading.Event(), EmbeddedBroker()
    on_signal(stop.set)
    if as_json:
        print_json({"bootstrap": embedded.bootstrap})
    else:
        click.echo(f"export DRIFTKNN_BOOTSTRAP={embedded.bootstrap}")
        note("Run that line in other terminals, then driftknn's `worker`, `replay sea-f1` and `tail scores`.")
    note("The embedded broker keeps 5 MiB a partition, in memory, and is not exactly-once. Ctrl-C stops it.")
    stop.wait()
