"""An op is a Python function over tensors, and its signature is the op's schema."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar, cast, get_origin, overload

from .context import Typed, current
from .dtypes import FLOAT32, HALVES
from .errors import Error, OpError, need, suggest
from .params import AXIS, REQUIRED, Param
from .tensor import Tensor

if TYPE_CHECKING:
    from .grad_op import GradOp
    from .irdl import PdOperation

R = TypeVar("R", covariant=True)


class Call(NamedTuple):
    """An op with a checked, normalised value for each of its parameters."""

    op: "Op[Any]"
    args: dict[str, Any]

    def tensors(self) -> Iterator[Tensor]:
        for value in self.args.values():
            if type(value) is Tensor:
                yield value
            elif type(value) is list:
                yield from value

    def mapped(self, change: Callable[[Tensor], Any]) -> "Call":
        return Call(self.op, {name: map_tensors(change, value) for name, value in self.args.items()})

    def __str__(self) -> str:
        shown = (
            f"{param.name}={list(value) if type(value) is tuple else value}"[:100]
            for param in self.op.params
            if (value := self.args.get(param.name)) is not None and repr(value) != repr(param.default)
        )
        return f"{self.op.name}({', '.join(shown)})"


def map_tensors(change: Callable[[Tensor], Any], value: Any) -> Any:
    if type(value) is Tensor:
        return change(value)
    return [map_tensors(change, item) for item in value] if type(value) is list else value


def flatten(values: Iterable[Any]) -> list[Any]:
    return [item for value in values for item in (value if type(value) is list else [value])]


def widen(tensor: Tensor) -> Tensor:
    return tensor.astype(FLOAT32) if tensor.dtype in HALVES else tensor


class Op(Generic[R]):
    """See `op`."""

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        primitive: bool = False,
        grad: str | None = "*",
        results: str = "out",
        broadcasts: bool = False,
        elementwise: bool = False,
        widens: bool = True,
        statistics: bool = False,
    ):
        self.function, self.__doc__ = function, function.__doc__
        self.name = name or f"pd.{function.__name__}"
        self.primitive, self.grad_needs, self.widens = primitive, grad, widens
        self.elementwise, self.broadcasts, self.statistics = elementwise, broadcasts, statistics
        self.results = tuple(results.split(", "))
        self.__signature__ = inspect.signature(function, eval_str=True)
        self.params = [Param.declared(p.name, p.annotation, p.default) for p in self.__signature__.parameters.values()]
        self.returns_list = get_origin(self.__signature__.return_annotation) is list

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *args: Any, **kwargs: Any) -> R:
        results: Any = current().run(self.bind(*args, **kwargs))
        return cast(R, results if self.returns_list else results[0] if len(self.results) == 1 else tuple(results))

    @property
    def differentiable(self) -> bool:
        return self.grad_needs is not None

    @cached_property
    def grad(self) -> "GradOp":
        from .grad_op import GradOp  # a subclass of this one

        need(self.differentiable, f"{self.name} has no grad op")
        return GradOp(self)

    @cached_property
    def ir_class(self) -> "type[PdOperation]":
        from .irdl import define_class  # reads this class

        return define_class(self)

    @cached_property
    def names(self) -> dict[str, Param]:
        return {param.name: param for param in self.params}

    @cached_property
    def along_one_axis(self) -> bool:
        return any(param.kind is AXIS for param in self.params)

    def bind(self, *positional: Any, **given: Any) -> Call:
        for name in given:
            if name not in self.names:
                raise OpError(self.name, f"there is no parameter {name!r}; {suggest(name, self.names)}")
        count = len(given) + len(positional)
        given.update(zip(self.names, positional, strict=False))
        if len(given) != count:
            raise OpError(self.name, f"too many arguments, or one given twice; it takes {', '.join(self.names)}")
        like = self.leading_tensor(given)
        args: dict[str, Any] = {}
        for param in self.params:
            value = given.get(param.name, param.default)
            try:
                if value is REQUIRED:
                    raise Error("it is missing")
                args[param.name] = value = None if value is None and param.optional else param.kind.coerce(value, like)
            except (Error, ValueError) as error:
                raise OpError(str(Call(self, given)), f"{param.name}: {error}") from error
            if like is None and type(value) is Tensor and param.kind.differentiable:
                like = value
        return Call(self, args)

    def leading_tensor(self, given: dict[str, Any]) -> Tensor | None:
        """The operand that axes refer to, and whose dtype plain numbers take."""
        for param in self.params:
            if param.is_tensor and param.kind.differentiable:
                value = given.get(param.name)
                for item in value if isinstance(value, list | tuple) else (value,):
                    if type(item) is Tensor:
                        return item
        return None

    def expand(self, call: Call) -> list[Any]:
        """Run the function in the current context. A primitive in its core form gives `Typed` results."""
        lead = self.leading_tensor(call.args)
        if lead is None:
            return self._apply(call)
        if self.along_one_axis and not lead.ndim:
            vectors = current().run(call.mapped(lambda tensor: tensor if tensor.ndim else tensor.reshape([1])))
            return [vector.reshape([]) if vector.size == 1 else vector for vector in vectors]
        if lead.dtype in HALVES and self.widens and not self.primitive:
            results = self._apply(call.mapped(widen))
            count = 1 if self.statistics else len(results)
            return [r.astype(lead.dtype) if i < count and r.dtype == FLOAT32 else r for i, r in enumerate(results)]
        return self._apply(call)

    def _apply(self, call: Call) -> list[Any]:
        results = self.function(**call.args)
        results = list(results) if type(results) in (tuple, list) else [results]
        if not results or not all(type(result) in (Tensor, Typed) for result in results):
            raise Error("an op's function must return tensors")
        if not self.returns_list and len(results) != len(self.results):
            raise Error(f"the function returns {len(results)} tensors, and `results` names {len(self.results)}")
        return results


@overload
def op(function: Callable[..., R], /, **options: Any) -> Op[R]: ...
@overload
def op(**options: Any) -> Callable[[Callable[..., R]], Op[R]]: ...
def op(function: Any = None, /, **options: Any) -> Any:
    """Declare an op by its body. Its IRDL class, verifier, grad op and gradient all follow from the function.

    name: the op's name in the IR, by default `pd.` and the function's name.
    grad: what the grad op receives before the cotangent, such as "shape(x), out". The default is every tensor
        operand, and None means that the op has no derivative.
    results: the results' names, such as "out, indices".
    broadcasts: operands broadcast, so what a rule returns is summed to its operand's shape.
    widens: float16 and bfloat16 are computed in float32. False suits an op that only moves data.
    statistics: the results after the first are statistics, which stay in float32.
    """
    return Op(function, **options) if function else lambda function: Op(function, **options)


def primitive(**options: Any) -> Callable[[Callable[..., Any]], Op[Any]]:
    """Declare an op that back ends implement. Its function returns `Typed`, or expands a form that is not core."""
    return op(primitive=True, **options)
