"""Whatever the bytes, a message is applied or refused, and the stream can still be saved and restored."""

from unittest import mock

import numpy as np
import orjson
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from driftknn.core.errors import Reason, Rejected
from driftknn.core.settings import Limits, ModelSettings
from driftknn.wire import arrow_layouts, messages, shortcut
from driftknn.wire.encoding import encode_batch
from driftknn.wire.schema import OUTPUT
from tests.events.records import source_of
from tests.support.bad_messages import PRELUDE, arrow, batch, message, raw
from tests.support.offline_worker import OfflineWorker

SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**63), 2**64 - 1),
    st.integers(-1, 3),
    st.floats(),
    st.text(max_size=4),
    st.sampled_from(["s", "r1", "a", "b", "x", "full", "previous", "robust", "mahalanobis", "frozen"]),
)
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3), max_leaves=8)
STATISTICS = {"scaler": "minmax", "center": [0.0, 0.0], "scale": [1.0, 1.0]}
GOOD = [
    batch([[1, 2], [3, None]], columns=["b", "a"], ids=[1, 2], labels=["x", None]),
    message("labels", batch=1, labels=["x", "y"]),
    message("labels", ids=["r1"], labels=["x"]),
    message("configure", settings={"normalization": "full"}, statistics=STATISTICS),
    message("reset"),
    message("configure", columns=["b", "c"]),
    message("restore", upload="u", offset=0, size=3, data="AAAA"),
    batch([[1, 2]], ids=[1], labels=["x"], learn_only=True),
    message("labels", ids=["r1", 2], labels=["x", "y"], source=True, time=5),
    message("watermark", time=5),
    batch([[1, 2]], columns=["b", "c"], ids=[3], keys=["k"], source=True, time=5),
]
GOOD_ARROW = [
    arrow({"a": [1.0, None], "b": [2.0, 3.0]}),
    arrow({"a": [1, 2], "b": [True, False]}, compression="zstd"),
    arrow({"a": pa.array(["u", "v"]).dictionary_encode(), "b": ["u", None]}, compression="lz4"),
    arrow({"a": pa.array(["u" * 20, "v"], pa.string_view()), "b": pa.array([1, 2], pa.decimal128(22, 1))}),
]
COMMON = [
    *GOOD[:3],
    GOOD_ARROW[0],
    batch([[1.5, None, "x", True]], columns=list("abcd"), ids=["r"], labels=[1], time=5),
    message("labels", batch="b", ids=[1], labels=[None], time=5.5),
]
SOURCE_LABELS = message("labels", source=True, ids=[1, "2"], labels=["a", 0], times=[1.5, 2])
FIELDS = ["type", "version", "stream", "batch", "ids", "labels", "time", "source", "columns", "features"]
EDGES = st.sampled_from(
    [
        *("-0", "-0.0", "1.0", "1e-400", "1e999", "NaN", "1e11", "100000000001", "9" * 400),
        *(str(sign * 2**power + step) for sign in (1, -1) for power in (53, 63, 64) for step in (-1, 0, 1)),
        *('""', r'"\ud800"', r'"\u0000"', *(f'"{letter * size}"' for letter in "aé" for size in (256, 257))),
    ]
)


def survives(*records):
    worker = OfflineWorker(sources={"s": source_of(features=["a", "b"], output="out")})
    worker.commit(*PRELUDE, *records)
    worker.restore()
    worker.commit(batch(batch="after", labels=["x"]))
    assert {letter["reason"] for letter in worker.dead_letters} <= set(Reason) - {Reason.INTERNAL}
    for kind in ("predictions", "scores"):
        for value in worker.outputs[kind, b"s"]:
            OUTPUT.validate_json(value)


def _places(document):
    for key, value in document.items() if isinstance(document, dict) else enumerate(document):
        yield document, key
        if isinstance(value, dict | list):
            yield from _places(value)


@settings(max_examples=600)
@given(st.sampled_from(GOOD), st.data())
def test_any_value_in_any_place(record, data):
    document = orjson.loads(record.value)
    holder, key = data.draw(st.sampled_from(list(_places(document))))
    holder[key] = data.draw(VALUES)
    survives(raw(orjson.dumps(document)))


@settings(max_examples=800)
@given(st.sampled_from([*COMMON, SOURCE_LABELS]), st.data())
def test_the_shortcut_decodes_as_the_full_check_does(record, data):
    if record.content_type is None:
        document = orjson.loads(record.value)
        holder, key = data.draw(st.sampled_from(list(_places(document))))
        holder[key] = data.draw(VALUES | EDGES.map(orjson.Fragment))
        record = raw(orjson.dumps(document))
    else:
        changes = data.draw(st.dictionaries(st.sampled_from(FIELDS), VALUES, max_size=1))
        source = data.draw(st.sampled_from([{}, {"source": True, "ids": [1, "2"]}]))
        envelope = orjson.dumps({"type": "batch", "stream": "s", "batch": 9} | source | changes)
        last = [b"key", None] if source else [2.0, 3.0]
        record = arrow({"a": [1.0, None], "b": last}, {"driftknn": envelope})
    with_shortcut = decoded(record)
    with mock.patch.object(messages, "decode_common", return_value=None):
        assert with_shortcut == decoded(record)


@given(st.lists(st.lists(st.sampled_from(["a", "é\n", "", "1", 1, True, None, "x" * 300]), max_size=3)))
def test_a_reader_that_knows_a_streams_classes_decodes_as_the_full_check_does(later):
    with mock.patch.multiple(shortcut, _readers={}, _MANY_LABELS=2):
        for labels in (["a", "b"], *later):
            record = raw(orjson.dumps({"type": "labels", "stream": "s", "batch": 1, "labels": labels}))
            with_shortcut = decoded(record)
            with mock.patch.object(messages, "decode_common", return_value=None):
                assert with_shortcut == decoded(record)
        assert list(shortcut._readers) == [b"s"]


@settings(max_examples=500)
@given(st.sampled_from([["a", "b"], None]), st.data())
def test_a_known_arrow_layout_decodes_as_parsing_does(columns, data):
    cells = st.lists(st.floats(allow_infinity=False), min_size=2, max_size=2)
    earlier = encode_batch("s", 1, [[1, 2], [3, 4]], columns=columns, encoding="arrow")
    record = encode_batch("s", 2, [data.draw(cells), [5, 6]], columns=columns, encoding="arrow")
    with mock.patch.multiple(arrow_layouts, _layouts={}, _parsed={}):
        assert decoded(earlier) == decoded(earlier)
        assert arrow_layouts.read(record.value)
        value = bytearray(record.value)
        for _ in range(data.draw(st.integers(0, 2))):
            value[data.draw(st.integers(0, len(value) - 1))] = data.draw(st.integers(0, 255))
        with_layout = decoded(record := record._replace(value=bytes(value)))
    with mock.patch.object(arrow_layouts, "read", return_value=None):
        assert with_layout == decoded(record)


@pytest.mark.parametrize("record", [*GOOD_ARROW, arrow({"a": [1, 2], "b": [3.0, 4.0]})])
def test_only_plain_floats_have_their_layout_kept(record):
    with mock.patch.multiple(arrow_layouts, _layouts={}, _parsed={}):
        assert decoded(record) == decoded(record)
        assert arrow_layouts.read(record.value) is None


@pytest.mark.parametrize("record", COMMON)
def test_common_messages_take_the_shortcut(record):
    with mock.patch.object(messages, "validate", side_effect=AssertionError):
        assert decoded(record).startswith("('s', New")


def decoded(record):
    """In words that tell 1 from 1.0 and 0.0 from -0.0, and have every digit."""
    content_type = record.content_type and record.content_type.encode()
    try:
        with np.printoptions(floatmode="unique"):
            return repr(messages.decode(record.key, record.value, content_type, Limits(max_rows=2)))
    except Rejected as rejection:
        return f"{rejection.reason}: {rejection}"


@settings(max_examples=200)
@given(st.dictionaries(st.sampled_from(list(ModelSettings.model_fields)), SCALARS, max_size=2))
def test_any_settings(changes):
    survives(message("configure", settings=changes))


@settings(max_examples=200)
@given(
    st.lists(st.lists(st.none() | st.floats(), min_size=2, max_size=2), min_size=1, max_size=4),
    st.sampled_from(["none", "previous", "window"]),
    st.sampled_from(["canberra", "cosine", "mahalanobis"]),
)
def test_any_numbers(rows, normalization, distance):
    chosen = {"normalization": normalization, "distance": distance, "explain": True}
    survives(message("configure", settings=chosen), *[batch(rows, labels=["y"] * len(rows))] * 2)


@settings(max_examples=1500)
@given(st.sampled_from(GOOD + GOOD_ARROW * 3), st.data())
def test_damaged_bytes(record, data):
    value = bytearray(record.value)
    for _ in range(data.draw(st.integers(1, 3))):
        value[data.draw(st.integers(0, len(value) - 1))] = data.draw(st.integers(0, 255))
    survives(record._replace(value=bytes(value)))
