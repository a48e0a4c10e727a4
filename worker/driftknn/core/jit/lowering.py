"""Translation to LLVM IR that keeps fewer variables in memory, so that there is less IR to compile."""

from collections import Counter
from typing import Any

from numba.core import ir
from numba.core.analysis import must_use_alloca
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering

never_inlined: set[object] = set()
"""LLVM would copy these functions into an only caller. One huge function is slow to compile and to run."""


class _Lower(Lower):  # type: ignore[misc]
    def pre_lower(self) -> None:
        super().pre_lower()
        if self.func_ir.func_id.func in never_inlined:
            self.function.attributes.add("noinline")
            self.library.unrolls = False

    def init(self) -> None:
        """numba ends each variable's life with a `del`. Only one that counts references needs that."""
        super().init()
        models, lifetimes = self.context.data_model_manager, self.func_ir.variable_lifetime
        kinds = self.fndesc.typemap
        counted = {
            name for name in kinds if self.context.enable_nrt and models[kinds[name]].contains_nrt_meminfo()
        }
        assignments, homes = Counter[str](), {}
        for label, block in self.blocks.items():
            block.body = [
                each for each in block.body if not isinstance(each, ir.Del) or each.value in counted
            ]
            for assignment in block.find_insts(ir.Assign):
                assignments[assignment.target.name] += 1
                homes[assignment.target.name] = label
        # A variable needs no memory if its one assignment comes before every use, both when the code runs and
        # when it is lowered, which is in the order of the labels.
        direct = {name for name, count in assignments.items() if count == 1} - counted
        dominators = lifetimes.cfg.dominators()
        for label, names in lifetimes.usedefs.usemap.items():
            direct -= {
                name
                for name in names & direct
                if homes[name] >= label or homes[name] not in dominators[label]
            }
        self._singly_assigned_vars |= direct - must_use_alloca(self.blocks)


@register_pass(mutates_CFG=True, analysis_only=False)
class Lowering(NativeLowering):  # type: ignore[misc]
    _name = "driftknn_lowering"

    @property
    def lowering_class(self) -> Any:
        return _Lower
