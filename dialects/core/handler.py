"""Where a call of an op goes. The same body infers shapes, builds IR or runs on arrays, as the handler decides."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar, Token
from typing import TYPE_CHECKING, NamedTuple, Self, TypeAlias, TypeGuard, cast

from xdsl.ir import Operation

from ..errors import Error, NotStatic, OpError
from ..shapes.dims import MAX_DIM_TEXT, Dim, Expr, Shape
from ..shapes.facts import Facts
from .dtypes import FLOATS, INT64, Array, DType
from .tensor import MAX_FOLLOWED_ELEMENTS, Tensor, as_objects
from .traits import HasBodies

if TYPE_CHECKING:
    from .schema import Call

_CURRENT: ContextVar["Handler"] = ContextVar("handler")
MAX_AXES = 32
# What Python raises in a body that is given a rank or an attribute it cannot use.
_MISUSE = (IndexError, ValueError, TypeError, ArithmeticError)


class ResultType(NamedTuple):
    """What a primitive's function returns in place of a body: the type of a result."""

    shape: Shape
    dtype: DType
    elements: Array | None = None

    @staticmethod
    def of(tensor: Tensor) -> "ResultType":
        return ResultType(tensor.shape, tensor.dtype, tensor.elements)


Expansion: TypeAlias = list[Tensor] | list[ResultType]


def is_core_form(results: Expansion) -> TypeGuard[list[ResultType]]:
    """Whether an op's function gave only types, and so leaves the values to the handler."""
    return not results or type(results[0]) is ResultType


def current() -> "Handler":
    try:
        return _CURRENT.get()
    except LookupError:
        raise Error("ops work on traced tensors: call them in a function that pdx.trace runs") from None


class Handler:
    """The plain handler infers types: it expands every body and gives tensors no value.

    A call passes through `run`, then `emit`, and if it is a primitive in core form, `primitive`. A subclass
    overrides the step at which it wants to act.
    """

    keeps_types = True  # whether values have the dtypes that the IR declares
    unrolls = False  # whether tensors hold arrays, so that a branch is chosen and a loop is run at once

    def __init__(self, facts: Facts):
        self.facts = facts
        self._tokens: list[Token[Handler]] = []

    def __enter__(self) -> Self:
        self._tokens.append(_CURRENT.set(self))
        return self

    def __exit__(self, *_: object) -> None:
        _CURRENT.reset(self._tokens.pop())

    def reach(self, operation: Operation) -> None:
        """`replay` has come to `operation`, and is about to call it."""

    def run(self, call: "Call", how: "Callable[[Call], list[Tensor]] | None" = None) -> list[Tensor]:
        """Run `call`. Errors raised inside, and size requirements recorded inside, name this op."""
        outer = self.facts.reason
        self.facts.reason = outer or call.op.name
        try:
            return (how or self.emit)(call)
        except OpError as error:
            if call.op.has(HasBodies):  # the user wrote the ops in it too
                raise
            raise OpError(str(call), error.reason) from error.__cause__
        except Error as error:
            raise OpError(str(call), str(error)) from error
        except _MISUSE as error:
            raise OpError(str(call), f"these operands and attributes do not fit ({error})") from error
        except MemoryError as error:
            raise OpError(str(call), "out of memory") from error
        finally:
            self.facts.reason = outer

    def emit(self, call: "Call") -> list[Tensor]:
        """Expand a composite into the ops of its body, or pass a primitive in core form to `primitive`."""
        results = call.op.expand(call)
        if is_core_form(results):
            return self.primitive(call, results)
        return cast(list[Tensor], results)

    def primitive(self, call: "Call", types: list[ResultType]) -> list[Tensor]:
        """Give a primitive its results, which have these types."""
        return [self.tensor(typed) for typed in types]

    def tensor(self, typed: ResultType, value: object = None) -> Tensor:
        """Make a tensor of this handler. A dim whose expression has grown too long becomes a new symbol."""
        shape, dtype, elements = typed
        if len(shape) > MAX_AXES:
            raise Error(f"a tensor has at most {MAX_AXES} axes, and this one would have {len(shape)}")
        for dim in shape:
            if type(dim) is Expr and len(dim.text) > MAX_DIM_TEXT:
                shape = tuple(self.facts.fresh() if other == dim else other for other in shape)
        if elements is not None and any(len(str(dim)) > MAX_DIM_TEXT for dim in elements.flat):
            elements = None
        return Tensor(shape, dtype, self.facts, value, elements)

    def alias(self, tensor: Tensor) -> Tensor:
        """The same value under a new identity, so that its uses can be told from the original's."""
        twin = Tensor(tensor.shape, tensor.dtype, tensor.facts, tensor.value, tensor.elements)
        twin.source = tensor.source
        return twin

    def elements(self, tensor: Tensor) -> Sequence[Dim]:
        """The integers in a tensor that is used as sizes. Those that depend on data are new symbols."""
        if (known := tensor.elements) is not None:
            return list(known.flat)
        if tensor.dtype in FLOATS:
            raise Error(f"sizes must be integers, not {tensor}")
        if not isinstance(count := tensor.size, int) or count > MAX_FOLLOWED_ELEMENTS:
            raise NotStatic(f"a tensor of sizes must have a small, static length, and this is {tensor}")
        return [self.facts.fresh(signed=True) for _ in range(count)]

    def sizes(self, dims: Shape) -> Tensor:
        """An int64 vector that holds `dims`."""
        return self.tensor(ResultType((len(dims),), INT64, as_objects(dims, (len(dims),))))


class ForwardingHandler(Handler):
    """A handler that stands between the caller and another one, which in the end gives the tensors their values."""

    def __init__(self, inner: Handler):
        super().__init__(inner.facts)
        self.inner = inner
        self.keeps_types = inner.keeps_types
        self.unrolls = inner.unrolls

    def reach(self, operation: Operation) -> None:
        self.inner.reach(operation)

    def emit(self, call: "Call") -> list[Tensor]:
        with self.inner:
            return self.inner.emit(call)

    def alias(self, tensor: Tensor) -> Tensor:
        return self.inner.alias(tensor)

    def elements(self, tensor: Tensor) -> Sequence[Dim]:
        return self.inner.elements(tensor)

    def sizes(self, dims: Shape) -> Tensor:
        with self.inner:
            return self.inner.sizes(dims)
