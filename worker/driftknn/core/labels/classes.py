"""The classes of a stream. Inside the core a class is its code: its place in order of first appearance."""

import struct
from collections.abc import Sequence
from operator import itemgetter

import numpy as np

from driftknn.core.jit import compiled
from driftknn.core.settings import Limits
from driftknn.core.types import NONE, Flags, Ints, Name

_HASH_MULTIPLIER = 0x2545F4914F6CDD1D


class Classes:
    def __init__(self, names: Sequence[Name] = ()) -> None:
        self.names: list[Name] = []
        self._codes: dict[Name | None, int] = {None: NONE}
        self._add(names)

    def check(self, labels: Sequence[Name | None], limits: Limits) -> None:
        """Refuse labels that would bring too many classes."""
        if self.count + len(labels) > limits.max_classes:
            limits.check("max_classes", len(self._codes.keys() | labels) - 1, "classes in a stream")

    def encode(self, labels: Sequence[Name | None]) -> Ints:
        """The codes of `labels`, with NONE for None. New classes are added."""
        try:
            if len(labels) < 16:
                return np.array([self._codes[label] for label in labels], np.int64)
            # The same with no Python loop, which saves 2% of the time of a batch of 1,000 rows.
            packed = struct.pack(f"{len(labels)}q", *itemgetter(*labels)(self._codes))
            return np.frombuffer(packed, np.int64).copy()
        except KeyError:
            self._add(
                [name for name in dict.fromkeys(labels) if name is not None and name not in self._codes]
            )
            return self.encode(labels)

    def codes_among(self, chosen: Flags) -> dict[Name | None, int]:
        """The code of each chosen class, by its name."""
        return {self.names[code]: code for code in np.flatnonzero(chosen).tolist()}

    def spelt_like(self, name: Name) -> Name:
        """A class that differs from `name` only in type or letter case, unless `name` is a class itself."""
        if name in self._codes:
            return name
        return next((each for each in self.names if str(each).casefold() == str(name).casefold()), name)

    def in_known_types(self, labels: Sequence[Name | None]) -> Sequence[Name | None]:
        """For a source, to which 1 and "1" are one class. That keeps the type in which it first came."""
        if self._codes.keys() >= set(labels):
            return labels
        by_text = {str(name): name for name in self.names}
        return [name if name is None else by_text.setdefault(str(name), name) for name in labels]

    def twins(self, since: int) -> tuple[Name, Name] | None:
        """Two classes that differ only in type, as 1 and "1" do. The later one has a code from `since` on."""
        typed = {str(name).lower(): code for code, name in enumerate(self.names) if not isinstance(name, str)}
        for code, name in enumerate(self.names if typed else ()):
            twin = typed.get(name.lower().removesuffix(".0")) if isinstance(name, str) else None
            if twin is not None and max(code, twin) >= since:
                return self.names[min(code, twin)], self.names[max(code, twin)]
        return None

    def decode(self, codes: Ints) -> list[Name]:
        """NONE gives None."""
        names: list[Name] = self._names_by_code.take(codes).tolist()
        return names

    def _add(self, names: Sequence[Name]) -> None:
        self._codes.update({name: code for code, name in enumerate(names, len(self.names))})
        self.names.extend(names)
        self.count = len(self.names)
        self._names_by_code = np.array([*self.names, None], object)


@compiled
def encode_integers(labels: Ints, known: Ints, codes: Ints) -> Ints:
    """Fill `codes` as `encode` would if the classes were those `known`, in order. Returns the new classes."""
    names, count, size = np.empty(len(known) + len(labels), np.int64), 0, 2
    while size < 2 * len(names):
        size *= 2
    table = np.zeros(size, np.uint32)  # a hash table of the codes plus 1
    for at in range(len(names)):
        row = at - len(known)
        name = known[at] if row < 0 else labels[row]
        slot = name * _HASH_MULTIPLIER >> 32 & size - 1
        while table[slot] and names[table[slot] - 1] != name:
            slot = slot + 1 & size - 1
        if not table[slot]:
            names[count], table[slot] = name, count + 1
            count += 1
        if row >= 0:
            codes[row] = table[slot] - 1
    return names[len(known) : count]
