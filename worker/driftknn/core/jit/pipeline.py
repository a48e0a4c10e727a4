"""numba's compiler, without the work that it repeats or that our kernels do not need."""

import gc
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any

from numba.core import base, postproc, transforms, typed_passes, types, untyped_passes
from numba.core.compiler import Compiler, Flags
from numba.core.targetconfig import ConfigStack
from numba.core.typing.context import BaseContext

from driftknn.core.jit.library import LazyLibrary
from driftknn.core.jit.lowering import Lowering

_Function: Any = types.Function
_resolve_call = _Function.get_call_type
_resolved_calls: dict[object, tuple[Any, Any]] = {}
_post_process: Any = postproc.PostProcessor.run
_resolve_attribute: Any = BaseContext.resolve_getattr
_resolved_attributes: dict[object, Any] = {}
_takes_location = lru_cache(maxsize=1024)(base._has_loc)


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
    changes = [
        (state.targetctx.codegen(), "_library_class", LazyLibrary),
        (_Function, "get_call_type", _resolve_call_once),
        (BaseContext, "resolve_getattr", _resolve_attribute_once),
        (postproc.PostProcessor, "run", _post_process_lazily),
        (base, "_has_loc", _takes_location),
    ]
    originals, collects = [(owner, name, getattr(owner, name)) for owner, name, _ in changes], gc.isenabled()
    try:
        for change in changes:
            setattr(*change)
        gc.disable()
        with ConfigStack().enter(_shared_flags(state.flags.nrt)):
            yield
    finally:
        for original in originals:
            setattr(*original)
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


def _resolve_attribute_once(context: Any, kind: Any, name: str) -> Any:
    """numba likewise searches its templates for each `module.name`, `array.shape` and field of a tuple."""
    if not isinstance(kind, types.misc.Module | types.Array | types.containers.BaseNamedTuple):
        return _resolve_attribute(context, kind, name)
    if _resolved_attributes.get((kind, name)) is None:
        _resolved_attributes[kind, name] = _resolve_attribute(context, kind, name)
    return _resolved_attributes[kind, name]


def _post_process_lazily(processor: Any, emit_dels: bool = False, extend_lifetimes: bool = False) -> None:
    """numba works out the lifetimes of all variables after most passes, but only the last pass uses them."""
    code = processor.func_ir
    if emit_dels or code.is_generator:
        _post_process(processor, emit_dels, extend_lifetimes)
    else:
        code.blocks, code.generator_info = transforms.canonicalize_cfg(code.blocks), None
        code.variable_lifetime = postproc.VariableLifetime(code.blocks)
