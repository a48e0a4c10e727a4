"""Messages that a worker must refuse once the stream `s` has had PRELUDE, each with its reason and a word."""

import orjson
import pyarrow as pa

from driftknn.wire.arrow import CONTENT_TYPE
from driftknn.wire.encoding import Encoded

ENVELOPE = {"driftknn": '{"type": "batch", "stream": "s", "batch": 9}'}


def message(kind, key=b"s", **fields):
    return Encoded(key, orjson.dumps({"type": kind, "stream": "s", **fields}))


def batch(features=((1, 2),), **fields):
    return message("batch", **{"batch": 9, "features": features, **fields})


def raw(value):
    return Encoded(b"s", value)


def arrow(columns, metadata=ENVELOPE, compression=None):
    table, sink = pa.table(columns, metadata=metadata), pa.BufferOutputStream()
    with pa.ipc.new_stream(
        sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)
    ) as out:
        out.write_table(table)
    return Encoded(b"s", sink.getvalue().to_pybytes(), CONTENT_TYPE)


def _bomb():
    zeros = pa.repeat(0.0, 100_000)
    return arrow({f"c{index}": zeros for index in range(200)}, compression="zstd")


PRELUDE = [
    batch([[0, 0], [1, 1], [0, 1]], batch=0, columns=["a", "b"], labels=["x", "y", "x"]),
    batch([[0, 0], [1, 1]], batch=1, columns=["a", "b"], ids=["r1", "r2"]),
]
_GOOD_ARROW = arrow({"a": [1.0], "b": [2.0]})

BAD = {
    "junk": (raw(b"\x00\xff\xfe junk"), "malformed", "not JSON"),
    "empty": (raw(b""), "malformed", "empty"),
    "tombstone": (raw(None), "malformed", "empty"),
    "deep nesting": (raw(b"[" * 100_000 + b"]" * 100_000), "malformed", "not JSON"),
    "nested cells": (batch([[[1], [2]]]), "invalid", "neither numbers nor text"),
    "not an object": (raw(b"[1]"), "invalid", "object"),
    "unknown type": (message("predict"), "invalid", "type"),
    "a list as type": (message(["batch"]), "invalid", "type"),
    "unknown field": (batch(colums=["a", "b"]), "invalid", "colums"),
    "no batch id": (message("batch", features=[[1, 2]]), "invalid", "batch"),
    "fractional batch id": (batch(batch=1.5), "invalid", "integer"),
    "no key": (batch(key=None), "key", "missing"),
    "another key": (batch(key=b"other"), "key", "other"),
    "newer version": (batch(version=2), "version", "2"),
    "no rows": (batch([]), "invalid", "at least one row"),
    "ragged": (batch([[1, 2], [3]]), "invalid", "row 1"),
    "too wide": (batch([[1, 2, 3]]), "columns", "3"),
    "other columns": (batch(columns=["a", "c"]), "columns", "'c'"),
    "a column twice": (batch(columns=["a", "a"]), "columns", "'a'"),
    "text for numbers": (batch([["one", 2]]), "columns", "'a'"),
    "infinity": (raw(batch().value.replace(b"[1,2]", b"[1e999,2]")), "malformed", "infinity"),
    "an id twice": (batch([[1, 2], [3, 4]], ids=[1, 1]), "invalid", "twice"),
    "too few ids": (batch([[1, 2], [3, 4]], ids=[1]), "invalid", "1 id for 2 rows"),
    "too many own labels": (batch(labels=["x", "y"]), "labels", "2 labels for 1 row"),
    "too few labels": (message("labels", batch=1, labels=["x"]), "labels", "1 label for 2 rows"),
    "nested labels": (message("labels", batch=1, labels=[["x"], ["y"]]), "labels", "integer"),
    "fractional labels": (message("labels", batch=1, labels=[0.5, 1.5]), "labels", "integer"),
    "a huge label": (
        raw(message("labels", batch=1, labels=[1, 7]).value.replace(b"7", b"7" * 22)),
        "labels",
        "64 bits",
    ),
    "labels for nothing": (message("labels", labels=["x"]), "invalid", "batch or ids"),
    "unknown batch": (message("labels", batch=77, labels=["x"]), "unknown_batch", "77"),
    "a batch id as text": (message("labels", batch="1", labels=["x"] * 2), "unknown_batch", "1 is known"),
    "a time in milliseconds": (batch(time=1_700_000_000_000), "invalid", "milliseconds"),
    "a time as text": (message("labels", batch=1, labels=["x"] * 2, time="noon"), "invalid", "time"),
    "a timeout with no unit": (message("configure", settings={"label_timeout": 90}), "settings", "90s"),
    "a default alone": (message("configure", settings={"default_label": "x"}), "settings", "label_timeout"),
    "unknown setting": (message("configure", settings={"kk": 3}), "settings", "kk"),
    "unknown distance": (message("configure", settings={"distance": "far"}), "settings", "distance"),
    "k of zero": (message("configure", settings={"k": 0}), "settings", "k"),
    "ruinous window": (message("configure", settings={"window": 10**12}), "settings", "window"),
    "full unprepared": (message("configure", settings={"normalization": "full"}), "settings", "in advance"),
    "too many rows": (batch([[1, 2]] * 100_001), "limit", "--max-rows"),
    "too many columns": (batch([[1] * 4097]), "limit", "--max-columns"),
    "too many classes": (batch([[1, 2]] * 10_000, labels=list(range(10_000))), "limit", "--max-classes"),
    "Arrow unannounced": (raw(_GOOD_ARROW.value), "malformed", "content-type"),
    "JSON as Arrow": (batch()._replace(content_type=CONTENT_TYPE), "malformed", "Arrow"),
    "Arrow cut short": (_GOOD_ARROW._replace(value=_GOOD_ARROW.value[:-20]), "malformed", "Arrow"),
    "Arrow without a message": (arrow({"a": [1.0], "b": [2.0]}, None), "invalid", "metadata"),
    "Arrow with infinity": (arrow({"a": [float("inf")], "b": [2.0]}), "invalid", "infinite"),
    "Arrow with lists": (arrow({"a": [[1.0]], "b": [2.0]}), "invalid", "neither numbers nor text"),
    "Arrow that inflates": (_bomb(), "limit", "--max-decoded-bytes"),
}
