"""After a command has sent messages: wait for the workers, and say what they refused."""

import time
from collections import Counter
from collections.abc import Callable

from driftknn.core.errors import InputError
from driftknn.operating.receipts import NotHandled, Receipts
from driftknn_cli.text import note

_MOST_LINES = 10
_GRACE_SECONDS = 2
"""How long the workers are given, by a user who may not see how far they have read."""


def report_refusals(receipts: Receipts, stopped: Callable[[], bool] = lambda: False) -> Counter[str | None]:
    """Returns each stream's count of dead letters. A note says so if some may be unknown."""
    try:
        receipts.check_access()
    except InputError as error:
        note(f"Whether the workers refused any message is not known: {error}.")
        return Counter()
    try:
        receipts.check_group_access()
        if not receipts.may_have_workers():
            raise NotHandled("no worker is running")
        receipts.wait(stopped=stopped)
    except InputError as error:
        time.sleep(_GRACE_SECONDS)
        note(f"Only the refusals so far are known: {error}.")
    except NotHandled as error:
        note(f"Not every message has been handled yet: {error}.")
        note("Kafka keeps them for the workers, and `driftknn tail dead-letter` will show any refusal.")
    counts, by_stream = Counter[tuple[str | None, str | None]](), Counter[str | None]()
    details: dict[object, str | None] = {}
    for letter in receipts.dead_letters():
        counts[kind := (letter.stream, letter.reason)] += 1
        by_stream[letter.stream] += 1
        details.setdefault(kind, letter.detail)
    for (stream, reason), count in counts.most_common(_MOST_LINES):
        note(f"{stream}: {count:,} refused ({reason}). The first: {details[stream, reason]}")
    return by_stream
