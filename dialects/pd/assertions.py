"""Checks of values, at run time."""

from ..core.op import op
from ..core.params import Mask
from ..core.tensor import Tensor
from ..core.traits import KeepsHalves, MayFail
from .indexing import FORBIDDEN_INDEX, index_select
from .logic import where
from .reduction import all
from .sources import full


@op(KeepsHalves, MayFail)
def asserted(x: Tensor, condition: Mask) -> Tensor:
    """`x`, or an error unless all of `condition` holds. This is Paddle's `assert`, tied to a value that is used.

    In primitives, the failure is that of an index which is out of range.
    """
    holds = all(condition).reshape([1])
    passed = index_select(holds, where(holds, full((), 0, "int64"), FORBIDDEN_INDEX))
    return where(passed.reshape([]), x, 0)
