"""Labels that came before their rows, and are held for them."""

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from driftknn.core.labels.corrections import Label
from driftknn.core.types import Name, State

HOLD_SECONDS = 3600.0
"""How long a label is held on a stream with no label_timeout."""
_PER_PAGE = 64
_BYTES_PER_LABEL = 490
"""What Python holds for a label, beside the text of its id and its class."""


class Held(NamedTuple):
    id: Name
    label: Label
    time: float
    """By the stream's clock, when its wait began."""
    page: int

    @property
    def bytes(self) -> int:
        return _BYTES_PER_LABEL + len(str(self.id)) + len(str(self.label.name))


class EarlyLabels:
    """They are saved in numbered pages, so that one more label does not rewrite them all."""

    def __init__(self) -> None:
        self.by_id: OrderedDict[Name, Held] = OrderedDict()
        """Oldest first."""
        self.bytes = self.text_ids = 0
        self.pages: dict[int, list[Name]] = {}
        self.unsaved: set[int] | None = None
        """For a caller that saves the stream: the pages that were added, changed or emptied."""
        self._page = 0

    def __len__(self) -> int:
        return len(self.by_id)

    def oldest(self) -> Held:
        return next(iter(self.by_id.values()))

    def hold(self, row_id: Name, label: Label, time: float) -> None:
        """A label that replaces another keeps that one's time."""
        if old := self.by_id.get(row_id):
            self._put(old._replace(label=label))
            return
        self._page += len(self.pages.get(self._page, ())) >= _PER_PAGE
        self.pages.setdefault(self._page, []).append(row_id)
        self._put(Held(row_id, label, time, self._page))

    def remove(self, row_id: Name) -> Held:
        held = self.by_id.pop(row_id)
        self.bytes -= held.bytes
        self.text_ids -= isinstance(row_id, str)
        self.pages[held.page].remove(row_id)
        if not self.pages[held.page]:
            del self.pages[held.page]
        self._mark_unsaved(held.page)
        return held

    def take_oldest(self, count: int) -> list[Held]:
        return [self.remove(self.oldest().id) for _ in range(count)]

    def take_overdue(self, timeout: float, now: float) -> list[Held]:
        overdue = []
        while self.by_id and self.oldest().time + timeout <= now:
            overdue += self.take_oldest(1)
        return overdue

    def lower_times(self, latest: float) -> None:
        later = []
        for held in reversed(self.by_id.values()):
            if held.time <= latest:
                break
            later.append(held._replace(time=latest))
        for held in later:
            self._put(held)

    def save_page(self, page: int) -> State:
        ids, labels, times, _ = zip(*(self.by_id[row_id] for row_id in self.pages[page]), strict=True)
        return {"ids": ids, "labels": list(map(tuple, labels)), "times": times}

    def restore(self, pages: Iterable[tuple[int, State]]) -> None:
        for self._page, saved in pages:
            ids: Sequence[Name] = saved["ids"]
            self.pages[self._page] = list(ids)
            for row_id, label, time in zip(ids, saved["labels"], saved["times"], strict=True):
                self._put(Held(row_id, Label(*label), time, self._page))

    def _put(self, held: Held) -> None:
        old, self.by_id[held.id] = self.by_id.get(held.id), held
        self.bytes += held.bytes - (old.bytes if old else 0)
        self.text_ids += old is None and isinstance(held.id, str)
        self._mark_unsaved(held.page)

    def _mark_unsaved(self, page: int) -> None:
        if self.unsaved is not None:
            self.unsaved.add(page)
