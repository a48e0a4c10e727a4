"""Cuts a stream's rows into pages, and says which pages must be written again.

The page `rows.N` has the rows from the Nth received up to the next page. `labels.N` has what changed since.
Labels that are scattered over many pages go to a journal, `changes.N`, and are folded into those pages later.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from driftknn.core.memory import pages
from driftknn.core.memory.records import ROWS
from driftknn.core.memory.table import RowTable, Unsaved
from driftknn.core.types import Ints, State

_MOST_ROWS = 512
"""One new label rewrites the labels of its page, so pages are kept short."""
_FEW_ROWS = 64
"""Shorter pages are merged once they add up to this, or a restore would read a record for each row."""
_FEW_PAGES = 16
"""A commit that changes the labels of more pages than this starts the journal."""
_MOST_JOURNAL_ENTRIES, _JOURNAL_SHARE = 2048, 8
"""The journal is folded when it has so many entries, or a row for one in so many of the table's."""

Entries = Iterator[tuple[str, State | None]]
"""Entries to write. None deletes one."""


class Pages:
    def __init__(
        self, table: RowTable, sizes: Mapping[int, int] | None = None, journal: Sequence[Ints] = ()
    ) -> None:
        """`sizes` has the rows of each page that is on the topic, by its start, or is None for a new table.

        `journal` has the `seq` of the rows in each entry of the journal.
        """
        self.table, self._sizes = table, dict(sizes or {})
        self._starts, self._journal = sorted(self._sizes), list(journal)
        self._journal_rows = sum(map(len, journal))
        if sizes is None:
            table.unsaved = Unsaved()

    @property
    def journal_is_full(self) -> bool:
        too_long = _JOURNAL_SHARE * self._journal_rows > self.table.counts.item(ROWS)
        return too_long or len(self._journal) >= _MOST_JOURNAL_ENTRIES

    def changes(self) -> Entries:
        table, unsaved = self.table, self.table.unsaved
        table.unsaved, end = Unsaved(table.next_seq), unsaved.saved_until
        revised, labelled = (
            self._pages_of(self._saved(unsaved.revised, end)),
            self._saved(unsaved.labelled, end),
        )
        stale = self._pages_of(labelled, most=_FEW_PAGES + 1)
        if self.journal_is_full:
            stale = self._pages_of(self._saved([labelled, *self._journal], end))
            yield from ((f"changes.{number}", None) for number in range(len(self._journal)))
            self._journal, self._journal_rows = [], 0
        elif len(stale) > _FEW_PAGES or (self._journal and stale):
            # A restore applies the journal last, so while there is one, every change must go into it.
            yield f"changes.{len(self._journal)}", pages.save_changes(table, labelled)
            self._journal.append(labelled)
            self._journal_rows, stale = self._journal_rows + len(labelled), set()
        for start in sorted(revised | stale):
            place = bisect_right(self._starts, start)
            stop = self._starts[place] if place < len(self._starts) else end
            slots = pages.remembered(table, start, stop)
            if start in revised or 2 * len(slots) < self._sizes[start]:
                yield from self._rewrite(start, stop)
            else:
                yield f"labels.{start}", pages.save_labels(table, slots)
        if end < table.next_seq:
            yield from self._rewrite(end, table.next_seq)

    def _saved(self, changed: list[Ints], end: int) -> Ints:
        """The `seq` of those rows that are on a page, once each and in order."""
        if not (changed and self._starts):
            return np.zeros(0, np.int64)
        seqs = np.concatenate(changed)
        # They come in sorted runs, which a stable sort merges many times faster than `np.unique` hashes them.
        seqs = np.sort(seqs[(seqs < end) & (seqs >= self._starts[0])], kind="stable")
        distinct: Ints = seqs[np.diff(seqs, prepend=-1) > 0]
        return distinct

    def _pages_of(self, seqs: Ints, most: float = math.inf) -> set[int]:
        found, place = set[int](), 0
        while place < len(seqs) and len(found) < most:
            after = bisect_right(self._starts, seqs.item(place))
            found.add(self._starts[after - 1])
            place = int(seqs.searchsorted(self._starts[after])) if after < len(self._starts) else len(seqs)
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
