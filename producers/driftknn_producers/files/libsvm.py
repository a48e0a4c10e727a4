"""LIBSVM (SVMlight): a label, then index:value for each feature that is not zero."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftknn.core.errors import InputError
from driftknn.core.types import Ints
from driftknn_producers.files.lines import Lines
from driftknn_producers.files.raw import BLOCK_CELLS, Block, RawTable, check_width
from driftknn_producers.table import quoted

ROW_START = re.compile(r"[^\s:,]+\s+(qid:\S+\s+)?\d+:[^\s:,;]+(\s+\d+:|\s*(#|$))")
_LABEL = "label"


def read(lines: Lines) -> RawTable:
    """The columns are f1 up to the highest index in the file (from f0 if that occurs), then `label`."""
    return RawTable(_blocks(lines), columns_can_grow=True, fill_value=0.0, order=_order)


def _order(names: list[str]) -> list[str]:
    return [*sorted(set(names) - {_LABEL}, key=lambda name: int(name[1:])), _LABEL]


def _blocks(lines: Lines) -> Iterator[Block]:
    for first, taken in lines.blocks():
        uncommented = [(number, line.partition("#")[0].strip()) for number, line in enumerate(taken, first)]
        if line_numbers := [number for number, line in uncommented if line]:
            yield from _parse([line for _, line in uncommented if line], line_numbers)


def _parse(lines: list[str], line_numbers: list[int]) -> Iterator[Block]:
    tokens = pc.utf8_split_whitespace(pa.array(lines, pa.string()))
    labels = pc.list_element(tokens, 0)
    if (row := pc.index(pc.match_substring_regex(labels, "[:,]"), True).as_py()) >= 0:
        raise InputError(
            f"line {line_numbers[row]}: a row starts with one label, not {quoted(labels[row].as_py())}."
        )
    rest = pc.list_slice(tokens, 1)
    pairs, parents = pc.list_flatten(rest), pc.list_parent_indices(rest)
    kept = pc.invert(pc.starts_with(pairs, "qid:"))
    pairs, rows = pairs.filter(kept), parents.filter(kept).to_numpy()
    if (bad := pc.index(pc.match_substring_regex(pairs, r"^\d{1,18}:[^:]+$"), False).as_py()) >= 0:
        raise InputError(f"line {line_numbers[rows[bad]]}: {quoted(pairs[bad].as_py())} is not index:value.")
    halves = pc.split_pattern(pairs, ":")
    indices: Ints = pc.list_element(halves, 0).cast(pa.int64()).to_numpy()
    low, high = int(indices.min(initial=1)), int(indices.max(initial=0))
    if high:
        check_width(high, f"line {line_numbers[rows[indices.argmax()]]}")
    # `cells` holds indices into `values`. An absent feature points at the zero appended here.
    values = pa.concat_arrays([pc.list_element(halves, 1), pa.array(["0"])])
    step = max(1, BLOCK_CELLS // (high + 1))
    for start in range(0, len(lines), step):
        here = line_numbers[start : start + step]
        given = np.arange(*np.searchsorted(rows, [start, start + step]))
        cells = np.full((high + 1, len(here)), len(pairs))
        cells[indices[given], rows[given] - start] = given
        if len(twice := given[cells[indices[given], rows[given] - start] != given]):
            raise InputError(
                f"line {line_numbers[rows[twice[0]]]}: the index {indices[twice[0]]} is given twice."
            )
        columns = {f"f{index}": values.take(cells[index]) for index in range(low, high + 1)}
        yield Block({**columns, _LABEL: labels[start : start + step]}, here)
