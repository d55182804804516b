"""What the forward pass should save for the backward pass, by a minimum cut."""

from math import prod

from ...dialects import pd
from ...dialects.core.schema import Call
from ...dialects.core.streams import is_random
from ...dialects.core.tensor import Tensor
from ...dialects.core.traits import Elementwise, Generates, MovesData, ShapeFromData
from ...dialects.errors import need
from ...dialects.ir.analysis import Analysis
from ...dialects.pd.control import SCAN
from ...dialects.shapes.dims import depends_on_data, holds_any_integer, typical
from ..analysis.dataflow import dims_of, needed, operands
from ..analysis.min_cut import cheapest_to_save
from ..analysis.phases import Phases


def saved_tensors(analysis: Analysis, phases: Phases, *, save_all: bool = False) -> list[Tensor]:
    """Choose the cheapest values from which the gradients follow, given the cotangents and some cheap ops done again.

    For `tanh(x @ w + b)`, the backward pass needs the result. The product is dear to repeat, but the sum and `tanh`
    are not, so any one of the three values will do, and the result costs nothing since it is alive anyway.
    """
    signature = analysis.signature
    results = analysis.outputs
    steps = analysis.steps
    need(signature.gradients, "it has no gradients to split off: split takes the result of vjp or value_and_grad")
    outputs = {tensor for index, tensor in enumerate(results) if index not in signature.gradients}
    late = phases.late
    in_forward = {tensor for _, made in needed(steps, outputs) for tensor in made}
    need(late.isdisjoint(in_forward), "an output needs a cotangent")
    wanted = [results[index] for index in signature.gradients]
    recipes: dict[Tensor, list[Tensor] | None] = dict.fromkeys(analysis.with_role("input"))
    for call, made in needed(steps, wanted, uses=phases.uses):
        if made[0] in late:
            wanted += operands(call)
            continue
        repeatable = call.op.has(Generates) or made[0] not in in_forward or (is_cheap(call) and not save_all)
        if repeatable and not happens_once(call) and not _repeats_a_while(call):
            recipes |= dict.fromkeys(made, operands(call))
        else:
            recipes |= dict.fromkeys(made, None)

    def cost(tensor: Tensor) -> int:
        is_alive_anyway = tensor in outputs or tensor.source is None
        if is_alive_anyway:
            return 1
        return 2 + typical_bytes(tensor)

    return cheapest_to_save(recipes, [tensor for tensor in wanted if tensor in recipes], cost)


def is_cheap(call: Call) -> bool:
    return call.op.has(Elementwise) or (call.op.primitive and call.op.has(MovesData))


def happens_once(call: Call) -> bool:
    """Tell whether a call must not be repeated: it draws random numbers, or finds a size that depends on data."""
    return is_random(call) or call.op.has(ShapeFromData) or holds_any_integer(*dims_of(call))


def _repeats_a_while(call: Call) -> bool:
    """Tell whether a call is the scan that saves the values of a `while`. Beside that, native code fuses the two."""
    if call.op is not SCAN or call.args["reverse"]:
        return False
    return any(x.source and x.source.op is pd.arange and depends_on_data(*x.shape) for x in call.args["xs"])


def typical_bytes(tensor: Tensor) -> int:
    return prod(max(typical(dim), 1) for dim in tensor.shape) * tensor.dtype.itemsize
