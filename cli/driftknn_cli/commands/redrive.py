import time
from collections import Counter
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from driftknn.core.errors import InputError, Reason
from driftknn.core.settings import seconds_of
from driftknn.service.sources.config import parse_sources
from driftknn_cli.connecting import client_properties, connect, kafka_options, start_log, timeout_option
from driftknn_cli.options import (
    CommaList,
    config_folder,
    config_option,
    config_table,
    flag,
    json_option,
    option,
)
from driftknn_cli.text import format_time, note, print_json, printable

if TYPE_CHECKING:
    from driftknn.operating.redrive import Outcome

_LINE = "{:<20} {:<20} {:<14} {:<26} {}"
_MOST_LINES = 20
"""Without --dry-run, so many letters that cannot be sent get a line each."""


def _since(ctx: click.Context, param: click.Parameter, text: str | None) -> float:
    if text is None:
        return 0.0
    if seconds := seconds_of(text):
        return time.time() - seconds
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text.strip().upper()).timestamp()
    raise click.BadParameter("give an age such as 90m or 2d, or a time such as 2026-03-01T14:00Z")


@click.command()
@kafka_options
@option("--stream", help="Only this stream's letters.")
@option(
    "--reason",
    type=CommaList(click.Choice([each.value for each in Reason], case_sensitive=False)),
    metavar="REASON,...",
    help="Only letters with these reasons, as `driftknn tail dead-letter` shows them.",
)
@option(
    "--since",
    metavar="AGE|TIME",
    callback=_since,
    help="Only letters from then on, such as 2h or 2026-03-01T14:00Z. A time with no zone is local.",
)
@option("--dry-run", is_flag=True, help="List the letters and what would become of each, and send none.")
@flag("--again", is_flag=True, help="Also send the letters that were sent before.")
@timeout_option
@json_option
@config_option
def redrive(dry_run: bool, again: bool, as_json: bool, **values: Any) -> None:
    """Send dead letters to their streams again, each once, and report those that are refused again.

    A source's records are decoded with the source's settings as the workers now have them. Nothing is
    written to a source's own topics.
    """
    connection = connect(values)
    sources, registry = parse_sources(config_table("sources"), config_folder()), client_properties("registry")

    from driftknn.core.rows import counted
    from driftknn.kafka.scanning import Scanner
    from driftknn.operating.redrive import Redrive, Selection
    from driftknn.operating.resending import Resender
    from driftknn.operating.state import nearest
    from driftknn_cli.refusals import report_refusals

    start_log()
    selection = Selection(values["stream"], values["reason"], values["since"])
    counts = Counter[str]()
    with (
        Scanner(connection, values["timeout"]) as scanner,
        Redrive(scanner, Resender(scanner, sources, registry), dry_run=dry_run, again=again) as run,
    ):
        for outcome in run.outcomes(selection):
            counts[outcome.status] += 1
            if as_json:
                _print_json(outcome)
            elif dry_run or (outcome.status == "unsendable" and counts["unsendable"] <= _MOST_LINES):
                _print_line(outcome, is_first=(counts.total() if dry_run else counts["unsendable"]) == 1)
        sent = counts["would send"] if dry_run else counts["sent"]
        said = [f"{'Would send' if dry_run else 'Sent'} {counted(sent, 'dead letter')}."]
        if before := counts["sent before"]:
            said.append(f"{before:,} had been sent before; --again would send those too.")
        if unsendable := counts["unsendable"]:
            said.append(f"{unsendable:,} cannot be sent{'' if dry_run else '; --dry-run says why for each'}.")
        if selection.stream is not None and selection.stream not in run.streams:
            hint = nearest(selection.stream, run.streams)
            said.append(f"There are none of a stream named {selection.stream!r}{hint}.")
        click.echo(printable(" ".join(said)), err=as_json)
        if counts["sent"] and (refused := report_refusals(run.receipts).total()):
            note("Each is a new dead letter, which the next redrive will send.")
            raise InputError(f"the workers refused {counted(refused, 'message')} again")


def _print_json(outcome: "Outcome") -> None:
    fields = {key: value for key, value in outcome.letter.as_record().items() if key not in ("key", "value")}
    print_json(fields | {"stream": outcome.stream, "outcome": outcome.status, "obstacle": outcome.obstacle})


def _print_line(outcome: "Outcome", is_first: bool) -> None:
    if is_first:
        click.echo(_LINE.format("time", "stream", "reason", "origin", "outcome"))
    letter, status = (
        outcome.letter,
        f"cannot be sent: {outcome.obstacle}" if outcome.obstacle else outcome.status,
    )
    cells = (
        format_time(letter.time),
        outcome.stream or "-",
        letter.reason,
        letter.headers.get("origin"),
        status,
    )
    click.echo(_LINE.format(*map(printable, cells)))
