"""How driftknn's own named tuples are passed between compiled functions."""

from typing import Any

from numba.core import types
from numba.core.datamodel import default_manager, models
from numba.core.imputils import lower_cast
from numba.core.typeconv import Conversion


class _WholeTuple(models.TupleModel):  # type: ignore[misc]
    """Passed as one argument. numba would take it apart for each call, and put it together again."""

    def get_argument_type(self) -> Any:
        return self.get_value_type()

    def as_argument(self, builder: Any, value: Any) -> Any:
        return value

    def from_argument(self, builder: Any, value: Any) -> Any:
        return value


class Fields(types.containers.NamedTuple):  # type: ignore[misc]
    """A named tuple that is passed field by field, so that a call which stays a call omits the unused."""

    def __init__(self, whole: Any) -> None:
        super().__init__(whole.types, whole.instance_class)
        self.whole, self.name = whole, f"fields of {whole}"

    def can_convert_to(self, context: Any, other: Any) -> Any:
        return Conversion.safe if other == self.whole else None

    can_convert_from = can_convert_to


def _same_value(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    return value


def _model_of_named_tuple(manager: Any, kind: Any) -> Any:
    is_ours = kind.instance_class.__module__.startswith("driftknn.")
    return (_WholeTuple if is_ours else models.TupleModel)(manager, kind)


default_manager.register(types.containers.NamedTuple, _model_of_named_tuple)
default_manager.register(Fields, models.TupleModel)
lower_cast(Fields, types.containers.NamedTuple)(_same_value)
lower_cast(types.containers.NamedTuple, Fields)(_same_value)
