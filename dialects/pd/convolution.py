"""Convolutions: windows, then a matrix product."""

import math
from typing import Literal

from ..core.op import Op, op
from ..core.params import Ints, Sizes
from ..core.tensor import Tensor
from ..core.traits import Multiplies
from ..errors import need
from ..shapes.dims import Dim, static
from .constraints import require_at_most, require_equal, require_rank
from .linalg import matmul
from .movement import channels_first, in_format
from .windows import PaddingAlgorithm, Slide, add_windows, slides, windows

ImageLayout = Literal["NCHW", "NHWC", "NCDHW", "NDHWC", "AnyLayout"]


def _in_groups(size: Dim, groups: int) -> list[Dim]:
    """`size` split into groups. A single group gets no axis, which keeps the product a plain one."""
    need(groups > 0, "groups must be positive")
    require_equal(size // groups * groups, size)
    if groups == 1:
        return [size]
    return [groups, size // groups]


def _convolution(name: str, rank: int) -> Op[Tensor]:
    def convolution(
        input: Tensor,
        filter: Tensor,
        strides: Ints = (1,) * rank,
        paddings: Ints = (0,) * rank,
        padding_algorithm: PaddingAlgorithm = "EXPLICIT",
        dilations: Ints = (1,) * rank,
        groups: int = 1,
        data_format: ImageLayout = "NCHW",
    ) -> Tensor:
        """The cross-correlation of `input` with `filter`, which is `[out channels, channels / groups, *kernel]`."""
        require_rank(input, rank + 2)
        require_rank(filter, rank + 2)
        x = channels_first(input, data_format)
        require_equal(x.shape[1], filter.shape[1] * groups)
        moves = slides(x.shape[2:], static(*filter.shape[2:]), strides, paddings, dilations, padding_algorithm)
        columns = windows(x, list(map(Slide.overhanging, moves, x.shape[2:])))
        batch, channels, area, *counts = columns.shape
        columns = columns.reshape([batch, *_in_groups(channels * area, groups), math.prod(counts)])
        weights = filter.reshape([*_in_groups(filter.shape[0], groups), filter.shape[1] * area])
        return in_format((weights @ columns).reshape([batch, filter.shape[0], *counts]), data_format)

    return op(Multiplies, name=f"pd.{name}")(convolution)


def _transposed_convolution(name: str, rank: int) -> Op[Tensor]:
    def convolution(
        x: Tensor,
        filter: Tensor,
        strides: Ints = (1,) * rank,
        paddings: Ints = (0,) * rank,
        output_padding: Ints = (),
        output_size: Sizes = (),
        padding_algorithm: PaddingAlgorithm = "EXPLICIT",
        groups: int = 1,
        dilations: Ints = (1,) * rank,
        data_format: ImageLayout = "NCHW",
    ) -> Tensor:
        """The adjoint of a convolution with `filter`, which is `[channels, out channels / groups, *kernel]`."""
        require_rank(x, rank + 2)
        require_rank(filter, rank + 2)
        x = channels_first(x, data_format)
        batch, channels, *counts = x.shape
        kernel = static(*filter.shape[2:])
        moves = slides(x.shape[2:], kernel, strides, paddings, dilations, padding_algorithm)
        least = [(n - 1) * m.stride + m.reach - m.before - m.after for n, m in zip(counts, moves, strict=True)]
        space = output_size or tuple(n + extra for n, extra in zip(least, output_padding or [0] * rank, strict=True))
        for size, smallest, move in zip(space, least, moves, strict=True):
            require_at_most(smallest, size)
            require_at_most(size, smallest + move.stride - 1)
        weights = filter.reshape(
            [*_in_groups(require_equal(filter.shape[0], channels), groups), math.prod(filter.shape[1:])]
        )
        columns = matmul(
            weights, x.reshape([batch, *_in_groups(channels, groups), math.prod(counts)]), transpose_x=True
        )
        columns = columns.reshape([batch, filter.shape[1] * groups, math.prod(kernel), *counts])
        return in_format(add_windows(columns, moves, space), data_format)

    return op(Multiplies, name=f"pd.{name}")(convolution)


conv2d = _convolution("conv2d", 2)
conv3d = _convolution("conv3d", 3)
depthwise_conv2d = _convolution("depthwise_conv2d", 2)
conv2d_transpose = _transposed_convolution("conv2d_transpose", 2)
conv3d_transpose = _transposed_convolution("conv3d_transpose", 3)
depthwise_conv2d_transpose = _transposed_convolution("depthwise_conv2d_transpose", 2)


def _biased_convolution(convolve: Op[Tensor], rank: int) -> Op[Tensor]:
    def convolution(
        input: Tensor,
        filter: Tensor,
        bias: Tensor | None = None,
        strides: Ints = (1,) * rank,
        paddings: Ints = (0,) * rank,
        padding_algorithm: PaddingAlgorithm = "EXPLICIT",
        groups: int = 1,
        dilations: Ints = (1,) * rank,
        data_format: ImageLayout = "NCHW",
    ) -> Tensor:
        """A convolution, and a bias for each of its channels."""
        out = convolve(input, filter, strides, paddings, padding_algorithm, dilations, groups, data_format)
        trailing = [] if data_format.endswith("C") else [1] * rank
        if bias is None:
            return out
        return out + bias.reshape([filter.shape[0], *trailing])

    return op(name=f"pd.depthwise_conv{rank}d_bias")(convolution)


depthwise_conv2d_bias = _biased_convolution(depthwise_conv2d, 2)
depthwise_conv3d_bias = _biased_convolution(conv3d, 3)
