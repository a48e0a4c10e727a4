"""The predictions of a run under auto, which learns from each label before it predicts the next row.

Its parts learn at different paces. Trees and column weights stay as they are for a *stage* of up to 100
labels. The candidates' weights move with a trial row's label, and the mixture's with every label.
"""

from itertools import repeat

import numpy as np

from driftknn.core.learner import Learner
from driftknn.core.memory.pages import KINDS_OF_TRIALS, MEMBER_VOTES, TRIALS
from driftknn.core.model.auto import trials
from driftknn.core.model.auto.mixture import Members
from driftknn.core.model.auto.predictor import AutoKnn, Leaders
from driftknn.core.model.auto.rules import Neighbours
from driftknn.core.model.auto.trees.forests import familiarity
from driftknn.core.model.auto.view_blend import ViewBlend, drift_distances, search_all
from driftknn.core.model.vote import Votes
from driftknn.core.quality.drift import DriftMeter
from driftknn.core.runs import batch_scalings
from driftknn.core.runs.auto_views import RunViews
from driftknn.core.runs.search import Answers
from driftknn.core.types import NONE, Floats, Ints


def is_steady(learner: Learner, auto: AutoKnn) -> bool:
    """Whether every part of auto votes already, and every row of the window has its statistics."""
    table = learner.table
    if not (auto.forests.can_vote and table.attachments.keys() >= {*KINDS_OF_TRIALS, *auto.batch_scalers}):
        return False
    positions = table.records["position"][batch_scalings.unfitted(table, auto.batch_scalers)]
    return not (positions >= learner.history.window.start).any()


class AutoRun:
    """Predicts the rows of the steps whose code is NONE, and learns those of the others."""

    def __init__(self, learner: Learner, auto: AutoKnn, slots: Ints, codes: Ints) -> None:
        assert learner.schema is not None
        assert learner.history.long_term is not None
        self._learner, self._auto, self._slots, self._codes = learner, auto, slots, codes
        self._schema, self._memory = learner.schema, learner.history.long_term
        self._classes = learner.classes.count
        self._is_label = is_label = codes != NONE
        self._rows_before = np.append(0, (~is_label).cumsum()).tolist()
        """By step, and for the end."""
        row_slots, learned, window = slots[~is_label], slots[is_label], learner.history.window
        if learner.config.settings.training == "frozen":
            learned = learned[: learner.window_room]
        added = np.minimum(is_label.cumsum(), len(learned))
        self._window_ends = window.end + added
        """By step, after it."""
        self._is_trial = trials.choose(learner.table.records["batch"][row_slots], 0)
        """By row."""
        self._attach(row_slots)
        ends, self._held = len(window) + added[~is_label], self._memory.count + added[~is_label]
        self._views = RunViews(learner, auto.views, row_slots, learned, codes[is_label][: len(learned)], ends)
        self._blend = ViewBlend(auto.views, auto.weights, self._views.records, ends, self._classes)
        self._familiarity = self._familiarity_of(learner.table.values[learned], added[~is_label])

    def _attach(self, row_slots: Ints) -> None:
        """Give the new rows their statistics, and blank lines for their trials and their members' votes."""
        table = self._learner.table
        if len(row_slots):
            batch_scalings.fit(self._learner.history, row_slots, self._auto.batch_scalers)
        for name, slots in ((TRIALS, row_slots[self._is_trial]), (MEMBER_VOTES, row_slots)):
            if len(slots):
                line_bytes = table.attachments[name].pool.shape[1]
                table.attach(name, slots, np.zeros((len(slots), line_bytes), np.uint8))

    def _familiarity_of(self, learned: Floats, added: Ints) -> Floats:
        """Each row is set against the memory's ranges once so many of the `learned` rows were added."""
        (lows, highs), queries = self._memory.extremes, self._views.queries
        extremes = np.empty((len(queries), 2, len(lows)))
        extremes[:, 0] = np.fmin.accumulate(np.vstack([lows, learned]))[added]
        extremes[:, 1] = np.fmax.accumulate(np.vstack([highs, learned]))[added]
        return familiarity(queries, extremes, self._schema.categorical, True)

    def predict_and_learn(self, meter: DriftMeter) -> Answers:
        auto, views, rows, start = self._auto, self._views, self._rows_before[-1], 0
        answers = Answers(np.empty(rows, np.int64), np.empty(rows), [], self._held.tolist(), [])
        while start < len(self._slots):
            is_due = self._is_label & (self._window_ends >= auto.next_adaptation)
            due = start + is_due[start:].nonzero()[0]
            stop = due.item(0) + 1 if len(due) else len(self._slots)
            views.use_weights(auto.columns_for(self._schema.categorical))
            leaders = self._ask_views(start, stop)
            if len(labels := start + self._is_label[start:stop].nonzero()[0]):
                self._learner.add_to_window(self._slots[labels], self._codes[labels])
                views.pass_on_scaled_rows()
            self._mix(start, stop, leaders, answers)
            if len(due):
                auto.adapt(self._learner.latest_context())
            start = stop
        distances = drift_distances(views.search, auto.views, rows)
        answers.drifts.extend(
            meter.measure_each(views.queries, views.summaries, distances, self._schema, auto.drift_basis)
        )
        return answers

    def _ask_views(self, start: int, stop: int) -> list[Leaders]:
        """The views vote on a stage's rows, up to each trial's label in turn. Returns each row's leaders."""
        auto, blend, search = self._auto, self._blend, self._views.search
        kept = self._learner.table.attachments[TRIALS]
        places, codes = kept.handles[self._slots[start:stop]] - 1, self._codes[start:stop]
        first, is_label = self._rows_before[start], self._is_label[start:stop]
        is_trial = self._is_trial[first : self._rows_before[stop]]
        trial_rows, other_rows = first + is_trial.nonzero()[0], first + (~is_trial).nonzero()[0]
        trial_places, trials_before = places[~is_label][is_trial], [0, *is_trial.cumsum().tolist()]
        ages, distances = search_all(search, auto.views, trial_rows)
        leaders, done = list[Leaders](), 0
        for step in [*np.flatnonzero(is_label & (places != NONE)).tolist(), len(codes)]:
            if (until := self._rows_before[start + step] - first) > done:
                tried = slice(trials_before[done], trials_before[until])
                if len(rows := trial_rows[tried]):
                    found = Neighbours(ages[tried], distances[tried])
                    kept.pool[trial_places[tried]] = blend.add_trials(rows, found)[0]
                if len(rows := other_rows[done - tried.start : until - tried.stop]):
                    blend.add_active(rows, search, blend.view_weights())
                leaders += repeat(auto.leaders(), until - done)
                done = until
            if step < len(codes):
                place = places.item(step)
                auto.score_trials(TRIALS, kept.pool[place : place + 1], codes[step : step + 1])
        return leaders

    def _mix(self, start: int, stop: int, leaders: list[Leaders], answers: Answers) -> None:
        """The forests vote on a stage's rows, once its labels are learned, and the votes are mixed."""
        auto, kept = self._auto, self._learner.table.attachments[MEMBER_VOTES]
        rows, categorical = slice(self._rows_before[start], self._rows_before[stop]), self._schema.categorical
        trees = auto.forests.vote(
            self._views.queries[rows], self._held[rows], self._memory, categorical, self._classes
        )
        views = Votes._make(each[rows] for each in self._blend.votes)
        members = Members((views, *trees), self._blend.contrast[rows], self._familiarity[rows])
        places = kept.handles[self._slots[start:stop]].astype(np.int64) - 1
        has_line = places != NONE  # a row may have been predicted before there were trees
        votes, weights = auto.mixture.follow(
            members, self._classes, kept.pool, places[has_line], self._codes[start:stop][has_line]
        )
        answers.classes[rows] = votes.codes[:, 0]
        answers.confidence[rows] = votes.weights[:, 0] / votes.totals
        answers.models.extend(map(auto.describe_with, leaders, weights.tolist()))
