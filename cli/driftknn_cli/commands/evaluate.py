from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import click

from driftknn.core.errors import InputError
from driftknn.core.settings import Limits, ModelSettings
from driftknn_cli.grid import configurations
from driftknn_cli.options import build, config_option, json_option, option, options_of, unused_option_notes
from driftknn_cli.text import LEAK_WARNING, note, print_json, source_fields
from driftknn_producers.options import SourceOptions

_FILE = click.Path(path_type=Path, readable=False)


_NO_CLOCK = (
    "A file has no clock, so the length of --label-timeout has no effect here. A worker learns each row only "
    "when that ends; to try such a wait, give it in batches as --label-delay."
)


@click.command()
@click.argument("source")
@options_of(ModelSettings, grid=True, without={"explain"})
@options_of(SourceOptions)
@options_of(Limits, without=Limits.model_fields.keys() - {"max_classes"})
@option(
    "--rank-by",
    type=click.Choice(
        ("accuracy", "balanced-accuracy", "macro-f1", "average-precision"), case_sensitive=False
    ),
    help="The figure that orders a grid. [default: average-precision with --positive, else accuracy]",
)
@option("--predictions", type=_FILE, metavar="FILE", help="Write row,prediction,label[,probability] as CSV.")
@option("--report", type=_FILE, metavar="FILE.html", help="Write a self-contained report with charts.")
@json_option
@config_option
def evaluate(
    source: str,
    rank_by: str | None,
    predictions: Path | None,
    report: Path | None,
    as_json: bool,
    **values: Any,
) -> None:
    """Run SOURCE, a dataset's name or a file, through the worker's engine with no broker.

    Each batch is predicted, then scored, then learned. Comma lists or `all` in model options make a grid,
    which is ranked: driftknn evaluate data.csv --distance all --normalization all --report report.html
    """
    grid, options, limits = configurations(values), build(SourceOptions, values), build(Limits, values)
    if predictions and len(grid) > 1:
        raise InputError(f"--predictions takes one configuration, and the options make {len(grid)}.")
    has_positive = grid[0].positive is not None
    if rank_by == "average-precision" and not has_positive:
        raise InputError(
            "--rank-by average-precision needs --positive, the class whose rows are to be found."
        )
    _check_output_paths({"SOURCE": Path(source), "--predictions": predictions, "--report": report})

    from driftknn_cli.classes import check_positive, classes_with_default
    from driftknn_cli.evaluation.criteria import CRITERIA
    from driftknn_cli.evaluation.ranking import Ranking
    from driftknn_cli.evaluation.recording import PredictionWriter, Recording, VoteShares
    from driftknn_cli.evaluation.run import Watcher, run
    from driftknn_cli.evaluation.terminal import print_ranking
    from driftknn_cli.outputs import atomic_write, interrupt_on_sigterm, progress_bar
    from driftknn_producers.sources import batched_for_scoring, open_source

    interrupt_on_sigterm()
    with ExitStack() as files:
        file = files.enter_context(atomic_write("--predictions", predictions)) if predictions else None
        page = files.enter_context(atomic_write("--report", report)) if report else None
        opened = batched_for_scoring(open_source(source, options), options)
        check_positive(opened.classes, grid)
        note(*opened.notes, *unused_option_notes(values, grid, has_clock=False))
        if grid[0].default_label is not None:
            note(_NO_CLOCK)
        watchers: list[Watcher] = [PredictionWriter(file, opened.batch_size, has_positive)] if file else []
        if recording := Recording(opened, len(grid)) if page else None:
            shares = VoteShares(classes_with_default(opened.classes, grid[0]), len(grid))
            watchers += [recording, shares]
        with progress_bar() as progress:
            advance = partial(progress.advance, progress.add_task("Running", total=opened.rows))
            outcomes = run(opened, grid, options.label_delay, limits.max_classes, watchers, advance)
        ranking = Ranking(
            outcomes, CRITERIA[rank_by or ("average-precision" if has_positive else "accuracy")]
        )
        if as_json:
            for outcome in ranking.outcomes:
                print_json({"source": opened.name} | source_fields(opened) | ranking.describe(outcome))
            if any(each.leaks_future for each in grid):
                note(LEAK_WARNING)
            note(*filter(None, (ranking.verdict(), ranking.warning())))
        else:
            print_ranking(opened, ranking)
        if page and recording:
            from driftknn_cli.evaluation.report import render

            page.write(render(opened, options, ranking, recording, shares))
    note(*(f"Wrote {path}" for path in (predictions, report) if path))


def _check_output_paths(paths: dict[str, Path | None]) -> None:
    """Refuse an output path that is the source, standard output or the other output."""
    seen: dict[Path, str] = {}
    for name, path in paths.items():
        if name != "SOURCE" and path == Path("-"):
            raise InputError(f"{name} cannot be -: standard output carries the ranking. Give a file's name.")
        if path and (other := seen.setdefault(path.expanduser().resolve(), name)) != name:
            raise InputError(f"{name} and {other} are the same file, {path}.")
