"""What the demo shows, all of it read back from the scores topic."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from driftknn.core.settings import ModelSettings
from driftknn_cli.classes import ONE_CLASS, classes_to_show
from driftknn_cli.text import format_metric, note, print_json, printable, source_fields
from driftknn_producers.sources import Source

_BARS, _ASCII_BARS = "▁▂▃▄▅▆▇█", "_.-:=+*#"
_MAX_BARS = 48
_SCORED_LATE = "  with a default label, rows are scored {} after they are sent; `evaluate` does not wait"


@dataclass
class _Progress:
    """A stream's last score, and its accuracy over time. When the bars run out, neighbours are merged."""

    last: dict[str, Any] | None = None
    bars: list[list[int]] = field(default_factory=list)  # each is [scores, rows, correct rows]
    scores_per_bar: int = 1

    def add(self, score: dict[str, Any]) -> None:
        self.last = score
        if not self.bars or self.bars[-1][0] == self.scores_per_bar:
            if len(self.bars) == _MAX_BARS:
                pairs = zip(self.bars[::2], self.bars[1::2], strict=True)
                self.bars = [[one + two for one, two in zip(*pair, strict=True)] for pair in pairs]
                self.scores_per_bar *= 2
            self.bars.append([0, 0, 0])
        for index, amount in enumerate((1, score["rows"], score["correct"])):
            self.bars[-1][index] += amount

    def chart(self, bars: str) -> str:
        accuracies = [correct / max(rows, 1) for _, rows, correct in self.bars]
        low, high = min(accuracies), max(accuracies)
        levels = (round((each - low) / ((high - low) or 1) * (len(bars) - 1)) for each in accuracies)
        line = "".join(bars[level] for level in levels)
        return f"{line}  {low:.2f} to {high:.2f}"


class View:
    """The demo's progress: redrawn in place on a terminal, and otherwise logged every two seconds."""

    def __init__(
        self, source: Source, models: Mapping[str, ModelSettings], total_rows: int | None, *, paced: bool
    ) -> None:
        self._source = source
        self._models, self._total, self._paced = models, total_rows, paced
        self._streams = {name: _Progress() for name in models}
        self._sent = 0
        self._began = self._shown = time.monotonic()
        self._ended: float | None = None
        self._console = Console(stderr=True)
        self.live = Live(console=self._console, transient=True, auto_refresh=False, redirect_stdout=False)

    def add(self, score: dict[str, Any]) -> None:
        if progress := self._streams.get(score["stream"]):
            progress.add(score)

    def sent(self, rows: int) -> None:
        self._sent += rows
        if time.monotonic() - self._shown < (0.1 if self._console.is_terminal else 2):
            return
        self._shown = time.monotonic()
        if self._console.is_terminal:
            self.live.update(self._render(self._console), refresh=True)
        else:
            accuracies = ", ".join(format_metric(self._stats(name)["accuracy"]) for name in self._streams)
            note(f"{self._headline()}; accuracy {accuracies}")

    def stop_clock(self) -> None:
        self._ended = time.monotonic()

    def summarize(self, as_json: bool) -> None:
        if as_json:
            for name in self._streams:
                print_json(self._stats(name))
        else:
            console = Console()
            console.print(self._render(console))

    def _rate(self, rows: int) -> int:
        return round(rows / ((self._ended or time.monotonic()) - self._began))

    def _stats(self, name: str) -> dict[str, Any]:
        last = self._streams[name].last
        rows, correct = (last["total"]["rows"], last["total"]["correct"]) if last else (0, 0)
        return {
            "stream": name,
            **source_fields(self._source),
            **self._models[name].describe(),
            "rows": rows,
            "correct": correct,
            "accuracy": correct / rows if rows else None,
            "rows_per_second": self._rate(rows),
            "quality": last and last["quality"],
        }

    def _headline(self) -> str:
        scored = sum(self._stats(name)["rows"] for name in self._streams)
        sent = f"{self._sent:,}" + (f" of {self._total:,}" if self._total not in (None, self._sent) else "")
        pace = " (held back by --rate)" if self._paced else ""
        return f"{sent} rows sent, {scored:,} scored, {self._rate(scored):,} rows/s{pace}"

    def _render(self, console: Console) -> RenderableType:
        parts: list[RenderableType] = [
            Text(f"Target {self._source.describe_target()}"),
            Text(self._headline(), "bold"),
        ]
        for name, progress in self._streams.items():
            stats = self._stats(name)
            model = (
                "auto"
                if stats["auto"]
                else f"{stats['distance']} {stats['k']}NN, normalization {stats['normalization']}"
            )
            leak = Text(" (leaks the future)" * stats["leaks_future"], "red")
            parts.append(Text.assemble("\n", (printable(name), "bold cyan"), f"  {model}", leak))
            if (settings := self._models[name]).default_label is not None:
                parts.append(Text(_SCORED_LATE.format(printable(settings.label_timeout or ""))))
            elif not progress.last:
                parts.append(Text("  nothing scored yet: the first batch is only learned from"))
            if not progress.last:
                continue
            accuracy = format_metric(stats["accuracy"])
            recent = format_metric(stats["quality"]["recent"]["accuracy"])
            majority, no_change = (stats["quality"]["lifetime"][key] for key in ("majority", "no_change"))
            chart = progress.chart(_ASCII_BARS if console.options.ascii_only else _BARS)
            baselines = f"majority {format_metric(majority)}, no change {format_metric(no_change)}"
            table = Table.grid(padding=(0, 2), pad_edge=True)
            table.add_row("accuracy", Text.assemble((accuracy, "bold"), f"  (recent {recent})"))
            table.add_row("baselines", baselines)
            lifetime, classes = stats["quality"]["lifetime"], progress.last["labelled"]["classes"]
            for each in classes_to_show(lifetime, stats["rows"], classes, settings.positive):
                table.add_row(Text(f"class {each.title}"), each.describe())
            if "average_precision" in lifetime:
                table.add_row("ranking", f"average precision {format_metric(lifetime['average_precision'])}")
            table.add_row("over time", Text(chart, "green"))
            parts += [table, *[Text(ONE_CLASS, "red")] * (classes == 1)]
        return Group(*parts)
