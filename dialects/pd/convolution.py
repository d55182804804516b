"""Convolutions: windows, then a matrix product."""

import math
from typing import Literal

from ..core.op import Op, op
from ..core.params import Ints, Sizes
from ..core.tensor import Tensor
from ..core.traits import Multiplies
from ..errors import need
from ..shapes.dims import Dim, Shape, static
from .constraints import require_at_most, require_equal, require_rank
from .linalg import matmul
from .movement import channels_first, flatten, in_format, move_axis
from .windows import PaddingAlgorithm, Slide, add_windows, slides, windows

ImageLayout = Literal["NCHW", "NHWC", "NCDHW", "NDHWC", "AnyLayout"]


def _in_groups(size: Dim, groups: int) -> list[Dim]:
    """`size` split into groups. A single group gets no axis, which keeps the product a plain one."""
    need(groups > 0, "groups must be positive")
    require_equal(size // groups * groups, size)
    if groups == 1:
        return [size]
    return [groups, size // groups]


def _convolve_planes(x: Tensor, filter: Tensor, moves: list[Slide], groups: int) -> Tensor:
    columns = windows(x, moves)
    batch, channels, area, *counts = columns.shape
    columns = columns.reshape([batch, *_in_groups(channels * area, groups), math.prod(counts)])
    weights = filter.reshape([*_in_groups(filter.shape[0], groups), filter.shape[1] * area])
    return (weights @ columns).reshape([batch, filter.shape[0], *counts])


def _spread_planes(x: Tensor, filter: Tensor, moves: list[Slide], groups: int, space: Shape) -> Tensor:
    """The adjoint of `_convolve_planes`."""
    batch, channels, *counts = x.shape
    grouped = _in_groups(require_equal(filter.shape[0], channels), groups)
    weights = filter.reshape([*grouped, math.prod(filter.shape[1:])])
    columns = matmul(weights, x.reshape([batch, *grouped, math.prod(counts)]), transpose_x=True)
    columns = columns.reshape([batch, filter.shape[1] * groups, math.prod(filter.shape[2:]), *counts])
    return add_windows(columns, moves, space)


def _convolve_volumes(x: Tensor, filter: Tensor, moves: list[Slide], groups: int) -> Tensor:
    """Each window along the depth is an image, which has a channel for each of the window's planes."""
    batch, channels, _, *plane = x.shape
    deep, *flat = moves
    if flat == [Slide(1), Slide(1)]:
        out = _convolve_planes(_joined(x, 3), _joined(filter, 3), [deep, Slide(1)], groups)
        return out.reshape([*out.shape[:3], *plane])
    slabs = move_axis(windows(_joined(x, 3), [deep, Slide(1)]), 3, 1)
    count = slabs.shape[1]
    images = slabs.reshape([batch * count, channels * deep.kernel, *plane])
    out = _convolve_planes(images, _joined(filter, 1), flat, groups)
    return move_axis(out.reshape([batch, count, *out.shape[1:]]), 1, 2)


def _spread_volumes(x: Tensor, filter: Tensor, moves: list[Slide], groups: int, space: Shape) -> Tensor:
    """The adjoint of `_convolve_volumes`."""
    batch, _, count, *_ = x.shape
    depth, *plane = space
    deep, *flat = moves
    channels = filter.shape[1] * groups
    images = _spread_planes(_joined(move_axis(x, 2, 1), 0), _joined(filter, 1), flat, groups, tuple(plane))
    slabs = move_axis(images.reshape([batch, count, channels, deep.kernel, math.prod(plane)]), 1, 3)
    return add_windows(slabs, [deep, Slide(1)], (depth, math.prod(plane))).reshape([batch, channels, *space])


def _joined(x: Tensor, axis: int) -> Tensor:
    """`x` with one axis in place of this one and the next."""
    return flatten(x, axis, axis + 1)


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
        convolve = _convolve_planes if rank == 2 else _convolve_volumes
        return in_format(convolve(x, filter, list(map(Slide.overhanging, moves, x.shape[2:])), groups), data_format)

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
        counts = x.shape[2:]
        moves = slides(counts, static(*filter.shape[2:]), strides, paddings, dilations, padding_algorithm)
        least = [(n - 1) * m.stride + m.reach - m.before - m.after for n, m in zip(counts, moves, strict=True)]
        space = output_size or tuple(n + extra for n, extra in zip(least, output_padding or [0] * rank, strict=True))
        for size, smallest, move in zip(space, least, moves, strict=True):
            require_at_most(smallest, size)
            require_at_most(size, smallest + move.stride - 1)
        spread = _spread_planes if rank == 2 else _spread_volumes
        return in_format(spread(x, filter, moves, groups, space), data_format)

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
