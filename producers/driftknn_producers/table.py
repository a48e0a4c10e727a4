"""The table that every kind of source is loaded into, and the lookup of columns named in options."""

import shlex
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from driftknn.core.errors import InputError
from driftknn.core.types import Name

TARGET_NAMES = {"class", "label", "target"}
"""The usual names of a target column."""
_MAX_CLASSES = 8


@dataclass(frozen=True)
class Table:
    """Validated rows. Each call of `blocks` starts at the first row. The target is a block's last column."""

    columns: tuple[str, ...]
    """The features' names; the target is not among them."""
    target: str
    classes: tuple[Name, ...]
    """The commonest first."""
    rows: int
    notes: tuple[str, ...]
    """One line for each guess made in reading the file, to be shown to the user."""
    blocks: Callable[[], Iterator[pa.RecordBatch]]

    def describe_target(self) -> str:
        """The target and its classes, as in: 'plan', with 2 classes: 'basic', 'gold'."""
        count = len(self.classes)
        shown = [quoted(name) if isinstance(name, str) else str(name) for name in self.classes[:_MAX_CLASSES]]
        more = f" and {count - len(shown):,} more" * (count > len(shown))
        return f"{quoted(self.target)}, with {count:,} class{'es' * (count != 1)}: {', '.join(shown)}{more}"


def quoted(text: str) -> str:
    """Quote a user's text for a message: shortened, on one line, and with control characters escaped."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(names: Sequence[str]) -> str:
    """Quote names for a message. A long list is cut, but keeps its last name, which is usually the target."""
    if len(names) > 12:
        return f"{', '.join(map(quoted, names[:8]))}, ... {quoted(names[-1])} ({len(names):,} in all)"
    return ", ".join(map(quoted, names))


def flag(name: str, *values: str) -> str:
    """An option as it can be pasted into a shell. Several values make a comma list."""
    value = ",".join(values)
    text = shlex.quote(value) if value.isprintable() and max(map(len, values)) <= 60 else quoted(value)
    return f"--{name}{'=' if value.startswith('-') else ' '}{text}"


def normalized_name(name: str) -> str:
    """A name for comparison, with its case, spacing and Unicode form normalized."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _matching_columns(wanted: str, names: Sequence[str]) -> list[str]:
    """The columns that `wanted` can mean: by exact name, else in any case, else by number from 1."""
    if wanted in names:
        return [wanted]
    alike = [name for name in names if normalized_name(name) == normalized_name(wanted)]
    if not alike and wanted.isdecimal() and len(wanted) < 9 and 1 <= int(wanted) <= len(names):
        return [names[int(wanted) - 1]]
    return alike


def named_columns(wanted: Sequence[str], names: Sequence[str]) -> set[str]:
    return {name for value in wanted for name in _matching_columns(value, names)}


def find_column(option: str, wanted: str, names: Sequence[str]) -> str:
    """The column that `wanted`, the value of `option`, names. There must be exactly one."""
    found = _matching_columns(wanted, names)
    if not found:
        raise InputError(f"{option} {quoted(wanted)} is not a column. The columns are {listed(names)}.")
    if len(found) > 1:
        raise InputError(f"{option} {quoted(wanted)} could be any of {listed(found)}. Match its case.")
    return found[0]
