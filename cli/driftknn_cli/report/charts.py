"""The charts. They use no pyplot and no matplotlibrc, so they look the same on every machine."""

import base64
import io
import itertools
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from driftknn.core.types import Floats
from driftknn_cli.text import printable

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#8c6d31", "#7f7f7f", "#d55e00")
SOFTWARE = "driftknn"
"""Written into each PNG's metadata, so that a later run can recognize its own files."""
_GREY = "#59636e"
_WIDTH = 10
_LARGEST = 1e150
"""Values are clipped to this, because Matplotlib's axes overflow near the largest floats."""
_STYLE = {
    "text.parse_math": False,  # a column may well be called "$ in, $ out"
    "svg.hashsalt": "driftknn",
    "svg.fonttype": "none",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "font.size": 9,
    "figure.constrained_layout.use": True,
    "figure.constrained_layout.h_pad": 0.08,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#afb8c1",
    "axes.labelcolor": _GREY,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": "#e9edf1",
    "xtick.color": _GREY,
    "ytick.color": _GREY,
    "legend.frameon": False,
}


@contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # In SVG the text stays text, and the browser finds a font that has the letter.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


@_styled()
def data_uri(chart: Figure) -> str:
    svg = io.BytesIO()
    chart.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


@_styled()
def save(chart: Figure, path: Path) -> None:
    chart.savefig(path, dpi=110, metadata={"Software": SOFTWARE})


def short(value: float, _: object = None) -> str:
    """Format a number for an axis or a caption."""
    return (f"{value:z,.7g}" if 1 <= abs(value) < 1e7 else f"{value:z.4g}").replace("-", "\N{MINUS SIGN}")


@_styled()
def accuracy_over_time(rows: Floats, lines: Mapping[str, Floats], baselines: Mapping[str, Floats]) -> Figure:
    chart = Figure((_WIDTH, 3.9))
    axes = chart.subplots()
    named = {**lines, **{f"{name} baseline": line for name, line in baselines.items()}}
    styles = [(colour, "-", marker) for colour, marker in zip(COLOURS, "osD^"[: len(lines)], strict=False)]
    styles += [("#24292f", "--", "x"), (COLOURS[-1], ":", "+")]
    for index, ((name, line), (colour, dashes, marker)) in enumerate(zip(named.items(), styles, strict=True)):
        x, y = rows[~np.isnan(line)], line[~np.isnan(line)]
        # Lines often coincide, so the first is drawn wider and underneath, and the markers are staggered.
        step = min(2 * len(styles), max(1, len(x) // 3))
        size = 5 if step >= len(styles) else max(4, 9 - 1.5 * index)
        marked = slice(index * max(1, step // len(styles)) % step, None, step)
        width = 1.1 if index else 2.6
        axes.plot(x, y, label=name, color=colour, ls=dashes, lw=width, marker=marker, ms=size, markevery=[])
        axes.plot(x[marked], y[marked], marker, color=colour, ms=size, zorder=3)
    axes.set(xlabel="row", ylabel="accuracy", xlim=(0, None))
    axes.set_ylim(max(axes.get_ylim()[0], -0.01), min(axes.get_ylim()[1], 1.01))
    _format_row_axis(axes, 8)
    chart.legend(loc="outside lower center", ncols=3 if max(map(len, lines)) < 36 else 2)
    return chart


@_styled()
def precision_recall(
    curves: Mapping[str, tuple[Floats, Floats]], chosen: tuple[Floats, Floats], base_rate: float
) -> Figure:
    """Each curve is (recall, precision). `chosen` is the first curve's point at the threshold, if any."""
    chart = Figure((_WIDTH / 2, 4.4))
    axes = chart.subplots()
    for index, ((name, (recall, precision)), colour) in enumerate(zip(curves.items(), COLOURS, strict=False)):
        # Steps, since the precision between two thresholds is not on the line that joins them.
        x, y = np.append(0, recall), np.append(precision[0], precision)
        axes.step(x, y, label=name, color=colour, lw=1.1 if index else 2.6)
    axes.axhline(base_rate, label="a random order", color="#24292f", ls="--", lw=1)
    if len(chosen[0]):
        axes.plot(*chosen, "o", label="at the threshold", color=COLOURS[-1], ms=7, clip_on=False)
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    chart.legend(loc="outside lower center", ncols=2 if max(map(len, curves)) < 28 else 1)
    return chart


@_styled()
def calibration(said: Floats, observed: Floats, rows: Floats, score: str) -> Figure:
    """The scale is that of the square root, which leaves room for the small scores of a rare class."""
    chart = Figure((_WIDTH / 2, 4.4))
    axes = chart.subplots()
    # Wilson's interval, which has a width even where nothing was observed.
    centre = (observed * rows + 2) / (rows + 4)
    spread = 2 * np.sqrt(rows * observed * (1 - observed) + 1) / (rows + 4)
    low, high = np.sqrt(np.clip((centre - spread, centre + spread), 0, 1))
    axes.plot((0, 1), (0, 1), label="perfect", color="#24292f", ls="--", lw=1)
    axes.vlines(np.sqrt(said), low, high, color=COLOURS[0], lw=1, clip_on=False)
    axes.plot(np.sqrt(said), np.sqrt(observed), "o-", label="observed", color=COLOURS[0], ms=5, clip_on=False)
    ticks = (0, 0.01, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(np.sqrt(ticks), [f"{tick:g}" for tick in ticks])
    axes.set(xlabel=score, ylabel="share of rows that came true", xlim=(0, 1), ylim=(0, 1))
    chart.legend(loc="outside lower center", ncols=2)
    return chart


@_styled()
def stacked_weights(edges: Floats, weights: Sequence[Floats]) -> Figure:
    """A stacked chart of weights, constant between `edges`. The page has the legend, in COLOURS' order."""
    chart = Figure((_WIDTH, 2.6))
    axes = chart.subplots()
    steps = [np.repeat(np.nan_to_num(line), 2) for line in weights]
    axes.stackplot(np.repeat(edges, 2)[1:-1], *steps, colors=COLOURS)
    axes.set(xlabel="row", ylabel="weight", xlim=(0, edges[-1]))
    _format_row_axis(axes, 8)
    return chart


@_styled()
def range_band(edges: Floats, low: Floats, high: Floats) -> Figure:
    """One feature's minimum and maximum in each stretch. The page shows the feature's name."""
    chart = Figure((_WIDTH / 3, 1.7))
    axes = chart.subplots()
    rows = np.repeat(edges, 2)[1:-1]
    low, high = (np.repeat(side.clip(-_LARGEST, _LARGEST), 2) for side in (low, high))
    axes.fill_between(rows, low, high, color=COLOURS[0], alpha=0.18, linewidth=0)
    axes.plot(rows, low, rows, high, color=COLOURS[0], linewidth=1)
    axes.set_xlim(0, edges[-1])
    axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    _format_row_axis(axes, 3)
    axes.yaxis.set_major_formatter(FuncFormatter(short))
    return chart


@_styled()
def accuracy_panels(panels: Mapping[str, Mapping[str, tuple[Floats, Floats]]]) -> Figure:
    """A chart with two panels per row. Each maps the same line names to (batches, accuracies)."""
    chart = Figure((_WIDTH, 0.6 + 2.6 * len(panels) / 2))
    grid = chart.subplots(len(panels) // 2, 2, sharex=True, sharey=True, squeeze=False)
    for axes, (title, lines) in zip(grid.flat, panels.items(), strict=True):
        # Several distances often coincide, and dashes let the ones below show through.
        styles = zip(COLOURS, itertools.cycle(("-", "-", "-", "-", "--", ":", "-.", "-")), strict=False)
        for (name, line), (colour, dashes) in zip(lines.items(), styles, strict=True):
            axes.plot(*line, dashes, label=name, color=colour, linewidth=2 if name == "canberra" else 1.2)
        axes.set(title=title, xlabel="batch", ylabel="accuracy")
        axes.label_outer()
    chart.legend(
        *grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=8, columnspacing=1.2
    )
    return chart


@_styled()
def box_plots(panels: Mapping[str, Sequence[Floats]]) -> Figure:
    columns = min(len(panels), 3 if len(panels) > 4 or len(panels) == 3 else 2)
    rows = math.ceil(len(panels) / columns)
    chart = Figure((_WIDTH, 2.9 * rows))
    for index, (title, parts) in enumerate(panels.items(), 1):
        axes = chart.add_subplot(rows, columns, index)
        drawn = axes.boxplot(
            [part.clip(-_LARGEST, _LARGEST) for part in parts],
            patch_artist=True,
            boxprops={"facecolor": "#cfe3f1", "edgecolor": COLOURS[0]},
            medianprops={"color": COLOURS[-1], "linewidth": 1.5},
            flierprops={"marker": ".", "markersize": 2, "markeredgecolor": _GREY},
        )
        for outliers in drawn["fliers"]:  # draw at most 100: more would overlap and only enlarge the page
            values = np.sort(outliers.get_ydata())
            if len(values) > 100:
                values = values[np.unique(values.searchsorted(np.linspace(values[0], values[-1], 100)))]
                outliers.set_data(np.full(len(values), outliers.get_xdata()[0]), values)
        axes.set(title=printable(title)[:40], xlabel="part of the stream")
        axes.yaxis.set_major_formatter(FuncFormatter(short))
    return chart


def _format_row_axis(axes: Axes, ticks: int) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(ticks, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter("{x:,.0f}")
