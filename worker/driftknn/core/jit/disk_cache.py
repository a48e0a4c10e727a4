"""The disk cache of machine code, and the checksum that tells when an entry is out of date."""

import re
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, NullCache

_SOURCE_ROOT = Path(__file__).parents[3]
# Finds `import module` and `from module import names`. Parsing the files instead would slow every start.
_IMPORT = re.compile(rb"\n *(?:import|from) (driftknn[\w.]*)(?: import (\([^)]*|.*))?")


class _Cache(FunctionCache):  # type: ignore[misc]
    def load_overload(self, kinds: Any, context: Any) -> Any:
        if not Path(self._cache_file._index_path).exists():
            return None  # numba would first set itself up, which would delay the second process
        # Two processes that save a function at once, for different types, can give both entries one file.
        found = super().load_overload(kinds, context)
        return found if found is not None and found.signature.args == tuple(kinds) else None

    def save_overload(self, kinds: Any, result: Any) -> None:
        with suppress(OSError):  # such as a full disk, which only makes the next start slower
            super().save_overload(kinds, result)


def cache_of(function: Any) -> Any:
    """The function's cache, which keeps nothing if there is no folder that it can write to."""
    # Machine code includes callees and constants from other files, but numba watches only the function's
    # own file. It names cache files after the function, so a checksum in that name makes it notice the rest.
    function.__qualname__ += f"_{_checksum(Path(function.__code__.co_filename)):08x}"
    try:
        return _Cache(function)
    except RuntimeError:
        return NullCache()


@cache
def _checksum(path: Path) -> int:
    """The checksum of a source file and of every driftknn module that it imports, directly or not."""
    files = [path]
    for file in files:  # the list grows as the loop finds imports
        files += [imported for imported in _imports(file) if imported not in files]
    return zlib.crc32(b"".join(file.read_bytes() for file in files))


@cache
def _imports(path: Path) -> list[Path]:
    """The files of the driftknn modules that a file imports. Relative imports are not followed."""
    files = []
    for module, names in _IMPORT.findall(b"\n" + path.read_bytes()):
        base = _SOURCE_ROOT.joinpath(*module.decode().split("."))
        files += [base.with_suffix(".py"), base / "__init__.py"]
        for name in re.findall(r"\w+", names.decode()) if base.is_dir() else ():
            files += [base / f"{name}.py", base / name / "__init__.py"]
    return [file for file in dict.fromkeys(files) if file.is_file()]
