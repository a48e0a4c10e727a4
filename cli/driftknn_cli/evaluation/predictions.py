"""Every prediction beside its label, as CSV."""

import csv
import re
from collections.abc import Sequence
from typing import TextIO

from driftknn.core.events import Predicted
from driftknn.core.types import Name
from driftknn_cli.evaluation.run import Watcher

# A spreadsheet evaluates a cell that matches _FORMULA. Signs alone, or a signed number, are harmless.
_FORMULA = re.compile(r"\s*[=@+-]|[\t\r\n]")
_HARMLESS = re.compile(r"[+-]+|[+-](\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?%?")


def cell(value: Name | None) -> Name | None:
    """Prefix an apostrophe to a label that a spreadsheet would evaluate as a formula."""
    if isinstance(value, str) and _FORMULA.match(value) and not _HARMLESS.fullmatch(value):
        return "'" + value
    return value


class PredictionWriter(Watcher):
    def __init__(self, file: TextIO, batch_size: int) -> None:
        self._writer, self._batch_size = csv.writer(file), batch_size
        self._writer.writerow(("row", "prediction", "label"))

    def predicted(
        self, configuration: int, number: int, result: Predicted, labels: Sequence[Name | None]
    ) -> None:
        start = number * self._batch_size
        rows = range(start, start + len(labels))
        self._writer.writerows(zip(rows, map(cell, result.predictions), map(cell, labels), strict=True))
