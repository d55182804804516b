"""What every kind of op has: a name, parameters, results and traits. A call is an op with its arguments."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from xdsl.traits import OpTrait

from ..errors import Error, OpError, suggest
from .dtypes import FLOAT32, FLOATS, HALVES
from .handler import Expansion
from .params import REQUIRED, Param
from .tensor import Tensor
from .traits import NoGradient, Primitive

Arguments: TypeAlias = dict[str, Any]  # by parameter name; each parameter's kind says what its value is
Trait: TypeAlias = type[OpTrait]


class Call(NamedTuple):
    """An op with a checked, normalised value for each of its parameters."""

    op: "Schema"
    args: Arguments

    def tensors(self) -> Iterator[Tensor]:
        for value in self.args.values():
            if type(value) is Tensor:
                yield value
            elif type(value) is list:
                yield from value

    def mapped(self, change: Callable[[Tensor], object]) -> "Call":
        return Call(self.op, {name: map_tensors(change, value) for name, value in self.args.items()})

    def given(self) -> Arguments:
        """The arguments that are not at their defaults."""
        pairs = ((param, self.args.get(param.name)) for param in self.op.params)
        return {param.name: value for param, value in pairs if not param.is_default(value)}

    def __str__(self) -> str:
        shown = (f"{name}={list(value) if type(value) is tuple else value}" for name, value in self.given().items())
        return f"{self.op.name}({', '.join(text[:100] for text in shown)})"


class Step(NamedTuple):
    call: Call
    results: list[Tensor]


def map_tensors(change: Callable[[Tensor], object], value: object) -> Any:
    if type(value) is Tensor:
        return change(value)
    if type(value) is not list:
        return value
    return [map_tensors(change, item) for item in value]


def flatten(values: Iterable[object]) -> list[Any]:
    """Splice in the values that are lists: `[a, [b, c]]` gives `[a, b, c]`."""
    flat: list[Any] = []
    for value in values:
        if type(value) is list:
            flat += value
        else:
            flat.append(value)
    return flat


def as_list(value: object) -> list[Any]:
    """Return one value, or a list or tuple of them, as a list."""
    if isinstance(value, list | tuple):
        return list(value)
    return [value]


def widen(tensor: Tensor) -> Tensor:
    if tensor.dtype not in HALVES:
        return tensor
    return tensor.astype(FLOAT32)


class Schema(ABC):
    """The IRDL class, the syntax, the verifier and the importer's binding of an op all follow from this."""

    def __init__(
        self, name: str, params: Sequence[Param], results: Sequence[str], traits: Iterable[Trait], *, returns_list: bool
    ):
        self.name = name
        self.params = list(params)
        self.results = tuple(results)
        self.returns_list = returns_list  # then `results` has one name, for any number of tensors
        self.names = {param.name: param for param in params}
        self.traits = tuple(traits)
        self._implied = {base for trait in self.traits for base in trait.__mro__}
        self.primitive = self.has(Primitive)
        self.differentiable = not self.has(NoGradient)

    def __repr__(self) -> str:
        return self.name

    def has(self, trait: Trait) -> bool:
        return trait in self._implied

    @abstractmethod
    def expand(self, call: Call) -> Expansion:
        """The call in terms of other ops, in the current handler, or else only the types of its results."""

    def unroll(self, call: Call) -> list[Tensor]:
        """For an op with bodies: call them, in a handler whose tensors hold arrays."""
        raise Error(f"{self.name} cannot be unrolled")

    def carries_gradient(self, result: Tensor) -> bool:
        return result.dtype in FLOATS

    def pull_back(
        self, step: Step, cotangents: Sequence[Tensor | None], active: Collection[Tensor]
    ) -> Iterable[tuple[Tensor, Tensor]]:
        """Each `active` operand of a call with its gradient, given the cotangents of the results. None is zeros."""
        raise Error(f"{self.name} has no gradient")

    def bind(self, *positional: object, **given: object) -> Call:
        for name in given:
            if name not in self.names:
                raise OpError(self.name, f"there is no parameter {name!r}; {suggest(name, self.names)}")
        count = len(given) + len(positional)
        given.update(zip(self.names, positional, strict=False))
        if len(given) != count:
            raise OpError(self.name, f"too many arguments, or one given twice; it takes {', '.join(self.names)}")
        like = self.leading_tensor(given)
        args: Arguments = {}
        for param in self.params:
            value = given.get(param.name, param.default)
            try:
                if value is REQUIRED:
                    raise Error("it is missing")
                if value is not None or not param.optional:
                    value = param.kind.coerce(value, like)
            except (Error, ValueError) as error:
                raise OpError(str(Call(self, given)), f"{param.name}: {error}") from error
            args[param.name] = value
            if like is None and type(value) is Tensor and param.kind.differentiable:
                like = value
        return Call(self, args)

    @cached_property
    def _value_operands(self) -> list[str]:
        return [param.name for param in self.params if param.is_tensor and param.kind.differentiable]

    def leading_tensor(self, given: Arguments) -> Tensor | None:
        """Return the operand that axes refer to, and whose dtype plain numbers take."""
        for name in self._value_operands:
            value = given.get(name)
            if type(value) is Tensor:
                return value
            if isinstance(value, list | tuple):
                for item in value:
                    if type(item) is Tensor:
                        return item
        return None
