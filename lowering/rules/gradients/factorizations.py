"""The gradients of factorisations and linear systems, in library ops and products, so that they differentiate again."""

from collections.abc import Sequence
from math import nan

import numpy as np

from ....dialects import pd
from ....dialects.core.dtypes import FLOAT64
from ....dialects.core.tape import zeros_like
from ....dialects.core.tensor import Tensor
from ....dialects.pd.control import emit_if
from ....dialects.pd.factorizations import permutation
from ....dialects.pd.factorizations import transposed as t
from ....dialects.pd.ranges import positions
from ....dialects.pd.slicing import narrow
from ....dialects.pd.sources import size_tensor
from ....dialects.shapes.dims import Dim, smallest
from .registry import rule
from .spectra import Side, turning


def _lower_half(x: Tensor) -> Tensor:
    """The lower triangle, with half of the diagonal."""
    return (pd.tril(x) + pd.tril(x, -1)) * 0.5


def _given(g: Tensor | None, like: Tensor) -> Tensor:
    return zeros_like(like) if g is None else g


def _over_transpose(x: Tensor, upper: Tensor) -> Tensor:
    """`x @ inverse(upper.T)`."""
    return t(pd.triangular_solve(upper, t(x)))


def _cut(x: Tensor, axis: int, count: Dim) -> tuple[Tensor, Tensor]:
    axis += x.ndim
    return narrow(x, axis, 0, count), narrow(x, axis, count, x.shape[axis] - count)


@rule(pd.cholesky.grad)
def cholesky_grad(out: Tensor, g: Tensor) -> Tensor:
    both_sides = _over_transpose(pd.triangular_solve(t(out), _lower_half(t(out) @ g)), t(out))
    return _lower_half(both_sides + t(both_sides))


@rule(pd.triangular_solve.grad)
def triangular_solve_grad(x: Tensor, out: Tensor, g: Tensor, upper: bool, unitriangular: bool) -> tuple[Tensor, Tensor]:
    dy = pd.triangular_solve(x, g, upper, True, unitriangular)
    dx = -(dy @ t(out))
    if upper:
        return pd.triu(dx, int(unitriangular)), dy
    return pd.tril(dx, -int(unitriangular)), dy


@rule(pd.solve.grad)
def solve_grad(x: Tensor, out: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
    dy = pd.solve(t(x), g)
    return -(dy @ t(out)), dy


@rule(pd.det.grad)
def det_grad(x: Tensor, g: Tensor) -> Tensor:
    """The cofactors. Those that a determinant of 0, or one out of range, cannot give come from the singular values."""
    determinant = pd.det(x)  # not the result, which in half precision has less range

    def by_inverse(_: Sequence[Tensor]) -> list[Tensor]:
        return [determinant[..., None, None] * t(pd.inverse(x))]

    def by_singular_values(_: Sequence[Tensor]) -> list[Tensor]:
        is_finite = pd.all(pd.isfinite(x), (-2, -1), keepdim=True)
        u, s, vh = pd.svd(pd.where(is_finite, x, 0).astype(FLOAT64))
        others = pd.cumprod(s, -1, exclusive=True) * pd.cumprod(s, -1, exclusive=True, reverse=True)
        cofactors = pd.sign(pd.det(u) * pd.det(vh))[..., None, None] * (u * others[..., None, :]) @ vh
        return [pd.where(is_finite, cofactors, nan).astype(x.dtype)]

    is_in_range = (abs(determinant) >= float(np.finfo(x.dtype).tiny)) & pd.isfinite(determinant)
    (cofactors,) = emit_if(pd.all(is_in_range), by_inverse, by_singular_values)
    return g[..., None, None] * cofactors


@rule(pd.slogdet_v2.grad)
def slogdet_grad(x: Tensor, g: Tensor | None, sign_grad: Tensor | None) -> Tensor | None:
    if g is None:
        return None
    return g[..., None, None] * t(pd.inverse(x))


@rule(pd.lu.grad)
def lu_grad(out: Tensor, pivots: Tensor, g: Tensor) -> Tensor:
    """The leading square holds both triangles. Beside it lies the rest of `U`, or below it the rest of `L`."""
    count = pivots.shape[-1]
    top, below = _cut(out, -2, count)
    g_top, g_below = _cut(g, -2, count)
    square, beside = _cut(top, -1, count)
    g_square, g_beside = _cut(g_top, -1, count)

    def over_lower(x: Tensor) -> Tensor:
        return pd.triangular_solve(square, x, upper=False, transpose=True, unitriangular=True)

    below, spare = _cut(below, -1, count)
    d_beside = over_lower(g_beside)
    d_below = _over_transpose(_cut(g_below, -1, count)[0], square)
    d_lower = pd.tril(g_square - d_beside @ t(beside), -1)
    d_upper = pd.triu(g_square - t(below) @ d_below)
    # The last column of `inner` is zeros, so the last pivot, which may be 0, need not divide anything.
    inner = pd.tril(d_lower + t(pd.tril(square, -1)) @ d_lower - d_upper @ t(pd.triu(square)), -1)
    is_last_pivot = positions(count, 0, 2) + positions(count) == 2 * (count - 1)
    d_square = over_lower(d_upper + _over_transpose(inner, pd.where(is_last_pivot, 1, square)))
    d_top = pd.concat([d_square, d_beside], -1)
    permuted = pd.concat([d_top, pd.concat([d_below, zeros_like(spare)], -1)], -2)
    return permutation(pivots, out.shape[-2], out.dtype) @ permuted


@rule(pd.qr.grad)
def qr_grad(x: Tensor, q: Tensor, r: Tensor, q_grad: Tensor | None, r_grad: Tensor | None) -> Tensor:
    """A wide matrix is a square one, and further columns whose part of `r` is `q.T` times them."""
    count = smallest(*x.shape[-2:])
    dq = _cut(_given(q_grad, q), -1, count)[0]
    dr = _cut(_given(r_grad, r), -2, count)[0]
    q = _cut(q, -1, count)[0]
    square, _ = _cut(_cut(r, -2, count)[0], -1, count)
    d_square, d_rest = _cut(dr, -1, count)
    dq = dq + _cut(x, -1, count)[1] @ t(d_rest)
    lower = _lower_half(square @ t(d_square) - t(dq) @ q)
    return pd.concat([_over_transpose(dq + q @ (lower + t(lower)), square), q @ d_rest], -1)


@rule(pd.eigh.grad)
def eigh_grad(
    values: Tensor, vectors: Tensor, values_grad: Tensor | None, vectors_grad: Tensor | None, UPLO: str
) -> Tensor:
    inner = pd.diag_embed(_given(values_grad, values))
    if vectors_grad is not None:
        along = t(vectors) @ vectors_grad
        side = Side.along_row(values, values_grad, _column_sizes(vectors_grad))
        inner = inner + turning(along, t(along), side, side.transposed(), _off_diagonal(along)) * 0.5
    whole = vectors @ inner @ t(vectors)
    lower = _lower_half(whole + t(whole))
    if UPLO == "U":
        return t(lower)
    return lower


@rule(pd.svd.grad)
def svd_grad(
    u: Tensor, s: Tensor, vh: Tensor, u_grad: Tensor | None, s_grad: Tensor | None, vh_grad: Tensor | None
) -> Tensor:
    """As for `eigh` of `[[0, x], [x.T, 0]]`, whose eigenvalues are `s`, `-s`, and zeros unless `x` is square."""
    count = s.shape[-1]
    du = _cut(_given(u_grad, u), -1, count)[0]
    dv = t(_cut(_given(vh_grad, vh), -2, count)[0])
    u = _cut(u, -1, count)[0]
    v = t(_cut(vh, -2, count)[0])
    scaled = u * _given(s_grad, s)[..., None, :]
    if u_grad is None and vh_grad is None:
        return scaled @ t(v)
    left = t(u) @ du
    right = t(v) @ dv
    side = Side.along_row(s, s_grad, _column_sizes(du) + _column_sizes(dv))
    together = turning(left + right, t(left + right), side, side.transposed(), _off_diagonal(left))
    apart = turning(left - right, t(left - right), side, side.transposed().times(-1), _off_diagonal(left))

    def leaving_span(vectors: Tensor, outside: Tensor) -> Tensor:
        has_room = size_tensor(vectors.shape[-2]) > size_tensor(count)
        return turning(outside, zeros_like(outside), side, side.times(0), has_room)

    dx = (scaled + u @ ((together + apart) * 0.5) + leaving_span(u, du - u @ left)) @ t(v)
    return dx + u @ t(leaving_span(v, dv - v @ right))


def _off_diagonal(x: Tensor) -> Tensor:
    return positions(x.shape[-1], 0, 2) != positions(x.shape[-1])


def _column_sizes(g: Tensor) -> Tensor:
    """The root mean square of each column."""
    return pd.frobenius_norm(pd.share_data(g), -2) / pd.sqrt(size_tensor(g.shape[-2]).astype(g.dtype))
