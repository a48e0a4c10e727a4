"""The ranking as a table of at most 80 columns."""

import textwrap
from typing import cast

import click
from rich.console import Console
from rich.table import Table

from driftknn_cli.evaluation.criteria import CRITERIA
from driftknn_cli.evaluation.ranking import Ranking
from driftknn_cli.text import LEAK_WARNING, WIDTH, format_metric, print_wrapped
from driftknn_producers.sources import Source


def print_ranking(source: Source, ranking: Ranking) -> None:
    table = Table(box=None, pad_edge=False, padding=(0, 1))
    table.add_column("#", justify="right", no_wrap=True)
    table.add_column("distance / normalization", overflow="fold")
    best, last = ranking.ranked[0], ranking.criterion
    if last.key == "accuracy":
        last = CRITERIA["macro-f1" if best.settings.positive is None else "average-precision"]
    middle = ("recall", "precision") if best.classes else ("kappa",)
    for name in ("accuracy", *middle, last.heading, "rows/s"):
        table.add_column(name, justify="right", no_wrap=True)
    for outcome in ranking.ranked:
        lifetime, leaks = outcome.quality["lifetime"], outcome.settings.leaks_future
        figures = [lifetime["kappa"]]
        if outcome.classes:
            figures = [outcome.classes[0].recall, outcome.classes[0].precision]
        table.add_row(
            str(ranking.rank(outcome) or "-"),
            ranking.title(outcome) + " (leaks)" * leaks,
            f"{outcome.accuracy:.4f}",
            *map(format_metric, (*figures, lifetime[last.key])),
            f"{outcome.rows_per_second:,.0f}",
            style="bold" if outcome is ranking.winner else "dim" if leaks else None,
        )
    for name, accuracy in ranking.baselines.items():
        table.add_row("", f"{name} baseline", f"{accuracy:.4f}", style="italic")
    order = f", ranked by {last.title}" * (last is ranking.criterion and len(ranking.ranked) > 1)
    click.echo(f"Target {source.describe_target()}")
    print_wrapped(f"{source.name}: {ranking.rows:,} rows scored{order}")
    click.echo()
    Console(markup=False, emoji=False, highlight=False, width=WIDTH).print(table)
    click.echo()
    for text in filter(None, (*ranking.class_notes(), ranking.verdict())):
        print_wrapped(text)
    for outcome in ranking.ranked:
        if leaders := outcome.model.get("leaders"):
            trees = 1 - cast(dict[str, float], outcome.model["mixture"])["views"]
            print_wrapped(
                f"At the end, {ranking.title(outcome)} gave {trees:.0%} of the weight to its trees. "
                "Of the rest, it gave the most to:"
            )
            for leader in leaders:
                click.echo(f"{leader['weight']:6.0%} {leader['name']}")
    if len(ranking.deployable) < len(ranking.ranked):
        print_wrapped(LEAK_WARNING)
    if warning := ranking.warning():
        print_wrapped(f"Warning: {warning}")
    if config := ranking.config(source.name):
        winner = "the best" if len(ranking.ranked) > 1 else "it"
        print_wrapped(f"To deploy {winner}, add this to the FILE of `driftknn worker --config FILE`,")
        print_wrapped("under the name of your stream:")
        click.echo(textwrap.indent(config, "  "), nl=False)
