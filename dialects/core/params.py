"""The kinds of parameter that an op may declare, and how a caller's value is checked and normalised for each."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import UnionType
from typing import Annotated, Any, Literal, TypeAlias, Union, get_args, get_origin

import numpy as np

from ..errors import Error, NotStatic, need
from ..shapes.dims import Dim, Expr, Shape
from .dtypes import BOOL, FLOAT32, FLOATS, INT32, INT64, DType, as_dtype
from .handler import current
from .registry import ops
from .tensor import Tensor
from .user_code import DynamicFloat


@dataclass(frozen=True)
class Kind:
    name: str
    coerce: Callable[[object, Tensor | None], object]  # (value, the op's leading tensor) -> normal form
    # In the IR. "either" is an attribute when the value is constant, and otherwise an operand.
    stored: Literal["operand", "operands", "attribute", "either", "region"] = "attribute"
    differentiable: bool = False

    @property
    def numeric(self) -> bool:
        return self.name in ("axis", "axes", "int", "ints", "float") or self.stored == "either"


BodyFunction: TypeAlias = Callable[[Sequence[Tensor]], list[Tensor]]


class Body(ABC):
    """A block as an op's argument. A call of it runs its ops in the current handler."""

    @abstractmethod
    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]: ...

    def __repr__(self) -> str:
        return "{...}"


def lift(value: object, like: Tensor | None = None) -> Tensor:
    """A number, dim, list or array as a tensor. All but arrays take the dtype of `like`."""
    if type(value) is Tensor:
        if not current().facts.is_within(value.facts):
            raise Error("a tensor from another trace is used here")
        return value
    if type(value) in (int, float) and like is not None and like.dtype in FLOATS:  # by far the commonest constant
        return ops.full((), float(_number(value)), like.dtype)
    need(not isinstance(value, Tensor), "a complex tensor cannot stand here; ops.as_real gives its parts")
    if isinstance(value, DynamicFloat):
        return lift(value.tensor).astype(like.dtype if like is not None else FLOAT32)
    if isinstance(value, Expr):
        return _lift_dim(value, like.dtype if like is not None else INT64)
    return _lift_constant(value, like)


def _lift_dim(dim: Expr, dtype: DType) -> Tensor:
    if dtype.kind in "iu" and dtype.itemsize < 4:  # ordinary sizes would wrap around
        current().facts.require(np.iinfo(dtype).min, "<=", dim)
        current().facts.require(dim, "<=", np.iinfo(dtype).max)
    return current().sizes((dim,)).reshape([]).astype(dtype)


def _lift_constant(value: object, like: Tensor | None) -> Tensor:
    need(value is not None, "a tensor is needed, not None")
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" and array.dtype not in FLOATS:
        raise Error(f"a tensor or a number is needed, not {value!r:.40}")
    if isinstance(value, np.ndarray):
        dtype = array.dtype
    elif like is not None:
        dtype = like.dtype
    elif array.dtype in FLOATS:
        dtype = FLOAT32
    elif array.dtype == BOOL:
        dtype = BOOL
    else:
        dtype = INT64
    numbers = array.ravel().tolist()
    if dtype not in FLOATS:
        for number in numbers:
            fits = number % 1 == 0 and (dtype != BOOL or number in (0, 1))
            if not fits:
                raise Error(f"{number} is not a value of {dtype}; cast the tensor first")
    if array.ndim:
        return ops.assign_value(array.shape, dtype, numbers)
    return ops.full((), numbers[0], dtype)


def _sequence(value: object) -> list[object]:
    if isinstance(value, np.ndarray):
        return value.ravel().tolist()
    if isinstance(value, list | tuple | range):
        return list(value)
    return [value]


def _tensors(value: object, like: Tensor | None) -> list[Tensor]:
    if not isinstance(value, list | tuple) or not value:
        raise Error("a list of one or more tensors is needed")
    return [lift(item, like) for item in value]


def _indices(value: object, _: Tensor | None) -> Tensor:
    tensor = lift(value)
    if tensor.dtype.kind not in "iu":
        raise Error(f"integers are needed, not {tensor.dtype}")
    return tensor


def _mask(value: object, _: Tensor | None) -> Tensor:
    tensor = lift(value)
    if tensor.dtype != BOOL:
        raise Error(f"booleans are needed, not {tensor.dtype}")
    return tensor


def _number(value: object, _: object = None) -> float:
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, int | float):
        raise Error(f"a number is needed, not {value!r:.40}")
    if type(value) is not int:
        return value
    return _int(value)


def _int(value: object, _: object = None) -> int:
    if type(value) is int and -(2**63) <= value < 2**63:
        return value
    if isinstance(value, Tensor):
        value = _size(value)
    if isinstance(value, Expr):
        raise NotStatic("a constant is needed, and this is known only at run time")
    if not isinstance(value, int | float | np.integer) or value % 1 != 0 or not -(2**63) <= value < 2**63:
        raise Error(f"a 64-bit integer is needed, not {value!r:.40}")
    return int(value)


def _sizes(value: object, _: object = None) -> Shape:
    dims: list[Dim] = []
    for item in _sequence(value):
        if isinstance(item, Tensor):
            dims += current().elements(item)
        else:
            dims.append(item if isinstance(item, Expr) else _int(item))
    return tuple(dims)


def _size(value: object, _: object = None) -> Dim:
    dims = _sizes(value)
    need(len(dims) == 1, f"one integer is needed, not {len(dims)}")
    return dims[0]


def _scalar(value: object, _: object) -> float | Tensor:
    if isinstance(value, Tensor | Expr | DynamicFloat):
        tensor = lift(value)
        if tensor.size != 1:
            raise Error(f"a single number is needed, not {tensor}")
        return tensor
    return _number(value)


def _seed(value: object, _: object) -> int | Tensor:
    if not isinstance(value, Tensor):
        return _int(value)
    need(not value.ndim and value.dtype in (INT32, INT64), f"an integer or a 0-d integer tensor is needed, not {value}")
    return lift(value)


def wrap_axis(axis: int, rank: int) -> int:
    """`axis` counted from the front. A 0-d tensor accepts 0 and -1."""
    if not -max(rank, 1) <= axis < max(rank, 1):
        raise Error(f"axis {axis} is out of range for rank {rank}")
    return axis % max(rank, 1)


def _rank(like: Tensor | None) -> int:
    return 0 if like is None else like.ndim


def _axis(value: object, like: Tensor | None) -> int:
    return wrap_axis(_int(value), _rank(like))


def _axes(value: object, like: Tensor | None) -> tuple[int, ...]:
    rank = _rank(like)
    axes = sorted(wrap_axis(_int(axis), rank) for axis in _sizes(() if value is None else value))
    if len(set(axes)) != len(axes):
        raise Error(f"{value} names an axis twice")
    if axes and rank:
        return tuple(axes)
    return tuple(range(rank))


def _one_of(*choices: object) -> Callable[[object, object], object]:
    def coerce(value: object, _: object) -> object:
        if not isinstance(value, str | int | np.bool_) or value not in choices:
            raise Error(f"{value!r:.40} is not one of {', '.join(map(repr, choices))}")
        return choices[choices.index(value)]

    return coerce


def _text(value: object, _: object) -> str:
    if not isinstance(value, str):
        raise Error(f"a string is needed, not {value!r:.40}")
    return value


TENSOR = Kind("tensor", lift, "operand", differentiable=True)
TENSORS = Kind("tensors", _tensors, "operands", differentiable=True)
OPERANDS = Kind("any tensors", lambda value, _: list(map(lift, _sequence(value))), "operands", differentiable=True)
BODY = Kind("body", lambda value, _: value, "region")
SEED = Kind("seed", _seed, "either")
AXIS = Kind("axis", _axis)
AXES = Kind("axes", _axes)
SHAPE_OF = Kind("shape", lambda value, _: value.shape if isinstance(value, Tensor) else _sizes(value), "either")
SIZES = Kind("sizes", _sizes, "either")
SIZE = Kind("size", _size, "either")
SCALAR = Kind("scalar", _scalar, "either", differentiable=True)
INT = Kind("int", _int)
INTS = Kind("ints", lambda value, _: tuple(map(_int, _sizes(value))))
NAMES = Kind("names", lambda value, _: tuple(_text(item, None) for item in _sequence(value)))

INDICES = Kind("integer tensor", _indices, "operand")

Indices: TypeAlias = Annotated[Tensor, INDICES]
Mask: TypeAlias = Annotated[Tensor, Kind("bool tensor", _mask, "operand")]
Reference: TypeAlias = Annotated[Tensor, Kind("tensor, read for its type", lift, "operand")]
Axis: TypeAlias = Annotated[int, AXIS]
Axes: TypeAlias = Annotated[tuple[int, ...], AXES]  # sorted; none given means all
ShapeOf: TypeAlias = Annotated[Shape, SHAPE_OF]  # given a tensor, its shape
Sizes: TypeAlias = Annotated[Shape, SIZES]  # given a tensor, its elements
Size: TypeAlias = Annotated[Dim, SIZE]
Scalar: TypeAlias = Annotated[float | Tensor, SCALAR]
Seed: TypeAlias = Annotated[int | Tensor, SEED]  # a tensor where it changes with the trips of a loop
Number: TypeAlias = Annotated[float, Kind("number", _number)]  # an int stays exact
Ints: TypeAlias = Annotated[tuple[int, ...], INTS]
Numbers: TypeAlias = Annotated[tuple[float, ...], Kind("numbers", lambda v, _: tuple(map(_number, _sequence(v))))]

_PLAIN_KINDS: dict[object, Kind] = {
    Tensor: TENSOR,
    list[Tensor]: TENSORS,
    int: INT,
    float: Kind("float", lambda value, _: float(_number(value))),
    bool: Kind("bool", _one_of(False, True)),
    str: Kind("string", _text),
    tuple[int, ...]: INTS,
    DType: Kind("dtype", lambda value, _: as_dtype(value)),
}
REQUIRED = inspect.Parameter.empty


@dataclass(frozen=True)
class Param:
    name: str
    kind: Kind
    default: object = REQUIRED
    optional: bool = False

    @property
    def is_tensor(self) -> bool:
        return self.kind.stored in ("operand", "operands")

    @property
    def can_be_operand(self) -> bool:
        return self.is_tensor or self.kind.stored == "either"

    @property
    def is_single_operand(self) -> bool:
        return self.kind.stored == "operand" and not self.optional

    def is_default(self, value: object) -> bool:
        """Or else absent. By their text, 0 differs from 0.0 and from -0.0."""
        return (
            value is None
            or value is self.default
            or (self.default is not REQUIRED and repr(value) == repr(self.default))
        )

    @staticmethod
    def declared(name: str, annotation: Any, default: object = REQUIRED) -> "Param":
        optional = get_origin(annotation) in (Union, UnionType) and get_args(annotation)[1:] == (type(None),)
        if optional:
            annotation = get_args(annotation)[0]
        if get_origin(annotation) is Annotated:
            kind = annotation.__metadata__[0]
        elif get_origin(annotation) is Literal:
            kind = Kind(" or ".join(f'"{choice}"' for choice in get_args(annotation)), _one_of(*get_args(annotation)))
        else:
            need(annotation in _PLAIN_KINDS, f"the parameter {name} needs an annotation such as Tensor, int or float")
            kind = _PLAIN_KINDS[annotation]
        # The IR leaves out an operand that is None.
        if optional and default is REQUIRED:
            default = None
        return Param(name, kind, default, optional)
