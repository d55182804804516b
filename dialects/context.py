"""Where a call of an op goes. The same body infers shapes, builds IR or runs on arrays, as the context decides."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from .dims import Dim, Expr, Shape
from .dtypes import FLOATS, INT64, Array, DType
from .errors import Error, NotStatic, OpError
from .facts import Facts
from .tensor import MOST_FOLLOWED, Tensor, as_objects

if TYPE_CHECKING:
    from .schema import Call

_CURRENT: ContextVar["Context"] = ContextVar("context")
# A longer expression becomes an unknown, which bounds the cost of analysis on very deep programs.
LONGEST_DIM = 400
MOST_AXES = 32
# What Python raises in a body that is given a rank or an attribute it cannot use.
_MISUSE = (IndexError, ValueError, TypeError, ArithmeticError)


class Typed(NamedTuple):
    """What a primitive's function returns in place of a body: the type of a result."""

    shape: Shape
    dtype: DType
    elements: Array | None = None


def current() -> "Context":
    try:
        return _CURRENT.get()
    except LookupError:
        raise Error("ops work on traced tensors: call them in a function that pdx.trace runs") from None


class Context:
    """The plain context infers types: it expands every body and gives tensors no value."""

    def __init__(self, facts: Facts):
        self.facts = facts
        self._tokens: list[Any] = []

    def __enter__(self) -> Self:
        self._tokens.append(_CURRENT.set(self))
        return self

    def __exit__(self, *_: object) -> None:
        _CURRENT.reset(self._tokens.pop())

    def run(self, call: "Call", how: "Callable[[Call], list[Tensor]] | None" = None) -> list[Tensor]:
        """Emit a call, and make it answer for the errors and requirements that arise inside."""
        outer = self.facts.reason
        self.facts.reason = outer or call.op.name
        try:
            return (how or self.emit)(call)
        except OpError as error:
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
        results = call.op.expand(call)
        return self.primitive(call, results) if results and type(results[0]) is Typed else results

    def primitive(self, call: "Call", types: list[Typed]) -> list[Tensor]:
        return [self.tensor(typed) for typed in types]

    def tensor(self, typed: Typed, value: Any = None) -> Tensor:
        shape, dtype, elements = typed
        if len(shape) > MOST_AXES:
            raise Error(f"a tensor has at most {MOST_AXES} axes, and this one would have {len(shape)}")
        for dim in shape:
            if type(dim) is Expr and len(dim.text) > LONGEST_DIM:
                shape = tuple(self.facts.fresh() if other == dim else other for other in shape)
        if elements is not None and any(len(str(dim)) > LONGEST_DIM for dim in elements.flat):
            elements = None
        return Tensor(shape, dtype, self.facts, value, elements)

    def elements(self, tensor: Tensor) -> list[Dim]:
        """The integers in a tensor that is used as sizes. Those that depend on data are new symbols."""
        if (known := tensor.elements) is not None:
            return list(known.flat)
        if tensor.dtype in FLOATS:
            raise Error(f"sizes must be integers, not {tensor}")
        if not isinstance(count := tensor.size, int) or count > MOST_FOLLOWED:
            raise NotStatic(f"a tensor of sizes must have a small, static length, and this is {tensor}")
        return [self.facts.fresh(signed=True) for _ in range(count)]

    def sizes(self, dims: Shape) -> Tensor:
        """An int64 vector that holds `dims`."""
        return self.tensor(Typed((len(dims),), INT64, as_objects(dims, (len(dims),))))
