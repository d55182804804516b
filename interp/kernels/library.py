"""The library ops, on NumPy's and SciPy's LAPACK and FFT."""

from collections.abc import Generator
from contextlib import contextmanager
from typing import Literal

import numpy as np

from ...dialects import pd
from ...dialects.core.dtypes import Array
from ...dialects.errors import Error, need
from .registry import kernel


@contextmanager
def _failing_as(cause: str) -> Generator[None]:
    try:
        yield
    except np.linalg.LinAlgError:
        raise Error(cause) from None


@kernel(pd.cholesky)
def cholesky(x: Array) -> Array:
    with _failing_as("a matrix is not positive definite"):
        return np.linalg.cholesky(x)


@kernel(pd.solve)
def solve(x: Array, y: Array) -> Array:
    with _failing_as("a matrix is singular"):
        return np.linalg.solve(x, y)


@kernel(pd.triangular_solve)
def triangular_solve(x: Array, y: Array, upper: bool, unitriangular: bool) -> Array:
    from scipy.linalg import solve_triangular  # slow to import

    batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    x, y = (np.broadcast_to(side, batch + side.shape[-2:]) for side in (x, y))
    out = np.empty(y.shape, y.dtype)
    if out.size:
        with _failing_as("a triangular matrix has a 0 on its diagonal"):
            for at in np.ndindex(batch):
                out[at] = solve_triangular(
                    x[at], y[at], lower=not upper, unit_diagonal=unitriangular, check_finite=False
                )
    return out


kernel(pd.det)(lambda x: np.linalg.det(x))
kernel(pd.slogdet_v2)(lambda x: tuple(np.linalg.slogdet(x)))
kernel(pd.qr)(lambda x, mode: tuple(np.linalg.qr(x, "complete" if mode == "complete" else "reduced")))


@kernel(pd.lu)
def lu(x: Array) -> tuple[Array, Array]:
    from scipy.linalg import get_lapack_funcs  # slow to import

    factors = np.empty(x.shape, x.dtype)
    pivots = np.zeros((*x.shape[:-2], min(x.shape[-2:])), np.int32)
    if x.size:
        (factorise,) = get_lapack_funcs(["getrf"], [x])
        for at in np.ndindex(x.shape[:-2]):
            factors[at], pivots[at], _ = factorise(x[at])
    return factors, pivots + 1


@kernel(pd.eigh)
def eigh(x: Array, UPLO: Literal["L", "U"]) -> tuple[Array, ...]:
    with _failing_as("the eigenvalues do not converge; the matrix may hold NaN"):
        return tuple(np.linalg.eigh(x, UPLO))


@kernel(pd.svd)
def svd(x: Array, full_matrices: bool) -> tuple[Array, ...]:
    need(np.isfinite(x).all(), "a matrix holds NaN or an infinity")  # on which LAPACK may never return
    with _failing_as("the singular values do not converge"):
        return tuple(np.linalg.svd(x, full_matrices))


@kernel(pd.fft)
def fft(real: Array, imag: Array, axis: int) -> tuple[Array, Array]:
    z = real.astype(np.result_type(real, np.complex64))
    z.imag = imag
    if z.size:
        z = np.fft.fft(z, axis=axis)
    return np.real(z), np.imag(z)


@kernel(pd.suppress)
def suppress(boxes: Array, candidates: Array, threshold: float, eta: float, pixel_offset: bool) -> Array:
    kept = candidates.copy()
    one = boxes.dtype.type(pixel_offset)
    for at in np.ndindex(boxes.shape[:-2]):
        low = boxes[at][:, :2]
        high = boxes[at][:, 2:]
        areas = np.where((high >= low).all(1), (high - low + one).prod(1), 0)
        limit = np.float32(threshold)
        worst = np.zeros(len(areas), boxes.dtype)  # the overlap with any kept box
        for box in np.flatnonzero(candidates[at]):
            kept[at][box] = worst[box] <= limit
            if kept[at][box]:
                sides = np.minimum(high, high[box]) - np.maximum(low, low[box])
                shared = np.where((sides >= 0).all(1), (sides + one).prod(1), 0)
                worst = np.fmax(worst, shared / (areas + areas[box] - shared))
                if eta < 1 and limit > 0.5:
                    limit = limit * np.float32(eta)
    return kept
