"""A rule says what a grad op is in terms of other ops."""

from collections.abc import Callable
from typing import Any

from ..dialects import pd
from ..dialects.dims import provably_differ
from ..dialects.dtypes import FLOATS
from ..dialects.errors import Error, need
from ..dialects.grad_op import Formula, GradOp
from ..dialects.schema import Call, widen
from ..dialects.tensor import Tensor


class Rule(Formula):
    def __repr__(self) -> str:
        return getattr(self.function, "__name__", repr(self.function))

    def apply(self, call: Call, primals: dict[str, Any]) -> list[Tensor] | None:
        """The wanted gradients, or None if the rule leaves this case alone."""
        if not self.covers(call):
            return None
        used = Call(call.op, {name: call.args[name] for name in self.uses})
        try:
            grads = self((used.mapped(widen) if self.op.forward.widens else used).args)
        except (Error, MemoryError):
            raise
        except Exception as error:  # a rule may be anyone's code
            raise Error(f"its rule, {self}, raised {error!r:.200}") from error
        if grads is None:
            return None
        fitted: list[Tensor] = []
        for name in self.op.wanted(call, primals):
            grad, primal = grads[name], primals[name]
            if type(primal) is not list:
                grad, primal = [grad], [primal]
            elif grad is None:
                grad = [None] * len(primal)
            elif type(grad) is not list or len(grad) != len(primal):
                raise Error(f"its rule must return a list of {len(primal)} gradients for {name}, not {grad!r:.60}")
            fitted += (self._fit(name, *pair) for pair in zip(grad, primal, strict=True))
        return fitted

    def _fit(self, name: str, grad: Any, primal: Tensor) -> Tensor:
        if grad is None:
            return pd.zeros_like(primal)
        if type(grad) is not Tensor or grad.dtype not in FLOATS:
            raise Error(f"its rule must return a floating-point tensor or None for {name}, not {grad!r:.40}")
        need(grad.facts is primal.facts, f"its rule returns a tensor from another trace for {name}")
        if self.op.forward.broadcasts:
            try:
                grad = pd.reduce_as(grad, primal.shape)
            except Error as error:
                raise Error(f"its rule returns {grad} for {name}, which cannot be summed to {primal}") from error
        elif grad.shape != primal.shape:
            # Reducing here would hide a wrong shape. This only checks what could not be proven.
            wrong = grad.ndim != primal.ndim or any(map(provably_differ, grad.shape, primal.shape))
            need(not wrong, f"its rule returns {grad} for {name}, which is {primal}")
            grad = pd.reshape(grad, primal.shape)
        return grad.astype(primal.dtype)


def rule(op: GradOp) -> Callable[[Callable[..., Any]], Rule]:
    """Make a function the rule of a grad op, such as `ops.softmax.grad`. Nothing is registered anywhere.

    The function names the grad op's parameters that it uses, and returns a gradient for each differentiable operand
    of the forward op, with None for zeros. Returning `NotImplemented` leaves the case to the built-in rule, or
    else to the forward body, and so does calling the grad op itself.
    """
    need(isinstance(op, GradOp), f"a rule is for a grad op, such as ops.tanh.grad, not for {op}")
    need(op.operands, f"{op.forward} has no operand to differentiate")
    return lambda function: Rule(op, function)
