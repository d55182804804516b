from ....dialects import pd
from ....dialects.core.params import Axis, ShapeOf
from ....dialects.core.tensor import Tensor
from ....dialects.pd.ranges import positions
from .registry import rule


@rule(pd.take_along_axis.grad)
def take_along_axis_grad(arr: ShapeOf, indices: Tensor, g: Tensor, axis: Axis) -> Tensor:
    return pd.put_along_axis(pd.full(arr, 0, g.dtype), indices, g, axis, reduce="add")


@rule(pd.put_along_axis.grad)
def put_along_axis_grad(
    arr: Tensor, indices: Tensor, values: Tensor, out: Tensor, g: Tensor, axis: Axis, reduce: str
) -> tuple[Tensor, Tensor]:
    def take(slots: Tensor) -> Tensor:
        return pd.take_along_axis(slots, indices, axis)

    def put(start: Tensor | int, updates: Tensor, how: str) -> Tensor:
        if not isinstance(start, Tensor):
            start = pd.full(arr.shape, start, updates.dtype)
        return pd.put_along_axis(start, indices, updates, axis, how)

    if reduce == "add":
        return g, take(g)
    if reduce == "assign":
        order = positions(indices.shape[axis], axis, indices.ndim)
        is_last = take(put(0, order, "amax")) == order
        return pd.put_along_axis(g, indices, 0, axis), pd.where(is_last, take(g), 0)
    if reduce == "amax":
        arr_wins = arr == out
        value_wins = values == take(out)
        share = g / pd.maximum(put(arr_wins.astype(g.dtype), value_wins.astype(g.dtype), "add"), 1)
        return pd.where(arr_wins, share, 0), pd.where(value_wins, take(share), 0)
    # A factor's gradient is the product of the others. Zeros are kept apart, since they cannot be divided out.
    # In float64, the product of all does not leave a range that the product of the others is in.
    arr = arr.astype("float64")
    values = values.astype("float64")
    g = g.astype("float64")
    is_zero = values == 0
    nonzero = pd.where(is_zero, 1, values)
    zeros = pd.where(is_zero, values, 0)
    other_zeros = take(put(0, is_zero.astype("int64"), "add")) - is_zero.astype("int64")
    of_zeros = pd.where(other_zeros == 0, 1, pd.where(other_zeros == 1, take(put(0, zeros, "add")) - zeros, 0))
    return g * put(1, values, "mul"), take(g) * (take(put(arr, nonzero, "mul")) / nonzero * of_zeros)


@rule(pd.index_select.grad)
def index_select_grad(x: ShapeOf, index: Tensor, g: Tensor, axis: Axis) -> Tensor:
    return pd.index_add(pd.full(x, 0, g.dtype), index, g, axis)


@rule(pd.index_add.grad)
def index_add_grad(index: Tensor, g: Tensor, axis: Axis) -> tuple[Tensor, Tensor]:
    return g, pd.index_select(g, index, axis)
