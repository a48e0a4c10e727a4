"""When each row's label was given, if no older label may replace it: a correction, or a source's label.

It is an attachment, so other rows cost no memory.
"""

import math

import numpy as np

from driftknn.core.memory.table import RowTable
from driftknn.core.types import Floats, Ints

LABEL_TIME, NEVER = "label_time", -math.inf


def label_times_of(table: RowTable, slots: Ints) -> Floats:
    times = np.full(len(slots), NEVER)
    if attachment := table.attachments.get(LABEL_TIME):
        handles = attachment.handles[slots]
        times[handles > 0] = attachment.pool[handles[handles > 0] - 1, 0]
    return times


def set_label_times(table: RowTable, slots: Ints, times: Floats) -> None:
    if (is_first := label_times_of(table, slots) == NEVER).any():
        table.attach(LABEL_TIME, slots[is_first], times[is_first, None], saved_with_labels=True)
    attachment = table.attachments[LABEL_TIME]
    attachment.pool[attachment.handles[slots] - 1, 0] = times
    table.mark_unsaved(slots, only_labels=True)
