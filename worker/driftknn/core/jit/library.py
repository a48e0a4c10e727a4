"""A numba code library that runs LLVM once for each function that Python calls.

numba's own library optimizes every function and generates its machine code, and then does both again in each
of its callers, and in theirs. That takes half of the time to compile a deep kernel.
"""

from typing import Any

from llvmlite import binding
from numba.core.codegen import JITCodeLibrary


class LazyLibrary(JITCodeLibrary):  # type: ignore[misc]
    """Holds a function's LLVM IR, and becomes machine code only if the address of that code is needed."""

    def __init__(self, codegen: Any, name: str) -> None:
        super().__init__(codegen, name)
        self._callees: dict[Any, None] = {}
        """The libraries that this one calls, directly or not, in the order of their first use."""
        self._environments: dict[str, Any] = {}
        self.unrolls = True
        """Whether LLVM unrolls and vectorizes loops and runs its slower passes, here and in the callers."""

    def add_linking_library(self, library: Any) -> None:
        if isinstance(library, LazyLibrary) and not library._finalized:
            self._callees |= {library: None} | library._callees
        else:
            super().add_linking_library(library)

    def _optimize_functions(self, module: Any) -> None:
        """Only remove needless reference counts, which would keep LLVM from vectorizing a loop later."""
        module.data_layout = self._codegen._data_layout
        if any(function.name == "NRT_decref" for function in module.functions):
            passes = binding.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.add_instruction_combine_pass()
            passes.add_simplify_cfg_pass()
            passes.add_refprune_pass()
            passes.run(module, self._codegen._pass_builder())

    def _optimize_final_module(self) -> None:
        """LLVM's usual passes, once."""
        unrolls = all(library.unrolls for library in (self, *self._callees))
        tuning = binding.create_pipeline_tuning_options(speed_level=3 if unrolls else 1)
        tuning.loop_vectorization = tuning.loop_unrolling = unrolls
        tuning.slp_vectorization = False
        builder = binding.create_pass_builder(self._codegen._tm, tuning)
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(self._final_module, builder)

    def get_pointer_to_function(self, name: str) -> int:
        """numba asks for every function's Python wrapper, and expects 0 for a function that has none."""
        if self._finalized or name in _definitions(self._final_module):
            return int(super().get_pointer_to_function(name))
        return 0

    @property
    def codegen(self) -> Any:
        """numba's one use of this is to call `set_env`, which must wait until there is machine code."""
        return self._codegen if self._finalized else self

    def set_env(self, name: str, environment: Any) -> None:
        self._environments[name] = environment

    def finalize(self) -> None:
        module, own = self._final_module, _definitions(self._final_module)
        for callee in self._callees:
            module.link_in(
                callee._get_module_for_linking() if callee._finalized else callee._final_module, True
            )
            self._linking_libraries += callee._linking_libraries
            self._environments |= callee._environments
        for name in _definitions(module) - own:  # so that LLVM drops a callee once it is inlined
            module.get_function(name).linkage = binding.Linkage.internal
        super().finalize()
        for name, environment in self._environments.items():
            self._codegen.set_env(name, environment)


def _definitions(module: Any) -> set[str]:
    return {function.name for function in module.functions if not function.is_declaration}
