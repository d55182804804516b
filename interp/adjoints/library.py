"""Adjoints of the library ops. Where they can, they take another way than the rules do."""

import numpy as np

from ...dialects import pd
from ...dialects.core.dtypes import Array
from ..kernels.library import solve, triangular_solve
from .registry import adjoint


def _or_zeros(g: Array | None, like: Array) -> Array:
    if g is not None:
        return g
    return np.zeros_like(like)


def _reciprocal(x: Array) -> Array:
    return np.where(x == 0, 0, 1 / x)


def _outer(x: Array, y: Array) -> Array:
    return x[..., :, None] * y[..., None, :]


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
    return np.where(read.T if upper else read, -dy @ out.mT, 0), dy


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


@adjoint(pd.eigh.grad)
def eigh_adjoint(values: Array, vectors: Array, values_grad: Array | None, vectors_grad: Array | None) -> Array:
    gaps = _reciprocal(values[..., None, :] - values[..., :, None])
    scaled = vectors * _or_zeros(values_grad, values)[..., None, :]
    whole = (scaled + vectors @ (gaps * (vectors.mT @ _or_zeros(vectors_grad, vectors)))) @ vectors.mT
    return np.tril(whole) + np.tril(whole.mT, -1)


@adjoint(pd.svd.grad)
def svd_adjoint(
    u: Array, s: Array, vh: Array, u_grad: Array | None, s_grad: Array | None, vh_grad: Array | None
) -> Array:
    k = s.shape[-1]
    ones = np.ones_like(s)
    du = _or_zeros(u_grad, u)[..., :k]
    dvh = _or_zeros(vh_grad, vh)[..., :k, :]
    u = u[..., :k]
    vh = vh[..., :k, :]
    left = u.mT @ du
    right = vh @ dvh.mT
    gaps = _reciprocal(_outer(ones, s * s) - _outer(s * s, ones))
    inner = gaps * ((left - left.mT) * _outer(ones, s) + (right - right.mT) * _outer(s, ones))
    inner += np.eye(k) * _outer(ones, _or_zeros(s_grad, s))
    over_s = _reciprocal(s)[..., None, :]
    outside = ((du - u @ left) * over_s) @ vh + (u * over_s) @ (dvh - right.mT @ vh)
    return u @ inner @ vh + outside


@adjoint(pd.fft.grad)
def fft_adjoint(g: Array | None, imag_part_grad: Array | None, axis: int) -> tuple[Array, Array]:
    z = np.asarray((0 if g is None else g) + 1j * (0 if imag_part_grad is None else imag_part_grad))
    dz = np.fft.ifft(z, axis=axis, norm="forward") if z.size else z
    return np.real(dz), np.imag(dz)
