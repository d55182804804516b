from collections.abc import Callable

from ....dialects import pd
from ....dialects.core.params import Axis, ShapeOf
from ....dialects.core.tensor import Tensor
from ....dialects.pd.ranges import positions
from .registry import rule
from .scans import EXACT_ORDER, unknown_past_exact_order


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
    nonzero = pd.where(values == 0, 1, values)
    of_zeros = _product_of_other_zeros(values, lambda terms: take(put(0, terms, "add")) - terms)
    return g * put(1, values, "mul"), take(g) * (take(put(arr, nonzero, "mul")) / nonzero * of_zeros)


def _product_of_other_zeros(values: Tensor, sum_of_others: Callable[[Tensor], Tensor]) -> Tensor:
    """For each value, the product of the other zeros that go to its place, in a form that has their derivatives.

    Newton's identities give a product from sums of powers: `a * b` is `((a + b) ** 2 - (a * a + b * b)) / 2`.
    """
    is_zero = values == 0
    count = sum_of_others(is_zero.astype("int64"))
    zeros = pd.where(is_zero, values, 0)
    power_sums = [sum_of_others(zeros**power) for power in range(1, EXACT_ORDER)]
    products = [pd.full((), 1, values.dtype)]
    for size in range(1, EXACT_ORDER):
        terms = [(-1) ** k * power_sums[k] * products[-1 - k] for k in range(size)]
        products.append(pd.add_n(terms) / size)
    result = unknown_past_exact_order(pd.where(count < EXACT_ORDER, 1, power_sums[0]))
    for size, product in enumerate(products):
        result = pd.where(count == size, product, result)
    return result


@rule(pd.index_select.grad)
def index_select_grad(x: ShapeOf, index: Tensor, g: Tensor, axis: Axis) -> Tensor:
    return pd.index_add(pd.full(x, 0, g.dtype), index, g, axis)


@rule(pd.index_add.grad)
def index_add_grad(index: Tensor, g: Tensor, axis: Axis) -> tuple[Tensor, Tensor]:
    return g, pd.index_select(g, index, axis)
