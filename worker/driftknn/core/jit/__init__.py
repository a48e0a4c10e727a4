"""The decorators that compile functions with numba.

All of them use strict IEEE arithmetic, so every CPU gives the same bits. `compiled` is for ordinary use. The
other three serve inner loops. They turn off numba's reference counts, which cost more than a short loop does,
so their functions cannot allocate and must be given their memory.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from numba import types
from numba.core.event import TimingListener, install_listener
from numba.core.registry import CPUDispatcher

from driftknn.core.jit.disk_cache import cache_of
from driftknn.core.jit.lowering import never_inlined
from driftknn.core.jit.pipeline import Pipeline
from driftknn.core.jit.tuples import Fields

F = TypeVar("F", bound=Callable[..., object])

_OPTIONS = {"nopython": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def compiled(function: F) -> F:
    """Compile on first use and cache on disk. Python and other compiled functions can both call it."""
    return cast(F, _Entry(function, allocates=True))


def kernel(function: F) -> F:
    """As `compiled`, for a function that does not allocate."""
    return cast(F, _Entry(function, allocates=False))


def subroutine(function: F) -> F:
    """A part of a kernel. It is cached within the kernels that call it, and Python cannot call it.

    LLVM unrolls and vectorizes no loop in a kernel that has subroutines. They are written with SIMD vectors,
    and that would only make them slower to compile.
    """
    never_inlined.add(function)
    return cast(F, _Callee(function, _type_for_call, _nrt=False, forceinline=False))


def inlined(function: F) -> F:
    """A `subroutine` that is copied into its callers, so that SIMD vectors stay in registers."""
    return cast(F, _Callee(function, _general_type, _nrt=False, forceinline=True))


def _type_for_call(kind: Any) -> Any:
    kind = _general_type(kind)
    return Fields(kind) if isinstance(kind, types.containers.NamedTuple) else kind


def _general_type(kind: Any) -> Any:
    if isinstance(kind, Fields):
        return kind.whole
    return types.int64 if isinstance(kind, types.Integer) else types.unliteral(kind)


@contextmanager
def compile_timer() -> Iterator[Callable[[], float]]:
    """Gives a function for the seconds that the block has spent so far on compiling and loading kernels."""
    with install_listener("numba:compiler_lock", TimingListener()) as timer:
        yield lambda: timer.duration if timer.done else 0.0


class _Callee(CPUDispatcher):  # type: ignore[misc]
    """A function as compiled code calls it. It becomes machine code only as a part of its callers."""

    def __init__(self, function: Any, generalize: Callable[[Any], Any], **options: bool) -> None:
        options |= {"no_cpython_wrapper": True}
        super().__init__(function, targetoptions=_OPTIONS | options, pipeline_class=Pipeline)
        self._generalize = generalize

    def get_call_template(self, kinds: Any, named: Any) -> Any:
        # By default, numba compiles a function again for every constant that it is given.
        return super().get_call_template(tuple(map(self._generalize, kinds)), named)


class _Entry(CPUDispatcher):  # type: ignore[misc]
    """A function as Python calls it."""

    def __init__(self, function: Any, allocates: bool) -> None:
        self._callee = _Callee(function, types.unliteral, _nrt=allocates, forceinline=False)
        options = _OPTIONS | {"nogil": True, "_nrt": allocates}
        super().__init__(function, targetoptions=options, pipeline_class=Pipeline)
        self._cache = cache_of(function)

    @property
    def _numba_type_(self) -> Any:
        """Compiled code calls the `_Callee` instead, which needs no Python wrapper and no cache entry."""
        return self._callee._numba_type_
