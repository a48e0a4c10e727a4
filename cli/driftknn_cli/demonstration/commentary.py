"""What the demo says at its end: what happened in the stream, and the command to try next."""

import shlex
from collections import Counter
from collections.abc import Mapping
from typing import Any

import click

from driftknn.core.settings import ModelSettings
from driftknn_cli.text import print_wrapped, printable
from driftknn_producers import sea
from driftknn_producers.options import SourceOptions
from driftknn_producers.sources import Source

_COMPARED_ROWS = 1000
"""The accuracy before a drift, and after it, is taken over this many rows."""
_MIN_DIP = 0.05


class Commentary:
    """Only a generated stream has drifts that are known, so only there are the dips explained."""

    def __init__(
        self, argument: str, source: Source, options: SourceOptions, models: Mapping[str, ModelSettings]
    ) -> None:
        self._argument, self._options, self._models = argument, options, models
        self._batch_size = source.batch_size
        self._feature = sea.DRIFTING_FEATURE.get(argument)
        drifts = range(sea.STAGE_ROWS, min(source.rows, sea.ROWS), sea.STAGE_ROWS)
        self._drifts = drifts if self._feature in source.columns else range(0)
        self._rows, self._correct = Counter[tuple[str, int]](), Counter[tuple[str, int]]()
        """By stream, and by the first row of each stretch of _COMPARED_ROWS."""

    def add(self, score: Mapping[str, Any]) -> None:
        # The first batch is never scored, so the totals trail the stream by one batch.
        first_row = self._batch_size + score["total"]["rows"] - score["rows"]
        if self._drifts and first_row < sea.ROWS:
            key = score["stream"], first_row - first_row % _COMPARED_ROWS
            self._rows[key] += score["rows"]
            self._correct[key] += score["correct"]

    def print(self) -> None:
        click.echo()
        if self._drifts:
            self._explain_drifts()
            click.echo()
        if self._argument != "-" and not any(model.auto for model in self._models.values()):
            click.echo("Next, let the stream tune itself:")
            click.echo(f"  driftknn demo {printable(self._source_arguments())} --auto")
        click.echo("To compare settings on a file of your own:")
        click.echo("  driftknn evaluate FILE --target COLUMN --distance all --auto")

    def _explain_drifts(self) -> None:
        *earlier, last = (f"{row:,}" for row in self._drifts)
        places = f"rows {', '.join(earlier)} and {last}" if earlier else f"row {last}"
        print_wrapped(f"At {places}, the range of {self._feature} grew tenfold.")
        changes = {name: found for name in self._models if (found := self._changes(name))}
        if changes:
            print_wrapped(f"Accuracy in the {_COMPARED_ROWS:,} rows before and after:")
        for name, found in changes.items():
            figures = ", ".join(f"{before:.2f} to {after:.2f}" for before, after in found)
            click.echo(f"  {printable(name)}: {figures}")
        if any(before - after >= _MIN_DIP for found in changes.values() for before, after in found):
            print_wrapped(
                "Those are the dips. The window still held rows of the old range, so a new row's nearest "
                "neighbours were unlike it, until newly labelled rows replaced them."
            )

    def _changes(self, stream: str) -> list[tuple[float, float]]:
        """The accuracy before and after each drift. Empty if batches are too long to show them all."""
        keys = [((stream, row - _COMPARED_ROWS), (stream, row)) for row in self._drifts]
        if not all(self._rows[key] for pair in keys for key in pair):
            return []
        return [(self._accuracy(before), self._accuracy(after)) for before, after in keys]

    def _accuracy(self, key: tuple[str, int]) -> float:
        return self._correct[key] / self._rows[key]

    def _source_arguments(self) -> str:
        """SOURCE and the options that say how to read it and what to find, for pasting into a shell."""
        words = [self._argument]
        given = self._options.model_dump(exclude_unset=True, exclude={"offline", "data_dir"})
        for name, value in given.items():
            text = ",".join(value) if isinstance(value, tuple) else str(value)
            words.append(f"--{name.replace('_', '-')}={text}")
        model = next(iter(self._models.values()))
        for name in ("positive", "threshold", "label_timeout", "default_label"):
            if (value := getattr(model, name)) != ModelSettings.model_fields[name].default:
                # Quotes keep a class such as "0" from being read as a number.
                is_digits = name == "default_label" and isinstance(value, str) and value.lstrip("-").isdigit()
                words.append(f"--{name.replace('_', '-')}=" + (f'"{value}"' if is_digits else str(value)))
        return shlex.join(words)
