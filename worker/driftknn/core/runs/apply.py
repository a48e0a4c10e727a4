"""Takes a run's rows through the steps that `Learner` has, each step for all the rows at once."""

from collections.abc import Iterator

import numpy as np

from driftknn.core.clock import Clock
from driftknn.core.events import Predicted, Result, Scored
from driftknn.core.learner import Learner
from driftknn.core.model.auto.predictor import AutoKnn
from driftknn.core.quality.drift import DriftMeter
from driftknn.core.retention import Retention
from driftknn.core.runs.auto import AutoRun
from driftknn.core.runs.plan import Run
from driftknn.core.runs.search import Answers, predict_and_learn
from driftknn.core.types import NONE, Floats


def apply_run(
    run: Run, learner: Learner, clock: Clock, meter: DriftMeter, retention: Retention
) -> list[list[Result]]:
    """Returns the results of each message."""
    table, is_row = learner.table, run.codes == NONE
    rows_so_far = np.bincount(run.messages[is_row], minlength=len(run.nows)).cumsum()
    count_before, now_before = table.count, clock.now
    clock.become(run.clock)
    _receive(run, learner, run.stamps[run.messages[is_row]])
    if isinstance(predictor := learner.config.predictor, AutoKnn):
        answers = AutoRun(learner, predictor, run.slots, run.codes).predict_and_learn(meter)
    else:
        answers = predict_and_learn(learner, meter, run.slots, run.codes)
    if run.batches:  # `Scoreboard.follow` fills in what the baselines said
        table.answer(run.slots[is_row], answers.classes, answers.confidence, NONE, NONE)
    predictions, scores = _predictions(run, learner, answers), _scores(run, learner)
    results: list[list[Result]] = [[] for _ in range(len(run.nows))]
    for message, predicts in zip(run.messages.tolist(), is_row.tolist(), strict=True):
        results[message].append(next(predictions) if predicts else next(scores))
    retention.forget_after_run(np.append(0, rows_so_far) + count_before, np.append(now_before, run.nows))
    return results


def _receive(run: Run, learner: Learner, stamps: Floats) -> None:
    if run.batches:
        times = np.maximum.accumulate(np.maximum(stamps, learner.table.latest_time))
        names = [batch.batch for batch in run.batches]
        ids = [batch.ids[0] if batch.ids else None for batch in run.batches]
        learner.history.add_each(run.values, names, ids, times, any(batch.rows.gaps for batch in run.batches))


def _predictions(run: Run, learner: Learner, answers: Answers) -> Iterator[Predicted]:
    forecast = learner.forecast
    forecast.predicted.count_each(answers.classes, learner.classes.count)
    expected = forecast.expectation.follow(learner.table.records, run.slots, run.codes)
    labels, confidence = learner.classes.decode(answers.classes), answers.confidence[:, None]
    return iter(
        [
            Predicted(
                batch.batch, batch.ids, [label], share, None, accuracy, labelled_rows, model, drift, None
            )
            for batch, label, share, accuracy, labelled_rows, model, drift in zip(
                run.batches,
                labels,
                confidence,
                expected.tolist(),
                answers.labelled_rows,
                answers.models,
                answers.drifts,
                strict=True,
            )
        ]
    )


def _scores(run: Run, learner: Learner) -> Iterator[Scored]:
    table, board, coverage, classes = learner.table, learner.scoreboard, learner.coverage, learner.classes
    is_label, rows, correct = run.codes != NONE, board.rows, board.correct
    qualities = board.follow(table.records, run.slots, run.codes, classes.names)
    records = table.records[slots := run.slots[is_label]]
    learner.counts["labels_used"] += len(slots)
    later_batches = len(run.batches) - (~is_label).cumsum()[is_label]
    batches_since = np.fromiter(map(learner.history.batches_since, records["batch"].tolist()), np.int64)
    columns = (
        table.batch_ids.at(slots),
        table.ids.at(slots),
        classes.decode(records["predicted"]),
        classes.decode(records["label"]),
        qualities,
        records["seq"].tolist(),
        (batches_since - later_batches).tolist(),
        np.maximum(run.stamps[run.messages[is_label]] - records["time"], 0.0).tolist(),
    )
    scores, labelled_classes = [], board.labelled_classes
    for batch, row_id, predicted, label, quality, seq, delay, seconds in zip(*columns, strict=True):
        coverage.add(1, seq, delay)
        right = int(predicted == label)
        rows, correct, ids = rows + 1, correct + right, None if row_id is None else [row_id]
        scores.append(
            Scored(
                *(batch, ids, None, [predicted], [label], 1, right, rows, correct, quality),
                *(board.leaks_future, delay, seconds, coverage.share, labelled_classes),
            )
        )
    return iter(scores)
