"""Files that a long run writes, and the bar that shows how far it is."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import click
from rich.console import Console
from rich.progress import Progress

from driftknn.core.errors import InputError


@contextmanager
def written(flag: str, path: Path) -> Iterator[TextIO]:
    """Open `path` before the work starts. An older file gives way only once the new one is whole."""
    path = path.expanduser()
    if path.is_dir():
        raise InputError(f"{flag}: {path} is a folder. Give a file's name.")
    # A pipe or a device has nothing to lose, and must not be replaced.
    direct = path.exists() and not path.is_file()
    target = path.resolve()
    draft = path if direct else target.with_name(f".driftknn-{os.getpid()}-{target.name[-100:]}")
    try:
        if not direct and target.exists():
            target.open("a").close()
        file = draft.open("w", encoding="utf-8", errors="backslashreplace", newline="")
    except OSError as error:
        raise InputError(f"{flag}: cannot write {path}: {error.strerror}") from None
    try:
        with file:
            yield file
        if not direct:
            draft.replace(target)
    finally:
        if not direct:
            draft.unlink(missing_ok=True)


def tidy_on_sigterm() -> None:
    """Until the command ends, SIGTERM is taken as Ctrl-C, which removes drafts and temporary files."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    click.get_current_context().call_on_close(lambda: signal.signal(signal.SIGTERM, before))


def progress_bar(hidden: bool = False) -> Progress:
    """On standard error, if that is a terminal."""
    console = Console(stderr=True)
    return Progress(
        console=console, transient=True, redirect_stdout=False, disable=hidden or not console.is_terminal
    )
