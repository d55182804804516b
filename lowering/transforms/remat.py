"""What the forward pass should save for the backward pass, by a minimum cut."""

from collections.abc import Collection
from math import prod

from ...dialects import pd
from ...dialects.core.dtypes import FLOATS
from ...dialects.core.schema import Call, Step
from ...dialects.core.streams import is_random
from ...dialects.core.tensor import Tensor
from ...dialects.core.traits import Elementwise, Generates, MovesData, ShapeFromData
from ...dialects.errors import need
from ...dialects.ir.analysis import Analysis
from ...dialects.pd.control import SCAN
from ...dialects.shapes.dims import Shape, bounds, depends_on_data, holds_any_integer, typical
from ..analysis.dataflow import dims_of, needed, operands
from ..analysis.min_cut import cheapest_to_save
from ..analysis.phases import Phases

WRITE_SHARE = 1 / 16  # of its bytes, which a value costs more if nothing else would write it
MAX_SCORES_DEPTH = 256
MIN_SCORES_SIDE = 4  # times the depth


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
    scores = {made[0].shape for call, made in steps if made and _makes_scores(call, made[0])}
    for call, made in needed(steps, wanted, uses=phases.uses):
        if made[0] in late:
            wanted += operands(call)
            continue
        is_worth_repeating = is_cheap(call) or _makes_scores(call, made[0]) or _normalizes(call, scores)
        repeatable = call.op.has(Generates) or made[0] not in in_forward or (is_worth_repeating and not save_all)
        if repeatable and not happens_once(call) and not _repeats_a_while(call) and not _finds_ties(call):
            recipes |= dict.fromkeys(made, operands(call))
        else:
            recipes |= dict.fromkeys(made, None)

    in_memory = _beside_products(needed(steps, outputs))

    def cost(tensor: Tensor) -> int:
        is_alive_anyway = tensor in outputs or tensor.source is None
        if is_alive_anyway:
            return 1
        if tensor in in_memory:
            return 2 + typical_bytes(tensor)
        return 2 + int(typical_bytes(tensor) * (1 + WRITE_SHARE))

    return cheapest_to_save(recipes, [tensor for tensor in wanted if tensor in recipes], cost)


def _beside_products(steps: list[Step]) -> set[Tensor]:
    """Find the operands and the results of products, which no fusion keeps out of memory."""
    found: set[Tensor] = set()
    for call, made in reversed(steps):
        if call.op is pd.matmul or (call.op.has(MovesData) and made[0] in found):
            found.update(made, operands(call))
    return found


def is_cheap(call: Call) -> bool:
    return call.op.has(Elementwise) or (call.op.primitive and call.op.has(MovesData))


def _makes_scores(call: Call, out: Tensor) -> bool:
    """Tell whether a call is a batch of shallow products whose results may be far larger than their factors.

    Computing attention's scores again is what keeps its memory linear in the sequence.
    """
    if call.op is not pd.matmul:
        return False
    x, y = call.tensors()
    if not x.ndim == y.ndim > 2:
        return False
    _, deepest = bounds(x.shape[-2 if call.args["transpose_x"] else -1])
    longest = min(bounds(side)[1] for side in out.shape[-2:])
    return deepest <= MAX_SCORES_DEPTH and longest >= MIN_SCORES_SIDE * deepest


def _normalizes(call: Call, shapes: Collection[Shape]) -> bool:
    """Tell whether a call is a softmax, or a reduction such as one is made of, of a tensor of one of these shapes."""
    return call.op in (pd.softmax, pd.max, pd.sum) and call.args["x"].shape in shapes


def happens_once(call: Call) -> bool:
    """Tell whether a call must not be repeated: it draws random numbers, or finds a size that depends on data."""
    return is_random(call) or call.op.has(ShapeFromData) or holds_any_integer(*dims_of(call))


def _finds_ties(call: Call) -> bool:
    """Tell whether a call asks if two computed floats are equal, as the gradient of a maximum does.

    A value that is computed again may round otherwise, and would then no longer equal its saved maximum.
    """
    if call.op is not pd.equal:
        return False
    x, y = call.tensors()
    is_constant = any(each.source and each.source.op.has(Generates) for each in (x, y))
    return x.dtype in FLOATS and x is not y and not is_constant


def _repeats_a_while(call: Call) -> bool:
    """Tell whether a call is the scan that saves the values of a `while`. Beside that, native code fuses the two."""
    if call.op is not SCAN or call.args["reverse"]:
        return False
    return any(x.source and x.source.op is pd.arange and depends_on_data(*x.shape) for x in call.args["xs"])


def typical_bytes(tensor: Tensor) -> int:
    return prod(max(typical(dim), 1) for dim in tensor.shape) * tensor.dtype.itemsize
