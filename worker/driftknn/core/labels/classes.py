"""The classes of a stream. Inside the core a class is its code: its place in order of first appearance."""

from collections.abc import Sequence

import numpy as np

from driftknn.core.settings import Limits
from driftknn.core.types import NONE, Ints, Name


class Classes:
    def __init__(self, names: Sequence[Name] = ()) -> None:
        self.names: list[Name] = []
        self._codes: dict[Name | None, int] = {None: NONE}
        self._add(names)

    def __len__(self) -> int:
        return len(self.names)

    def check(self, labels: Sequence[Name | None], limits: Limits) -> None:
        """Refuse labels that would bring too many classes."""
        if len(self.names) + len(labels) > limits.max_classes:
            limits.check("max_classes", len(self._codes.keys() | labels) - 1, "classes in a stream")

    def encode(self, labels: Sequence[Name | None]) -> Ints:
        """The codes of `labels`, with NONE for None. New classes are added."""
        try:
            return np.fromiter(map(self._codes.__getitem__, labels), np.int64, len(labels))
        except KeyError:
            self._add(
                [name for name in dict.fromkeys(labels) if name is not None and name not in self._codes]
            )
            return self.encode(labels)

    def decode(self, codes: Ints) -> list[Name]:
        names: list[Name] = self._names_by_code.take(codes).tolist()
        return names

    def _add(self, names: Sequence[Name]) -> None:
        self._codes.update({name: code for code, name in enumerate(names, len(self.names))})
        self.names.extend(names)
        self._names_by_code = np.array(self.names, object)
