"""An op is a Python function over tensors, and its signature is the op's schema."""

import inspect
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from typing import Generic, TypeVar, cast, get_origin, overload

from ..errors import Error, OpError, need
from . import registry
from .complex import involves_complex
from .dtypes import FLOAT32, HALVES, DType
from .grad_op import GradOp, Saved
from .handler import Expansion, ResultType, current
from .params import AXIS, Param
from .schema import Call, Schema, Step, Trait, widen
from .streams import seeded
from .tensor import Tensor
from .traits import KeepsHalves, Primitive, ReturnsStatistics
from .user_code import entry_point

R = TypeVar("R", covariant=True)
T = TypeVar("T")
_RESULT_TYPES = frozenset({Tensor, ResultType})


class Op(Schema, Generic[R]):
    """See `op`. A call of it returns an `R`."""

    def __init__(
        self,
        function: Callable[..., object],
        traits: Iterable[Trait] = (),
        name: str | None = None,
        saves: Sequence[Saved] | None = None,
        results: Sequence[str] = ("out",),
    ):
        self.function = function
        self.__doc__ = function.__doc__
        self.__signature__ = signature = inspect.signature(function, eval_str=True)
        params = [Param.declared(p.name, p.annotation, p.default) for p in signature.parameters.values()]
        returns_list = get_origin(signature.return_annotation) is list
        super().__init__(name or f"pd.{function.__name__}", params, results, traits, returns_list=returns_list)
        if saves is None:
            self.saves = [param.name for param in params if param.is_tensor]
        else:
            self.saves = saves
        self.complex_form: Callable[..., object] | None = None  # what a call on complex tensors does
        self._along_one_axis = any(param.kind is AXIS for param in params)

    @entry_point
    def __call__(self, *args: object, **kwargs: object) -> R:
        if involves_complex((*args, *kwargs.values())):
            if self.complex_form is None:
                raise OpError(self.name, "it does not take complex tensors; use ops.real, ops.imag or ops.as_real")
            return cast(R, self.complex_form(*args, **kwargs))
        return self._packed(current().run(seeded(self.bind(*args, **kwargs))))

    def _packed(self, results: list[Tensor]) -> R:
        if self.returns_list:
            return cast(R, results)
        if len(results) == 1:
            return cast(R, results[0])
        return cast(R, tuple(results))

    @cached_property
    def grad(self) -> GradOp:
        need(self.differentiable, f"{self.name} has no grad op")
        return GradOp(self, self.saves)

    def pull_back(
        self, step: Step, cotangents: Sequence[Tensor | None], active: Collection[Tensor]
    ) -> Iterable[tuple[Tensor, Tensor]]:
        return self.grad.reverse(step, cotangents, active)

    def expand(self, call: Call) -> Expansion:
        """Run the op's function. It never meets an axis of a 0-d tensor, and meets halves only if it asks to."""
        lead = self.leading_tensor(call.args)
        if lead is None:
            return self._apply(call)
        if self._along_one_axis and not lead.ndim:
            return self._as_vectors(call)
        if lead.dtype in HALVES and not self.has(KeepsHalves) and not self.primitive:
            return self._in_float32(call, lead.dtype)
        return self._apply(call)

    def _as_vectors(self, call: Call) -> list[Tensor]:
        def as_vector(x: Tensor) -> Tensor:
            return x if x.ndim else x.reshape([1])

        results = current().run(call.mapped(as_vector))
        return [x.reshape([]) if x.size == 1 else x for x in results]

    def _in_float32(self, call: Call, half: DType) -> list[Tensor]:
        results = cast(list[Tensor], self._apply(call.mapped(widen)))
        for place, result in enumerate(results):
            is_statistic = place > 0 and self.has(ReturnsStatistics)
            if result.dtype == FLOAT32 and not is_statistic:
                results[place] = result.astype(half)
        return results

    def _apply(self, call: Call) -> Expansion:
        returned = self.function(**call.args)
        if type(returned) is tuple or type(returned) is list:
            results = [*returned]
        else:
            results = [returned]
        if not results or not _RESULT_TYPES.issuperset(map(type, results)):
            raise Error("an op's function must return tensors")
        if not self.returns_list and len(results) != len(self.results):
            raise Error(f"the function returns {len(results)} tensors, and `results` names {len(self.results)}")
        return cast(Expansion, results)


def _registered(op: Op[T]) -> Op[T]:
    name = op.name.removeprefix("pd.")
    assert not hasattr(registry.ops, name), f"{op.name} is declared twice"
    setattr(registry.ops, name, op)
    return op


@overload
def op(
    *traits: Trait, name: str | None = None, saves: Sequence[Saved] | None = None, results: Sequence[str] = ("out",)
) -> Callable[[Callable[..., T]], Op[T]]: ...
@overload
def op(function: Callable[..., T], /) -> Op[T]: ...
def op(
    *traits: Trait | Callable[..., T],
    name: str | None = None,
    saves: Sequence[Saved] | None = None,
    results: Sequence[str] = ("out",),
) -> Op[T] | Callable[[Callable[..., T]], Op[T]]:
    """Declare an op by its body. Its IRDL class, verifier, grad op and gradient all follow from the function.

    traits: its properties, from `traits.py`.
    name: its name in the IR, by default `pd.` and the function's name.
    saves: the operands and results that its grad op receives, such as `[shape_of("x"), "out"]`. The default is every
        tensor operand.
    results: the results' names.
    """
    if traits and inspect.isfunction(traits[0]):
        return _registered(Op(traits[0]))
    return lambda function: _registered(Op(function, cast(Sequence[Trait], traits), name, saves, results))


def primitive(
    *traits: Trait, saves: Sequence[Saved] | None = None
) -> Callable[[Callable[..., Tensor | ResultType]], Op[Tensor]]:
    """Declare an op that back ends implement. Its function returns `ResultType`, or expands a form that is not core."""
    return lambda function: _registered(Op(function, (Primitive, *traits), saves=saves))


def primitive_of_several(
    *traits: Trait, results: Sequence[str], saves: Sequence[Saved] | None = None
) -> Callable[[Callable[..., Sequence[Tensor | ResultType]]], Op[tuple[Tensor, ...]]]:
    """`primitive`, for an op that has several results."""
    return lambda function: _registered(Op(function, (Primitive, *traits), saves=saves, results=results))
