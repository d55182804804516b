"""Which arguments each value of a function depends on, through branches and loops too."""

from collections import defaultdict
from collections.abc import Callable, Mapping

from xdsl.ir import Block, Operation, SSAValue

from ...dialects.core.control import ControlOp
from ...dialects.core.schema import flatten
from ...dialects.ir.operation import PdOperation

Passes = Callable[[Operation, SSAValue], bool]


def dependence(block: Block, sources: Mapping[SSAValue, int], passes: Passes) -> defaultdict[SSAValue, int]:
    """Spread the bits of `sources` forward: each value gets the union of those of the values that it is made from.

    `passes(op, result)` says whether an op hands its operands' bits on to a result. With `{x: 0b01, y: 0b10}`,
    `sin(x)` gets `0b01`, and `sin(x) * y` gets `0b11`.
    """
    bits = defaultdict(int, sources)
    _spread(block, bits, passes)
    return bits


def _spread(block: Block, bits: defaultdict[SSAValue, int], passes: Passes) -> None:
    for op in block.ops:
        if isinstance(op, PdOperation) and isinstance(op.SCHEMA, ControlOp):
            _spread_through_bodies(op, bits, passes)
            continue
        union = 0
        for operand in op.operands:
            union |= bits[operand]
        for result in op.results:
            if union and passes(op, result):
                bits[result] |= union


def _spread_through_bodies(op: PdOperation, bits: defaultdict[SSAValue, int], passes: Passes) -> None:
    """A loop's results feed its next trip, so its body is visited until the carried values gain nothing."""
    given = op.arguments()
    carried = given.get("carried", [])
    inputs = flatten(given.get(name, []) for name in ("carried", "xs", "captured"))
    blocks = [given[name].block for name in op.BODIES if name != "test"]
    for result, initial in zip(op.results, carried, strict=False):
        bits[result] |= bits[initial]
    while True:
        before = [bits[result] for result in op.results]
        for block in blocks:
            for argument, source in zip(
                block.args, [*op.results[: len(carried)], *inputs[len(carried) :]], strict=True
            ):
                bits[argument] |= bits[source]
            _spread(block, bits, passes)
            assert block.last_op is not None
            for result, yielded in zip(op.results, block.last_op.operands, strict=True):
                bits[result] |= bits[yielded]
        if not carried or before == [bits[result] for result in op.results]:
            return
