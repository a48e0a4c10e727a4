"""When each row's label was last corrected. It is an attachment, so other rows cost no memory."""

import math

import numpy as np

from driftknn.core.memory.table import RowTable
from driftknn.core.types import Floats, Ints

CORRECTED_AT, NEVER = "corrected_at", -math.inf


def corrected_at(table: RowTable, slots: Ints) -> Floats:
    times = np.full(len(slots), NEVER)
    if attachment := table.attachments.get(CORRECTED_AT):
        handles = attachment.handles[slots]
        times[handles > 0] = attachment.pool[handles[handles > 0] - 1, 0]
    return times


def set_corrected_at(table: RowTable, slots: Ints, times: Floats) -> None:
    if (is_first := corrected_at(table, slots) == NEVER).any():
        table.attach(CORRECTED_AT, slots[is_first], times[is_first, None], saved_with_labels=True)
    attachment = table.attachments[CORRECTED_AT]
    attachment.pool[attachment.handles[slots] - 1, 0] = times
    table.mark_unsaved(slots, only_labels=True)
