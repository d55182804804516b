"""Dynamic sizes as a user's function meets them.

Among our own dims, `a == b` means "proven equal". In a user's `if x.shape[0] == 1` that would silently take the
wrong branch, so while a user's code runs, each dynamic dim that it can reach is a `DynamicSize`.
"""

import operator
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import TYPE_CHECKING, Any, NoReturn, ParamSpec, TypeVar

import numpy as np

from ..errors import Error
from ..shapes.dims import Dim, Expr, provably_differ, provably_nonnegative
from .registry import ops

if TYPE_CHECKING:
    from .tensor import Tensor

P = ParamSpec("P")
R = TypeVar("R")
_IN_USER_CODE = ContextVar("in_user_code", default=False)
in_user_code = _IN_USER_CODE.get


def _not_a_number(value: object) -> NoReturn:
    raise Error(f"{value} is known only at run time, so Python cannot count or branch with it; use an op instead")


class DynamicFloat:
    """Such as `1 / x.shape[0]`. Like a Python float, it takes the dtype of the tensor that it meets."""

    __array_ufunc__ = None

    def __init__(self, tensor: "Tensor"):
        self.tensor = tensor  # 0-d, float64

    def __repr__(self) -> str:
        return "a number computed from a dynamic size"

    def __neg__(self) -> "DynamicFloat":
        return DynamicFloat(-self.tensor)

    __bool__ = __float__ = __int__ = _not_a_number


class DynamicSize:
    """Acts as an int where the answer holds at every size. A comparison that does not gives a boolean tensor."""

    __array_ufunc__ = None

    def __init__(self, dim: Expr):
        self.dim = dim

    def __repr__(self) -> str:
        return self.dim.text

    def __hash__(self) -> int:
        return hash(self.dim)

    def __neg__(self) -> "DynamicSize":
        return for_user(-self.dim)

    def __eq__(self, other: object) -> "bool | Tensor":  # pyright: ignore[reportIncompatibleMethodOverride]
        if (dim := _as_dim(other)) is None:
            return _on_floats(operator.eq, self, other)
        if self.dim == dim or provably_differ(self.dim, dim):
            return self.dim == dim
        return ops.equal(self, other)

    def __ne__(self, other: object) -> "bool | Tensor":  # pyright: ignore[reportIncompatibleMethodOverride]
        equal = self.__eq__(other)
        if equal is NotImplemented:
            return equal
        if isinstance(equal, bool):
            return not equal
        return ~equal

    def __lt__(self, other: object) -> "bool | Tensor":
        return _is_less(self, other, strictly=True)

    def __le__(self, other: object) -> "bool | Tensor":
        return _is_less(self, other, strictly=False)

    def __gt__(self, other: object) -> "bool | Tensor":
        return _is_less(other, self, strictly=True)

    def __ge__(self, other: object) -> "bool | Tensor":
        return _is_less(other, self, strictly=False)

    __bool__ = __float__ = __index__ = _not_a_number


def _as_dim(value: object) -> "Dim | None":
    if isinstance(value, DynamicSize):
        return value.dim
    if not isinstance(value, int | np.integer):
        return None
    return int(value)


def _is_less(left: object, right: object, *, strictly: bool) -> "bool | Tensor":
    a = _as_dim(left)
    b = _as_dim(right)
    if a is None or b is None:
        return _on_floats(operator.lt if strictly else operator.le, left, right)
    slack = b - a - int(strictly)
    if provably_nonnegative(slack):
        return True
    if provably_nonnegative(-slack - 1):
        return False
    if strictly:
        return ops.less_than(left, right)
    return ops.less_equal(left, right)


def _on_floats(function: Callable[..., "Tensor"], *operands: object) -> "Tensor":
    """NotImplemented if one of them is a tensor, whose own operator then answers."""
    tensors: list[Tensor] = []
    for operand in operands:
        if isinstance(operand, DynamicFloat):
            tensors.append(operand.tensor)
        elif isinstance(operand, DynamicSize):
            tensors.append(ops.cast(operand, "float64"))
        elif isinstance(operand, int | float | np.number):
            tensors.append(ops.full((), operand, "float64"))
        else:
            return NotImplemented
    return function(*tensors)


def _arithmetic(function: Callable[..., Any], left: object, right: object) -> object:
    a = _as_dim(left)
    b = _as_dim(right)
    if a is not None and b is not None and function not in (operator.truediv, operator.pow):
        return for_user(function(a, b))
    result = _on_floats(function, left, right)
    if result is NotImplemented:
        return result
    return DynamicFloat(result)


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    _function = getattr(operator, _name)
    for _class in (DynamicSize, DynamicFloat):
        setattr(_class, f"__{_name}__", lambda self, other, f=_function: _arithmetic(f, self, other))
        setattr(_class, f"__r{_name}__", lambda self, other, f=_function: _arithmetic(f, other, self))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _function = getattr(operator, _name)
    setattr(DynamicFloat, f"__{_name}__", lambda self, other, f=_function: _on_floats(f, self, other))


def _converted(value: Any, kind: type[R], change: Callable[[R], object]) -> Any:
    """`value`, with each `kind` in it changed."""
    if isinstance(value, kind):
        return change(value)
    if type(value) in (tuple, list):
        return type(value)(_converted(item, kind, change) for item in value)
    if type(value) is dict:
        return {key: _converted(item, kind, change) for key, item in value.items()}
    if type(value) is slice:
        return slice(*_converted((value.start, value.stop, value.step), kind, change))
    return value


def for_user(value: object) -> Any:
    return _converted(value, Expr, DynamicSize)


def from_user(value: R) -> R:
    return _converted(value, DynamicSize, lambda size: size.dim)


def wrap_user_code(function: Callable[P, R]) -> Callable[P, R]:
    """A user's function, fit to be called from ours."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        token = _IN_USER_CODE.set(True)
        try:
            args, kwargs = for_user((args, kwargs))
            return from_user(function(*args, **kwargs))
        finally:
            _IN_USER_CODE.reset(token)

    return call


def entry_point(function: Callable[P, R]) -> Callable[P, R]:
    """A function of ours, fit to be called from a user's."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if not in_user_code():
            return function(*args, **kwargs)
        token = _IN_USER_CODE.set(False)
        try:
            return function(*from_user(args), **from_user(kwargs))
        finally:
            _IN_USER_CODE.reset(token)

    return call
