"""The datasets that are known by name: where they come from, and whom to credit."""

from dataclasses import dataclass, replace
from pathlib import Path

from driftknn_producers import files, sea
from driftknn_producers.download import DatasetMissing, Download, locate, locate_or_download
from driftknn_producers.options import SourceOptions
from driftknn_producers.table import Table


@dataclass(frozen=True)
class Dataset:
    """A catalogue entry. `columns` counts the features; `download` is None for a generated stream."""

    name: str
    rows: int
    columns: int
    classes: int
    licence: str
    credit: str
    description: str
    download: Download | None = None
    members: tuple[str, ...] = ()
    """The files of a zip that make up the stream, in order."""
    names: tuple[str, ...] = ()
    """The columns of a CSV file that has no header, the target last."""


def _sea(name: str, description: str) -> Dataset:
    return Dataset(name, sea.ROWS, len(sea.FEATURES), 2, "generated", "Street and Kim 2001", description)


_UCI = "https://archive.ics.uci.edu/static/public"
_OPENML = "https://openml.org/data/v1/download"

DATASETS = {
    dataset.name: dataset
    for dataset in (
        _sea("sea", "SEA's first concept, with no drift"),
        _sea("sea-f1", "SEA; an informative feature grows tenfold every 10,000 rows"),
        _sea("sea-f3", "SEA; the noise feature grows tenfold every 10,000 rows"),
        Dataset(
            "electricity",
            rows=45_312,
            columns=8,
            classes=2,
            licence="not stated",
            credit="Harries 1999",
            description="Price moves in the New South Wales electricity market, raw",
            download=Download(
                "https://raw.githubusercontent.com/luishpmendes/DDD/"
                "c177e68acf71e8356d5572e9a392df0734e49016/data/elecdata/elec2.data",
                "8ba56fa23f39d27d92893a7fe1890745741a9492c0908c3370c1d5d2219ea947",
            ),
            names=(
                *("date", "day", "period", "nswprice", "nswdemand"),
                *("vicprice", "vicdemand", "transfer", "class"),
            ),
        ),
        Dataset(
            "electricity-normalized",
            rows=45_312,
            columns=8,
            classes=2,
            licence="public",
            credit="Harries, Gama and Bifet",
            description="Electricity, min-max scaled over the full stream, which leaks the future",
            download=Download(
                f"{_OPENML}/2419/electricity.arff",
                "2d86fbc74c69a5c04bcde0119bce280dd6d8efa0115987edc75b77ccf024d7f2",
            ),
        ),
        Dataset(
            "airlines",
            rows=539_383,
            columns=7,
            classes=2,
            licence="public",
            credit="Ikonomovska",
            description="Flight delays; three features are categories",
            download=Download(
                f"{_OPENML}/66526/airlines.arff",
                "c7683a90b40c2cabb1ddc950413da8efa231c058327b8c95511c40af13516c14",
            ),
        ),
        Dataset(
            "poker",
            rows=1_025_010,
            columns=10,
            classes=10,
            licence="CC BY 4.0",
            credit="Cattral and Oppacher",
            description="Poker hands, by the suit and rank of five cards",
            download=Download(
                f"{_UCI}/158/poker+hand.zip",
                "c18333f541b344effb8f446c30f398634d1d045e7b991f3c3399e69af940c4c9",
            ),
            members=("poker-hand-training-true.data", "poker-hand-testing.data"),
            names=(*(f"{part}{card}" for card in range(1, 6) for part in ("suit", "rank")), "hand"),
        ),
        Dataset(
            "covertype",
            rows=581_012,
            columns=54,
            classes=7,
            licence="CC BY 4.0",
            credit="Blackard",
            description="Forest cover types, from map features",
            download=Download(
                f"{_UCI}/31/covertype.zip",
                "89a975c2457cd48e824238ae43c5a3cb762e42c4b4078d9b44a4514055105f6d",
                extracted=(
                    "covtype.data.gz",
                    "0a9371cef7c964b5475d6053cc3e0894a5aa6f65ad1ed3ecb01c45aa96217945",
                ),
            ),
            members=("covtype.data.gz",),
            names=(
                *("elevation", "aspect", "slope", "water_distance", "water_height", "road_distance"),
                *("hillshade_9am", "hillshade_noon", "hillshade_3pm", "fire_distance"),
                *(f"wilderness{area}" for area in range(1, 5)),
                *(f"soil{kind}" for kind in range(1, 41)),
                "cover_type",
            ),
        ),
        Dataset(
            "gas",
            rows=13_910,
            columns=128,
            classes=6,
            licence="research use only",
            credit="Vergara et al. 2012",
            description="Six gases, as seen by an array of ageing sensors",
            download=Download(
                f"{_UCI}/224/gas+sensor+array+drift+dataset.zip",
                "91e8f466f202e7a093d657673ce47311c3e90416f7df3057966058961c351fe4",
            ),
            members=tuple(f"Dataset/batch{number}.dat" for number in range(1, 11)),
        ),
    )
}


def is_available(dataset: Dataset, data_dir: Path | None = None) -> bool:
    """Whether the dataset needs no download: it is generated, or a local copy has the right checksum."""
    try:
        return dataset.download is None or locate(dataset.download, data_dir) is not None
    except DatasetMissing:
        return False


def fetch(dataset: Dataset, data_dir: Path | None = None, *, offline: bool = False) -> Path | None:
    """The dataset's file, downloaded if need be; None for a generated stream. Raises DatasetMissing."""
    return locate_or_download(dataset.name, dataset.download, data_dir, offline) if dataset.download else None


def load(dataset: Dataset, options: SourceOptions) -> Table:
    """Read a dataset's file. The catalogue knows its format, so the user's format options are ignored."""
    path = fetch(dataset, options.data_dir, offline=options.offline)
    assert path is not None
    chosen = options.model_dump(include={"target", "drop", "limit", "missing", "categorical"})
    if dataset.names:
        chosen |= {"format": "csv", "delimiter": ",", "header": "no", "skip_lines": 0}
    known = SourceOptions(**chosen, decimal="point")
    table = files.load(path, known, members=dataset.members, names=dataset.names)
    return table if options.target or options.drop else replace(table, notes=())
