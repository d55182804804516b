"""Fourier transforms and framing. Paddle's three transforms are functions over the one library op, `fft`."""

from collections.abc import Sequence
from math import prod
from typing import Literal

from ..core.complex import Complex
from ..core.grad_op import shape_of
from ..core.handler import ResultType
from ..core.op import op, primitive_of_several
from ..core.params import Axis, wrap_axis
from ..core.tensor import Tensor
from ..core.traits import Accumulates, Library, MovesData
from ..core.user_code import entry_point
from ..errors import need
from ..shapes.dims import Dim, largest
from .complex_numbers import promoted
from .constraints import common_dtype, replaced, require_at_most, require_float, require_shape
from .indexing import index_add, index_select
from .logic import where
from .ranges import positions
from .slicing import narrow, pad
from .sources import full, size_tensor
from .unary import sqrt

Normalization = Literal["backward", "forward", "ortho"]


@primitive_of_several(Library, Accumulates, results=["out", "imag_part"], saves=[])
def fft(real: Tensor, imag: Tensor, axis: Axis = -1) -> tuple[ResultType, ResultType]:
    """The parts of the discrete Fourier transform along `axis`: `sum(z[j] * exp(-2 pi i j k / n))`, not scaled."""
    require_float(real)
    typed = ResultType(require_shape(imag, real.shape), common_dtype(real, imag))
    return typed, typed


def _transformed(z: Complex, axis: int, *, forward: bool) -> Complex:
    """The unscaled transform along `axis`. Swapping the parts before and after gives the backward one."""
    if forward:
        return Complex(*fft(z.real, z.imag, axis))
    return Complex(*fft(z.imag, z.real, axis)[::-1])


def _scaled(x: Tensor, count: Dim, normalization: str, *, forward: bool) -> Tensor:
    need(normalization in ("backward", "forward", "ortho"), 'normalization must be "backward", "forward" or "ortho"')
    if normalization == ("backward" if forward else "forward"):
        return x
    size = size_tensor(count).astype(x.real.dtype if isinstance(x, Complex) else x.dtype)
    if normalization == "ortho":
        return x / sqrt(size)
    return x / size


@entry_point
def fft_c2c(x: Tensor, axes: Sequence[int], normalization: Normalization = "backward", forward: bool = True) -> Tensor:
    """The transform along each of `axes`, or its inverse. `normalization` names the direction that divides by n."""
    (z,) = promoted(x)
    for axis in axes:
        z = _transformed(z, axis, forward=forward)
    return _scaled(z, prod(x.shape[wrap_axis(axis, x.ndim)] for axis in axes), normalization, forward=forward)


@entry_point
def fft_r2c(
    x: Tensor,
    axes: Sequence[int],
    normalization: Normalization = "backward",
    forward: bool = True,
    onesided: bool = True,
) -> Tensor:
    """`fft_c2c` of real values. If `onesided`, the last of `axes` keeps only its first `n // 2 + 1` elements."""
    need(axes, "it needs an axis to transform")
    spectrum = fft_c2c(x, axes, normalization, forward)
    last = wrap_axis(axes[-1], x.ndim)
    if not onesided:
        return spectrum
    return narrow(spectrum, last, 0, x.shape[last] // 2 + 1)


@entry_point
def fft_c2r(
    x: Tensor,
    axes: Sequence[int],
    normalization: Normalization = "backward",
    forward: bool = False,
    last_dim_size: Dim = 0,
) -> Tensor:
    """The real signal whose one-sided spectrum is `x`. Its last axis has `last_dim_size`, or else `2 * (n - 1)`."""
    need(axes, "it needs an axis to transform")
    last = wrap_axis(axes[-1], x.ndim)
    bins = x.shape[last]
    length = 2 * (bins - 1) if last_dim_size == 0 else last_dim_size
    require_at_most(1, length)
    # Each bin but the first and the middle one stands for its mirror image too, and those beyond are not read.
    place = positions(bins, last, x.ndim)
    weight = where(2 * place > length, 0, where((place == 0) | (2 * place == length), 1, 2))
    (z,) = promoted(fft_c2c(x, axes[:-1], normalization, forward) * weight.astype("float32"))
    widths = replaced([0] * (2 * x.ndim - 1), 2 * last, 0, largest(length - bins, 0))
    (z,) = promoted(narrow(pad(z, widths), last, 0, length))
    return _scaled(_transformed(z, last, forward=forward).real, length, normalization, forward=forward)


def _frame_places(length: Dim, hop: int, count: Dim, axis: int) -> Tensor:
    """Where each element of each frame lies in the signal, with the frames along the outer end of the tensor."""
    need(axis in (0, -1) and hop > 0, "axis must be 0 or -1, and hop_length positive")
    if axis == 0:
        return positions(count, 0, 2) * hop + positions(length)
    return positions(length, 0, 2) + positions(count) * hop


@op(MovesData, saves=[shape_of("x")])
def frame(x: Tensor, frame_length: int, hop_length: int, axis: int = -1) -> Tensor:
    """Overlapping frames of a signal: `[..., frame_length, frames]`, or for axis 0 `[frames, frame_length, ...]`."""
    need(x.ndim and hop_length > 0, "it needs a signal, and a positive hop_length")
    require_at_most(frame_length, x.shape[axis])
    places = _frame_places(frame_length, hop_length, (x.shape[axis] - frame_length) // hop_length + 1, axis)
    return index_select(x, places.reshape([places.size]), axis).reshape(replaced(x.shape, axis % x.ndim, *places.shape))


@op(saves=[shape_of("x")])
def overlap_add(x: Tensor, hop_length: int, axis: int = -1) -> Tensor:
    """The adjoint of `frame`: each frame is added into its place."""
    need(x.ndim >= 2, "it needs an axis of frames, and one within them")
    if axis == 0:
        count, length = x.shape[:2]
        rest = x.shape[2:]
    else:
        count, length = x.shape[:-3:-1]
        rest = x.shape[:-2]
    places = _frame_places(length, hop_length, count, axis)
    total = (count - 1) * hop_length + length
    if axis == 0:
        signal = (total, *rest)
        terms = (places.size, *rest)
    else:
        signal = (*rest, total)
        terms = (*rest, places.size)
    return index_add(full(signal, 0, x.dtype), places.reshape([places.size]), x.reshape(terms), axis)


@entry_point
def stft(
    x: Tensor, window: Tensor, n_fft: int, hop_length: int, normalized: bool = False, onesided: bool = True
) -> Tensor:
    """The spectra of windowed frames of `x`, which is `[batch, time]`, as `[batch, frequency, frames]`."""
    windowed = frame(x, n_fft, hop_length) * window.reshape([n_fft, 1])
    return fft_r2c(windowed, [-2], "ortho" if normalized else "backward", onesided=onesided)
