"""What a snapshot must satisfy beyond its checksum. Each check raises ValueError.

Any producer can send one, and compiled code checks no bounds: a wrong index would crash every worker in turn.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from driftknn.core.configuration import PREDICTORS
from driftknn.core.labels.cold_start import ColdStart
from driftknn.core.learner import Learner
from driftknn.core.memory.history import History
from driftknn.core.memory.label_times import LABEL_TIME
from driftknn.core.memory.long_term import LongTermMemory, most_rows
from driftknn.core.memory.pages import KINDS_OF_TRIALS, MEMBER_VOTES, TRIALS
from driftknn.core.memory.records import FORGOTTEN, LABELLED, RECORD, Records
from driftknn.core.model.auto import top_two
from driftknn.core.model.auto.mixture import LINE_BYTES
from driftknn.core.model.auto.trees.growth import MOST_NODES, NODE
from driftknn.core.model.predictor import Predictor
from driftknn.core.quality.forecast import Forecast
from driftknn.core.quality.levels import LEVELS
from driftknn.core.quality.positive import PositiveClass
from driftknn.core.rows import NUMBER, TEXT, UNKNOWN
from driftknn.core.scaling.scalers import SCALERS
from driftknn.core.types import NONE, State

_LARGEST_COUNT = 2**53


def check_saved(saved: State, predictor: Predictor) -> None:
    """Before anything is built from it."""
    schema, classes, history = saved["schema"], saved["classes"], saved["history"]
    width = len(schema["kinds"]) if schema else 0
    _require(_are_names(classes) and None not in classes and len(set(classes)) == len(classes), "classes")
    counts = saved["label_counts"]
    _require(_is_array(counts, np.int64, None) and len(counts) <= len(classes), "label counts")
    _require(_within(counts, 0, _LARGEST_COUNT) and _is_code(saved["last_label"], classes), "label counts")
    _require(_is_like(saved["cold_start"], asdict(ColdStart())), "cold start")
    _check_history(history, predictor, width)
    if full := saved["full"]:
        columns = full["scaling"].shape[-1]
        _require(full["scaler"] in SCALERS and _is_array(full["scaling"], np.float64, 2, columns), "scaling")
        _require(_are_columns(full["columns"], columns), "scaling")
    if not schema:
        _require(schema is saved["rows"] is saved["first"] is None and not history["window"][1], "columns")
        return
    _require(isinstance(schema["kinds"], str) and set(schema["kinds"]) <= {NUMBER, TEXT, UNKNOWN}, "columns")
    _require(width > 0 and _are_columns(schema["columns"], width), "columns")
    _require(len(counts) > 0 or not history["window"][1], "label counts")
    _check_first_batch(saved["first"], width)
    _check_records(saved["rows"]["records"], history, len(classes))
    _check_page(saved["rows"], width, len(saved["predictors"].get("auto", {}).get("weights", ())))
    for part in saved["parts"].values():
        _check_tree(part["nodes"], width)


def check_learned(learner: Learner, saved: State) -> None:
    """What the predictors and the forecast have learned must have the form that new ones have."""
    for name, state in learner.config.save_predictors().items():
        _require(_is_like(state, PREDICTORS[name](learner.config.settings).save()), "weights")
    _require(saved["parts"].keys() == learner.config.predictor.parts().keys(), "trees")
    forecast, classes = learner.forecast.save(), learner.classes.names
    _require(_is_like(forecast, Forecast().save()), "forecast")
    if positive := forecast["positive"]:
        usual = PositiveClass(positive["name"], 0).save()
        _require(_is_like(positive, usual) and _is_code(positive["code"], classes), "calibration")
    _require(len(learner.forecast.predicted.by_class) <= len(classes), "forecast")


def _check_history(history: State, predictor: Predictor, width: int) -> None:
    _require(_is_like(history, History(0).save()), "history")
    (start, end), memory = history["window"], history["long_term"]
    _require(0 <= start <= end <= start + predictor.capacity, "window")
    _require(0 <= history["recent_floor"] <= max(history["batches_received"] - 1, 0), "history")
    _require(bool(memory) == predictor.has_long_term, "long-term memory")
    if memory:
        _require(_is_like(memory, LongTermMemory(0, 1, 0).save()), "long-term memory")
        fits = memory["window"] == predictor.capacity and memory["rows"] <= most_rows(width, memory["window"])
        _require(fits and 0 <= memory["start"] <= start and memory["limit"] > 0, "long-term memory")


def _check_first_batch(first: State, width: int) -> None:
    values, scalings = first["values"], first["scalings"]
    _require(_is_array(values, np.float64, None, width) and len(values) > 0, "first batch")
    _require(not np.isinf(values).any() and _is_array(first["provisional"], np.bool_, width), "first batch")
    _require(set(scalings) <= set(SCALERS), "first batch")
    _require(all(_is_array(each, np.float64, 2, width) for each in scalings.values()), "first batch")


def _check_records(records: Records, history: State, classes: int) -> None:
    fields = [name for name in RECORD.names or () if name != "bytes"]
    _require([name for name in records.dtype.names or () if name != LABEL_TIME] == fields, "rows")
    _require(all(records.dtype[name] == RECORD[name] for name in fields), "rows")
    ranges = {
        "seq": (0, history["rows_received"]),
        "batch": (0, history["batches_received"]),
        "position": (NONE, history["window"][1]),
        "row": (0, 2**31),
        "label": (NONE, classes),
        "predicted": (NONE, classes),
        "confidence": (0, 1001),
        "share_level": (0, len(LEVELS)),
        "probability_level": (0, len(LEVELS)),
        "status": (0, FORGOTTEN),
    }
    for name, (low, stop) in ranges.items():
        _require(_within(records[name], low, stop), f"rows: {name}")
    later_batch, later_row = np.diff(records["batch"]), np.diff(records["row"]) > 0
    in_order = (later_batch > 0) | ((later_batch == 0) & later_row & (np.diff(records["size"]) == 0))
    _require(in_order.all() and (np.diff(records["seq"]) > 0).all(), "order of rows")
    _require((records["row"] < records["size"]).all(), "rows: size")
    latest = records[records["batch"] == history["batches_received"] - 1]
    _require(len(latest) > 0 and len(latest) == latest["size"][0], "latest batch")
    learned = records[records["position"] != NONE]
    _require((learned["label"] != NONE).all() and (learned["status"] == LABELLED).all(), "rows: label")
    _require(len(np.unique(learned["position"])) == len(learned), "rows: position")


def _check_page(page: State, width: int, candidates: int) -> None:
    records, values, ids, batch_ids = page["records"], page["values"], page["ids"], page["batch_ids"]
    _require(_is_array(values, np.float64, len(records), width) and not np.isinf(values).any(), "values")
    _require(_are_names(ids) and len(ids) == len(records), "row ids")
    _require(all(ids[row] is not None for row in np.flatnonzero(records["is_copy"]).tolist()), "row ids")
    _require(_are_names(batch_ids) and None not in batch_ids, "batch ids")
    line_bytes = {TRIALS: top_two.BYTES + candidates, MEMBER_VOTES: LINE_BYTES}
    for name, each in page.get("attachments", {}).items():
        rows, places, arrays = each["rows"], each["places"], each["arrays"]
        if name in KINDS_OF_TRIALS:
            _require(_is_array(arrays, np.uint8, None, line_bytes[name]), "trials")
        else:
            _require(name in SCALERS and _is_array(arrays, np.float64, None, 2, width), "statistics")
        _require(_is_array(rows, np.int64, None) and _is_array(places, np.int64, len(rows)), "statistics")
        _require(_within(rows, 0, len(records)) and (np.diff(rows) > 0).all(), "statistics")
        _require(_within(places, 0, len(arrays)), "statistics")


def _check_tree(nodes: Records, width: int) -> None:
    """The children of the nth split are the nodes 2n + 1 and 2n + 2, and must come after it."""
    _require(nodes.dtype == NODE and _within(nodes["column"], NONE, width), "trees")
    splits = np.flatnonzero(nodes["column"] != NONE)
    _require(len(nodes) == 1 + 2 * len(splits) <= MOST_NODES, "trees")
    _require((splits <= 2 * np.arange(len(splits))).all(), "trees")


def _require(condition: object, what: str) -> None:
    if not condition:
        raise ValueError(f"wrong {what}")


def _is_array(value: object, dtype: type, *shape: int | None) -> bool:
    """None stands for any length."""
    if not (isinstance(value, np.ndarray) and value.dtype == dtype and value.ndim == len(shape)):
        return False
    return all(wanted in (None, found) for wanted, found in zip(shape, value.shape, strict=True))


def _within(values: Any, low: int, stop: int) -> bool:
    return bool(((values >= low) & (values < stop)).all())


def _is_code(code: object, classes: Sequence[object]) -> bool:
    return type(code) is int and NONE <= code < len(classes)


def _are_names(names: object) -> bool:
    return isinstance(names, list) and set(map(type, names)) <= {int, bool, str, type(None)}


def _are_columns(names: Any, width: int) -> bool:
    return names is None or (set(map(type, names)) == {str} and len(set(names)) == len(names) == width)


def _is_like(value: Any, usual: Any) -> bool:
    """Whether it has the types and shapes of `usual`, a new part's state, in which what grows is empty."""
    if isinstance(usual, dict):
        return isinstance(value, dict) and all(_is_like(value[name], each) for name, each in usual.items())
    if isinstance(usual, np.ndarray):
        shape = (length or None for length in usual.shape)
        return _is_array(value, usual.dtype.type, *shape) and bool(np.isfinite(value).all())
    if isinstance(usual, list):
        return isinstance(value, list) and len(value) == len(usual) and all(map(_is_like, value, usual))
    if type(usual) is float:
        return isinstance(value, float) and math.isfinite(value)
    if type(usual) is int:
        return isinstance(value, int | np.integer) and NONE <= int(value) < _LARGEST_COUNT
    return usual is None or type(value) is type(usual)
