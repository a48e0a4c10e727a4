"""Digests of the latest labelled batches, by which a repeat is recognized after its rows are forgotten.

A few large batches fill the window, so without them a producer could resend only its very last one.
"""

import zlib
from collections.abc import Iterable, Sequence

import numpy as np
import orjson

from driftknn.core.jit import compiled
from driftknn.core.types import Floats, Ints, Name, State

LEAST_ROWS = 16
"""Smaller batches get no digest, since the latest rows, which are remembered, span many of them."""
_PAGES, _PER_PAGE = 8, 16
_ID, _ROWS, _LABELS = range(3)


class Digests:
    """A ring of lines, which is saved in pages. A line of zeros is unused."""

    def __init__(self) -> None:
        self._lines: Ints = np.zeros((0, 3), np.int64)
        self._by_id: dict[int, int] = {}
        self.added = 0
        self.unsaved: set[int] = set()

    @property
    def pages(self) -> range:
        return range(min(-(-self.added // _PER_PAGE), _PAGES))

    def find(self, batch_id: Name) -> int | None:
        """The batch's line."""
        return self._by_id.get(_of_names([batch_id])) if self._by_id else None

    def has_rows(self, line: int, values: Floats, ids: Sequence[Name] | None) -> bool:
        return bool(self._lines[line, _ROWS] == _of_rows(values, ids))

    def has_labels(self, line: int, labels: Sequence[Name | None]) -> bool:
        return bool(self._lines[line, _LABELS] == _of_names(labels))

    def add(self, batch_id: Name, values: Floats, ids: Sequence[Name] | None) -> int:
        if not self.added:
            self._lines = np.zeros((_PAGES * _PER_PAGE, 3), np.int64)
        line, self.added = self.added % len(self._lines), self.added + 1
        self.remove(line)
        self._lines[line] = _of_names([batch_id]), _of_rows(values, ids), 0
        self._by_id[self._lines.item(line, _ID)] = line
        return line

    def set_labels(self, line: int, labels: Sequence[Name | None]) -> None:
        self._lines[line, _LABELS] = _of_names(labels)
        self.unsaved.add(line // _PER_PAGE)

    def remove(self, line: int) -> None:
        self._by_id.pop(self._lines.item(line, _ID), None)
        self._lines[line] = 0
        self.unsaved.add(line // _PER_PAGE)

    def save_page(self, page: int) -> State:
        return {"lines": self._lines[page * _PER_PAGE : min((page + 1) * _PER_PAGE, self.added)]}

    def restore(self, added: int, pages: Iterable[tuple[int, State]]) -> None:
        """Raises ValueError if a page is missing."""
        self.added, saved = added, dict(pages)
        if list(saved) != list(self.pages):
            raise ValueError("some of its digests are missing")
        self._lines = np.zeros((_PAGES * _PER_PAGE if added else 0, 3), np.int64)
        for page, each in saved.items():
            self._lines[page * _PER_PAGE :][: len(each["lines"])] = each["lines"]
        self._by_id = {digest: line for line, digest in enumerate(self._lines[:, _ID].tolist()) if digest}


def _of_names(names: Sequence[Name | None] | None) -> int:
    """Never 0."""
    json = orjson.dumps(names, option=orjson.OPT_SERIALIZE_NUMPY)
    return zlib.crc32(json) << 31 | zlib.adler32(json) >> 1 | 1


def _of_rows(values: Floats, ids: Sequence[Name] | None) -> int:
    return _mix(values.view(np.int64).ravel()) ^ _of_names(ids)


@compiled
def _mix(words: Ints) -> int:
    """A sum of terms that do not depend on each other, so that it vectorizes. Products wrap around."""
    total = 0
    for place in range(len(words)):
        word = words[place]
        term = (word ^ (word >> 32) ^ place * 0x2545F4914F6CDD1D) * 0x5851F42D4C957F2D
        total += term ^ (term >> 29)
    return total
