"""A classifier that is interrupted either still works, or says that it does not."""

import copy
import itertools
import pickle
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from driftknn import StreamClassifier
from tests.core.driving import drifting

BATCHES, LABELS = drifting([110] * 4)
CALLS = {
    "learn": lambda model: model.learn(BATCHES[2], LABELS[2]),
    "predict": lambda model: model.predict_proba(BATCHES[2]),
}


def trained(**options):
    model = StreamClassifier(**options)
    for rows, labels in zip(BATCHES[:2], LABELS[:2], strict=True):
        model.predict(rows)
        model.learn(rows, labels)
    return model


def press_ctrl_c(frame=None):
    """Python calls the handler with the frame that is running."""
    signal.getsignal(signal.SIGINT)(signal.SIGINT, frame)


def fail():
    raise MemoryError


def interrupt(call, model, moment):
    """Press Ctrl-C at this function call or return. Gives whether `call` got that far."""
    events = itertools.count()

    def watch(frame, event, _):
        if event in ("call", "return") and next(events) == moment:
            press_ctrl_c(frame)

    try:
        sys.setprofile(watch)
        call(model)
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    assert next(events) <= moment, "the interrupt was lost"
    return False


@pytest.fixture(autouse=True)
def python_handles_ctrl_c():
    """A process that was started in the background ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(
    ("options", "step"), [({"normalization": "previous", "window": 250}, 1), ({"auto": True}, 13)], ids=str
)
def test_one_ctrl_c_at_any_moment_leaves_it_as_before_or_after_the_call(name, options, step):
    start = trained(**options)
    expected = copy.deepcopy(start)
    CALLS["learn"](expected)
    expected = expected.predict_proba(BATCHES[3])
    for moment in itertools.count(0, step):
        model = copy.deepcopy(start)
        if not interrupt(CALLS[name], model, moment):
            break
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if model._learner.history.window.end == 220:
            CALLS["learn"](model)
        assert np.array_equal(model.predict_proba(BATCHES[3]), expected)
    assert moment > 50


@pytest.mark.parametrize(
    ("action", "presses"), [(fail, 1), (press_ctrl_c, 2)], ids=["an exception", "Ctrl-C twice"]
)
def test_a_change_that_is_cut_short_is_refused_from_then_on(action, presses):
    model = trained()
    model._learner.history.learn = lambda *_: [action() for _ in range(presses)]
    with pytest.raises((MemoryError, KeyboardInterrupt)):
        CALLS["learn"](model)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    for call in (*CALLS.values(), pickle.dumps):
        with pytest.raises(RuntimeError, match="interrupted in the middle of a change"):
            call(model)


def test_the_programs_own_handler_gets_the_signal_once():
    model, presses = trained(), []
    learn = model._learner.history.learn
    model._learner.history.learn = lambda *arguments: (signal.raise_signal(signal.SIGINT), learn(*arguments))
    signal.signal(signal.SIGINT, lambda *_: presses.append(model._learner.history.window.end))
    CALLS["learn"](model)
    assert presses == [330]


def test_another_thread_leaves_signals_alone():
    with ThreadPoolExecutor(1) as pool:
        assert np.array_equal(pool.submit(CALLS["predict"], trained()).result(), CALLS["predict"](trained()))
