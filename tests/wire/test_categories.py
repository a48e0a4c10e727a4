"""A category has one identity, whichever way it comes in."""

import enum
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from driftknn import InputError, StreamClassifier
from driftknn.core.rows import fingerprint
from driftknn.core.settings import IN_PROCESS
from driftknn.service.sources.fields import to_category
from driftknn.wire import arrow
from driftknn.wire.encoding import encode_batch
from driftknn.wire.tables import from_arrow, from_lists, to_rows
from driftknn_producers.offline import batches_of
from driftknn_producers.options import SourceOptions
from driftknn_producers.sources import open_source
from tests.sources.test_excel_and_avro import workbook

CODES, TEXTS = [10_000_000_000, 10_000_000_001, 7, None], ["10000000000", "10000000001", "7", None]
FLOATS = pd.DataFrame({"code": np.array(CODES, float), "y": 0})
Code = enum.Enum("Code", {f"c{text}": text for text in TEXTS[:3]}, type=str)


def assert_are(rows, texts):
    expected = [[np.nan if text is None else fingerprint(text)] for text in texts]
    assert rows.kinds == "t"
    assert np.array_equal(rows.values, expected, equal_nan=True)


def assert_every_way_gives(table, texts):
    """In this process, and through a worker's two encodings."""
    assert_are(to_rows(table, IN_PROCESS), texts)
    sent = json.loads(encode_batch("s", 0, table, encoding="json").value)
    assert_are(from_lists(sent["features"], None, IN_PROCESS), texts)
    _, sent = arrow.decode(encode_batch("s", 0, table, encoding="arrow").value, IN_PROCESS)
    assert_are(from_arrow(sent, IN_PROCESS), texts)


TABLES = {
    "list": [[text] for text in TEXTS],
    "list of enums": [*([each] for each in Code), [None]],
    "array": np.array(TEXTS, object)[:, None],
    "pandas text": pd.DataFrame({"code": TEXTS}),
    "pandas categorical of text": pd.DataFrame({"code": TEXTS}, dtype="category"),
    "pandas categorical of integers": pd.DataFrame({"code": CODES}, dtype="Int64").astype("category"),
    "pandas categorical of floats": FLOATS[["code"]].astype("category"),
    "polars text": pl.DataFrame({"code": TEXTS}),
    "polars categorical": pl.DataFrame({"code": TEXTS}, {"code": pl.Categorical}),
    "polars enum": pl.DataFrame({"code": TEXTS}, {"code": pl.Enum(["unused", *TEXTS[:3]])}),
    "Arrow integers": pa.table({"code": pa.array(CODES).dictionary_encode()}),
    "Arrow floats with NaN": pa.table({"code": pa.array(np.array(CODES, float)).dictionary_encode()}),
    "Arrow decimals": pa.table({"code": pa.array(CODES, pa.decimal128(15, 2)).dictionary_encode()}),
}


@pytest.mark.parametrize("form", TABLES)
def test_codes_in_a_table(form):
    assert_every_way_gives(TABLES[form], TEXTS)


FILES = {
    "csv": pd.DataFrame({"code": TEXTS, "y": 0}).to_csv(index=False).encode(),
    "csv of floats": FLOATS.to_csv(index=False).encode(),
    "json lines of floats": FLOATS.to_json(orient="records", lines=True).encode(),
    "parquet of floats": FLOATS.to_parquet(),
    "parquet of integers": FLOATS.astype("Int64").to_parquet(),
    "workbook": workbook(t=[["code", "y"], *([code, 0] for code in CODES)]),
}


@pytest.mark.parametrize("form", FILES)
def test_codes_in_a_file(tmp_path, form):
    (tmp_path / "t").write_bytes(FILES[form])
    (batch,) = batches_of(open_source(str(tmp_path / "t"), SourceOptions(categorical=("code",))))
    assert_are(batch.rows, TEXTS)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        *[(1e10, "10000000000"), (-0.0, "0"), (1.5, "1.5"), (1e-7, "1e-07"), (True, "true")],
        *[(Decimal("1.50"), "1.5"), (Decimal("5411.00"), "5411")],
    ],
)
def test_a_source_and_a_categorical_column_agree(value, text):
    assert to_category(value) == text
    assert_every_way_gives(pd.DataFrame({"a": [value]}, dtype="category"), [text])


@pytest.mark.parametrize(
    "cells", [pa.array([0.1], pa.float32()), pa.array([Decimal("0.10")])], ids=["float32", "decimal"]
)
def test_a_fraction_in_any_precision(cells):
    assert_every_way_gives(pa.table({"a": cells.dictionary_encode()}), ["0.1"])


def test_a_time_in_any_unit():
    times = pd.Series(pd.to_datetime(["2024-03-01"]))
    seconds, nanoseconds = (
        to_rows(pd.DataFrame({"a": times.dt.as_unit(unit)}, dtype="category"), IN_PROCESS)
        for unit in ("s", "ns")
    )
    assert seconds.values == nanoseconds.values


@pytest.mark.parametrize(
    ("options", "texts"),
    [
        ({"bins": [0, 5, 9]}, ["(0, 5]", "(5, 9]"]),
        ({"bins": [0.5, 5, np.inf], "right": False}, ["[0.5, 5.0)", "[5.0, inf)"]),
    ],
)
def test_the_bins_of_pd_cut(options, texts):
    bins = pd.cut(pd.Series([1, 7, None]), **options)
    assert list(map(str, bins.cat.categories)) == texts
    assert_every_way_gives(bins.to_frame("a"), [*texts, None])
    assert_every_way_gives([[each] for each in bins.cat.categories], texts)


def test_codes_match_themselves_beside_a_gap_and_are_never_taken_for_amounts():
    model = StreamClassifier(k=1)
    model.learn(pd.DataFrame({"code": CODES[:3]}, dtype="category"), ["a", "b", "c"])
    assert model.predict(TABLES["pandas categorical of floats"]).tolist()[:3] == ["a", "b", "c"]
    with pytest.raises(InputError, match="has held text and now holds numbers"):
        model.predict(FLOATS[["code"]])
