"""Calling a function on tensors: its body is replayed, under the conditions that a call from Python would check."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from xdsl.dialects.func import FuncOp

from ...dialects import pd
from ...dialects.core.handler import ForwardingHandler, current
from ...dialects.core.params import Seed
from ...dialects.core.streams import current_streams
from ...dialects.core.tape import Tape
from ...dialects.core.tensor import Tensor
from ...dialects.errors import error_prefix, need
from ...dialects.ir.replay import replay
from ...dialects.ir.signature import Signature
from ...dialects.shapes.dims import Dim
from ...dialects.shapes.facts import Requirement
from .call_check import call_requirements, count_broken
from .seeds import Reseeding, WithCallSeed, draws_numbers


def call_function(func: FuncOp, inputs: Sequence[Tensor], seed: Seed | None = None) -> list[Tensor]:
    """Replay a function on `inputs`, which has a tensor for each argument, the weights included.

    With a `seed` it draws what a call from Python would with that seed. Otherwise it draws numbers of its own.
    """
    signature = Signature.read(func)
    if _is_differentiating():
        signature.need_slopes()
    inputs = checked_inputs(signature, inputs)
    streams = current_streams()
    handler: AbstractContextManager[object] = nullcontext()
    if seed is not None:
        handler = WithCallSeed(current(), seed)
    elif streams is not None and draws_numbers(func):
        handler = Reseeding(current(), streams.offset_for(str(func)))
    with handler:
        return replay(func.body.block, inputs)


def _is_differentiating() -> bool:
    handler = current()
    while isinstance(handler, ForwardingHandler) and not isinstance(handler, Tape):
        handler = handler.inner
    return isinstance(handler, Tape)


def checked_inputs(signature: Signature, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Require of the caller's tensors what the function requires of its arguments, since its proofs rest on that.

    What cannot be required of the caller's own arguments is checked by ops, on the way to the inputs.
    """
    pairs: list[tuple[Dim, Dim, str]] = []  # what is declared, what is there, and where
    for argument, x in zip(signature.arguments, inputs, strict=True):
        need((x.ndim, x.dtype) == (len(argument.shape), argument.dtype), f"the argument {argument} is given {x}")
        sizes = zip(argument.shape, x.shape, strict=True)
        if argument.elements:
            held = zip(argument.elements, current().elements(x), strict=True)
        else:
            held = ()
        pairs += ((dim, size, f"the argument {argument}") for dim, size in (*sizes, *held))
    wanted = call_requirements(signature, pairs)
    facts = current().facts
    unproven = list[Requirement]()
    for (left, relation, right), reason in wanted.items():
        with error_prefix(reason), facts.because(reason):
            facts.require(left, relation, right)
        resolved = Requirement(facts.resolve(left), relation, facts.resolve(right))
        if not resolved.proven and not facts.can_require(left, right) and resolved not in facts.requirements:
            unproven.append(resolved)
    if not unproven:
        return list(inputs)
    index = pd.where(count_broken(unproven) > 0, 1, 0).reshape([1])  # out of range, if the sizes do not fit
    count = len(signature.inputs)
    return [*(pd.index_select(x[None], index).reshape(x.shape) for x in inputs[:count]), *inputs[count:]]
