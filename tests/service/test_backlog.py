"""How many records a partition's turn has."""

import pytest

from driftknn.core.runs.plan import LEAST_MESSAGES
from driftknn.service.backlog import Backlog
from driftknn.service.records import InputRecord


@pytest.mark.parametrize(("size", "has_run"), [(200, True), (100_000, False)])
def test_slow_messages_get_a_turn_long_enough_for_a_run_only_if_they_are_small(size, has_run):
    backlog = Backlog(None, "input", {0: 0})
    for offset in range(50):
        backlog.add(InputRecord(0, offset, b"s", bytes(size)))
    backlog.handled(0, 1, seconds=0.01)
    assert (len(backlog.next_turn()) >= LEAST_MESSAGES) == has_run
