"""numba's compiler, without the work that it repeats or that our kernels do not need."""

import gc
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from numba.core import typed_passes, types, untyped_passes
from numba.core.compiler import Compiler, Flags
from numba.core.targetconfig import ConfigStack

from driftknn.core.jit.library import LazyLibrary
from driftknn.core.jit.lowering import Lowering

_Function: Any = types.Function
_resolve_call = _Function.get_call_type
_resolved_calls: dict[object, tuple[Any, Any]] = {}


class Pipeline(Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> Any:
        (manager,) = super().define_pipelines()
        needless = {untyped_passes.WithLifting, untyped_passes.InlineInlinables, untyped_passes.LiteralUnroll}
        if not self.state.flags.nrt:  # without allocation there is no array expression to fuse
            needless.add(typed_passes.NopythonRewrites)
        if not any(map(inspect.iscode, self.state.func_id.code.co_consts)):
            needless |= {untyped_passes.InlineClosureLikes, untyped_passes.MakeFunctionToJitFunction}
        manager.passes = [
            (Lowering if step is typed_passes.NativeLowering else step, description)
            for step, description in manager.passes
            if step not in needless
        ]
        manager.run = _shortcuts(self.state)(manager.run)
        return [manager]


@contextmanager
def _shortcuts(state: Any) -> Iterator[None]:
    """Change numba while it compiles one function. It holds its global lock, so no other code is affected."""
    codegen = state.targetctx.codegen()
    library, resolve, collects = codegen._library_class, _Function.get_call_type, gc.isenabled()
    try:
        codegen._library_class, _Function.get_call_type = LazyLibrary, _resolve_call_once
        gc.disable()
        with ConfigStack().enter(_shared_flags(state.flags.nrt)):
            yield
    finally:
        codegen._library_class, _Function.get_call_type = library, resolve
        if collects:
            gc.enable()


class _SharedFlags(Flags):  # type: ignore[misc]
    """Compared by identity, since comparing every option for every call is slow."""

    __hash__, __eq__ = object.__hash__, object.__eq__


@cache
def _shared_flags(allocates: bool) -> Any:
    """numba compiles its own functions, such as `max`, again for each set of flags of their callers."""
    flags = _SharedFlags()
    flags.nrt, flags.error_model = allocates, "numpy"
    return flags


def _resolve_call_once(function: Any, context: Any, kinds: Any, named: Any) -> Any:
    """numba tries every overload of a function or an operator, each time that it passes over a call."""
    flags = ConfigStack.top_or_none()
    if named or not isinstance(flags, _SharedFlags):
        return _resolve_call(function, context, kinds, named)
    key = function, tuple(kinds), flags
    if key not in _resolved_calls:
        signature = _resolve_call(function, context, kinds, named)
        _resolved_calls[key] = signature, function.get_impl_key(signature)
    signature, implementation = _resolved_calls[key]
    function._impl_keys[signature.args] = implementation  # a call with other flags may have replaced it
    return signature
