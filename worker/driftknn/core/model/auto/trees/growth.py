"""Grows one tree. Each node takes the best of a few random splits, judged on a sample of its rows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftknn.core.jit import compiled, inlined
from driftknn.core.model.auto.trees.splits import Examples, Rows, draw_split, goes_right, uniform
from driftknn.core.types import NONE, Floats, Ints

MOST_NODES = 8192
NODE = np.dtype([("column", "<i4"), ("threshold", "<f8")])
"""A tree is saved as its nodes, level by level. A leaf has the column NONE, and holds only the rows whose
positions are above its threshold."""

_SAMPLE = 64
_DEEPEST = 64
_STEPS_PER_SPLIT = 16
"""What drawing a split costs, in the time that it takes to look at one cell."""
_START, _STOP, _DEPTH = range(3)


class Shape(NamedTuple):
    splits_tried: int
    least_to_split: int
    """A node with fewer rows is a leaf."""
    by_age: bool
    """Whether a node may drop its older rows, when that parts its classes better than any column."""


class Grown(NamedTuple):
    nodes: NDArray[np.void]
    reached: Rows
    """By row of the memory: its leaf, or the root for a row that is in none yet."""
    steps: int


def grow(examples: Examples, rows: Rows, shape: Shape, seed: int) -> Grown:
    """The tree for `rows`, which must be sorted by class and are reordered."""
    reached = np.zeros(len(examples.labels), np.int16)
    columns, thresholds, steps = _grow(examples, rows, shape, seed, reached)
    nodes = np.empty(len(columns), NODE)
    nodes["column"], nodes["threshold"] = columns, thresholds
    return Grown(nodes, reached, steps)


@compiled
def _grow(examples: Examples, rows: Rows, shape: Shape, seed: int, reached: Rows) -> tuple[Ints, Floats, int]:
    columns, thresholds = np.empty(MOST_NODES, np.int64), np.empty(MOST_NODES)
    spans, spare = np.empty((MOST_NODES, 3), np.int64), np.empty_like(rows)
    sample, class_ends = np.empty(_SAMPLE, np.int64), np.empty(_SAMPLE, np.int64)
    columns[0], thresholds[0] = NONE, NONE
    spans[0, _START], spans[0, _STOP], spans[0, _DEPTH] = 0, len(rows), 0
    node, count, steps, draw = 0, 1, 0, seed << 32
    while node < count and count + 2 <= MOST_NODES:
        start, stop, depth = spans[node, _START], spans[node, _STOP], spans[node, _DEPTH]
        is_small = stop - start < shape.least_to_split
        if is_small or depth == _DEEPEST or examples.labels[rows[start]] == examples.labels[rows[stop - 1]]:
            node += 1
            continue
        draw += 256 * (shape.splits_tried + 1)
        size = _take_sample(examples.labels, rows[start:stop], sample, class_ends, uniform(draw))
        column, threshold = _best_split(examples, sample[:size], class_ends, shape, draw + 1)
        steps += stop - start + shape.splits_tried * (size + _STEPS_PER_SPLIT)
        if column == NONE:
            node += 1
            continue
        middle = start + _partition(examples, rows[start:stop], spare, column, threshold)
        if column == examples.values.shape[1]:  # every row to come is newer, so the older side needs no node
            spans[node, _START], spans[node, _DEPTH], thresholds[node] = middle, depth + 1, threshold
            continue
        for child, first, last in ((count, start, middle), (count + 1, middle, stop)):
            spans[child, _START], spans[child, _STOP], spans[child, _DEPTH] = first, last, depth + 1
            columns[child], thresholds[child] = NONE, thresholds[node]
        columns[node], thresholds[node] = column, threshold
        node, count = node + 1, count + 2
    for node in range(count):
        if columns[node] == NONE:
            for place in range(spans[node, _START], spans[node, _STOP]):
                reached[np.uint64(rows[place])] = node
    return columns[:count], thresholds[:count], steps


@inlined
def _take_sample(labels: Ints, rows: Rows, sample: Ints, class_ends: Ints, offset: float) -> int:
    """Rows at even steps, with the first and the last so that two classes are there. Returns their number."""
    size, classes = min(len(rows), _SAMPLE), 0
    step = len(rows) / size
    for place in range(size):
        sample[place] = rows[min(int((place + offset) * step), len(rows) - 1)]
    sample[0], sample[size - 1] = rows[0], rows[len(rows) - 1]
    for place in range(1, size):
        class_ends[classes] = place
        classes += labels[sample[place]] != labels[sample[place - 1]]
    class_ends[classes] = size
    return size


@inlined
def _best_split(
    examples: Examples, sample: Ints, class_ends: Ints, shape: Shape, draw: int
) -> tuple[int, float]:
    best_column, best_threshold, best_purity = NONE, 0.0, 0.0
    for _ in range(shape.splits_tried):
        one, start, place = int(uniform(draw) * len(sample)), 0, 0
        while class_ends[place] <= one:
            start, place = class_ends[place], place + 1
        alike = class_ends[place] - start
        other = int(uniform(draw + 1) * (len(sample) - alike))
        other += alike * (other >= start)
        column, threshold = draw_split(examples, sample[one], sample[other], shape.by_age, draw + 2)
        draw += 256
        if column != NONE:
            purity = _purity(examples, sample, class_ends, column, threshold)
            if purity > best_purity:
                best_column, best_threshold, best_purity = column, threshold, purity
    return best_column, best_threshold


@inlined
def _purity(examples: Examples, sample: Ints, class_ends: Ints, column: int, threshold: float) -> float:
    """Rises as the Gini impurity of the two sides falls."""
    values, start, place = examples.values, 0, 0
    right = left_squares = right_squares = 0
    while start < len(sample):
        stop, count = class_ends[place], 0
        if column == values.shape[1]:
            for index in range(start, stop):
                count += examples.positions[np.uint64(sample[index])] > threshold
        elif examples.categorical[column]:
            for index in range(start, stop):
                count += values[np.uint64(sample[index]), column] == threshold
        else:
            for index in range(start, stop):
                count += values[np.uint64(sample[index]), column] > threshold
        right, right_squares = right + count, right_squares + count * count
        left_squares += (stop - start - count) * (stop - start - count)
        start, place = stop, place + 1
    return left_squares / (len(sample) - right) + right_squares / right


@inlined
def _partition(examples: Examples, rows: Rows, spare: Rows, column: int, threshold: float) -> int:
    """Put the rows that go left first, and count them. Each side stays sorted by class."""
    left = right = 0
    by_age = column == examples.values.shape[1]
    is_category = not by_age and examples.categorical[column]
    for place in range(len(rows)):
        row = np.uint64(rows[place])
        value = float(examples.positions[row]) if by_age else examples.values[row, column]
        side = goes_right(value, threshold, is_category)
        rows[np.uint64(left)] = spare[np.uint64(right)] = row
        left, right = left + 1 - side, right + side
    for place in range(right):
        rows[left + place] = spare[place]
    return left
