"""Translation to less LLVM IR: fewer variables are kept in memory, and plain indexing is done directly."""

from collections import Counter
from typing import Any

from numba.core import ir, types
from numba.core.analysis import must_use_alloca
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering

never_inlined: set[object] = set()
"""LLVM would copy these functions into an only caller. One huge function is slow to compile and to run."""
_ESTIMATES = '"reciprocal-estimates"="vec-divf:0,vec-sqrtf:0"'
"""Where an instruction's flags allow an estimate, LLVM takes the CPU's and does not refine it. Every x86 CPU
promises a relative error of at most 1.5 * 2**-12."""


class _Lower(Lower):  # type: ignore[misc]
    def pre_lower(self) -> None:
        super().pre_lower()
        if self.func_ir.func_id.func in never_inlined:
            self.function.attributes.add("noinline")
            self.library.unrolls = False
            if self.module.triple.startswith("x86_64"):
                set.add(self.function.attributes, _ESTIMATES)  # llvmlite's own `add` does not know it

    def lower_getitem(self, result: Any, expression: Any, array: Any, index: Any, signature: Any) -> Any:
        address = self._address(array, index)
        if address is None:
            return super().lower_getitem(result, expression, array, index, signature)
        return self.context.cast(self.builder, self.builder.load(address), signature.return_type, result)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> None:
        address = self._address(array, index)
        if address is None:
            super().lower_setitem(array, index, value, signature)
            return
        number = self._cast_var(value, signature.args[2])
        number = self.context.cast(self.builder, number, signature.args[2], signature.args[0].dtype)
        self.builder.store(number, address)

    def _address(self, array: Any, index: Any) -> Any:
        """The address of `array[index]` if that is a number in a contiguous array, or else None.

        numba's general code for indexing takes several times as many instructions.
        """
        kind, index_kind, builder = self.typeof(array.name), self.typeof(index.name), self.builder
        is_tuple = isinstance(index_kind, types.containers.BaseTuple)
        kinds = list(index_kind) if is_tuple else [index_kind]
        if not (
            isinstance(kind, types.Array)
            and isinstance(kind.dtype, types.Number)
            and (kind.layout, kind.aligned, kind.ndim) == ("C", True, len(kinds))
            and all(isinstance(each, types.Integer) for each in kinds)
            and not self.context.enable_boundscheck
        ):
            return None
        model, fields = self.context.data_model_manager[kind], self.loadvar(array.name)
        places = self.loadvar(index.name)
        offset = None
        for axis, place_kind in enumerate(kinds):
            place = builder.extract_value(places, axis) if is_tuple else places
            place = self.context.cast(builder, place, place_kind, types.intp)
            size = builder.extract_value(fields, [model.get_field_position("shape"), axis])
            if place_kind.signed:
                is_negative = builder.icmp_signed("<", place, place.type(0))
                place = builder.select(is_negative, builder.add(place, size), place)
            offset = place if offset is None else builder.add(builder.mul(offset, size), place)
        return builder.gep(model.get(builder, fields, "data"), [offset])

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
