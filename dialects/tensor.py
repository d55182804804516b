"""The value that op bodies, rules and traced functions compute with."""

from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from .dims import Dim, Shape, is_static
from .dtypes import FLOATS, INT32, INT64, Array, DType, describe
from .errors import Error
from .facts import Facts

if TYPE_CHECKING:
    from .schema import Call

MOST_FOLLOWED = 32


def _op(name: str) -> Any:
    from . import pd  # the ops are written with this class

    return getattr(pd, name)


def _operator(name: str, *, reflected: bool = False) -> Any:
    def method(self: "Tensor", other: Any) -> "Tensor":
        if isinstance(other, float) and self.dtype not in FLOATS:
            self = self.astype("float32")
        return _op(name)(other, self) if reflected else _op(name)(self, other)

    return method


class Tensor:
    """A dtype and a symbolic shape. `value` is an SSA value while IR is built, and an array while it runs."""

    __slots__ = ("_elements", "_resolved", "_shape", "dtype", "facts", "source", "value")
    __array_ufunc__ = None  # makes `array * tensor` call our operator

    def __init__(self, shape: Shape, dtype: DType, facts: Facts, value: Any = None, elements: Array | None = None):
        self._shape, self.dtype, self.facts, self.value = shape, dtype, facts, value
        self._elements = elements
        self._resolved = len(facts.known)
        self.source: Call | None = None

    @property
    def shape(self) -> Shape:
        if self._resolved != len(self.facts.known):
            self._shape = tuple(map(self.facts.resolve, self._shape))
            self._resolved = len(self.facts.known)
        return self._shape

    @property
    def elements(self) -> Array | None:
        """The dims that a small integer tensor holds, as an array of objects, where they are known."""
        if self._elements is None or not self.facts.known:
            return self._elements
        return as_objects([self.facts.resolve(dim) for dim in self._elements.flat], self._elements.shape)

    @elements.setter
    def elements(self, elements: Array) -> None:
        self._elements = elements

    @property
    def holds_sizes(self) -> bool:
        return self.dtype in (INT32, INT64) and is_static(self.shape) and self.size <= MOST_FOLLOWED  # pyright: ignore

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> Dim:
        return prod(self.shape)

    @property
    def T(self) -> "Tensor":
        return self.transpose(range(self.ndim)[::-1])

    def alias(self) -> "Tensor":
        """The same value under a new identity."""
        twin = Tensor(self.shape, self.dtype, self.facts, self.value, self._elements)
        twin.source = self.source
        return twin

    def astype(self, dtype: Any) -> "Tensor":
        return self if self.dtype == dtype else _op("cast")(self, dtype)

    def reshape(self, shape: Any) -> "Tensor":
        return _op("reshape")(self, shape)

    def transpose(self, perm: Any) -> "Tensor":
        return _op("transpose")(self, perm)

    def sum(self, axis: Any = (), *, keepdim: bool = False) -> "Tensor":
        return _op("sum")(self, axis, keepdim=keepdim)

    def mean(self, axis: Any = (), *, keepdim: bool = False) -> "Tensor":
        return _op("mean")(self, axis, keepdim=keepdim)

    def __repr__(self) -> str:
        return describe(self.shape, self.dtype)

    def __bool__(self) -> bool:
        raise Error(f"a traced tensor ({self}) has no truth value; choose between values with ops.where")

    def __iter__(self) -> Any:
        if not self.ndim or not isinstance(self.shape[0], int):
            raise Error(f"cannot iterate over {self}: its first dim must be static")
        return (self[row] for row in range(self.shape[0]))

    def __getitem__(self, key: Any) -> "Tensor":
        return _op("subscript")(self, key)

    def __neg__(self) -> "Tensor":
        return self * -1 if self.dtype in FLOATS else 0 - self

    def __abs__(self) -> "Tensor":
        return _op("abs")(self)

    def __invert__(self) -> "Tensor":
        return _op("bitwise_not")(self)

    def __pow__(self, other: Any) -> "Tensor":
        return _op("pow" if isinstance(other, int | float) else "elementwise_pow")(self, other)

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", reflected=True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", reflected=True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", reflected=True)
    __rpow__ = _operator("elementwise_pow", reflected=True)
    __and__, __or__, __xor__ = _operator("bitwise_and"), _operator("bitwise_or"), _operator("bitwise_xor")
    __lt__, __gt__ = _operator("less_than"), _operator("less_than", reflected=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", reflected=True)
    __hash__ = object.__hash__

    def __eq__(self, other: Any) -> "Tensor":  # pyright: ignore[reportIncompatibleMethodOverride]
        return _operator("equal")(self, other)

    def __ne__(self, other: Any) -> "Tensor":  # pyright: ignore[reportIncompatibleMethodOverride]
        return _operator("not_equal")(self, other)


def as_objects(dims: Any, shape: tuple[Any, ...]) -> Array:
    return np.fromiter(dims, object).reshape(shape)
