"""Ops that read or build diagonals."""

from ..core.grad_op import shape_of
from ..core.op import op
from ..core.params import wrap_axis
from ..core.tensor import Tensor
from ..core.traits import MovesData
from ..errors import need
from ..shapes.dims import largest, smallest
from .constraints import require_rank
from .indexing import index_select, put_at_places
from .logic import where
from .ranges import positions
from .slicing import pad
from .sources import scalar


def _matrices_last(rank: int, first: int, second: int) -> list[int]:
    pair = [wrap_axis(first, rank), wrap_axis(second, rank)]
    need(pair[0] != pair[1], "it needs two different axes")
    return [*(axis for axis in range(rank) if axis not in pair), *pair]


@op(MovesData, saves=[shape_of("x")])
def diagonal(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The elements at `i` on `axis1` and `i + offset` on `axis2`, as a new last axis in place of those two."""
    x = x.transpose(_matrices_last(x.ndim, axis1, axis2))
    *batch, rows, columns = x.shape
    top = max(-offset, 0)
    left = max(offset, 0)
    steps = positions(largest(smallest(rows - top, columns - left), 0))
    return index_select(x.reshape([*batch, rows * columns]), steps * (columns + 1) + (top * columns + left), -1)


@op(saves=[shape_of("x")])
def trace(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The sum of each `diagonal`."""
    return diagonal(x, offset, axis1, axis2).sum(-1).astype(x.dtype)


def _on_diagonal(x: Tensor, offset: int, elsewhere: float) -> Tensor:
    need(x.ndim, "it needs a vector, or a batch of them")
    rows = pad(x, [*[0, 0] * (x.ndim - 1), max(-offset, 0), max(offset, 0)])
    size = rows.shape[-1]
    chosen = positions(size) - positions(size, 0, 2) == offset
    return where(chosen, rows.reshape([*rows.shape, 1]), scalar(elsewhere, x.dtype))


@op(MovesData, saves=[shape_of("x")])
def diag(x: Tensor, offset: int = 0, padding_value: float = 0.0) -> Tensor:
    """The diagonal of a matrix; or the square with a vector on that diagonal, and `padding_value` elsewhere."""
    require_rank(x, 0, 1, 2)
    if x.ndim == 2:
        return diagonal(x, offset)
    return _on_diagonal(x.reshape([x.size]), offset, padding_value)


@op(MovesData, saves=[shape_of("input")])
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """The tensor whose `diagonal` over `dim1` and `dim2` is `input`, and which is 0 elsewhere."""
    order = _matrices_last(input.ndim + 1, dim1, dim2)
    return _on_diagonal(input, offset, 0).transpose([order.index(axis) for axis in range(len(order))])


def _diagonal_offsets(x: Tensor) -> Tensor:
    need(x.ndim >= 2, "it needs a matrix, or a batch of them")
    return positions(x.shape[-1]) - positions(x.shape[-2], 0, 2)


@op(MovesData, saves=[])
def tril(x: Tensor, diagonal: int = 0) -> Tensor:
    """Each matrix with zeros above the given diagonal."""
    return where(_diagonal_offsets(x) <= diagonal, x, 0)


@op(MovesData, saves=[])
def triu(x: Tensor, diagonal: int = 0) -> Tensor:
    """Each matrix with zeros below the given diagonal."""
    return where(_diagonal_offsets(x) >= diagonal, x, 0)


@op(MovesData, saves=[])
def fill_diagonal(x: Tensor, value: float = 0.0, offset: int = 0, wrap: bool = False) -> Tensor:
    """`x` with `value` on a diagonal. With `wrap`, that of a tall matrix starts again after one row is skipped."""
    need(x.ndim >= 2, "it needs at least two axes")
    first, *others, last = (positions(size, axis, x.ndim) for axis, size in enumerate(x.shape))
    if x.ndim == 2 and wrap:
        first = first % (x.shape[1] + 1)
    chosen = (last == first + offset) & (first < x.shape[-1])
    for place in others:
        chosen = chosen & (place == first)
    return where(chosen, scalar(value, x.dtype), x)


@op(MovesData, saves=[shape_of("y")])
def fill_diagonal_tensor(x: Tensor, y: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """`x` with `y` in place of its `diagonal`."""
    places = diagonal(positions(x.size).reshape(x.shape), offset, dim1, dim2)
    return put_at_places(x, places, y)
