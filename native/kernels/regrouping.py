"""How a batched matrix product becomes few, large BLAS calls."""

from functools import lru_cache
from math import prod
from typing import NamedTuple

from ...dialects.core.dtypes import FLOAT32, FLOAT64, LONGEST_PLAIN_SUM, Array

Ints = tuple[int, ...]
# With fewer rows or columns than this, BLAS loses more time than a copy that merges matrices takes.
NARROW = 64


class Regrouping(NamedTuple):
    x_order: Ints
    x_shape: Ints
    y_order: Ints
    y_shape: Ints
    product_shape: Ints
    split_shape: Ints
    out_order: Ints
    summed_after: Ints


@lru_cache(maxsize=1024)
def regroup(x: Ints, y: Ints, target: Ints) -> Regrouping:
    """Each batch axis joins the rows, the columns or the inner axis where that pays, and otherwise stays."""
    rank = len(x)
    row, column = rank - 2, rank - 1
    sizes = [b if a == 1 else a for a, b in zip(x[:row], y[:row], strict=True)]
    summed = [axis for axis, size in enumerate(sizes) if size != target[axis]]
    # Summing inside the product copies its operands, and spares writing every term.
    worth_copying = 2 * prod(sizes) * x[row] * y[column] > min(prod(x), prod(y))
    inner = [axis for axis in summed if x[axis] == y[axis] and worth_copying]
    rows = [axis for axis in range(row) if y[axis] == 1 != x[axis] and axis not in summed]
    columns = [axis for axis in range(row) if x[axis] == 1 != y[axis] and axis not in summed and y[column] < NARROW]
    if x[row] >= NARROW and any(y[axis] != 1 for axis in range(row)):
        rows = []
    batch = [axis for axis in range(row) if axis not in inner + rows + columns]

    def merged(shape: Ints, *groups: list[int]) -> Ints:
        return (*(shape[axis] for axis in batch), *(prod(shape[axis] for axis in group) for group in groups))

    x_shape, y_shape = merged(x, [*rows, row], [*inner, column]), merged(y, [*inner, row], [*columns, column])
    order, full = [*batch, *rows, row, *columns, column, *inner], [*sizes, x[row], y[column]]
    return Regrouping(
        (*batch, *columns, *rows, row, *inner, column),
        x_shape,
        (*batch, *rows, *inner, row, *columns, column),
        y_shape,
        (*(sizes[axis] for axis in batch), x_shape[-2], y_shape[-1]),
        tuple(1 if axis in inner else full[axis] for axis in order),
        tuple(order.index(axis) for axis in range(rank)),
        (
            *(axis for axis in summed if axis not in inner),
            *(axis for axis in (row, column) if target[axis] != full[axis]),
        ),
    )


def sum_terms(terms: Array, axes: Ints) -> Array:
    long = terms.dtype == FLOAT32 and prod(terms.shape[axis] for axis in axes) > LONGEST_PLAIN_SUM
    return terms.sum(axes, FLOAT64 if long else None, keepdims=True).astype(terms.dtype, copy=False) if axes else terms
