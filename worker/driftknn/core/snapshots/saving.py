"""A snapshot: all that a learner's predictions depend on, as plain values and arrays."""

from dataclasses import asdict

import numpy as np

from driftknn.core.configuration import Configuration
from driftknn.core.errors import Reason, Rejected
from driftknn.core.labels.classes import Classes
from driftknn.core.labels.cold_start import ColdStart
from driftknn.core.learner import Learner
from driftknn.core.memory import pages
from driftknn.core.memory.records import LABELLED, WAITING
from driftknn.core.memory.table import RowTable
from driftknn.core.quality.forecast import Forecast
from driftknn.core.rows import Schema
from driftknn.core.scaling.fixed_statistics import FirstBatch, FullStatistics
from driftknn.core.settings import Limits, ModelSettings
from driftknn.core.snapshots import checks
from driftknn.core.types import NONE, Ints, State


def model_slots(learner: Learner) -> Ints:
    """The batches that have a row in the model, and the latest ones, whose statistics may scale the next."""
    table, history = learner.table, learner.history
    slots = pages.remembered(table, 0, table.next_seq)
    batches, positions = table.records["batch"][slots], table.records["position"][slots]
    is_recent = batches >= max(history.recent_from(), history.recent_floor)
    return slots[is_recent | np.isin(batches, batches[positions >= history.learned_from])]


def page_of(table: RowTable, slots: Ints) -> State:
    return pages.save_page(table, slots) | {"ids": table.ids.at(slots)}


def without_trials(page: State) -> State:
    """A row's trials teach only the model that made them."""
    for name in pages.KINDS_OF_TRIALS:
        page.get("attachments", {}).pop(name, None)
    return page


def take(learner: Learner, with_waiting: bool) -> State:
    """Without `with_waiting`, a waiting row is kept only for its batch's statistics, and waits no more."""
    table, config, first = learner.table, learner.config, learner.first_batch
    slots = pages.remembered(table, 0, table.next_seq) if with_waiting else model_slots(learner)
    page = page_of(table, slots) if len(slots) else None
    if page and not with_waiting:
        records = without_trials(page)["records"]
        waits = records["status"] == WAITING
        records["status"][waits], records["label"][waits] = LABELLED, NONE
    return {
        "settings": config.settings.model_dump(),
        "schema": learner.schema and learner.schema.save(),
        "classes": learner.classes.names,
        "label_counts": learner.scoreboard.label_counts,
        "last_label": learner.scoreboard.last_label,
        "rows": page,
        "history": learner.history.save() | {"rows": len(slots), "keep_from": 0},
        "first": first and first.save(),
        "full": config.full and config.full.save(),
        "predictors": config.save_predictors(),
        "parts": {name: save() for name, save in config.predictor.parts().items()},
        "forecast": learner.forecast.save(),
        "cold_start": asdict(learner.cold_start),
    }


def load(saved: State, limits: Limits) -> Learner:
    """Raises `Rejected` if the snapshot is past a limit, or if its parts do not belong together."""
    try:
        return _load(saved, limits)
    except Rejected:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise Rejected(Reason.MALFORMED, f"the snapshot holds no valid model ({error!r:.200})") from None


def _load(saved: State, limits: Limits) -> Learner:
    settings = ModelSettings().updated(saved["settings"] | {"explain": False})
    schema = saved["schema"] and Schema.restore(saved["schema"])
    width = len(schema.kinds) if schema else 0
    limits.check("max_columns", width, "columns in the snapshot")
    limits.check("max_classes", len(saved["classes"]), "classes in the snapshot")
    config = Configuration(settings, limits, full=saved["full"] and FullStatistics.restore(saved["full"]))
    checks.check_saved(saved, config.predictor)
    config.check(schema)

    learner = Learner(settings, limits)
    learner.schema, learner.classes = schema, Classes(saved["classes"])
    learner.first_batch = saved["first"] and FirstBatch.restore(saved["first"])
    learner.scoreboard.label_counts = saved["label_counts"]
    learner.scoreboard.last_label = saved["last_label"]
    learner.forecast, learner.cold_start = Forecast(saved["forecast"]), ColdStart(**saved["cold_start"])
    learner.start_history(width)
    if saved["rows"]:
        pages.restore_page(learner.table, saved["rows"], None)
    learner.history.restore(saved["history"])
    config.restore_predictors(saved["predictors"], saved["parts"], learner.table)
    learner.configure(config)
    checks.check_learned(learner, saved)
    return learner
