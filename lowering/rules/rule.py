"""A rule says what an op is in terms of other ops."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from contextlib import contextmanager
from typing import cast

from ...dialects import pd
from ...dialects.core.dtypes import FLOATS, describe
from ...dialects.core.grad_op import Formula, GradOp
from ...dialects.core.handler import ResultType
from ...dialects.core.schema import Arguments, Call, Schema, widen
from ...dialects.core.table import OpFunction
from ...dialects.core.tape import zeros_like
from ...dialects.core.tensor import Tensor
from ...dialects.core.traits import Broadcasts, KeepsHalves
from ...dialects.errors import Error, need
from ...dialects.shapes.dims import provably_differ


class Rule(ABC):
    def __init__(self, op: Schema, function: Callable[..., object]):
        self.op = op
        self.function = function

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", repr(self.function))

    @abstractmethod
    def apply(self, call: Call, types: list[ResultType]) -> list[Tensor] | None:
        """The results of a call, which have these types, or None if the rule leaves this case alone."""

    @contextmanager
    def _running(self) -> Generator[None]:
        try:
            yield
        except (Error, MemoryError):
            raise
        except Exception as error:  # a rule may be anyone's code
            raise Error(f"its rule, {self}, raised {error!r:.200}") from error


class ForwardRule(Rule):
    """For a composite or a primitive. Its function may also ask for `out`, the type of the first result."""

    def __init__(self, op: Schema, function: Callable[..., object]):
        super().__init__(op, function)
        self.uses = OpFunction(op, function, extras=["out"]).uses

    def apply(self, call: Call, types: list[ResultType]) -> list[Tensor] | None:
        available = {"out": types[0]} | call.args
        with self._running():
            returned = self.function(**{name: available[name] for name in self.uses})
        if returned is NotImplemented:
            return None
        if isinstance(returned, list | tuple):
            results = [*returned]
        else:
            results = [returned]
        need(len(results) == len(types), f"its rule, {self}, returns {len(results)} results in place of {len(types)}")
        for result, typed in zip(results, types, strict=True):
            if type(result) is not Tensor or result.dtype != typed.dtype or _cannot_have_shape(result, typed):
                raise Error(
                    f"its rule, {self}, returns {result!r:.40} in place of {describe(typed.shape, typed.dtype)}"
                )
        return cast(list[Tensor], results)


class GradientRule(Rule):
    """For a grad op. It returns a gradient for every operand, of which the call takes those that it wants."""

    def __init__(self, op: GradOp, function: Callable[..., object]):
        super().__init__(op, function)
        self.grad = op
        self.formula = Formula(op, function)

    def apply(self, call: Call, types: list[ResultType]) -> list[Tensor] | None:
        return self.gradients(call, self.grad.primals(call))

    def gradients(self, call: Call, primals: Arguments) -> list[Tensor] | None:
        if not self.formula.covers(call):
            return None
        used = Call(call.op, {name: call.args[name] for name in self.formula.uses})
        with self._running():
            grads = self.formula.gradients((used if self.grad.forward.has(KeepsHalves) else used.mapped(widen)).args)
        if grads is None:
            return None
        fitted: list[Tensor] = []
        for name in self.grad.wanted(call, primals):
            grad = grads[name]
            primal = primals[name]
            if type(primal) is not list:
                grad = [grad]
                primal = [primal]
            elif grad is None:
                grad = [None] * len(primal)
            elif type(grad) is not list or len(grad) != len(primal):
                raise Error(f"its rule must return a list of {len(primal)} gradients for {name}, not {grad!r:.60}")
            fitted += (self._fit(name, *pair) for pair in zip(grad, primal, strict=True))
        return fitted

    def _fit(self, name: str, grad: object, primal: Tensor) -> Tensor:
        if grad is None:
            return zeros_like(primal)
        if type(grad) is not Tensor or grad.dtype not in FLOATS:
            raise Error(f"its rule must return a floating-point tensor or None for {name}, not {grad!r:.40}")
        need(grad.facts.root is primal.facts.root, f"its rule returns a tensor from another trace for {name}")
        if grad.shape == primal.shape:
            return grad.astype(primal.dtype)
        if self.grad.forward.has(Broadcasts):
            try:
                grad = pd.reduce_as(grad, primal.shape)
            except Error as error:
                raise Error(f"its rule returns {grad} for {name}, which cannot be summed to {primal}") from error
        else:
            # Reducing here would hide a wrong shape. This only checks what could not be proven.
            need(not _cannot_have_shape(grad, primal), f"its rule returns {grad} for {name}, which is {primal}")
            grad = pd.reshape(grad, primal.shape)
        return grad.astype(primal.dtype)


def _cannot_have_shape(tensor: Tensor, wanted: Tensor | ResultType) -> bool:
    return tensor.ndim != len(wanted.shape) or any(map(provably_differ, tensor.shape, wanted.shape))
