"""How the search's loops are compiled, and the formulas that they know."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

F = TypeVar("F", bound=Callable[..., object])
Singles: TypeAlias = NDArray[np.float32]
Rows: TypeAlias = NDArray[np.int32]
# Unsigned, which spares numba the check for a negative index.
Members: TypeAlias = NDArray[np.uint32]

# A formula is a run-time argument, so that one compilation serves every distance.
CANBERRA, EUCLIDEAN, SQEUCLIDEAN, MANHATTAN, CHEBYSHEV, MINKOWSKI, COSINE, THREE_HALVES = range(8)
POW_TERMS = 30
"""A term of MINKOWSKI, which calls pow, costs about as much as so many others."""

_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
# Strict IEEE arithmetic, and no reference counts, which cost more than a short loop does. So nothing
# compiled here can allocate: its caller in Python hands it the memory.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: F) -> F:
    """An entry point from Python, cached on disk until any file of this package changes."""
    # numba watches only the function's own file, but it names the cache after the function.
    function.__qualname__ += f"_{_SOURCES:08x}"
    return cast(F, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))


def _general(kind: object) -> object:
    return numba.int64 if isinstance(kind, numba.types.Integer) else numba.types.unliteral(kind)


def inner(function: F, *, inline: bool = False) -> F:
    """A part of a kernel, which Python cannot call."""
    dispatcher = numba.njit(no_cpython_wrapper=True, forceinline=inline, **_OPTIONS)(function)
    # Left alone, numba compiles a function anew for every constant and kind of integer that it is given.
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda kinds, named: resolve(tuple(map(_general, kinds)), named)
    return cast(F, dispatcher)


def inlined(function: F) -> F:
    """An `inner` function that is copied into its callers, so that vectors stay in registers."""
    return inner(function, inline=True)
