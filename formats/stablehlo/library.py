"""The library ops. Where the interpreter raises, as at a singular matrix, these give NaN or infinities."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from ...dialects import pd
from ...dialects.core.dtypes import FLOAT32
from .replay import Sizes, converts, varying_alike


def _batched(batch: Sizes, *matrices: Array) -> list[Array]:
    return [jnp.broadcast_to(x, (*batch, *x.shape[-2:])) for x in matrices]


@converts(pd.cholesky)
def _cholesky(x: Array) -> Array:
    return jnp.tril(lax.linalg.cholesky(x, symmetrize_input=False))


@converts(pd.solve)
def _solve(x: Array, y: Array, out_shape: Sizes) -> Array:
    return jnp.linalg.solve(*_batched(out_shape[:-2], x, y))


@converts(pd.triangular_solve)
def _triangular_solve(x: Array, y: Array, upper: bool, unitriangular: bool, out_shape: Sizes) -> Array:
    x, y = _batched(out_shape[:-2], x, y)
    return lax.linalg.triangular_solve(x, y, left_side=True, lower=not upper, unit_diagonal=unitriangular)


@converts(pd.det)
def _det(x: Array) -> Array:
    return jnp.linalg.det(x)


@converts(pd.slogdet_v2)
def _slogdet(x: Array) -> tuple[Array, ...]:
    return tuple(jnp.linalg.slogdet(x))


@converts(pd.qr)
def _qr(x: Array, mode: str) -> tuple[Array, ...]:
    return tuple(jnp.linalg.qr(x, "complete" if mode == "complete" else "reduced"))


@converts(pd.lu)
def _lu(x: Array) -> tuple[Array, Array]:
    factors, pivots, _ = lax.linalg.lu(x)
    return factors, pivots + 1


@converts(pd.eigh)
def _eigh(x: Array, UPLO: str) -> tuple[Array, ...]:
    return tuple(jnp.linalg.eigh(x, UPLO, symmetrize_input=False))


@converts(pd.svd)
def _svd(x: Array, full_matrices: bool) -> tuple[Array, ...]:
    return tuple(jnp.linalg.svd(x, full_matrices))


@converts(pd.fft)
def _fft(real: Array, imag: Array, axis: int) -> tuple[Array, Array]:
    if 0 in real.shape:
        return real, imag
    spectrum = jnp.fft.fft(lax.complex(real, imag), axis=axis)
    return spectrum.real, spectrum.imag


@converts(pd.suppress)
def _suppress(boxes: Array, candidates: Array, threshold: float, eta: float, pixel_offset: bool) -> Array:
    """Visit the boxes in order, and keep each one's largest overlap with any box that has been kept."""
    low = boxes[..., :2]
    high = boxes[..., 2:]
    areas = jnp.where((high >= low).all(-1), (high - low + pixel_offset).prod(-1), 0)

    def visit(state: Sequence[Array], box: Array) -> tuple[list[Array], Array]:
        worst, limit = state
        is_kept = candidates[..., box] & (worst[..., box] <= limit)
        sides = jnp.minimum(high, high[..., box, None, :]) - jnp.maximum(low, low[..., box, None, :])
        shared = jnp.where((sides >= 0).all(-1), (sides + pixel_offset).prod(-1), 0)
        overlaps = shared / (areas + areas[..., box, None] - shared)
        worst = jnp.where(is_kept[..., None], jnp.fmax(worst, overlaps), worst)
        return [worst, jnp.where(is_kept & (eta < 1) & (limit > 0.5), limit * eta, limit)], is_kept

    if candidates.shape[-1] == 0:
        return candidates
    initial = varying_alike([jnp.zeros_like(areas), jnp.full(areas.shape[:-1], threshold, FLOAT32)], [candidates])
    _, kept = lax.scan(visit, initial, jnp.arange(candidates.shape[-1]))
    return jnp.moveaxis(kept, 0, -1)
