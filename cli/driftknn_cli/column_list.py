"""The list that `configure --columns` takes. A column that it leaves out loses its values for good."""

import csv
import difflib
import re
from collections import Counter
from collections.abc import Sequence

from driftknn.core.errors import InputError

_LEAST_SIMILARITY = 0.75
"""That of a name of four letters to the same name with two of them swapped."""


def parse_columns(text: str) -> tuple[str, ...]:
    """The list is one line of CSV. Spaces around a name count only within quotes."""
    try:
        cells = next(csv.reader([text], skipinitialspace=True)) or [""]
    except csv.Error:
        raise InputError("--columns: give the names on one line, with commas between them") from None
    names = tuple(cell if f'"{cell}"' in text else cell.strip() for cell in cells)
    if "" in names:
        raise InputError("--columns: a name is empty")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"--columns: {repeated[0]!r} is listed twice")
    return names


def refuse_slips(old: Sequence[str], new: Sequence[str]) -> None:
    """Refuse a list that seems to drop one of the `old` columns only because it is misspelt or unquoted."""
    kept = set(old) & set(new)
    added = {name.casefold(): name for name in new if name not in kept}
    for name in old:
        if name in kept:
            continue
        if all(part.strip() in added.values() for part in name.split(",")):
            quoted = '"' + name.replace('"', '""') + '"'
            raise InputError(f"--columns: to keep the column {name!r}, write it in double quotes: {quoted}")
        for close in difflib.get_close_matches(name.casefold(), added, 1, _LEAST_SIMILARITY):
            if re.sub(r"\d", "", added[close]) != re.sub(r"\d", "", name):  # such as lag1 and lag2
                raise InputError(
                    f"--columns: that would drop {name!r}, whose values are then gone for good, and add an "
                    f"empty {added[close]!r}. If you mean that, add the one, and then drop the other with a "
                    "second command"
                )
