"""Products of matrices and vectors."""

from functools import reduce

from ..core.handler import ResultType
from ..core.op import op, primitive
from ..core.params import wrap_axis
from ..core.tensor import Tensor
from ..core.traits import Accumulates, Broadcasts, KeepsHalves, Multiplies, ProductOrGather
from ..errors import need
from ..shapes.dims import Shape, provably_differ
from .constraints import broadcast_shape, common_dtype, require_equal, require_rank, require_shape
from .logic import where
from .movement import expand, interleaved, left_padded
from .slicing import roll
from .sources import full, size_tensor

FIRST_OF_THREE = 9


def _matrix_shape(x: Tensor, transpose: bool) -> Shape:
    if transpose:
        return x.shape[-1], x.shape[-2]
    return x.shape[-2:]


@primitive(Multiplies, ProductOrGather, Broadcasts, Accumulates)
def matmul(x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False) -> Tensor | ResultType:
    """The matrix product of the last two axes, which a flag first swaps. The other axes broadcast.

    A vector is a row on the left and a column on the right, whatever its flag. Core form: both ranks are 2 or more.
    """
    need(x.ndim and y.ndim, "a 0-d tensor has no matrix product")
    if y.ndim == 1:
        product = matmul(x, y.reshape([-1, 1]), transpose_x)
        return product.reshape(product.shape[:-1])
    if x.ndim == 1:
        product = matmul(x.reshape([1, -1]), y, transpose_y=transpose_y)
        return product.reshape([*product.shape[:-2], product.shape[-1]])
    rows, x_inner = _matrix_shape(x, transpose_x)
    y_inner, columns = _matrix_shape(y, transpose_y)
    require_equal(x_inner, y_inner)
    return ResultType((*broadcast_shape(x.shape[:-2], y.shape[:-2]), rows, columns), common_dtype(x, y))


@op(KeepsHalves)
def bmm(x: Tensor, y: Tensor) -> Tensor:
    """The products of two equally long batches of matrices."""
    require_rank(x, 3)
    require_rank(y, 3)
    require_equal(x.shape[0], y.shape[0])
    return x @ y


@op(KeepsHalves)
def mv(x: Tensor, vec: Tensor) -> Tensor:
    """A matrix times a vector."""
    require_rank(x, 2)
    require_rank(vec, 1)
    return x @ vec


@op
def dot(x: Tensor, y: Tensor) -> Tensor:
    """The dot product of two vectors, or of each pair of rows of two matrices."""
    require_rank(x, 1, 2)
    require_shape(y, x.shape)
    return (x * y).sum(-1).astype(x.dtype)


@op(ProductOrGather)
def linear_v2(input: Tensor, weight: Tensor, bias: Tensor, transpose_weight: bool = False) -> Tensor:
    """`input @ weight + bias`."""
    require_rank(weight, 2)
    return matmul(input, weight, transpose_y=transpose_weight) + bias


@op
def addmm(input: Tensor, x: Tensor, y: Tensor, beta: float = 1.0, alpha: float = 1.0) -> Tensor:
    """`beta * input + alpha * (x @ y)`. As in BLAS, a term whose coefficient is 0 is not read, even if NaN."""
    product = x @ y

    def scaled(factor: float, term: Tensor) -> Tensor:
        if factor == 0:
            return full(product.shape, 0, term.dtype)
        return factor * term

    return scaled(beta, expand(input, product.shape)) + scaled(alpha, product)


@op
def kron(x: Tensor, y: Tensor) -> Tensor:
    """The Kronecker product."""
    ones = (1,) * max(x.ndim, y.ndim)
    outer = left_padded(x.shape, len(ones))
    inner = left_padded(y.shape, len(ones))
    blocks = x.reshape(interleaved(outer, ones)) * y.reshape(interleaved(ones, inner))
    return blocks.reshape([a * b for a, b in zip(outer, inner, strict=True)])


@op
def baddbmm(input: Tensor, x: Tensor, y: Tensor, beta: float = 1.0, alpha: float = 1.0) -> Tensor:
    """`addmm` for batches of matrices."""
    require_rank(x, 3)
    require_rank(y, 3)
    require_equal(x.shape[0], y.shape[0])
    return addmm(input, x, y, beta, alpha)


@op(KeepsHalves)
def multi_dot(x: list[Tensor]) -> Tensor:
    """The product of a chain of matrices, whose ends may be vectors. It starts from the right if that is a vector."""
    if x[-1].ndim == 1:
        return reduce(lambda right, left: left @ right, x[::-1])
    return reduce(matmul, x)


@op
def cross(x: Tensor, y: Tensor, axis: int = FIRST_OF_THREE) -> Tensor:
    """The cross product along an axis of size 3. Paddle's default of 9 means the first such axis."""
    shape = require_shape(y, x.shape)
    need(axis != FIRST_OF_THREE or 3 in shape, "no axis is known to have size 3; name one")

    def along(axis: int) -> Tensor:
        return roll(x, -1, axis) * roll(y, 1, axis) - roll(x, 1, axis) * roll(y, -1, axis)

    if axis != FIRST_OF_THREE:
        require_equal(shape[wrap_axis(axis, x.ndim)], 3)
        return along(axis)
    product = along(shape.index(3))
    for earlier in reversed(range(shape.index(3))):  # a dynamic one may turn out to be 3
        if not provably_differ(shape[earlier], 3):
            product = where(size_tensor(shape[earlier]) == 3, along(earlier), product)
    return product
