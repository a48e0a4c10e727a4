import base64
import itertools
import os
import sys
from collections import Counter
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any, Literal

import click

from driftknn.core.errors import DeliveryError, InputError
from driftknn_cli.connecting import connect, kafka_options, on_signal, start_log, timeout_option
from driftknn_cli.options import Values, config_option, json_option, option
from driftknn_cli.text import format_metric, format_time, note, print_json, printable

if TYPE_CHECKING:
    from driftknn.kafka.connection import Connection
    from driftknn.kafka.reading import Reader

_FEW_LABELS = 0.1

# For each topic, the format of a line and the titles of its columns.
_TABLES = {
    "predictions": ("{:<20} {:>16} {:>6} {:>10}  {}", ("stream", "batch", "rows", "confidence", "classes")),
    "scores": (
        "{:<16} {:>16} {:>6} {:>8} {:>8} {:>8} {:>11}",
        ("stream", "batch", "rows", "accuracy", "recent", "lifetime", "rows so far"),
    ),
    "dead-letter": ("{:<20} {:<20} {:<14} {:<24} {}", ("time", "stream", "reason", "origin", "detail")),
}


@click.command()
@click.argument("topic", type=click.Choice(list(_TABLES), case_sensitive=False))
@kafka_options
@option("--stream", help="Show only this stream's records.")
@option("--follow/--no-follow", default=True, help="Wait for more, or stop at the end. [default: follow]")
@option("--from-end", is_flag=True, help="Show only records published from now on.")
@option("--count", type=click.IntRange(min=1), help="Stop after this many records.")
@timeout_option
@json_option
@config_option
def tail(topic: Literal["predictions", "scores", "dead-letter"], as_json: bool, **values: Any) -> None:
    """Read the committed records of an output topic, from the oldest on."""
    connection = connect(values)

    from driftknn.kafka.reading import Reader
    from driftknn_cli.payloads import describe_payload

    start_log()
    on_signal(None)
    reader = Reader(
        connection,
        topic,
        stream=values["stream"],
        from_end=values["from_end"],
        idle_seconds=None if values["follow"] else 0,
        timeout=values["timeout"],
    )
    line_format, titles = _TABLES[topic]
    try:
        if not as_json:
            click.echo(line_format.format(*titles))
        records = reader if values["stream"] is None else _naming_a_mistake(reader, connection, values)
        for record in itertools.islice(records, values["count"]):
            if as_json:
                print_json(_with_base64(record) if topic == "dead-letter" else record)
            else:
                remarks = "".join(f"  ({remark})" for remark in _remarks(record))
                click.echo(line_format.format(*map(printable, _cells(record))) + remarks)
                if topic == "dead-letter":
                    click.echo(f"    {describe_payload(record['value'], record['omitted'])}")
    except BrokenPipeError:  # exit quietly, as `driftknn tail scores | head` should
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    finally:
        reader.close()


def _naming_a_mistake(reader: "Reader", connection: "Connection", values: Values) -> Iterator[dict[str, Any]]:
    """The reader's records. If the stream has none so far, say whether it exists; it may be yet to start."""
    if (first := reader.next_committed()) is not None:
        yield first
    elif absence := _absence(values["stream"], reader.other_streams, connection, values["timeout"]):
        note(absence + (". Waiting for it to start." if values["follow"] else "."))
    yield from reader


def _absence(name: str, seen: Collection[str], connection: "Connection", timeout: float) -> str | None:
    from driftknn.kafka.scanning import Scanner
    from driftknn.operating.state import NoSuchStream, nearest, read_stream

    try:
        with Scanner(connection, timeout) as scanner:
            read_stream(scanner, name)
    except NoSuchStream as error:
        return str(error)[0].upper() + str(error)[1:]
    except (InputError, DeliveryError):  # there is no state, or this user may not read it
        return f"No record of a stream named {name!r} has been read{nearest(name, seen)}"
    return None


def _with_base64(letter: dict[str, Any]) -> dict[str, Any]:
    encoded = {name: letter.pop(name) for name in ("key", "value")}
    return letter | {
        f"{name}_base64": None if raw is None else base64.b64encode(raw).decode()
        for name, raw in encoded.items()
    }


def _remarks(record: dict[str, Any]) -> list[str]:
    """What would make a record's figures misleading if it went unsaid."""
    labelled = record.get("labelled", {"share": 1.0, "classes": None})
    remarks = {
        "leaks the future": record.get("model", record).get("leaks_future"),
        "correction": record.get("correction"),
        "only one class is ever labelled": labelled["classes"] == 1,
        f"{labelled['share']:.1%} of rows get a label": labelled["share"] < _FEW_LABELS,
    }
    return [remark for remark, applies in remarks.items() if applies]


def _cells(record: dict[str, Any]) -> tuple[object, ...]:
    if record["type"] == "dead-letter":
        time = format_time(record["time"])
        return time, record["stream"] or "-", record["reason"], record["origin"], record["detail"]
    start = record["stream"], "-" if record["batch"] is None else record["batch"]
    if record["type"] == "score":
        quality = record["quality"]
        accuracies = [part["accuracy"] for part in (record, quality["recent"], quality["lifetime"])]
        return *start, record["rows"], *map(format_metric, accuracies), f"{record['total']['rows']:,}"
    counts, rows = Counter(record["predictions"]), len(record["predictions"])
    classes = ", ".join(f"{label}: {count}" for label, count in counts.most_common(4))
    more = ", ..." if len(counts) > 4 else ""
    return *start, rows, format_metric(sum(record["confidence"]) / rows), classes + more
