"""Where a partition resumes, for each thing that may have happened to the topics and the group."""

import pytest

from driftknn.core.errors import InputError
from driftknn.service.resuming import InputOffsets, resume_offset
from driftknn.service.settings import ServiceSettings
from driftknn.wire.state.partition import Checkpoint, Placement
from tests.support.offline_worker import layout_of

SAME, NEW_INPUT, COPIED, UNKNOWN = ("id", "id"), ("old", "id"), ("old", "old"), None


def resume(ids, saved, committed, first, partition=0, **options):
    checkpoint = None if saved is None else Checkpoint(saved, 2, ids)
    position, placement = InputOffsets(partition, committed, first, 80), Placement(2, {}, "id", (0, 30))
    return resume_offset(position, checkpoint, placement, layout_of(0, 3), ServiceSettings(**options))


@pytest.mark.parametrize(
    ("case", "offset"),
    [
        ((SAME, 50, 50, 0), 50),
        ((SAME, 50, None, 0), 50),
        ((UNKNOWN, 50, None, 0), 50),
        ((NEW_INPUT, 50, None, 0), 0),
        ((NEW_INPUT, 50, 50, 0), 0),  # a last commit can outlive the deletion
        ((COPIED, 50, 50, 0), 50),
        ((SAME, None, None, 30, 1), 30),
        ((SAME, None, 0, 0), 0),
    ],
)
def test_the_offset_to_resume_from(case, offset):
    assert resume(*case) == offset


@pytest.mark.parametrize(
    ("case", "cause", "option", "offset"),
    [
        ((NEW_INPUT, 50, None, 10), "deleted before", {"on_expired_input": "skip"}, 10),
        ((SAME, None, None, 31, 1), "deleted before", {"on_expired_input": "skip"}, 31),
        ((SAME, None, None, 10, 2), "deleted before", {"on_expired_input": "skip"}, 10),  # it was added
        ((COPIED, 50, None, 0), "copied", {"on_offset_mismatch": "state"}, 50),
        ((COPIED, 50, 20, 0), "copied", {"on_offset_mismatch": "group"}, 20),
        ((SAME, None, 50, 0), "no state", {"on_offset_mismatch": "group"}, 50),
    ],
)
def test_it_stops_unless_told_otherwise(case, cause, option, offset):
    with pytest.raises(InputError, match=cause):
        resume(*case)
    assert resume(*case, **option) == offset
