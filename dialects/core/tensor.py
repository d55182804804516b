"""The value that op bodies, rules and traced functions compute with."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from math import prod
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from ..errors import Error
from ..shapes.dims import Dim, Expr, Shape, is_static, static
from ..shapes.facts import Facts
from .dtypes import INT32, INT64, Array, DType, describe
from .registry import ops
from .user_code import DynamicFloat, entry_point, for_user, in_user_code

if TYPE_CHECKING:
    from .schema import Call

MAX_FOLLOWED_ELEMENTS = 32  # elements, in a tensor whose values the shape analysis follows
END = 2**63 - 1  # the bound of a slice that runs to the end


def _operator(name: str, *, reflected: bool = False) -> Callable[["Tensor", object], "Tensor"]:
    def method(self: "Tensor", other: object) -> "Tensor":
        if isinstance(other, float | DynamicFloat) and self.dtype.kind in "biu":
            self = self.astype("float32")
        op = getattr(ops, name)
        if reflected:
            return op(other, self)
        return op(self, other)

    return method


class Tensor:
    """A dtype and a symbolic shape. `value` is an SSA value while IR is built, and an array while it runs."""

    __slots__ = ("_elements", "_shape", "_version", "dtype", "facts", "source", "value")
    __array_ufunc__ = None  # makes `array * tensor` call our operator

    def __init__(self, shape: Shape, dtype: DType, facts: Facts, value: Any = None, elements: Array | None = None):
        self._shape = shape
        self.dtype = dtype
        self.facts = facts
        self.value = value
        self._elements = elements
        self._version = facts.equalities.version
        self.source: Call | None = None  # the call that made it, where the handler keeps that

    @property
    def shape(self) -> Shape:
        equalities = self.facts.equalities
        if self._version != equalities.version:
            self._shape = tuple(map(equalities.resolve, self._shape))
            self._version = equalities.version
        if in_user_code():
            return for_user(self._shape)
        return self._shape

    @property
    def elements(self) -> Array | None:
        """The dims that a small integer tensor holds, as an array of objects, where they are known."""
        if self._elements is None or not self.facts.equalities.version:
            return self._elements
        return as_objects(map(self.facts.resolve, self._elements.flat), self._elements.shape)

    @elements.setter
    def elements(self, elements: Array) -> None:
        self._elements = elements

    @property
    def holds_sizes(self) -> bool:
        return (
            self.dtype in (INT32, INT64)
            and is_static(self.shape)
            and prod(static(*self.shape)) <= MAX_FOLLOWED_ELEMENTS
        )

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> Dim:
        return prod(self.shape)

    @property
    def T(self) -> "Tensor":
        return self.transpose(range(self.ndim)[::-1])

    def astype(self, dtype: DTypeLike) -> "Tensor":
        if self.dtype == dtype:
            return self
        return ops.cast(self, dtype)

    def reshape(self, shape: "Sequence[Dim] | Tensor | Dim", *more: Dim) -> "Tensor":
        """Both `x.reshape([-1, 3])` and `x.reshape(-1, 3)`."""
        return ops.reshape(self, (shape, *more) if more else shape)

    def transpose(self, perm: Sequence[int] | int, *more: int) -> "Tensor":
        return ops.transpose(self, (perm, *more) if more else perm)

    def sum(self, axis: Sequence[int] | int = (), *, keepdim: bool = False) -> "Tensor":
        return ops.sum(self, axis, keepdim=keepdim)

    def mean(self, axis: Sequence[int] | int = (), *, keepdim: bool = False) -> "Tensor":
        return ops.mean(self, axis, keepdim=keepdim)

    def __repr__(self) -> str:
        return describe(self.shape, self.dtype)

    def __bool__(self) -> bool:
        raise Error(f"a traced tensor ({self}) has no truth value; choose with ops.where, or branch with ops.cond")

    def __float__(self) -> NoReturn:
        raise Error(f"a traced tensor ({self}) has no value yet, so it cannot become a Python number")

    __int__ = __float__

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise Error(f"NumPy cannot compute with a traced tensor ({self}); use the op in pdx.ops")

    def __len__(self) -> int:
        if not self.ndim or not isinstance(rows := self.shape[0], int):
            raise Error(f"cannot count or iterate over {self}: its first dim must be static; use x.shape[0]")
        return rows

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[row] for row in range(len(self)))

    @entry_point
    def __getitem__(self, key: object) -> "Tensor":
        """Takes integers, which may be 0-d tensors, slices, None and an ellipsis."""
        items = list(key) if isinstance(key, tuple) else [key]
        used = sum(item is not None and item is not ... for item in items)
        if used > self.ndim:
            raise Error(f"too many indices for {self}")
        x = self
        axis = 0
        skipped = self.ndim - used
        for item in items:
            if item is ...:
                axis = axis + skipped
                skipped = 0
            elif item is None:
                x = ops.unsqueeze(x, axis)
                axis = axis + 1
            elif isinstance(item, slice):
                x = _sliced(x, axis, item)
                axis = axis + 1
            elif isinstance(item, int | np.integer | Expr) and not isinstance(item, bool):
                x = ops.slice(x, axis, item, item + 1, axis)
            elif isinstance(item, Tensor) and not item.ndim:
                x = ops.gather(x, item, axis)
            else:
                raise Error(f"a traced tensor cannot be indexed with {item!r:.40}; use ops.gather or ops.masked_select")
        return x

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise Error("a traced tensor cannot be changed in place; use ops.set_value_with_tensor or ops.where")

    def __neg__(self) -> "Tensor":
        if self.dtype.kind in "biu":
            return 0 - self
        return self * -1

    def __pos__(self) -> "Tensor":
        return self

    def __abs__(self) -> "Tensor":
        return ops.abs(self)

    def __invert__(self) -> "Tensor":
        return ops.bitwise_not(self)

    def __pow__(self, other: object) -> "Tensor":
        if isinstance(other, int | float):
            return ops.pow(self, other)
        return ops.elementwise_pow(self, other)

    __add__ = _operator("add")
    __radd__ = _operator("add", reflected=True)
    __sub__ = _operator("subtract")
    __rsub__ = _operator("subtract", reflected=True)
    __mul__ = _operator("multiply")
    __rmul__ = _operator("multiply", reflected=True)
    __truediv__ = _operator("divide")
    __rtruediv__ = _operator("divide", reflected=True)
    __floordiv__ = _operator("floor_divide")
    __rfloordiv__ = _operator("floor_divide", reflected=True)
    __mod__ = _operator("remainder")
    __rmod__ = _operator("remainder", reflected=True)
    __matmul__ = _operator("matmul")
    __rmatmul__ = _operator("matmul", reflected=True)
    __rpow__ = _operator("elementwise_pow", reflected=True)
    __and__ = __rand__ = _operator("bitwise_and")
    __or__ = __ror__ = _operator("bitwise_or")
    __xor__ = __rxor__ = _operator("bitwise_xor")
    __lt__ = _operator("less_than")
    __gt__ = _operator("less_than", reflected=True)
    __le__ = _operator("less_equal")
    __ge__ = _operator("less_equal", reflected=True)
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> "Tensor":  # pyright: ignore[reportIncompatibleMethodOverride]
        return _operator("equal")(self, other)

    def __ne__(self, other: object) -> "Tensor":  # pyright: ignore[reportIncompatibleMethodOverride]
        return _operator("not_equal")(self, other)


def _sliced(x: Tensor, axis: int, cut: slice) -> Tensor:
    if cut.start is None and cut.stop is None and cut.step is None:
        return x
    step = 1 if cut.step is None else cut.step
    start, end = (0, END) if step > 0 else (-1, -END)
    if cut.start is not None:
        start = cut.start
    if cut.stop is not None:
        end = cut.stop
    return ops.strided_slice(x, axis, start, end, step)


def as_objects(dims: Iterable[object], shape: Shape) -> Array:
    """Dims in an array of a static shape, on which NumPy then computes as on numbers."""
    return np.fromiter(dims, object).reshape(static(*shape))
