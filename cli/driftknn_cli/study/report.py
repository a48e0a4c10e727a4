"""The study's Figures 3 to 5, and the page that holds them with its tables."""

from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from driftknn.core.settings import Normalization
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


def figures(study: Study) -> list[NumberedFigure]:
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


def render(study: Study, drawn: list[NumberedFigure]) -> str:
    return page.render("study.html", study=study, paper=paper, figures=drawn)
