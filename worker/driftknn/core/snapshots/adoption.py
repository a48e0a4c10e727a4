"""Puts a snapshot's model in the place of a stream's, which keeps its own rows, totals and rules for labels.

The snapshot's rows go after the stream's own. The next batch then follows the same rows as it would have
where the snapshot was taken, and so gets the same predictions, whatever waits in the stream.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from driftknn.core.errors import Reason, Rejected
from driftknn.core.labels.classes import Classes
from driftknn.core.learner import Learner
from driftknn.core.memory import pages
from driftknn.core.memory.column_change import ColumnChange
from driftknn.core.memory.label_times import LABEL_TIME, NEVER
from driftknn.core.memory.records import LABELLED, WAITING
from driftknn.core.model.auto.trials import BATCH_PERIOD
from driftknn.core.quality.drift import DriftMeter
from driftknn.core.quality.positive import PositiveClass
from driftknn.core.rows import Schema, counted, listed
from driftknn.core.settings import LABEL_OPTIONS, LONGEST_NAME, ModelSettings
from driftknn.core.snapshots.same_rows import find_same_rows
from driftknn.core.snapshots.saving import model_slots, page_of, without_trials
from driftknn.core.types import NONE, Ints, Name, State

_KEPT_OPTIONS = LABEL_OPTIONS | {"explain"}
"""These shape no prediction, so they stay as the stream has them."""
_CODE_FIELDS = ("label", "predicted", "majority", "no_change")
_SCORE_FIELDS = ("predicted", "majority", "no_change", "scored", "confidence", "probability_level")
"""What a correction needs of a row in order to put the totals right."""


class Adoption:
    """Making one checks that the model fits, and changes nothing. It gives the parts for `Stream.restore`."""

    def __init__(self, own: Learner, model: Learner) -> None:
        if model.schema is None or not model.can_predict:
            raise Rejected(Reason.INVALID, "the snapshot's model has learned nothing")
        self._own, self._model, self._own_table = own, model, own.table
        self.schema, self._columns = _match_columns(own, model.schema)
        pinned = own.config.pinned | differing_settings(own.config.settings, model.config.settings)
        self.config = own.config.with_pinned(pinned, model.config.full)
        self.config.check(self.schema)
        # The model's class codes stay, since its trees are grown from rows in that order.
        self._classes = Classes(_as_labels(model.classes.names))
        self._codes = self._classes.encode([*own.classes.names, None])
        """The new code for each of the stream's own, and NONE for NONE."""
        own.limits.check("max_classes", self._classes.count, "classes in a stream")

        own_slots = pages.remembered(own.table, 0, own.table.next_seq)
        # The rows of an earlier snapshot go, and the batches after them close up.
        self._gap = gap = own.history.adopted
        batches = own.table.records["batch"][own_slots]
        self._own_slots = own_slots[(batches < gap.start) | (batches >= gap.stop)]
        self._slots = model_slots(model)
        self._numbers, self._batches = np.unique(
            model.table.records["batch"][self._slots], return_inverse=True
        )
        batches = np.append(own.table.records["batch"][self._own_slots[:1]], own.history.received)
        oldest, end = self._closed_up(batches)[[0, -1]].tolist()
        own_batches = end - oldest
        shortfall = own_batches + len(self._numbers) - model.history.received
        received = model.history.received + max(-(-shortfall // BATCH_PERIOD), 0) * BATCH_PERIOD
        self._adopted = range(received - len(self._numbers), received)
        self._first_batch = self._adopted.start - own_batches
        self._own_shift = self._first_batch - oldest
        self._next_seq = own.table.next_seq + len(self._slots)
        self._same = find_same_rows(own, model.table, self._slots, self._columns)

    def profile(self) -> State:
        return {"schema": self.schema.save(), "classes": self._classes.names, "config": self.config.save()}

    def head(self) -> State:
        """The entries of the stream's head that change."""
        own, model, adopted = self._own, self._model, self._adopted
        history = model.history.save() | {
            "rows": len(self._own_slots) + len(self._slots),
            "rows_received": self._next_seq,
            "batches_received": adopted.stop,
            "keep_from": self._first_batch,
            "has_dropped": own.history.has_dropped,
            "adopted": [adopted.start, adopted.stop],
            "recent_floor": adopted.start + int(self._numbers.searchsorted(model.history.recent_floor)),
        }
        return {
            "history": history,
            "scoreboard": self._scoreboard(),
            "forecast": self._forecast(),
            "coverage": own.coverage.save() | {"passed_until": own.coverage.passed_until + len(self._slots)},
            "drift": DriftMeter().save(),
            "predictors": model.config.save_predictors(),
        }

    def parts(self) -> dict[str, State]:
        return {name: save() for name, save in self._model.config.predictor.parts().items()}

    def pages(self) -> Iterator[tuple[State, None]]:
        for page, _ in self._columns.pages(self._own_table, self._own_slots):
            records = without_trials(page)["records"]
            records["is_superseded"] |= np.isin(records["batch"], self._same.own_batches)
            records["batch"] = self._closed_up(records["batch"]) + self._own_shift
            records["position"] = NONE
            for name in _CODE_FIELDS:
                records[name] = self._codes.take(records[name], mode="wrap")
            yield page, None
        yield self._model_page(), None

    def _closed_up(self, batches: Ints) -> Ints:
        return np.where(batches >= self._gap.stop, batches - len(self._gap), batches)

    def _model_page(self) -> State:
        """The snapshot's rows keep their ids for explanations, but no message can reach them by those.

        Another stream may use the same ids for other rows. Only a row that this stream has labelled too
        takes that one's place, so that a correction reaches both the model and the totals.
        """
        table, own_table, same = self._model.table, self._own_table, self._same
        page = without_trials(page_of(table, self._slots))
        records, is_same = page["records"], same.own_slots != NONE
        records["seq"] = np.arange(own_table.next_seq, self._next_seq)
        records["batch"], records["time"] = self._adopted.start + self._batches, own_table.latest_time
        records["label"][records["status"] == WAITING] = NONE
        records["status"], records["predicted"] = LABELLED, NONE
        records["is_copy"] = ~is_same & np.array([each is not None for each in page["ids"]])
        records["is_superseded"] = ~same.has_own_batch
        if LABEL_TIME in records.dtype.names:
            records[LABEL_TIME] = NEVER
        rows, known = np.flatnonzero(is_same), own_table.records[same.own_slots[is_same]]
        for name in _CODE_FIELDS:
            known[name] = self._codes.take(known[name], mode="wrap")
        as_scored = known["label"] == records["label"][rows]
        for name in _SCORE_FIELDS:
            records[name][rows[as_scored]] = known[name][as_scored]
        return page

    def _scoreboard(self) -> State:
        """The counts of labels are the model's, since they give the positive class its base rate."""
        own, model = self._own.scoreboard, self._model.scoreboard
        saved = own.save()
        return saved | {
            "by_class": self._by_new_code(own.by_class, axis=2),
            "last_seen": self._by_new_code(own.last_seen, axis=1),
            "found": saved["found"] | {"by_class": self._by_new_code(own.found.by_class, axis=0)},
            "label_counts": model.label_counts,
            "last_label": model.last_label if own.last_label == NONE else self._codes.item(own.last_label),
        }

    def _forecast(self) -> State:
        """The model's calibration does not learn from the waiting rows, which another model predicted."""
        own, saved, since = self._own.forecast, self._model.forecast.save(), self._next_seq
        if positive := saved["positive"]:
            is_same = own.positive and self._codes.item(own.positive.code) == positive["code"]
            totals = (own.positive if is_same and own.positive else PositiveClass("", since)).save()
            positive |= {"counts": totals["counts"], "since": [totals["since"][0], since]}
        return saved | {
            "expectation": saved["expectation"] | {"since": since},
            "predicted": own.predicted.save() | {"by_class": self._by_new_code(own.predicted.by_class, 0)},
        }

    def _by_new_code(self, table: NDArray[Any], axis: int) -> NDArray[Any]:
        codes: Ints = self._codes[: table.shape[axis]]
        shape = [*table.shape[:axis], codes.max(initial=NONE) + 1, *table.shape[axis + 1 :]]
        moved = np.zeros(shape, table.dtype)
        np.moveaxis(moved, axis, 0)[codes] = np.moveaxis(table, axis, 0)
        return moved


def _as_labels(classes: list[Name]) -> list[Name]:
    """Python allows classes that a message cannot have."""
    if too_long := [name[:40] for name in classes if isinstance(name, str) and len(name) > LONGEST_NAME]:
        raise Rejected(Reason.LABELS, f"the class {too_long[0]!r}... has over {LONGEST_NAME} characters")
    return [int(name) if isinstance(name, bool) else name for name in classes]


def differing_settings(own: ModelSettings, model: ModelSettings) -> dict[str, object]:
    """Only these are pinned, so a stream that is rolled back goes on following its worker's options."""
    return {name: value for name, value in model if name not in _KEPT_OPTIONS and value != getattr(own, name)}


def _match_columns(own: Learner, new: Schema) -> tuple[Schema, ColumnChange]:
    """The stream's columns from now on, and how its own rows get there. Unnamed ones match by position."""
    old = own.schema or new
    if len(old.kinds) == len(new.kinds):
        old, new = (
            Schema(old.kinds, old.columns or new.columns),
            Schema(new.kinds, new.columns or old.columns),
        )
    change = ColumnChange(old, new)
    can_match = len(old.kinds) == len(new.kinds) or (old.columns and new.columns)
    if own.waiting.rows and not (can_match and change.keeps_any):
        raise Rejected(
            Reason.COLUMNS,
            f"the stream has {counted(own.waiting.rows, 'waiting row')}, whose columns ({listed(old.names)}) "
            f"cannot be matched to the snapshot's ({listed(new.names)}); restore into another stream, or "
            "reset this one first",
        )
    return new, change
