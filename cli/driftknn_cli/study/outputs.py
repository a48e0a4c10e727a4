"""Write a study's files: its tables as CSV, Figures 3 to 5, and the page that holds them all."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from driftknn.core.errors import InputError
from driftknn.core.settings import Normalization
from driftknn_cli.outputs import atomic_write
from driftknn_cli.report import charts, page
from driftknn_cli.study import paper
from driftknn_cli.study.prepare import PARTS
from driftknn_cli.study.summary import Study

_PANELS: dict[str, tuple[str, Normalization]] = {
    "(a) trained once, not scaled": ("III", "none"),
    "(b) trained once, scaled by the first batch": ("III", "first"),
    "(c) retrained, not scaled": ("IV", "none"),
    "(d) retrained, scaled by the previous batch": ("IV", "previous"),
}
_DRIFTS = {3: ("sea-f1", "the informative feature f1"), 4: ("sea-f3", "the noise feature f3")}


class NumberedFigure(NamedTuple):
    number: int
    caption: str
    chart: Figure


def _figures(study: Study) -> list[NumberedFigure]:
    """Draw the paper's figures, leaving out each panel or figure whose cells were not run."""
    curves = {result.cell: np.array(result.curve, float) for result in study.results}
    drawn = []
    for number, (name, feature) in _DRIFTS.items():
        panels = {
            title: {
                str(cell.distance): (curves[cell][:, 0], curves[cell][:, 2] / curves[cell][:, 1])
                for cell in paper.cells(table, name)
                if cell.normalization == policy
            }
            for title, (table, policy) in _PANELS.items()
            if paper.cells(table, name)[0] in curves
        }
        if panels:
            caption = f"Accuracy per batch on SEA. At batches 10, 20 and 30, {feature} grows tenfold."
            drawn.append(NumberedFigure(number, caption, charts.accuracy_panels(panels)))
    boxes = {
        f"{name}: {each.widest.name}": each.widest.parts
        for name, each in study.datasets.items()
        if each.widest
    }
    if boxes:
        caption = f"The feature with the largest standard deviation, in {PARTS} equal parts of each stream."
        drawn.append(NumberedFigure(5, caption, charts.box_plots(boxes)))
    return drawn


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
    drawn = _figures(study)
    for figure in drawn:
        charts.save(figure.chart, folder / f"figure-{figure.number}.png")
    with atomic_write("--out", report := folder / "report.html") as file:
        file.write(page.render("study.html", study=study, paper=paper, figures=drawn))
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
    """The records hold no text from the data, so formulas need no escaping."""
    with atomic_write("--out", path) as file:
        writer = csv.DictWriter(file, list(records[0]))
        writer.writeheader()
        writer.writerows(records)
