"""Sliding windows, on which convolution and pooling are built."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from ..core.grad_op import shape_of
from ..core.handler import ResultType, current
from ..core.op import primitive
from ..core.params import Ints, Sizes
from ..core.schema import Arguments
from ..core.tensor import Tensor
from ..core.traits import Accumulates, MovesData
from ..errors import need
from ..shapes.dims import Dim, Shape, divide_exactly, is_static, largest, smallest
from .constraints import require_at_most, require_equal, require_rank
from .slicing import narrow, pad

PaddingAlgorithm = Literal["EXPLICIT", "SAME", "VALID"]
PlaneLayout = Literal["NCHW", "NHWC"]
MAX_REPEATED_TEXT = 60  # characters, in a dim that may occur twice in the next one


class Slide(NamedTuple):
    """How a window moves along one axis."""

    kernel: int
    stride: int = 1
    dilation: int = 1
    before: Dim = 0
    after: Dim = 0

    @property
    def reach(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    def windows(self, size: Dim) -> Dim:
        """How many windows fit."""
        return current().facts.sizes(((size + self.before + self.after - self.reach) // self.stride + 1,))[0]

    def overhanging(self, size: Dim) -> "Slide":
        """With the further padding that gives as many windows as Paddle, whose division rounds toward 0.

        A window of 3 with a stride of 2 does not fit in 2 elements. Yet `(2 - 3) / 2 + 1` is 1 in C, so Paddle takes
        one window, which hangs over the end. A whole stride short, at 1 element, it takes none.
        """
        facts = current().facts
        fitting = self.reach - self.before - self.after
        if self.stride == 1 or facts.at_most(fitting, 1) or facts.at_most(fitting, size):
            return self
        # With "SAME" padding the division is exact, so its rounding plays no part.
        if divide_exactly(size - fitting, self.stride) is not None or facts.assumes(fitting, "<=", size):
            return self
        if len(str(size)) > MAX_REPEATED_TEXT and facts.can_require(size):
            # Deep in a network, naming `size` twice would double the dim at each layer.
            require_at_most(fitting, size + self.stride - 1)
        else:
            fitting = smallest(fitting, size + self.stride - 1)
        return self._replace(after=self.after + largest(size, fitting) - size)


def slides(
    sizes: Shape, kernel: Ints, strides: Ints, paddings: Ints, dilations: Ints = (), algorithm: str = "EXPLICIT"
) -> list[Slide]:
    """From Paddle's attributes. `paddings` holds a width for each axis, or the widths before and after each."""
    rank = len(sizes)
    kernel, strides, dilations = (
        ints * rank if len(ints) == 1 else ints for ints in (kernel, strides, dilations or (1,))
    )
    if len(paddings) == 1:
        paddings = paddings * rank
    need(len(kernel) == len(strides) == len(dilations) == rank, f"kernel, strides and dilations need {rank} entries")
    need(len(paddings) in (rank, 2 * rank), f"paddings needs {rank} or {2 * rank} entries")
    are_positive = min(kernel + strides + dilations) > 0
    need(are_positive and min(paddings) >= 0, "sizes must be positive, and paddings not negative")
    if algorithm == "SAME":  # for which Paddle sets the dilations to 1
        totals = [
            largest(((n + s - 1) // s - 1) * s + k - n, 0) for n, k, s in zip(sizes, kernel, strides, strict=True)
        ]
        return [Slide(k, s, 1, t // 2, t - t // 2) for k, s, t in zip(kernel, strides, totals, strict=True)]
    if algorithm == "VALID":
        return list(map(Slide, kernel, strides, dilations))
    if len(paddings) == rank:
        before = paddings
        after = paddings
    else:
        before = paddings[::2]
        after = paddings[1::2]
    return list(map(Slide, kernel, strides, dilations, before, after))


def plane_slides(
    sizes: Shape, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints
) -> tuple[list[Slide], list[Dim]]:
    """From the attributes of `unfold` or `fold`: how the window moves down and across, and its places each way."""
    plane = _plane(sizes, kernel_sizes, strides, paddings, dilations)
    return plane, list(map(Slide.windows, plane, sizes))


def _plane(sizes: Shape, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints) -> list[Slide]:
    need(
        (len(kernel_sizes), len(strides), len(paddings), len(dilations)) == (2, 2, 4, 2),
        "it needs 4 paddings, and 2 of the rest",
    )
    top, left, bottom, right = paddings
    return slides(sizes, kernel_sizes, strides, (top, bottom, left, right), dilations)


@primitive(MovesData, saves=[shape_of("x")])
def unfold(
    x: Tensor, kernel_sizes: Ints, strides: Ints = (1, 1), paddings: Ints = (0, 0, 0, 0), dilations: Ints = (1, 1)
) -> Tensor | ResultType:
    """Every window of `x`, which is `[N, C, H, W]`, as a column of `[N, C * kh * kw, windows]`.

    `paddings` are zeros at the top, left, bottom and right. Along each axis there are
    `(size + paddings - dilation * (kernel - 1) - 1) // stride + 1` windows, taken in row-major order.
    """
    require_rank(x, 4)
    _, counts = plane_slides(x.shape[2:], kernel_sizes, strides, paddings, dilations)
    return ResultType((x.shape[0], x.shape[1] * math.prod(kernel_sizes), math.prod(counts)), x.dtype)


def padded_as_paddle_unfolds(x: Tensor, **attributes: Ints) -> Tensor:
    """`x`, with the zeros that Paddle's `unfold` reads where its one window hangs over the end."""
    require_rank(x, 4)
    window = unfold.bind(x, **attributes).args
    moves = _plane(x.shape[2:], *(window[name] for name in ("kernel_sizes", "strides", "paddings", "dilations")))
    below, right = (move.overhanging(size).after - move.after for move, size in zip(moves, x.shape[2:], strict=True))
    if below == right == 0:
        return x
    return pad(x, [0, 0, 0, 0, 0, below, 0, right])


@primitive(Accumulates, saves=[shape_of("x")])
def fold(
    x: Tensor,
    output_sizes: Sizes,
    kernel_sizes: Ints,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0, 0, 0),
    dilations: Ints = (1, 1),
) -> Tensor | ResultType:
    """The adjoint of `unfold`: adds each column into its window of `[N, C, *output_sizes]`, and drops the padding."""
    require_rank(x, 3)
    output_sizes = current().facts.sizes(output_sizes)
    _, counts = plane_slides(output_sizes, kernel_sizes, strides, paddings, dilations)
    area = math.prod(kernel_sizes)
    require_equal(x.shape[2], math.prod(counts))
    require_equal(x.shape[1], x.shape[1] // area * area)
    return ResultType((x.shape[0], x.shape[1] // area, *output_sizes), x.dtype)


def _attributes(rows: Slide, columns: Slide) -> Arguments:
    return {
        "kernel_sizes": (rows.kernel, columns.kernel),
        "strides": (rows.stride, columns.stride),
        "paddings": (rows.before, columns.before, rows.after, columns.after),
        "dilations": (rows.dilation, columns.dilation),
    }


def _widths(moves: Sequence[Slide]) -> list[Dim]:
    return [width for move in moves for width in (move.before, move.after)]


def _unpadded(moves: Sequence[Slide]) -> list[Slide]:
    return [move._replace(before=0, after=0) for move in moves]


def windows(x: Tensor, moves: Sequence[Slide], fill: float = 0) -> Tensor:
    """`[N, C, *space]` as `[N, C, elements of a window, *counts of windows]`, for two or three axes of space."""
    widths = _widths(moves)
    if not is_static(widths) or (fill != 0 and set(widths) != {0}):
        return windows(pad(x, [0, 0, 0, 0, *widths], fill), _unpadded(moves))
    batch, channels, *space = x.shape
    counts = list(map(Slide.windows, moves, space))
    if len(moves) == 3:
        # Slide along the depth first, then treat each depth of each window as a channel.
        deep = windows(x.reshape([batch, channels, space[0], space[1] * space[2]]), [moves[0], Slide(1)])
        flat = windows(deep.reshape([batch, channels * moves[0].kernel * counts[0], *space[1:]]), moves[1:])
        x = flat.reshape([batch, channels * moves[0].kernel, counts[0], *flat.shape[2:]]).transpose([0, 1, 3, 2, 4, 5])
    elif set(moves) != {Slide(1)}:
        x = unfold(x, **_attributes(*moves))
    return x.reshape([batch, channels, math.prod(move.kernel for move in moves), *counts])


def add_windows(columns: Tensor, moves: Sequence[Slide], space: Shape) -> Tensor:
    """The adjoint of `windows`, for two axes of space."""
    batch, channels, _, *counts = columns.shape
    if not is_static(_widths(moves)):
        padded = tuple(size + move.before + move.after for size, move in zip(space, moves, strict=True))
        x = add_windows(columns, _unpadded(moves), padded)
        for axis, (size, move) in enumerate(zip(space, moves, strict=True), 2):
            x = narrow(x, axis, move.before, size)
        return x
    area = math.prod(move.kernel for move in moves)
    return fold(columns.reshape([batch, channels * area, math.prod(counts)]), space, **_attributes(*moves))
