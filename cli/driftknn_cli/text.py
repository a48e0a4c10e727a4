"""What the commands print. Standard output carries results, and standard error everything else."""

import sys
import textwrap
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

import click
import orjson

if TYPE_CHECKING:
    from driftknn_producers.sources import Source

WIDTH = 80
LEAK_WARNING = "`full` scales by statistics of the whole stream: it leaks the future and cannot be deployed."


def printable(value: object) -> str:
    """Escape the control characters in a user's text, which a terminal would otherwise act on."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(value))


def print_json(record: Mapping[str, object]) -> None:
    sys.stdout.buffer.write(
        orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY)
    )
    sys.stdout.buffer.flush()


def print_wrapped(text: str) -> None:
    click.echo(textwrap.fill(printable(text), WIDTH, break_on_hyphens=False))


def source_fields(source: "Source") -> dict[str, object]:
    """What a command's JSON says of the source that it read."""
    return {"target": source.target, "classes": source.classes, "batch_size": source.batch_size}


def note(*lines: str) -> None:
    for line in lines:
        click.echo(printable(line), err=True)


def format_metric(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def format_time(seconds: float) -> str:
    """In UTC, and in a form that `--since` takes."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds)) if 0 < seconds < 1e11 else "-"


def format_age(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, size in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"
