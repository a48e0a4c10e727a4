"""Brings an entry that an earlier release stored up to the form in which today's core restores it."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from driftknn.core.memory.pages import TRIALS
from driftknn.core.memory.records import LABELLED, RECORD, WAITING
from driftknn.core.types import NONE, State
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
    totals, by_class = arrays.array(old["totals"]), arrays.array(old["by_class"])
    return {
        "history": {name: old[name] for name in ("batches", "recent", "window")},
        "waiting": old["waiting"],
        "largest_batch": old["largest_batch"],
        "scoreboard": {
            "totals": totals,
            "by_class": by_class,
            "last_seen": np.full((2, by_class.shape[2]), totals[0, -1]),
            "found": {},
            "label_counts": arrays.integers(old["seen"]),
            "last_label": old["latest"],
            "leaks_future": old["leaked"],
        },
        "forecast": None,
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


def from_batches(head: State, entries: Mapping[str, State]) -> tuple[State, Iterator[tuple[State, None]]]:
    """Version 1 had an entry for each batch, and more for its later labels. Returns a head and pages."""
    numbers = sorted(int(entry.removeprefix("batch.")) for entry in entries if entry.startswith("batch."))
    if len(numbers) != head["history"]["batches"]:
        raise ValueError("some of its batches are missing")
    batches = [entries[f"batch.{number}"] for number in numbers]
    # The times must not fall, and one from the far future must not raise those after it.
    times = np.array([batch["time"] for batch in batches])
    times = np.maximum.accumulate(np.minimum(times, np.append(times[1:], np.inf)))
    now, rows = times.item(-1) if batches else 0.0, sum(len(batch["values"]) for batch in batches)
    # The rows ever received were not counted, so it is assumed that each row that is gone had a label.
    labelled = int(head["scoreboard"]["label_counts"].sum())
    first_seq, received = max(labelled + head["waiting"] - rows, 0), max(numbers, default=-1) + 1

    def pages() -> Iterator[tuple[State, None]]:
        seq = first_seq
        for number, batch, time in zip(numbers, batches, times.tolist(), strict=True):
            labels = [batch] * ("rows" in batch)
            while (entry := f"lesson.{number}.{len(labels) - ('rows' in batch)}") in entries:
                labels.append(entries[entry])
            yield _page(batch, labels, number, seq, time), None
            seq += len(batch["values"])

    history = {
        "rows": rows,
        "rows_received": first_seq + rows,
        "batches_received": received,
        "keep_from": received - head["history"]["recent"],
        "has_dropped": False,
        "window": head["history"]["window"],
        "long_term": None,
    }
    return head | {
        "history": history,
        "waiting": [head["waiting"], 0],
        "early_labels": 0,
        "digests": 0,
        "clock": {"now": now, "idle_since": now, "messages": received},
        "refuted_from": None,
        "cold_start": {},
        "coverage": {"passed_until": first_seq + rows - head["waiting"]},
    }, pages()


def _page(batch: State, labels: list[State], number: int, seq: int, time: float) -> State:
    """A labelled row's prediction was not kept, so a correction can relabel it but not change its score."""
    count = len(batch["values"])
    records, rows = np.zeros(count, RECORD), batch.get("kept", np.arange(count))
    records["seq"], records["batch"], records["time"] = seq + np.arange(count), number, time
    # How many rows a trimmed batch came with is not known, only that they were over twice as many.
    records["row"], records["size"] = rows, max(rows[-1] + 1, 2 * count + 1) if "kept" in batch else count
    records["status"] = WAITING
    records[["label", "position", "predicted", "majority", "no_change"]] = NONE
    attachments = {
        scaler: {"rows": np.arange(count), "places": np.zeros(count, np.int64), "arrays": scaling[None]}
        for scaler, scaling in batch["scalings"].items()
    }
    if pending := batch.get("pending"):
        records["predicted"] = pending["classes"]
        for baseline in ("majority", "no_change"):
            records[baseline] = np.full(count, pending[baseline])
        if (trials := pending["trials"]) is not None:  # each line began with its row, in 4 bytes
            trial_rows = np.ascontiguousarray(trials[:, :4]).view("<u4").ravel()
            attachments[TRIALS] = {
                "rows": trial_rows,
                "places": np.arange(len(trials)),
                "arrays": trials[:, 4:],
            }
    for each in labels:
        places = np.searchsorted(rows, each["rows"])
        records["status"][places], records["predicted"][places] = LABELLED, NONE
        records["label"][places], records["position"][places] = each["labels"], each["positions"]
    page = {
        "records": records,
        "values": batch["values"],
        "batch_ids": [batch["id"]],
        "attachments": attachments,
    }
    return page | ({"ids": batch["ids"]} if "ids" in batch else {})
