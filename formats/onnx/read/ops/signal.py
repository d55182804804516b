"""Fourier transforms. ONNX keeps the two parts of a complex number along a last axis."""

import numpy as np

from .....dialects import pd
from .....dialects.core.params import wrap_axis
from .....dialects.core.tensor import Tensor
from .....dialects.errors import Error, need
from .....dialects.pd.control import emit_if
from .....dialects.pd.ranges import positions
from .....dialects.pd.slicing import narrow
from .....dialects.shapes.dims import Dim
from ..registry import Setting, reads
from ..settings import dims_in
from .movement import padded


def _parts(x: Tensor) -> tuple[Tensor, Tensor]:
    need(x.shape[-1] in (1, 2), f"the last axis of {x} must have the size 1 or 2")
    if x.shape[-1] == 1:
        return x[..., 0], pd.full(x.shape[:-1], 0, x.dtype)
    return x[..., 0], x[..., 1]


def _transform(x: Tensor, axis: int, length: "Dim | None", *, inverse: int, onesided: int) -> Tensor:
    if inverse and onesided:
        return _real_inverse(x, axis, length)
    if length is not None:
        x = padded(x, [axis], [0], [length - x.shape[axis]])
    size = x.shape[axis]
    real, imag = _parts(x)
    if inverse:  # swapping the parts, before and after, reverses the direction
        return pd.stack(list(pd.fft(imag, real, axis))[::-1], -1) / size
    out = pd.stack(list(pd.fft(real, imag, axis)), -1)
    if onesided:
        return narrow(out, axis, 0, size // 2 + 1)
    return out


def _real_inverse(x: Tensor, axis: int, length: "Dim | None") -> Tensor:
    """The other half of a real signal's spectrum mirrors the first, with the imaginary parts negated."""
    if length is None:
        length = 2 * (x.shape[axis] - 1)
    half = padded(x, [axis], [0], [length // 2 + 1 - x.shape[axis]])
    place = positions(length)
    real, imag = _parts(pd.index_select(half, pd.minimum(place, length - place), axis))
    imag = pd.where(positions(length, axis, imag.ndim) * 2 > length, -imag, imag)
    return pd.fft(imag, real, axis)[1][..., None] / length


@reads("DFT")
def dft(
    x: Tensor, length: Setting | None = None, axis: Setting | None = None, *, inverse: int, onesided: int
) -> Tensor:
    size = None if length is None else dims_in(length)[0]
    if axis is None:
        axis = np.array(-2)
    if not isinstance(axis, Tensor):
        return _transform(x, wrap_axis(axis.item(), x.ndim), size, inverse=inverse, onesided=onesided)
    if x.ndim < 2:
        raise Error("it needs an axis to transform")
    wanted = pd.gather(positions(x.ndim - 1), pd.where(axis < 0, axis + x.ndim, axis).reshape([]))

    def from_axis(first: int) -> list[Tensor]:
        """One branch for each axis that it may turn out to be."""

        def along(_: object) -> list[Tensor]:
            return [_transform(x, first, size, inverse=inverse, onesided=onesided)]

        if first == x.ndim - 2:
            return along(None)
        return emit_if(wanted == first, along, lambda _: from_axis(first + 1))

    return from_axis(0)[0]


@reads("STFT")
def stft(
    signal: Tensor, step: Setting, window: Setting | None = None, length: Setting | None = None, *, onesided: int
) -> Tensor:
    if length is not None:
        (width,) = dims_in(length)
    elif window is not None:
        width = window.shape[0]
    else:
        raise Error("it needs a window or a frame_length")
    (hop,) = dims_in(step)
    count = (signal.shape[1] - width) // hop + 1
    places = positions(count, 0, 2) * hop + positions(width)
    frames = pd.index_select(signal, pd.flatten(places), 1).reshape([signal.shape[0], count, width, signal.shape[2]])
    if window is not None:
        frames = frames * pd.unsqueeze(window, 1)
    return _transform(frames, 2, None, inverse=0, onesided=onesided)
