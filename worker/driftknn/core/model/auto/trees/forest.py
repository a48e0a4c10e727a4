"""Some trees of one shape. The oldest is replaced whenever the rows learned since have paid for a new one."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from driftknn.core.model.auto.trees import growth, leaves
from driftknn.core.model.auto.trees.growth import MOST_NODES, NODE, Shape
from driftknn.core.model.auto.trees.splits import Examples, Rows
from driftknn.core.model.vote import Votes, no_votes
from driftknn.core.types import NONE, Floats, Ints, State

TREES = 20
_BYTES_PER_NODE, _BYTES_PER_ROW = 16, 2
_STEPS_TO_PLACE_ROW = 30


def most_bytes(rows: int) -> int:
    return TREES * (MOST_NODES * _BYTES_PER_NODE + rows * _BYTES_PER_ROW)


class Forest:
    """Only the trees' nodes are saved. Which rows are in their leaves follows from the memory."""

    def __init__(self, name: str, shape: Shape, first_seed: int) -> None:
        self.name, self._shape, self._first_seed = name, shape, first_seed
        self._grown = 0
        """How many trees it has ever grown, which numbers them."""
        self._debt = 0
        """The steps that its latest tree took beyond what had been earned."""
        self._trees: leaves.Trees | None = None
        self._unplanted: dict[int, NDArray[np.void]] = {}
        """The nodes of the trees that were restored, until the size of the memory is known."""

    @property
    def trees(self) -> leaves.Trees:
        assert self._trees is not None
        return self._trees

    @property
    def numbers(self) -> range:
        """The numbers of the trees that stand."""
        return range(self._grown - TREES, self._grown) if self._trees or self._unplanted else range(0)

    def grow(self, examples: Examples, rows_for: Callable[[int], Rows], steps: int, capacity: int) -> None:
        """Spend about `steps`, or grow every tree if none stands. `rows_for(seed)` gives a tree's rows."""
        is_first, debt = not self.numbers, self._debt - steps
        for _ in range(TREES):
            if debt >= 0 and not is_first:
                break
            seed = self._seed(self._grown)
            nodes, reached, spent = growth.grow(examples, rows_for(seed), self._shape, seed)
            self._plant(self._grown, nodes, capacity)
            leaves.add_rows(self.trees, self._grown % TREES, self._grown % TREES, examples, reached)
            debt += spent + _STEPS_TO_PLACE_ROW * len(examples.labels)
            self._grown += 1
        self._debt = 0 if is_first else max(debt, 0)

    def follow(self, examples: Examples, places: Ints | None, start: int, capacity: int) -> None:
        """The leaves' rows have moved to `places` in the memory, and the rows from `start` on are new."""
        while self._unplanted:
            self._plant(*self._unplanted.popitem(), capacity)
        if self._trees:
            if places is not None:
                leaves.renumber_rows(self._trees, places)
            roots = np.zeros(len(examples.labels) - start, np.int16)
            leaves.add_rows(self._trees, 0, TREES - 1, examples, roots)

    def vote(
        self,
        queries: Floats,
        held: Ints,
        examples: Examples,
        weights: Floats,
        relevance: Floats,
        choices: Ints,
        most: int,
    ) -> Votes:
        """Each row votes for its entry in `choices`, which has at most `most` different ones."""
        votes, shape = no_votes(len(queries), most, TREES * leaves.MOST_VOTERS), self._shape
        few_enough, scratch = (
            shape.least_to_split - 2,
            np.empty((3, len(queries) + leaves.MOST_VOTERS), np.int64),
        )
        leaves.add_leaf_votes(
            votes,
            queries,
            held,
            self.trees,
            examples,
            weights,
            relevance,
            choices,
            few_enough,
            shape.by_age,
            scratch,
        )
        return votes

    def clear(self) -> None:
        self._trees, self._unplanted = None, {}

    def save(self) -> State:
        return {"grown": self._grown, "debt": self._debt, "stands": bool(self.numbers)}

    def save_tree(self, number: int) -> State:
        if number in self._unplanted:
            return {"nodes": self._unplanted[number]}
        trees, tree = self.trees, number % TREES
        nodes = np.empty(1 + 2 * np.count_nonzero(trees.children[tree]), NODE)
        nodes["column"] = trees.columns[tree, : len(nodes)]
        nodes["threshold"] = trees.thresholds[tree, : len(nodes)]
        return {"nodes": nodes}

    def restore(self, saved: State, parts: Mapping[str, State]) -> None:
        self._grown, self._debt = saved["grown"], saved["debt"]
        numbers = range(self._grown - TREES, self._grown) if saved["stands"] else ()
        self._unplanted = {number: parts[f"{self.name}.{number}"]["nodes"] for number in numbers}

    def _seed(self, number: int) -> int:
        return (self._first_seed + number) % 2**30

    def _plant(self, number: int, nodes: NDArray[np.void], capacity: int) -> None:
        """Put a tree with empty leaves in the place of the oldest."""
        if self._trees is None:
            self._trees = leaves.Trees(
                np.zeros(TREES, np.int64),
                np.zeros((TREES, MOST_NODES), np.int32),
                np.zeros((TREES, MOST_NODES)),
                np.zeros((TREES, MOST_NODES), np.uint16),
                np.full((TREES, MOST_NODES), NONE, np.int16),
                np.zeros((TREES, capacity), np.int16),
            )
        trees, tree, is_split = self._trees, number % TREES, nodes["column"] != NONE
        trees.seeds[tree], trees.children[tree], trees.newest[tree] = self._seed(number), 0, NONE
        trees.columns[tree, : len(nodes)] = nodes["column"]
        trees.thresholds[tree, : len(nodes)] = nodes["threshold"]
        trees.children[tree, : len(nodes)] = is_split * (2 * is_split.cumsum() - 1)
