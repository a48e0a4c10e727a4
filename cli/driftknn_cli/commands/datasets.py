from typing import Any

import click

from driftknn.core.errors import InputError
from driftknn_cli.options import build, config_option, json_option, options_of
from driftknn_cli.text import print_json
from driftknn_producers.options import SourceOptions


@click.command()
@click.argument("names", nargs=-1, metavar="[fetch NAME...]")
@options_of(SourceOptions, without=SourceOptions.model_fields.keys() - {"data_dir", "offline"})
@json_option
@config_option
def datasets(names: tuple[str, ...], as_json: bool, **values: Any) -> None:
    """List the catalogue. `datasets fetch NAME...` downloads the named datasets, or `all` of them."""
    from rich.console import Console
    from rich.table import Column, Table

    from driftknn_producers import catalogue

    options = build(SourceOptions, values)
    wanted = [name.lower() for name in names if name not in ("fetch", "list")]
    if unknown := [name for name in wanted if name not in (*catalogue.DATASETS, "all")]:
        raise InputError(f"{unknown[0]!r} is not in the catalogue, which has {', '.join(catalogue.DATASETS)}")
    if "fetch" in names and not wanted:
        raise InputError("name the datasets to fetch, or say `all`")
    chosen = [each for name, each in catalogue.DATASETS.items() if not wanted or {name, "all"} & set(wanted)]
    if wanted and "list" not in names:
        for dataset in chosen:
            catalogue.fetch(dataset, options.data_dir, offline=options.offline)
    sizes = ("rows", "columns", "classes")
    headers = Column("name", no_wrap=True), *(Column(size, justify="right") for size in sizes)
    table = Table(*headers, "at hand", "licence and credit", box=None, pad_edge=False)
    for dataset in chosen:
        available = catalogue.is_available(dataset, options.data_dir)
        if as_json:
            fields = ("name", *sizes, "licence", "credit", "description")
            print_json({field: getattr(dataset, field) for field in fields} | {"at_hand": available})
        cells = (*(f"{getattr(dataset, size):,}" for size in sizes), "yes" if available else "no")
        table.add_row(dataset.name, *cells, f"{dataset.licence}; {dataset.credit}")
    if not as_json:
        Console(markup=False).print(table)
