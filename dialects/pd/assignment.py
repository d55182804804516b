"""Ops that write into slices."""

import builtins

from ..core.grad_op import shape_of
from ..core.op import op
from ..core.params import Ints, Numbers, Sizes, wrap_axis
from ..core.tensor import Tensor
from ..core.traits import MovesData
from ..errors import need
from .constraints import require_equal
from .indexing import put_at_places
from .ranges import positions
from .sources import assign_value


@op(MovesData, saves=[shape_of("values")])
def set_value_with_tensor(
    x: Tensor,
    values: Tensor,
    starts: Sizes,
    ends: Sizes,
    steps: Ints,
    axes: Ints,
    decrease_axes: Ints = (),
    none_axes: Ints = (),
) -> Tensor:
    """`x` after `x[start:end:step] = values` along each of `axes`, as in Python.

    `values` broadcasts to the slice without its `decrease_axes`, which hold one element, and with new axes.
    `none_axes` gives the place of each `None` in the subscript.
    """
    need(len(axes) == len(starts) == len(ends) == len(steps), "axes, starts, ends and steps differ in length")
    cuts = {wrap_axis(axis, x.ndim): builtins.slice(*cut) for axis, *cut in zip(axes, starts, ends, steps, strict=True)}
    dropped = {wrap_axis(axis, x.ndim) for axis in decrease_axes}
    need(len(cuts) == len(axes) and dropped <= set(cuts), "axes must differ, and include decrease_axes")
    key: list[object] = [cuts.get(axis, builtins.slice(None)) for axis in range(x.ndim)]
    for axis in dropped:
        key[axis] = cuts[axis].start
    for place in sorted(none_axes):
        key.insert(place, None)
    places = positions(x.size).reshape(x.shape)[tuple(key)]
    if (extra := values.ndim - places.ndim) > 0:
        require_equal(1, *values.shape[:extra])
        values = values.reshape(values.shape[extra:])
    return put_at_places(x, places, values)


@op(MovesData, saves=[])
def set_value(
    x: Tensor,
    starts: Sizes,
    ends: Sizes,
    steps: Ints,
    axes: Ints,
    decrease_axes: Ints = (),
    none_axes: Ints = (),
    shape: Ints = (),
    values: Numbers = (0,),
) -> Tensor:
    """`set_value_with_tensor` for constant `values` of the given `shape`."""
    constant = assign_value(shape, x.dtype, values)
    return set_value_with_tensor(x, constant, starts, ends, steps, axes, decrease_axes, none_axes)
