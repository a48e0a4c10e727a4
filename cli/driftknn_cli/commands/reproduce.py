import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from driftknn.core.errors import InputError
from driftknn_cli.options import CommaList, build, config_option, json_option, option, options_of
from driftknn_cli.study import paper
from driftknn_cli.text import LEAK_WARNING, note, print_json
from driftknn_producers.options import SourceOptions

_DATASETS = ("sea", *paper.SYNTHETIC, *paper.REAL)


class _DatasetFile(click.ParamType[tuple[str, Path]]):
    name = "NAME=PATH"
    envvar_list_splitter = ","

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[str, Path]:
        name, _, path = str(value).partition("=")
        if name.strip().lower() not in paper.REAL or not path:
            self.fail(f"{value!r} is not NAME=PATH, with NAME one of {', '.join(paper.REAL)}.", param, ctx)
        return name.strip().lower(), Path(path).expanduser()


@click.command()
@option(
    "--tables",
    type=CommaList(click.Choice(tuple(paper.TABLES), case_sensitive=False)),
    metavar="III,IV,V",
    default=["all"],
    help="The tables to run. VI to VIII are computed from V. [default: all]",
)
@option(
    "--datasets",
    type=CommaList(click.Choice(_DATASETS, case_sensitive=False)),
    metavar="NAME,...",
    default=["all"],
    help=f"Any of sea-f1, sea-f3, sea (both of those), {', '.join(paper.REAL)}. [default: all]",
)
@option(
    "--trials",
    type=click.IntRange(1, 1000),
    metavar="INTEGER",
    default=paper.TRIALS,
    help=f"How many SEA streams are averaged, up to 1,000. [default: {paper.TRIALS}]",
)
@option(
    "--file", "files", type=_DatasetFile(), multiple=True, help="Your own copy of a dataset. May be repeated."
)
@option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    default="reproduction",
    help="The folder for the report, the CSV files and the figures. [default: reproduction]",
)
@option("--jobs", type=click.IntRange(min=1), metavar="INTEGER", help="Processes. [default: one per core]")
@options_of(SourceOptions, without=SourceOptions.model_fields.keys() - {"data_dir", "offline"})
@json_option
@config_option
def reproduce(
    tables: tuple[str, ...],
    datasets: tuple[str, ...],
    trials: int,
    files: tuple[tuple[str, Path], ...],
    out: Path,
    jobs: int | None,
    as_json: bool,
    **values: Any,
) -> None:
    """Rebuild the tables and figures of Barboza et al. (2023), beside the published ones.

    The whole study takes some minutes. For a first look: driftknn reproduce --datasets sea --trials 2
    """
    wanted = {*datasets, *paper.SYNTHETIC} if "sea" in datasets else set(datasets)
    blocks = [
        (t, name) for t, names in paper.TABLES.items() if t in tables for name in names if name in wanted
    ]
    names = list(dict.fromkeys(name for _, name in blocks))
    if not blocks:
        raise InputError("--tables and --datasets have no cell in common: III and IV are SEA, V is the rest.")
    if len(copies := dict(files)) < len(set(files)):
        raise InputError("--file gives two copies of one dataset.")
    if out == Path("-"):
        raise InputError("--out cannot be -: the results are several files. Give a folder's name.")
    covered = {*names, *(["sea"] if set(names) & set(paper.SYNTHETIC) else [])}
    if len(datasets) < len(_DATASETS) and (skipped := sorted(set(datasets) - covered)):
        note(f"Skipped datasets that are in none of the chosen --tables: {', '.join(skipped)}.")
    if len(tables) < len(paper.TABLES) and (empty := sorted(set(tables) - {table for table, _ in blocks})):
        note(f"Skipped tables that hold none of the chosen --datasets: {', '.join(empty)}.")
    for name in copies.keys() - names:
        note(f"--file {name} is not used: --tables or --datasets leaves it out.")

    from driftknn.cpus import usable_cpus
    from driftknn_cli.outputs import interrupt_on_sigterm, progress_bar
    from driftknn_cli.study.outputs import check_folder, write_all
    from driftknn_cli.study.prepare import store_all
    from driftknn_cli.study.run import run
    from driftknn_cli.study.summary import Study
    from driftknn_cli.study.terminal import print_study

    out, results = out.expanduser(), []
    check_folder(out)
    interrupt_on_sigterm()
    with TemporaryDirectory(prefix="driftknn-") as folder:
        ready, missing = store_all(names, trials, copies, build(SourceOptions, values), Path(folder))
        cells = [cell for table, name in blocks if name in ready for cell in paper.cells(table, name)]
        # Hide the bar if JSON lines go to the terminal: they would garble it, and they show progress too.
        progress = progress_bar(hidden=as_json and sys.stdout.isatty())
        with progress, closing(run(cells, ready, jobs or usable_cpus(), progress)) as running:
            for result in running:
                results.append(result)
                if as_json:
                    print_json(result.describe())
    study = Study(results, ready, missing)
    report = write_all(study, out)
    if as_json:
        note(LEAK_WARNING, *study.summary_lines())
    else:
        print_study(study)
    note(f"Wrote {report}, with CSV files and figures beside it.")
