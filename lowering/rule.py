"""A rule says what a grad op is in terms of other ops."""

from collections.abc import Callable
from typing import Any

from ..dialects import pd
from ..dialects.dims import provably_differ
from ..dialects.errors import Error, need
from ..dialects.grad_op import Formula, GradOp
from ..dialects.schema import Call, widen
from ..dialects.tensor import Tensor


class Rule(Formula):
    def apply(self, call: Call, primals: dict[str, Any]) -> list[Tensor] | None:
        """The wanted gradients, or None to differentiate the forward body instead."""
        if not self.covers(call):
            return None
        used = Call(call.op, {name: call.args[name] for name in self.uses})
        grads = self((used.mapped(widen) if self.op.forward.widens else used).args)
        if grads is None:
            return None
        fitted: list[Tensor] = []
        for name in self.op.wanted(call, primals):
            pairs = (
                zip(grads[name], primals[name], strict=True)
                if type(primals[name]) is list
                else [(grads[name], primals[name])]
            )
            fitted += (self._fit(name, grad, primal) for grad, primal in pairs)
        return fitted

    def _fit(self, name: str, grad: Any, primal: Tensor) -> Tensor:
        if grad is None:
            return pd.zeros_like(primal)
        if type(grad) is not Tensor:
            raise Error(f"its rule must return a tensor or None for {name}, not {grad!r:.40}")
        if self.op.forward.broadcasts:
            grad = pd.reduce_as(grad, primal.shape)
        elif grad.shape != primal.shape:
            # Reducing here would hide a wrong shape. This only checks what could not be proven.
            wrong = grad.ndim != primal.ndim or any(map(provably_differ, grad.shape, primal.shape))
            need(not wrong, f"its rule returns {grad} for {name}, which is {primal}")
            grad = pd.reshape(grad, primal.shape)
        return grad.astype(primal.dtype)


def rule(op: GradOp) -> Callable[[Callable[..., Any]], Rule]:
    """Make a function the rule of a grad op, such as `ops.softmax.grad`. Nothing is registered anywhere.

    The function names the grad op's parameters that it uses, and returns a gradient for each differentiable operand
    of the forward op, with None for zeros. Returning `NotImplemented` differentiates the forward body instead.
    """
    need(isinstance(op, GradOp), f"a rule is for a grad op, such as ops.tanh.grad, not for {op}")
    return lambda function: Rule(op, function)
