"""The output files and the progress bar of a long run."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import click
from rich.console import Console
from rich.progress import Progress, ProgressColumn

from driftknn.core.errors import InputError


@contextmanager
def atomic_write(flag: str, path: Path) -> Iterator[TextIO]:
    """Write to a temporary file that replaces `path` on success. An unwritable path fails at once."""
    path = path.expanduser()
    if path.is_dir():
        raise InputError(f"{flag}: {path} is a folder. Give a file's name.")
    # A pipe or a device is written directly: it has no old content to protect, and must not be replaced.
    direct = path.exists() and not path.is_file()
    target = path.resolve()
    temporary = path if direct else target.with_name(f".driftknn-{os.getpid()}-{target.name[-100:]}")
    try:
        if not direct and target.exists():
            target.open("a").close()
        file = temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="")
    except OSError as error:
        raise InputError(f"{flag}: cannot write {path}: {error.strerror}") from None
    try:
        with file:
            yield file
        if not direct:
            temporary.replace(target)
    finally:
        if not direct:
            temporary.unlink(missing_ok=True)


def interrupt_on_sigterm() -> None:
    """Treat SIGTERM as Ctrl-C until the command ends, so that temporary files are still removed."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    click.get_current_context().call_on_close(lambda: signal.signal(signal.SIGTERM, before))


def progress_bar(*extra_columns: ProgressColumn, hidden: bool = False) -> Progress:
    """A progress bar on standard error, shown only if that is a terminal."""
    console = Console(stderr=True)
    columns, disable = (*Progress.get_default_columns(), *extra_columns), hidden or not console.is_terminal
    return Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=disable)
