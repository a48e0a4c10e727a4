"""Write a study's files. The CSV files hold no text from the data, so formulas need no escaping."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryFile

from driftknn.core.errors import InputError
from driftknn_cli.evaluation.outputs import atomic_write
from driftknn_cli.report import charts
from driftknn_cli.study.report import figures, render
from driftknn_cli.study.summary import Study


def check_folder(folder: Path) -> None:
    """Fail before the study runs if its results could not be written to `folder`."""
    try:
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"--out: cannot write in {folder}: {error.strerror}") from None


def write_all(study: Study, folder: Path) -> Path:
    """Write the CSV files, the figures and the report, and return the report's path."""
    folder.mkdir(parents=True, exist_ok=True)
    _remove_earlier(folder)
    _write_csv(folder / "cells.csv", [result.describe() for result in study.results])
    _write_csv(
        folder / "batches.csv",
        [
            result.cell._asdict() | {"batch": batch, "accuracy": round(correct / rows, 6)}
            for result in study.results
            for batch, rows, correct in result.curve
        ],
    )
    for derived in study.derived():
        names = (*derived.keys, "reproduced", "paper", "refitted")
        lines = ((*key, *(round(each, 6) for each in sides)) for key, sides in derived.rows.items())
        _write_csv(
            folder / f"table-{derived.table}.csv", [dict(zip(names, line, strict=True)) for line in lines]
        )
    drawn = figures(study)
    for figure in drawn:
        charts.save(figure.chart, folder / f"figure-{figure.number}.png")
    with atomic_write("--out", report := folder / "report.html") as file:
        file.write(render(study, drawn))
    return report


def _remove_earlier(folder: Path) -> None:
    """Remove an earlier run's figures and tables. Their content is checked, to spare the user's own files."""
    marks = {
        "figure-[0-9].png": b"Software\0" + charts.SOFTWARE.encode(),
        "table-V*I.csv": b",paper,refitted\r\n",
    }
    for pattern, mark in marks.items():
        for path in folder.glob(pattern):
            if path.is_file() and mark in path.read_bytes()[:200]:
                path.unlink()


def _write_csv(path: Path, records: Sequence[Mapping[str, object]]) -> None:
    with atomic_write("--out", path) as file:
        writer = csv.DictWriter(file, list(records[0]))
        writer.writeheader()
        writer.writerows(records)
