"""Rows of history, which a stream learns without publishing or counting anything."""

from copy import copy

import numpy as np

from driftknn.core.events import LearnOnly
from driftknn.core.labels import join
from driftknn.core.labels.digests import LEAST_ROWS, Digests
from driftknn.core.learner import Admitted, Learner
from driftknn.core.memory.records import LABELLED
from driftknn.core.types import NONE


def learn_history(learner: Learner, digests: Digests, event: LearnOnly, rows: Admitted, now: float) -> None:
    """The model ends up as that of a `StreamClassifier` whose `learn` was given the same batches."""
    # The rows take no time from the clock. So a new stream need not remember them for a label_timeout.
    slots = learner.receive(rows, event.batch, event.ids, learner.table.latest_time)
    table, classes, labels = learner.table, learner.classes, event.labels
    if len(slots) >= LEAST_ROWS:
        digests.set_labels(digests.add(event.batch, rows.values, event.ids), labels)
    if (default := learner.config.settings.default_label) is not None:
        labels = [classes.spelt_like(default) if label is None else label for label in labels]
    codes, received = classes.encode(labels), len(slots)
    if event.ids is not None and (originals := join.repeats(table, slots)) is not None:
        table.update(slots[originals != NONE], is_copy=True, status=LABELLED)
        learner.counts["rows_repeated"] += int(np.count_nonzero(originals != NONE))
        slots, codes = slots[originals == NONE], codes[originals == NONE]
    coverage, predicted = copy(learner.coverage), learner.forecast.predicted.copy()
    if len(slots):
        # Auto's weights and the calibration are learned from the model's own answers.
        if answers := learner.learns_from_predictions and learner.can_predict:
            learner.predict(slots)
        learner.learn(slots, codes, now)
        if answers:  # they were never scored, so a correction must leave the totals alone
            table.update(slots, predicted=NONE)
    coverage.passed_until += received
    learner.coverage, learner.forecast.predicted = coverage, predicted
