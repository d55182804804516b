"""Adjoints of the library ops. Where they can, they take another way than the rules do."""

import numpy as np

from ...dialects import pd
from ...dialects.core.dtypes import Array
from ..kernels.library import solve, triangular_solve
from ..kernels.reductions import transposed_if
from .registry import adjoint


def _or_zeros(g: Array | None, like: Array) -> Array:
    if g is not None:
        return g
    return np.zeros_like(like)


@adjoint(pd.cholesky.grad)
def cholesky_adjoint(out: Array, g: Array) -> Array:
    """Undoes the elimination, one column at a time."""
    dx = np.tril(g)
    for k in reversed(range(out.shape[-1])):
        column = out[..., k + 1 :, k]
        rest = dx[..., k + 1 :, k + 1 :]
        dx[..., k + 1 :, k] -= ((rest + rest.mT) * column[..., None, :]).sum(-1)
        dx[..., k + 1 :, k] /= out[..., k, k, None]
        dx[..., k, k] = (dx[..., k, k] - (dx[..., k + 1 :, k] * column).sum(-1)) / (2 * out[..., k, k])
    return dx


@adjoint(pd.lu.grad)
def lu_adjoint(out: Array, pivots: Array, g: Array) -> Array:
    """Undoes the elimination, and then the swaps."""
    dx = g.copy()
    for k in reversed(range(pivots.shape[-1])):
        column = out[..., k + 1 :, k]
        row = out[..., k, k + 1 :]
        rest = dx[..., k + 1 :, k + 1 :]
        dx[..., k, k + 1 :] -= (rest * column[..., :, None]).sum(-2)
        dx[..., k + 1 :, k] = (dx[..., k + 1 :, k] - (rest * row[..., None, :]).sum(-1)) / out[..., k, k, None]
        dx[..., k, k] -= (dx[..., k + 1 :, k] * column).sum(-1)
    for at in np.ndindex(pivots.shape[:-1]):
        for k, pivot in reversed(list(enumerate(pivots[at] - 1))):
            dx[at][[k, pivot]] = dx[at][[pivot, k]]
    return dx


@adjoint(pd.solve.grad)
def solve_adjoint(x: Array, out: Array, g: Array) -> tuple[Array, Array]:
    dy = solve(x.mT, g)
    return -dy @ out.mT, dy


@adjoint(pd.triangular_solve.grad)
def triangular_solve_adjoint(x: Array, out: Array, g: Array, upper: bool, unitriangular: bool) -> tuple[Array, Array]:
    dy = triangular_solve(x.mT, g, not upper, unitriangular)
    read = np.tri(x.shape[-1], k=-int(unitriangular), dtype=bool)
    return np.where(transposed_if(read, upper), -dy @ out.mT, 0), dy


@adjoint(pd.det.grad)
def det_adjoint(x: Array, g: Array) -> Array:
    """The determinant is linear in each row, and only the part of the row that is normal to the others counts.

    So a row's cofactors are that unit normal, times the determinant with it in the row's place.
    """
    dx = np.empty_like(x)
    for row in range(x.shape[-1]):
        variant = x.copy()
        variant[..., row, :] = normal = np.linalg.qr(np.delete(x, row, -2).mT, "complete").Q[..., -1]
        dx[..., row, :] = normal * (np.linalg.det(variant) * g)[..., None]
    return dx


@adjoint(pd.slogdet_v2.grad)
def slogdet_adjoint(x: Array, g: Array | None, sign_grad: Array | None) -> Array:
    if g is None:
        return np.zeros_like(x)
    return solve(x.mT, np.eye(x.shape[-1]) * g[..., None, None])


@adjoint(pd.qr.grad)
def qr_adjoint(x: Array, q: Array, r: Array, q_grad: Array | None, r_grad: Array | None) -> Array:
    k = min(x.shape[-2:])
    dq = _or_zeros(q_grad, q)[..., :k]
    dr = _or_zeros(r_grad, r)[..., :k, :]
    q = q[..., :k]
    r = r[..., :k, :]
    turning = q.mT @ dq - dr @ r.mT
    inside = q @ np.tril(turning - turning.mT, -1) + dq - q @ (q.mT @ dq)
    dx = q @ dr
    dx[..., :k] += triangular_solve(r[..., :k], inside.mT, True, False).mT
    return dx


def _turning(along: Array, values: Array, values_grad: Array | None, sizes: Array) -> Array:
    """`(along - along.T)[i, j] / (values[j] - values[i])`, with `sizes` for the scale of each column of `along`.

    Where rounding hides a quotient, it is 0 if the cotangents show that to be its limit, and otherwise NaN.
    """
    epsilon = np.finfo(along.dtype).eps
    tolerance = epsilon**0.75
    torque = along - along.mT
    gaps = values[..., None, :] - values[..., None]
    noise = tolerance * (sizes[..., None, :] + sizes[..., None])
    hidden = abs(gaps) <= 8 * epsilon * np.maximum(abs(values[..., None, :]), abs(values[..., None]))
    if values_grad is None:
        free = abs(torque) <= noise
        torque = np.where(free, 0, torque)
    else:
        largest, steepest = (abs(x).max(-1, initial=0)[..., None, None] for x in (values, values_grad))
        free = np.maximum(abs(along), abs(along.mT)) <= noise
        free &= abs(values_grad[..., None, :] - values_grad[..., None]) <= tolerance * steepest
        hidden |= (abs(gaps) <= tolerance * largest) & (abs(torque) < noise) & (abs(gaps) * steepest < noise)
    free |= np.eye(values.shape[-1], dtype=bool)
    return np.select([~hidden, free], [torque / gaps, 0], np.nan)


def _column_sizes(g: Array) -> Array:
    return np.hypot.reduce(g, -2, initial=0) / max(g.shape[-2], 1) ** 0.5


@adjoint(pd.eigh.grad)
def eigh_adjoint(
    values: Array, vectors: Array, values_grad: Array | None, vectors_grad: Array | None, UPLO: str
) -> Array:
    scaled = vectors * _or_zeros(values_grad, values)[..., None, :]
    if vectors_grad is not None:
        turning = _turning(vectors.mT @ vectors_grad, values, values_grad, _column_sizes(vectors_grad))
        scaled = scaled + vectors @ turning / 2
    whole = scaled @ vectors.mT
    return transposed_if(np.tril(whole) + np.tril(whole.mT, -1), UPLO == "U")


@adjoint(pd.svd.grad)
def svd_adjoint(
    u: Array, s: Array, vh: Array, u_grad: Array | None, s_grad: Array | None, vh_grad: Array | None
) -> Array:
    """Takes the pairs of `s` and `-s` as one spectrum, and then adds what leaves the span of `u` or `vh`."""
    k = s.shape[-1]
    du = _or_zeros(u_grad, u)[..., :k]
    dv = _or_zeros(vh_grad, vh)[..., :k, :].mT
    u = u[..., :k]
    v = vh[..., :k, :].mT
    dx = (u * _or_zeros(s_grad, s)[..., None, :]) @ v.mT
    if u_grad is None and vh_grad is None:
        return dx
    left = u.mT @ du
    right = v.mT @ dv
    sizes = _column_sizes(du) + _column_sizes(dv)
    along = np.block([[left + right, left - right], [left - right, left + right]])
    slopes = None
    if s_grad is not None:
        slopes = np.concatenate([s_grad, -s_grad], -1)
    turning = _turning(along, np.concatenate([s, -s], -1), slopes, np.concatenate([sizes, sizes], -1))
    apart = np.where(np.eye(k, dtype=bool), 0, turning[..., k:, :k])
    dx = dx + u @ (turning[..., :k, :k] + apart) @ v.mT / 2
    if u.shape[-2] > k:
        dx = dx + _leaving_span(du - u @ left, s, s_grad, sizes) @ v.mT
    if v.shape[-2] > k:
        dx = dx + u @ _leaving_span(dv - v @ right, s, s_grad, sizes).mT
    return dx


def _leaving_span(outside: Array, s: Array, s_grad: Array | None, sizes: Array) -> Array:
    """`outside / s`, as `_turning` would have it toward vectors that have the value 0 and no cotangent."""
    tolerance = np.finfo(s.dtype).eps ** 0.75
    s = s[..., None, :]
    noise = tolerance * sizes[..., None, :]
    hidden = s == 0
    free = abs(outside) <= noise
    if s_grad is None:
        outside = np.where(free, 0, outside)
    else:
        slopes = abs(s_grad[..., None, :])
        steepest = slopes.max(-1, keepdims=True, initial=0)
        hidden = hidden | ((s <= tolerance * s[..., :1]) & (abs(outside) < noise) & (s * steepest < noise))
        free &= slopes <= tolerance * steepest
    return np.select([~hidden, free], [outside / s, 0], np.nan)


@adjoint(pd.fft.grad)
def fft_adjoint(g: Array | None, imag_part_grad: Array | None, axis: int) -> tuple[Array, Array]:
    z = np.zeros((), np.complex64)
    if g is not None:
        z = z + g
    if imag_part_grad is not None:
        z = z + 1j * imag_part_grad
    if z.size:
        z = np.fft.ifft(z, axis=axis, norm="forward")
    return np.real(z), np.imag(z)
