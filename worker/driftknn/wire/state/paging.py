"""Cuts a stream's rows into pages, and says which pages must be written again.

The page `rows.N` has the rows from the Nth received up to the next page. `labels.N` has what changed since.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping

import numpy as np

from driftknn.core.memory import pages
from driftknn.core.memory.table import RowTable, Unsaved
from driftknn.core.types import Ints, State

_MOST_ROWS = 512
"""One new label rewrites the labels of its page, so pages are kept short."""
_FEW_ROWS = 64
"""Shorter pages are merged once they add up to this, or a restore would read a record for each row."""

Entries = Iterator[tuple[str, State | None]]
"""Entries to write. None deletes one."""


class Pages:
    def __init__(self, table: RowTable, sizes: Mapping[int, int] | None = None) -> None:
        """`sizes` has the rows of each page that is on the topic, by its start. None if the table is new."""
        self.table, self._sizes = table, dict(sizes or {})
        self._starts = sorted(self._sizes)
        if sizes is None:
            table.unsaved = Unsaved()

    def changes(self) -> Entries:
        table, unsaved = self.table, self.table.unsaved
        table.unsaved, end = Unsaved(table.next_seq), unsaved.saved_until
        revised = self._pages_of(unsaved.revised, end)
        for start in sorted(revised | self._pages_of(unsaved.labelled, end)):
            place = bisect_right(self._starts, start)
            stop = self._starts[place] if place < len(self._starts) else end
            slots = pages.remembered(table, start, stop)
            if start in revised or 2 * len(slots) < self._sizes[start]:
                yield from self._rewrite(start, stop)
            else:
                yield f"labels.{start}", pages.save_labels(table, slots)
        if end < table.next_seq:
            yield from self._rewrite(end, table.next_seq)

    def _pages_of(self, changed: list[Ints], end: int) -> set[int]:
        if not (changed and self._starts):
            return set()
        seqs, found = np.concatenate(changed), set[int]()
        seqs, place = np.sort(seqs[(seqs < end) & (seqs >= self._starts[0])]), 0
        while place < len(seqs):
            after = bisect_right(self._starts, seqs.item(place))
            found.add(self._starts[after - 1])
            place = int(seqs.searchsorted(self._starts[after] if after < len(self._starts) else end))
        return found

    def _rewrite(self, start: int, stop: int) -> Entries:
        """Write the rows in this range anew, together with the short pages before it if they add up."""
        table, starts = self.table, self._starts
        slots = pages.remembered(table, start, stop)
        first = run = bisect_left(starts, start)
        rows, last = len(slots), bisect_left(starts, stop)
        while len(slots) and run and self._sizes[starts[run - 1]] < _FEW_ROWS:
            run -= 1
            rows += self._sizes[starts[run]]
        if run < first and rows >= _FEW_ROWS:
            first, slots = run, pages.remembered(table, starts[run], stop)
        for old in starts[first:last]:
            del self._sizes[old]
            yield from ((f"{kind}.{old}", None) for kind in ("rows", "labels"))
        parts = np.array_split(slots, -(-len(slots) // _MOST_ROWS)) if len(slots) else []
        starts[first:last] = new = [table.records["seq"].item(part.item(0)) for part in parts]
        for seq, part in zip(new, parts, strict=True):
            self._sizes[seq] = len(part)
            yield f"rows.{seq}", pages.save_page(table, part)
