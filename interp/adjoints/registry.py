"""Finds the adjoint of a grad op."""

from collections.abc import Callable

from ...dialects.core.grad_op import Formula, GradOp
from ...dialects.core.op import Op

ADJOINTS: dict[GradOp, Formula] = {}


def adjoint(op: Op[object]) -> Callable[[Callable[..., object]], Formula]:
    return lambda function: ADJOINTS.setdefault(op.grad, Formula(op.grad, function))
