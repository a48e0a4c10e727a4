"""The order in which a source's batches and labels are sent, shared by `replay` and `evaluate`."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Literal, TypeVar

T = TypeVar("T")


def delayed(batches: Iterable[T], delay: int) -> Iterator[tuple[Literal["batch", "labels"], int, T]]:
    """Yield (kind, number, batch). The labels of batch t come just before batch t + `delay`."""
    unlabelled: deque[tuple[int, T]] = deque()
    for number, batch in enumerate(batches):
        if len(unlabelled) == delay:
            yield "labels", *unlabelled.popleft()
        yield "batch", number, batch
        unlabelled.append((number, batch))
    for number, batch in unlabelled:
        yield "labels", number, batch
