"""The column of ids against a plain list."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from driftknn.core.memory.names import NameColumn, append_json

uuids = st.uuids().map(str)
nearly_uuids = st.tuples(uuids, st.integers(0, 35), st.sampled_from('-gG/:@`A"\\')).map(
    lambda parts: parts[0][: parts[1]] + parts[2] + parts[0][parts[1] + 1 :]
)
names = (
    st.integers(-(2**63), 2**64 - 1)
    | st.text(max_size=40)
    | st.text('"\\,[]n1', max_size=5)
    | uuids
    | uuids.map(str.upper)
    | nearly_uuids
)


@given(st.lists(names | st.none(), max_size=30), st.lists(names, max_size=5), st.randoms())
def test_names_come_back_as_they_were_and_are_found(held, absent, random):
    held, column = held + held[:3], NameColumn()
    column.resize(len(held), 0)
    json = column.prepare(0, held)
    append_json(column.index, 0, len(held), json)
    for _ in range(2):
        assert column.at(np.arange(len(held))) == held
        for name in [name for name in held if name is not None] + absent:
            assert column.slots_named(name).tolist() == [
                slot for slot, each in enumerate(held) if each == name
            ]
        kept = [slot for slot in range(len(held)) if random.random() < 0.7]
        column.keep(np.array(kept, np.int32), len(held))
        held = [held[slot] for slot in kept]
