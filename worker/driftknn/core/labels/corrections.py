"""Which of two labels for a row stands. One older than a correction is a retry, and never undoes it.

A source's labels come from several partitions in no fixed order, so of those the newest always stands.
"""

from collections.abc import Sequence
from typing import NamedTuple

from driftknn.core.types import Name


class Label(NamedTuple):
    """A label that has not reached its row yet."""

    name: Name | None
    time: float
    """When it was given."""
    outranks_older: bool = False
    """Whether it is a source's, or has replaced another on the way."""

    def followed_by(self, later: "Label") -> tuple["Label", str | None]:
        """The label that stands, and the counter for `later`, if both have a class."""
        if self.name is None or later.name is None:
            return later if self.name is None else self, None
        if self.outranks_older and later.time < self.time:
            return self, "labels_repeated"
        if later.name == self.name:
            return later if later.outranks_older else self, "labels_repeated"
        return later._replace(outranks_older=True), "labels_corrected"


def labels_of(names: Sequence[Name | None], times: Sequence[float] | None, time: float) -> list[Label]:
    """Only a source gives `times`. `time` is that of their message, which none of them can be later than."""
    if times is None:
        return [Label(name, time) for name in names]
    return [Label(name, min(own, time), True) for name, own in zip(names, times, strict=True)]
