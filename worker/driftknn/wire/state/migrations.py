"""Brings an entry that an earlier release stored up to the form in which today's core restores it."""

from collections.abc import Callable

from driftknn.core.types import State
from driftknn.wire.state.arrays import ArrayReader

_AUTO_VIEWS_1 = [
    "canberra/none/4000",
    "manhattan/window/zscore/4000",
    "manhattan/current/minmax/4000",
    "manhattan/current/zscore/4000",
    "manhattan/none/4000",
    "manhattan/window/zscore/1000",
    "canberra/none/1000",
]
_AUTO_RULES_1 = ["5/1", "6/1", "18/1", "47/1", "10/4", "4/16"]
"""Version 1 stored auto's candidates by their place in these lists."""


def _profile(old: State, arrays: ArrayReader) -> State:
    full = old["full"] and {**old["full"], "scaling": arrays.array(old["full"]["scaling"])}
    config = {"pinned": old["pinned"], "full": full}
    return {"schema": old["schema"], "classes": old["classes"], "config": config}


def _first(old: State, arrays: ArrayReader) -> State:
    values, provisional = arrays.array(old["values"]), arrays.array(old["provisional"])
    return {"values": values, "scalings": _each_array(old["scalings"], arrays), "provisional": provisional}


def _head(old: State, arrays: ArrayReader) -> State:
    return {
        "history": {name: old[name] for name in ("batches", "recent", "window")},
        "waiting": old["waiting"],
        "largest_batch": old["largest_batch"],
        "scoreboard": {
            "totals": arrays.array(old["totals"]),
            "by_class": arrays.array(old["by_class"]),
            "label_counts": arrays.integers(old["seen"]),
            "last_label": old["latest"],
            "leaks_future": old["leaked"],
        },
        "drift": {"state": arrays.array(old["drift"]), "basis": old["drift_basis"]},
        "predictors": {"auto": _auto(_each_array(old["auto"], arrays))} if old["auto"] else {},
    }


def _auto(old: State) -> State:
    return {
        "views": _AUTO_VIEWS_1,
        "rules": _AUTO_RULES_1,
        "weights": old["trust"],
        "loss_scale": old["noise"][:2].copy(),
        "loss_runs": old["noise"][2:],
        "column_weights": old["columns"],
        "adapted_at": int(old["studied"][0]),
    }


def _batch(old: State, arrays: ArrayReader) -> State:
    new = {
        **old,
        "values": arrays.array(old["values"]),
        "scalings": _each_array(old.get("scalings", {}), arrays),
    }
    if "kept" in old:
        new["kept"] = arrays.integers(old["kept"])
    if "guess" in old:
        classes, majority, no_change, trials = old["guess"]
        baselines = {"majority": majority, "no_change": no_change}
        new["pending"] = {
            "classes": arrays.integers(classes),
            **baselines,
            "trials": trials and arrays.array(trials),
        }
    return new | (_records(old, arrays) if "lesson" in old else {})


def _records(old: State, arrays: ArrayReader) -> State:
    return dict(zip(("rows", "labels", "positions"), map(arrays.integers, old["lesson"]), strict=True))


def _each_array(pointers: State, arrays: ArrayReader) -> State:
    return {name: arrays.array(pointer) for name, pointer in pointers.items()}


FROM_VERSION_1: dict[str, Callable[[State, ArrayReader], State]] = {
    "checkpoint": lambda old, arrays: old,
    "profile": _profile,
    "first": _first,
    "head": _head,
    "batch": _batch,
    "lesson": _records,
}
"""By the kind of entry, which is its name up to the first dot."""
