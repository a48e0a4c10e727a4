"""The decorators that compile functions with numba.

All of them use strict IEEE arithmetic, so every CPU gives the same bits. `compiled` is for ordinary use. The
other three serve inner loops. They turn off numba's reference counts, which cost more than a short loop does,
so their functions cannot allocate and must be given their memory.
"""

import re
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., object])

_SOURCE_ROOT = Path(__file__).parents[2]
# Finds `import module` and `from module import names`. Parsing the files instead would slow every start.
_IMPORT = re.compile(rb"\n *(?:import|from) (driftknn[\w.]*)(?: import (\([^)]*|.*))?")
_NO_ALLOCATION = {"_nrt": False, "no_cfunc_wrapper": True}


def compiled(function: F) -> F:
    """Compile on first use and cache on disk. Python and other compiled functions can both call it."""
    return _cached(function)


def kernel(function: F) -> F:
    """As `compiled`, for a function that does not allocate."""
    return _cached(function, **_NO_ALLOCATION)


def subroutine(function: F, *, inline: bool = False) -> F:
    """A part of a kernel. It is cached within the kernels that call it, and Python cannot call it."""
    options = {"no_cpython_wrapper": True, "forceinline": inline, **_NO_ALLOCATION}
    dispatcher = numba.njit(error_model="numpy", **options)(function)
    # By default, numba compiles a function again for every constant and integer type that it is given.
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda kinds, named: resolve(tuple(map(_general_type, kinds)), named)
    return cast(F, dispatcher)


def inlined(function: F) -> F:
    """A `subroutine` that is copied into its callers, so that SIMD vectors stay in registers."""
    return subroutine(function, inline=True)


def _general_type(kind: object) -> object:
    return numba.int64 if isinstance(kind, numba.types.Integer) else numba.types.unliteral(kind)


def _cached(function: F, **options: bool) -> F:
    # Machine code includes callees and constants from other files, but numba watches only the function's
    # own file. It names cache files after the function, so a checksum in that name makes it notice the rest.
    function.__qualname__ += f"_{_checksum(Path(function.__code__.co_filename)):08x}"
    return cast(F, numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function))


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
