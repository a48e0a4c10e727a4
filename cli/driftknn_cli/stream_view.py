"""How `driftknn streams` shows streams on a terminal."""

import json
import time
from collections.abc import Iterable, Sequence
from typing import Any

import click

from driftknn.core.settings import ModelSettings
from driftknn.core.unused_options import unused_options
from driftknn.operating.summary import Summary
from driftknn_cli.text import format_age, format_metric, format_time, printable

_TITLES = ["stream", "model", "columns", "labelled", "waiting", "oldest", "scored", "accuracy", "recent"]
_TITLES += ["partition", "lag", "changed"]
_SET_BY = {
    "pinned": "pinned",
    "table": "the workers' table for this stream",
    "worker": "the workers' options",
    "default": "default",
    "unknown": "the workers' options, which state of version 1 does not record",
}
_MOST_CLASSES = 50
_WIDEST_COLUMN = 48
"""A longer cell shifts the rest of its own line, and no other."""


def row_of(summary: Summary, lag: int) -> list[str]:
    settings, recent = summary.settings, summary.quality["recent"]["accuracy"]
    model = "auto" if settings["auto"] else f"{settings['distance'] or '?'} k={settings['k'] or '?'}"
    counts = (len(summary.columns), summary.labelled_rows, summary.waiting_rows)
    return [
        *(_name(summary.stream), model, *(f"{count:,}" for count in counts)),
        *(format_age(summary.oldest_waiting_seconds), f"{summary.rows:,}"),
        *(_figure(summary.accuracy), _figure(recent), str(summary.partition), f"{lag:,}"),
        format_age(time.time() - summary.updated),
    ]


def print_list(rows: list[list[str]]) -> None:
    _print_table([_TITLES, *rows], text_columns=2)


def print_stream(summary: Summary, lag: int) -> None:
    waiting = f"{summary.waiting_rows:,}"
    if summary.oldest_waiting_seconds is not None:
        waiting += f", the oldest for {format_age(summary.oldest_waiting_seconds)}"
    classes = [json.dumps(each, ensure_ascii=False) for each in summary.classes[:_MOST_CLASSES]]
    if (more := len(summary.classes) - len(classes)) > 0:
        classes.append(f"and {more:,} more, which --json lists")
    facts = {
        "stream": _name(summary.stream),
        "last change": f"{format_time(summary.updated)}, {format_age(time.time() - summary.updated)} ago",
        "partition": str(summary.partition),
        "lag": f"{lag:,} (messages on that partition, of all its streams)",
        "labelled rows": f"{summary.labelled_rows:,}",
        "waiting rows": waiting,
        "held labels": f"{summary.held_labels:,}",
        "scored rows": f"{summary.rows:,}",
        "classes": ", ".join(classes) or "none yet",
    }
    _print_table(list(facts.items()), text_columns=2)
    if summary.columns:
        _print_section(("column", "kind"), zip(map(_name, summary.columns), summary.kinds, strict=True), 2)
    _print_section(("setting", "value", "from"), _settings(summary), 3)
    if summary.rows:
        _print_section(("quality", "recent", "lifetime"), _quality(summary), 1)


def _settings(summary: Summary) -> Iterable[Sequence[str]]:
    is_known = "unknown" not in summary.set_by.values()
    unused = unused_options(ModelSettings.model_construct(**summary.settings)) if is_known else {}
    for key, value in summary.settings.items():
        by = summary.set_by[key]
        shown = "?" if by == "unknown" else "-" if value is None else json.dumps(value, ensure_ascii=False)
        yield key, shown, _SET_BY[by] + (f"; no effect {unused[key]}" if key in unused else "")


def _quality(summary: Summary) -> Iterable[Sequence[str]]:
    spans: list[dict[str, Any]] = [summary.quality["recent"], summary.quality["lifetime"]]
    for name, value in spans[0].items():
        if not isinstance(value, list):
            yield name, *(_figure(span[name]) for span in spans)
    for name in ("recall", "precision"):
        by_class = [{each["label"]: each[name] for each in span[name]} for span in spans]
        for label in by_class[1]:
            yield f"{name} of {label}", *(_figure(span.get(label)) for span in by_class)


def _name(name: str) -> str:
    """In quotes if it starts or ends with a space, which a table would hide."""
    return name if name == name.strip(" ") else f'"{name}"'


def _figure(value: object) -> str:
    return format_metric(value if isinstance(value, float) else None)


def _print_section(titles: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int) -> None:
    click.echo()
    _print_table([titles, *rows], text_columns)


def _print_table(rows: Sequence[Sequence[str]], text_columns: int) -> None:
    """The columns after the first `text_columns` hold numbers, and are aligned to the right."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [
        max(len(cell) for cell in column if len(cell) <= _WIDEST_COLUMN)
        for column in zip(*cells, strict=True)
    ]
    line = "  ".join(f"{{:{'<' if at < text_columns else '>'}{width}}}" for at, width in enumerate(widths))
    click.echo("\n".join(line.format(*row).rstrip() for row in cells))
