"""What a compiler could fuse into the operation that makes a tensor.

IREE never stores a tensor that is computed from narrower elements: each kernel that uses it computes it anew. It
can do so element by element for a plain `tensor.extract`. If the extract or the computation involves a branch or a
loop, it puts the whole tensor on the stack instead, which fails. `tensors.py` keeps clear of both cases.
"""

from typing import NamedTuple, cast

from xdsl.dialects import tensor
from xdsl.dialects.builtin import AnyFloat, IntegerType, TensorType
from xdsl.dialects.linalg.attrs import IteratorTypeAttr
from xdsl.dialects.linalg.ops import GenericOp
from xdsl.ir import SSAValue

from .state import conversion

VIEWS = (tensor.CastOp, tensor.CollapseShapeOp, tensor.ExpandShapeOp, tensor.ExtractSliceOp)


class Lineage(NamedTuple):
    narrowest: int  # in bits
    widens: bool
    branches: bool


def lineage(value: SSAValue) -> Lineage:
    def trace() -> Lineage:
        op = value.owner
        bits = cast(TensorType[AnyFloat | IntegerType], value.type).element_type.bitwidth
        if isinstance(op, GenericOp) and IteratorTypeAttr.reduction() not in op.iterator_types:
            sources = list(map(lineage, op.inputs))
            branches = any(inner.regions for inner in op.body.ops)
        else:
            sources = []
            branches = False
            if isinstance(op, VIEWS):
                sources = [lineage(op.operands[0])]
        narrowest = min([bits, *(source.narrowest for source in sources)])
        return Lineage(narrowest, narrowest < bits, branches or any(source.branches for source in sources))

    return conversion().once((Lineage, value), trace)
