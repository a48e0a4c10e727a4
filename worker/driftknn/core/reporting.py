"""The predictions and scores that a stream publishes."""

from typing import Any

import numpy as np

from driftknn.core.clock import Clock
from driftknn.core.events import Predicted, Scored
from driftknn.core.learner import Learner
from driftknn.core.quality.drift import DriftMeter
from driftknn.core.quality.explanation import explain
from driftknn.core.quality.levels import LEVELS
from driftknn.core.types import NONE, Floats, Ints, Name


class Reporter:
    def __init__(self, learner: Learner, clock: Clock) -> None:
        self._learner, self._clock = learner, clock
        self.drift = DriftMeter()

    def predict(self, slots: Ints) -> Predicted:
        """Predict rows of one batch that came earlier."""
        table = self._learner.table
        batch_id = table.batch_id(table.records["batch"].item(slots.item(0)))
        return self.predict_new(slots, table.values[slots], batch_id, table.ids_at(slots))

    def predict_new(self, slots: Ints, values: Floats, batch_id: Name, ids: list[Name] | None) -> Predicted:
        learner = self._learner
        prediction, config, history = learner.predict(slots, values), learner.config, learner.history
        assert learner.schema is not None
        learner.scoreboard.leaks_future |= config.settings.leaks_future
        window, basis = history.window.summary(), config.predictor.drift_basis
        return Predicted(
            batch=batch_id,
            ids=ids,
            predictions=learner.classes.decode(prediction.classes),
            confidence=prediction.confidence,
            probability=learner.probability(slots),
            expected_accuracy=learner.forecast.expectation.accuracy(learner.table.records, slots),
            labelled_rows=history.labelled_rows,
            model=config.predictor.describe(),
            drift=self.drift.measure(values, window, prediction.drift_distances, learner.schema, basis),
            explanation=explain(prediction, history, learner.classes.names)
            if config.settings.explain
            else None,
        )

    def predict_with_copies(self, slots: Ints, originals: Ints) -> Predicted | None:
        """A copy gets the answer that its original got, since its label may have been learned since.

        A copy of a row that got no answer is left out.
        """
        records, forecast = self._learner.table.records, self._learner.forecast
        positive = forecast.positive
        answered = (originals == NONE) | (records["predicted"][originals] != NONE)
        if not answered.any():
            return None
        slots, originals = slots[answered], originals[answered]
        result, answers = self.predict(slots), np.where(originals == NONE, slots, originals)
        result.expected_accuracy = forecast.expectation.accuracy(records, answers)
        for place in np.flatnonzero(originals != NONE).tolist():
            record = records[originals[place]]
            label = result.predictions[place] = self._learner.classes.names[record["predicted"]]
            confidence = result.confidence[place] = record["confidence"].item() / 1000
            if result.probability is not None and positive and record["seq"] >= positive.since:
                result.probability[place] = LEVELS[record["probability_level"]]
            if result.explanation:
                result.explanation["probabilities"][place] = [{"label": label, "probability": confidence}]
                result.explanation["neighbours"][place] = []
        return result

    def score_and_learn(self, slots: Ints, codes: Ints, defaulted: int) -> Scored | None:
        """Compare labels with the published predictions. Rows that had none are only learned."""
        learner = self._learner
        predicted, scored, correct, unpredicted = learner.scoreboard.score(
            learner.table.records, slots, codes, learner.classes.count
        )
        learner.learn(slots, codes, self._clock.now)
        if not scored:
            return None
        if unpredicted:
            slots, codes, predicted = (each[predicted != NONE] for each in (slots, codes, predicted))
        return self._scored(slots, codes, predicted, scored, correct, defaulted=min(defaulted, scored))

    def correct(self, slots: Ints, codes: Ints) -> list[Scored]:
        """Give labelled rows other classes, and put the totals right."""
        learner = self._learner
        before = learner.table.records[slots]
        learner.scoreboard.correct_labels(before, codes, learner.classes.count)
        learner.forecast.correct(
            before, codes, learner.scoreboard, learner.classes.names, learner.table.next_seq
        )
        learner.history.relabel(slots, codes)
        if not (was_scored := before["predicted"] != NONE).any():
            return []
        before, slots, codes = before[was_scored], slots[was_scored], codes[was_scored]
        right = int(np.count_nonzero(before["predicted"] == codes))
        previous = learner.classes.decode(before["label"])
        return [self._scored(slots, codes, before["predicted"], len(slots), right, previous_labels=previous)]

    def _scored(
        self, slots: Ints, codes: Ints, predicted: Ints, rows: int, correct: int, **more: Any
    ) -> Scored:
        learner = self._learner
        table, board, classes = learner.table, learner.scoreboard, learner.classes
        records, (oldest, latest), ids = table.records, table.first_and_last(slots), table.ids_at(slots)
        number = records["batch"].item(oldest)
        is_part = ids is None and len(slots) < records["size"].item(oldest)
        return Scored(
            batch=table.batch_id(number) if number == records["batch"].item(latest) else None,
            ids=ids,
            row_numbers=records["row"][slots].tolist() if is_part else None,
            predictions=classes.decode(predicted),
            labels=classes.decode(codes),
            rows=rows,
            correct=correct,
            total_rows=board.rows,
            total_correct=board.correct,
            quality=learner.quality(),
            leaks_future=board.leaks_future,
            delay_batches=learner.history.batches_since(number),
            delay_seconds=max(self._clock.stamp - records["time"].item(oldest), 0.0),
            labelled_share=learner.coverage.share,
            labelled_classes=board.labelled_classes,
            **more,
        )
