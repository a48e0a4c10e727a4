from typing import Any

import click

from driftknn.core.errors import InputError
from driftknn_cli.connecting import connect, kafka_options, start_log, timeout_option
from driftknn_cli.options import config_option, json_option
from driftknn_cli.text import note, print_json


@click.command()
@click.argument("name", required=False)
@kafka_options
@timeout_option
@json_option
@config_option
def streams(name: str | None, as_json: bool, **values: Any) -> None:
    """List the streams, or show the stream NAME in full.

    This reads the state topic, so it shows what is committed, even while every worker is down.
    """
    connection = connect(values)

    from driftknn.kafka.scanning import Scanner
    from driftknn.operating.state import read_stream, read_streams
    from driftknn.operating.summary import summarize
    from driftknn.wire.state.packing import UnreadableState
    from driftknn_cli.stream_view import print_list, print_stream, row_of

    start_log()
    with Scanner(connection, values["timeout"]) as scanner:
        found = read_streams(scanner) if name is None else [read_stream(scanner, name)]
        if name is not None and found[0].worker_options is None:
            found = [read_stream(scanner, name, whole=True)]  # version 1 has the rows' ages only in the rows
        ends = scanner.ends(connection.topics.input, scanner.partitions(connection.topics.input))
    rows, faults = [], []
    for stored in found:
        try:
            summary = summarize(stored)
        except UnreadableState as error:
            faults.append(str(error))
            continue
        lag = max(ends.get(stored.partition, 0) - stored.offset, 0)
        if as_json:
            print_json(vars(summary) | {"lag": lag})
        elif name is None:
            rows.append(row_of(summary, lag))
        else:
            print_stream(summary, lag)
    if rows:
        print_list(rows)
    if not found:
        note("There are no streams. One starts when a worker has accepted its first message.")
    if faults:
        raise InputError("\n".join(faults[:10]) + f"\nand {len(faults) - 10:,} more" * (len(faults) > 10))
