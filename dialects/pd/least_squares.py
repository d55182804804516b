"""The rank of a matrix, and least squares. Both come from its singular values."""

from typing import Literal

import numpy as np

from ..core.dtypes import INT32, INT64
from ..core.handler import current
from ..core.op import op
from ..core.params import Scalar
from ..core.tensor import Tensor
from ..core.traits import KeepsPrecision, NoGradient
from ..errors import need
from ..shapes.dims import largest, smallest
from . import reduction
from .arithmetic import maximum
from .factorizations import eigvalsh, svd, svdvals
from .linalg import matmul
from .logic import where
from .slicing import narrow
from .sources import full, scalar


def _singular_values(x: Tensor, hermitian: bool) -> Tensor:
    if hermitian:
        return abs(eigvalsh(x))
    return svdvals(x)


def _rounding(x: Tensor, like: Tensor) -> Tensor:
    """The share of the largest singular value below which the others may be rounding errors."""
    return full([], float(np.finfo(like.dtype).eps), like.dtype) * largest(*x.shape[-2:])


def _count_above(values: Tensor, limit: Tensor) -> Tensor:
    return (values > limit.astype(values.dtype)[..., None]).sum(-1)


@op(NoGradient)
def matrix_rank_tol(x: Tensor, atol_tensor: Tensor, use_default_tol: bool = True, hermitian: bool = False) -> Tensor:
    """`matrix_rank`, with a tolerance for each matrix."""
    values = _singular_values(x, hermitian)
    if use_default_tol:
        return _count_above(values, _rounding(x, values) * reduction.max(values, -1))
    return _count_above(values, atol_tensor)


@op(NoGradient)
def matrix_rank(x: Tensor, tol: float = 0.0, use_default_tol: bool = True, hermitian: bool = False) -> Tensor:
    """How many singular values exceed `tol`, or by default what rounding could make of a 0."""
    return matrix_rank_tol(x, full([], tol, x.dtype), use_default_tol, hermitian)


@op(NoGradient)
def matrix_rank_atol_rtol(x: Tensor, atol: Tensor, rtol: Tensor | None = None, hermitian: bool = False) -> Tensor:
    """How many singular values exceed both `atol`, and `rtol` times the largest.

    Without `rtol`, an `atol` of 0 stands for the default of `matrix_rank`.
    """
    values = _singular_values(x, hermitian)
    if rtol is None:
        rtol = where(atol == 0, _rounding(x, values), 0)
    relative = rtol.astype(values.dtype) * reduction.max(values, -1)
    return _count_above(values, maximum(atol.astype(values.dtype), relative))


@op(KeepsPrecision, results=["solution", "residuals", "rank", "singular_values"])
def lstsq(
    x: Tensor, y: Tensor, rcond: Scalar = 0.0, driver: Literal["gels", "gelsy", "gelsd", "gelss"] = "gels"
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The shortest solution that brings `x @ solution` nearest to `y`, its squared errors, and the rank and spectrum.

    Singular values up to `rcond` times the largest count as 0, except with "gels". There are errors only if every `x`
    has more rows than columns, and full rank, and the driver is not "gelsy"; otherwise their last axis is empty.
    """
    need(x.ndim == y.ndim >= 2, "x and y must be matrices, or batches of them")
    rows, columns = x.shape[-2:]
    u, values, vh = svd(x)
    share = 0 if driver == "gels" else scalar(rcond, x.dtype)
    counts = values > reduction.max(values, -1, keepdim=True) * share
    inverses = where(counts, 1 / where(counts, values, 1), 0)
    solution = matmul(vh, inverses[..., None] * matmul(u, y, transpose_x=True), transpose_x=True)
    rank = counts.sum(-1)
    has_errors = smallest(largest(rows - columns, 0), int(driver != "gelsy"))
    if has_errors != 0 and driver != "gels":
        has_errors = current().elements(reduction.all(rank == columns).astype(INT64) * has_errors)[0]
    errors = narrow(((x @ solution - y) ** 2).sum(-2), x.ndim - 2, 0, largest(has_errors, 0) * y.shape[-1])
    return solution, errors, rank.astype(INT32), values
