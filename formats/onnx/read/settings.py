"""What readers ask of an input that gives sizes, axes or a mode, and that may be known only at run time."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TypeVar

import numpy as np

from ....dialects import pd
from ....dialects.core.dtypes import INT64, Array
from ....dialects.core.handler import current
from ....dialects.core.params import lift, wrap_axis
from ....dialects.core.tensor import Tensor
from ....dialects.errors import need
from ....dialects.pd.control import emit_if
from ....dialects.pd.ranges import positions
from ....dialects.shapes.dims import Dim
from .registry import Value

T = TypeVar("T")


def chosen(name: str, value: str, choices: Mapping[str, T]) -> T:
    """What `choices` has for the value of an attribute."""
    need(value in choices, f"the {name} {value!r:.40} is not supported; the choices are {', '.join(choices)}")
    return choices[value]


def dims_in(value: Value) -> list[Dim]:
    if isinstance(value, Tensor):
        return list(current().elements(value))
    need(value.dtype.kind in "iu", f"sizes must be integers, not {value.dtype}")
    return value.ravel().tolist()


def axes_in(axes: Array, rank: int) -> list[int]:
    return [wrap_axis(axis, rank) for axis in axes.ravel().tolist()]


def sizes_tensor(dims: Iterable[Dim], like: Tensor) -> Tensor:
    """A tensor of the type of `like`, whose elements the shape analysis knows to be `dims`."""
    return current().sizes(tuple(dims)).reshape(like.shape).astype(like.dtype)


def per_axis(values: Value, axes: Value, default: Tensor) -> Tensor:
    """`default`, which has an element for each axis, with `values` at `axes`."""
    return pd.put_along_axis(default, lift(axes).reshape([-1]), lift(values).astype(default.dtype), 0)


def axis_mask(axes: Tensor, rank: int) -> Tensor:
    return per_axis(np.array([True]), axes, pd.full([rank], False, "bool"))


def unmasked_axes(mask: Tensor, count: Dim) -> Tensor:
    """The `count` axes that are not in `mask`, in order."""
    return pd.index_select(pd.argsort(mask.astype(INT64))[1], positions(count))


def along_axes(x: Tensor, axes: Tensor, function: Callable[[Tensor, int], Tensor]) -> Tensor:
    """Apply `function`, which keeps the rank, along each of `axes`. Each axis gets a branch that decides it."""
    mask = axis_mask(axes, x.ndim)

    def apply(x: Tensor, axis: int, _: object) -> list[Tensor]:
        return [function(x, axis)]

    for axis in range(x.ndim):
        (x,) = emit_if(mask[axis], partial(apply, x, axis), lambda _, x=x: [x])
    return x
