"""The gradient of a branch is a branch, and that of a loop is a scan in the other direction."""

from collections.abc import Sequence

from ....dialects import pd
from ....dialects.core.params import Body, Ints
from ....dialects.core.tensor import Tensor
from ....dialects.pd.control import IF, SCAN, WHILE, emit_if, emit_while
from ..reverse_scan import ScanGradient, body_vjp
from .registry import rule


@rule(IF.grad)
def if_grad(
    condition: Tensor, captured: list[Tensor], if_true: Body, if_false: Body, g: list[Tensor], of: Ints, wrt: Ints
) -> list[Tensor]:
    cotangents = dict(zip(of, g, strict=True))
    wanted = [position - 1 for position in wrt]  # the condition comes first
    return emit_if(
        condition,
        lambda _: body_vjp(if_true, captured, cotangents, wanted),
        lambda _: body_vjp(if_false, captured, cotangents, wanted),
    )


@rule(SCAN.grad)
def scan_grad(
    carried: list[Tensor],
    xs: list[Tensor],
    captured: list[Tensor],
    reverse: bool,
    body: Body,
    g: list[Tensor],
    of: Ints,
    wrt: Ints,
) -> list[Tensor]:
    return ScanGradient(body, carried, xs, captured, reverse, dict(zip(of, g, strict=True)), wrt).gradients()


@rule(WHILE.grad)
def while_grad(
    carried: list[Tensor], captured: list[Tensor], test: Body, body: Body, g: list[Tensor], of: Ints, wrt: Ints
) -> list[Tensor]:
    """Count the trips, and differentiate a scan of that length, so that nothing which is saved has to grow."""
    *_, trips = emit_while(
        lambda values: test([*values[:-1], *captured]),
        lambda values: [*body([*values[:-1], *captured]), values[-1] + 1],
        [*carried, pd.full((), 0, "int64")],
    )
    count = len(carried)

    def step(values: Sequence[Tensor]) -> list[Tensor]:
        return body([*values[:count], *values[count + 1 :]])

    shifted = [position if position < count else position + 1 for position in wrt]
    cotangents = dict(zip(of, g, strict=True))
    return ScanGradient(step, carried, [pd.arange(0, trips)], captured, False, cotangents, shifted).gradients()
