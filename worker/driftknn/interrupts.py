"""Keeps Ctrl-C from leaving a classifier half changed."""

# `signal` wraps these functions in conversions to enums, which would make a one-row call a third slower.
import _signal  # type: ignore[import-not-found]
import threading
from collections.abc import Callable
from signal import SIGINT
from types import FrameType
from typing import Any, TypeVar

T = TypeVar("T")


class InterruptGuard:
    """Within `with`, Ctrl-C waits for the end of the block or for its next `interruptible` step.

    A second Ctrl-C does not wait. If that or any other exception cuts a change short, every later use raises.
    """

    def __init__(self) -> None:
        self._is_half_changed = self._is_interruptible = self._is_held = False
        self._handler: Callable[[int, FrameType | None], Any] | None = None
        """The program's own handler, while ours stands in for it."""

    def check(self) -> None:
        if self._is_half_changed:
            raise RuntimeError(
                "this classifier was interrupted in the middle of a change, and cannot be used any more. "
                "Make another, or load one that you saved"
            )

    def __enter__(self) -> None:
        self.check()
        self._is_held = False
        # Only the main thread gets signals, and only a handler in Python can raise an exception.
        is_main = threading.get_ident() == threading.main_thread().ident
        if is_main and callable(handler := _signal.getsignal(SIGINT)):
            self._handler = handler
            _signal.signal(SIGINT, self._on_signal)
        self._is_half_changed = True

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self._is_half_changed = False
        self._is_interruptible = False
        if handler := self._handler:
            _signal.signal(SIGINT, handler)
            self._handler = None
            if self._is_held and error is None:
                handler(SIGINT, None)

    def interruptible(self, step: Callable[[], T]) -> T:
        """Run a step that may be long, and changes nothing. The caller's state must be whole before it."""
        self._is_half_changed = False
        self._is_interruptible = True
        if self._is_held:
            self._is_held = False
            self._on_signal(SIGINT, None)
        result = step()
        self._is_interruptible = False
        self._is_half_changed = True
        return result

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self._handler and (self._is_interruptible or self._is_held) and not _is_boxing(frame):
            self._handler(number, frame)
        else:
            self._is_held = True


def _is_boxing(frame: FrameType | None) -> bool:
    """Whether numba is turning a kernel's result into an object. An exception there crashes the process."""
    while frame and not (module := frame.f_globals.get("__name__", "")).startswith("driftknn"):
        if module == "numba.core.serialize" or module.startswith("namedtuple_"):
            return True
        frame = frame.f_back
    return False
