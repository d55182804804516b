"""Factorisations and linear systems, on the last two axes. The library ops among them are LAPACK's."""

from collections.abc import Sequence
from typing import Literal

from ..core.dtypes import INT32, INT64, DType
from ..core.handler import ResultType
from ..core.op import op, primitive, primitive_of_several
from ..core.params import Indices
from ..core.tensor import Tensor
from ..core.traits import Accumulates, Broadcasts, KeepsPrecision, Library, MayFail
from ..errors import need
from ..shapes.dims import Dim, Shape, provably_differ, smallest
from .constraints import broadcast_shape, common_dtype, require_equal, require_float, require_shape
from .control import emit_scan
from .diagonals import tril, triu
from .indexing import put_along_axis, take_along_axis
from .movement import expand, move_axis, stack
from .ranges import eye, positions
from .slicing import flip, narrow

LAPACK = (Library, Accumulates, MayFail)


def _matrices(x: Tensor) -> tuple[Shape, Dim, Dim]:
    require_float(x)
    need(x.ndim >= 2, f"{x} must be a matrix, or a batch of them")
    return x.shape[:-2], x.shape[-2], x.shape[-1]


def _squares(x: Tensor) -> tuple[Shape, Dim]:
    batch, rows, columns = _matrices(x)
    return batch, require_equal(rows, columns)


def transposed(x: Tensor) -> Tensor:
    return move_axis(x, -1, -2)


def identity_like(x: Tensor) -> Tensor:
    return eye(x.shape[-2], x.shape[-1], x.dtype)


def _solution_type(x: Tensor, y: Tensor) -> ResultType:
    batch, size = _squares(x)
    others, rows, columns = _matrices(y)
    return ResultType((*broadcast_shape(batch, others), require_equal(size, rows), columns), common_dtype(x, y))


@primitive(*LAPACK, saves=["x", "out"])
def cholesky(x: Tensor, upper: bool = False) -> Tensor | ResultType:
    """The lower triangle `L` with `L @ L.T == x`, or if `upper` its transpose. It reads only that triangle of `x`.

    A matrix that is not positive definite is an error. Core form: not `upper`.
    """
    _squares(x)
    if upper:
        return transposed(cholesky(transposed(x)))
    return ResultType(x.shape, x.dtype)


@primitive(*LAPACK, Broadcasts, saves=["x", "y", "out"])
def triangular_solve(
    x: Tensor, y: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Tensor | ResultType:
    """The solution of `x @ out == y`, reading one triangle of `x`, with ones for its diagonal if `unitriangular`.

    Batches broadcast. A 0 on the diagonal is an error. Core form: no `transpose`, which stands for `x.T`.
    """
    solution = _solution_type(x, y)
    if transpose:
        return triangular_solve(transposed(x), y, not upper, False, unitriangular)
    return solution


@primitive(*LAPACK, Broadcasts, saves=["x", "y", "out"])
def solve(x: Tensor, y: Tensor) -> Tensor | ResultType:
    """The solution of `x @ out == y`. Batches broadcast, and a singular `x` is an error. Core form: `y` is matrices.

    `y` may also be a vector, or have one for each matrix. Where dynamic sizes leave that open, it is taken for
    matrices unless its last size is known to be that of `x`, and the one before is not.
    """
    if y.ndim == 1:
        return solve(x, y[..., None])[..., 0]
    if y.ndim != x.ndim - 1 or any(map(provably_differ, y.shape, x.shape)):
        return _solution_type(x, y)
    if y.shape == x.shape[:-1] or y.shape[-1] == x.shape[-1] != y.shape[-2]:
        require_shape(y, x.shape[:-1])
        return solve(x, y[..., None])[..., 0]
    return solve(x, y[None])  # which no size can make look like vectors


@primitive(*LAPACK, saves=["x", "out"])
def det(x: Tensor) -> Tensor | ResultType:
    """The determinant. Its gradient is right at a singular matrix too."""
    return ResultType(_squares(x)[0], x.dtype)


@primitive_of_several(*LAPACK, results=["sign", "out"])
def slogdet_v2(x: Tensor) -> tuple[ResultType, ResultType]:
    """The determinant's sign, and the logarithm of its magnitude. At a singular matrix its gradient is an error."""
    typed = ResultType(_squares(x)[0], x.dtype)
    return typed, typed


@primitive_of_several(*LAPACK, results=["out", "pivots"], saves=["x", "out", "pivots"])
def lu(x: Tensor, pivot: Literal[True] = True) -> tuple[ResultType, ResultType]:
    """`L` below the diagonal and `U` from it up, and the int32 row, counted from 1, that each step swapped in."""
    batch, rows, columns = _matrices(x)
    return ResultType(x.shape, x.dtype), ResultType((*batch, smallest(rows, columns)), INT32)


@primitive_of_several(*LAPACK, results=["q", "r"], saves=["x", "q", "r"])
def qr(x: Tensor, mode: Literal["reduced", "complete", "r"] = "reduced") -> tuple[ResultType, ResultType]:
    """`q` with orthonormal columns and an upper triangle `r`, whose product is `x`. "complete" makes `q` square.

    The gradient needs full rank, and does not pass through the columns that "complete" adds.
    """
    batch, rows, columns = _matrices(x)
    inner = rows if mode == "complete" else smallest(rows, columns)
    return ResultType((*batch, rows, inner), x.dtype), ResultType((*batch, inner, columns), x.dtype)


@primitive_of_several(*LAPACK, results=["values", "vectors"], saves=["x", "values", "vectors"])
def eigh(x: Tensor, UPLO: Literal["L", "U"] = "L") -> tuple[ResultType, ResultType]:
    """The ascending eigenvalues of a symmetric matrix, given by one triangle, and its eigenvectors as columns.

    Among equal eigenvalues the vectors are not determined. The gradient is NaN if it depends on how they turn.
    """
    batch, size = _squares(x)
    return ResultType((*batch, size), x.dtype), ResultType(x.shape, x.dtype)


@primitive_of_several(*LAPACK, results=["u", "s", "vh"], saves=["x", "u", "s", "vh"])
def svd(x: Tensor, full_matrices: bool = False) -> tuple[ResultType, ResultType, ResultType]:
    """`x == u * s @ vh`, with descending singular values `s`. `full_matrices` makes `u` and `vh` square.

    No gradient passes through the vectors that this adds. It is NaN if it depends on how those of equal values turn.
    """
    batch, rows, columns = _matrices(x)
    count = smallest(rows, columns)
    left = right = count
    if full_matrices:
        left = rows
        right = columns
    return (
        ResultType((*batch, rows, left), x.dtype),
        ResultType((*batch, count), x.dtype),
        ResultType((*batch, right, columns), x.dtype),
    )


@op(KeepsPrecision)
def svdvals(x: Tensor) -> Tensor:
    """The singular values, in descending order."""
    return svd(x)[1]


@op(KeepsPrecision)
def eigvalsh(x: Tensor, uplo: Literal["L", "U"] = "L", is_test: bool = False) -> Tensor:
    """The eigenvalues that `eigh` gives."""
    if uplo == "U":
        x = transposed(x)
    return eigh(x)[0]


@op(KeepsPrecision)
def inverse(x: Tensor) -> Tensor:
    """The inverse matrix. A singular one is an error."""
    _squares(x)
    return solve(x, expand(identity_like(x), x.shape))


@op(KeepsPrecision)
def slogdet(x: Tensor) -> Tensor:
    """The two results of `slogdet_v2`, stacked."""
    return stack(slogdet_v2(x))


@op(KeepsPrecision)
def cholesky_solve(x: Tensor, y: Tensor, upper: bool = False) -> Tensor:
    """The solution of `a @ out == x`, where `y` is the Cholesky factor of `a`."""
    lower = transposed(y) if upper else y
    return triangular_solve(transposed(lower), triangular_solve(lower, x, upper=False))


@op(KeepsPrecision)
def matrix_power(x: Tensor, n: int) -> Tensor:
    """`x` to an integer power, by repeated squaring. A negative one inverts it."""
    _squares(x)
    if n < 0:
        return matrix_power(inverse(x), -n)
    if n == 0:
        return expand(identity_like(x), x.shape)
    if n == 1:
        return x
    half = matrix_power(x, n // 2)
    if n % 2:
        return half @ half @ x
    return half @ half


def row_order(pivots: Tensor, rows: Dim) -> Tensor:
    """For each row of `L @ U`, the row of the matrix that it equals: the swaps of `lu`, applied in turn."""
    batch = pivots.shape[:-1]
    count = pivots.shape[-1]

    def swap(values: Sequence[Tensor]) -> list[Tensor]:
        order, step, pivot = values
        both = stack([expand(step, batch), pivot.astype(INT64) - 1], -1)
        return [put_along_axis(order, both, flip(take_along_axis(order, both, -1), -1), -1)]

    return emit_scan(swap, [expand(positions(rows), [*batch, rows])], [positions(count), move_axis(pivots, -1, 0)])[0]


def permutation(pivots: Tensor, rows: Dim, dtype: DType) -> Tensor:
    return (positions(rows, 0, 2) == row_order(pivots, rows)[..., None, :]).astype(dtype)


@op(results=["p", "l", "u"])
def lu_unpack(
    x: Tensor, y: Indices, unpack_ludata: bool = True, unpack_pivots: bool = True
) -> tuple[Tensor, Tensor, Tensor]:
    """From the results of `lu`, the matrices whose product `p @ l @ u` was factorised. All three are always given."""
    batch, rows, columns = _matrices(x)
    count = smallest(rows, columns)
    require_shape(y, [*batch, count])
    lower = narrow(x, x.ndim - 1, 0, count)
    return permutation(y, rows, x.dtype), tril(lower, -1) + identity_like(lower), triu(narrow(x, x.ndim - 2, 0, count))


@op(KeepsPrecision)
def lu_solve(b: Tensor, lu: Tensor, pivots: Indices, trans: Literal["N", "T", "C"] = "N") -> Tensor:
    """The solution of `a @ out == b`, or unless `trans` is "N" of `a.T @ out == b`, given the results of `lu(a)`."""
    p = permutation(pivots, _squares(lu)[1], lu.dtype)
    if trans == "N":
        return triangular_solve(lu, triangular_solve(lu, transposed(p) @ b, upper=False, unitriangular=True))
    return p @ triangular_solve(lu, triangular_solve(lu, b, transpose=True), False, True, True)
