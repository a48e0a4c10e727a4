"""The classes of a stream. Inside the engine a class is its code: its place in order of first appearance."""

import struct
from collections.abc import Sequence
from operator import itemgetter

import numpy as np

from driftknn.core.memory.batch import NONE
from driftknn.core.settings import Limits
from driftknn.core.types import Ints, Name

_MANY = 32


class Classes:
    def __init__(self, names: Sequence[Name] = ()) -> None:
        self.names: list[Name] = []
        self._codes: dict[Name | None, int] = {None: NONE}
        self._table = np.zeros(0, object)
        """`names` as an array, once `decode` has needed it."""
        self._add(names)

    def __len__(self) -> int:
        return len(self.names)

    def check(self, labels: Sequence[Name | None], limits: Limits) -> None:
        """Refuse labels that would bring too many classes."""
        if len(self.names) + len(labels) > limits.max_classes:
            limits.check("max_classes", len(self._codes.keys() | labels) - 1, "classes in a stream")

    def encode(self, labels: Sequence[Name | None]) -> Ints:
        """The codes of `labels`, NONE for None. New classes are added."""
        try:
            if len(labels) < _MANY:
                return np.array([self._codes[label] for label in labels], np.int64)
            # The same with no Python loop, at a third of the cost.
            packed = struct.pack(f"{len(labels)}q", *itemgetter(*labels)(self._codes))
            return np.frombuffer(packed, np.int64).copy()
        except KeyError:
            self._add(
                [name for name in dict.fromkeys(labels) if name is not None and name not in self._codes]
            )
            return self.encode(labels)

    def decode(self, codes: Ints) -> list[Name]:
        if len(codes) < _MANY:
            return [self.names[code] for code in codes.tolist()]
        if len(self._table) < len(self.names):
            self._table = np.array(self.names, object)
        names: list[Name] = self._table.take(codes).tolist()
        return names

    def _add(self, names: Sequence[Name]) -> None:
        self._codes.update({name: code for code, name in enumerate(names, len(self.names))})
        self.names.extend(names)
