"""Convolutions and their gradients in plain forms: channels first, and constant paddings for each side.

The one form of a grad op that is left is that of the filter alone, which is a convolution with a dynamic kernel.
"""

from collections.abc import Sequence
from math import prod

from ...dialects import pd
from ...dialects.core.handler import ResultType, current
from ...dialects.core.op import Op
from ...dialects.core.params import Ints
from ...dialects.core.table import OpTable
from ...dialects.core.tensor import Tensor
from ...dialects.pd.movement import channels_first, in_format
from ...dialects.pd.slicing import narrow
from ...dialects.pd.windows import Slide, slides
from ...dialects.shapes.dims import Dim, Shape, is_static, largest, static
from ...lowering.rules.rule import ForwardRule, GradientRule
from .accumulation import padded

CONVOLUTIONS = (pd.conv2d, pd.depthwise_conv2d, pd.conv3d)
TRANSPOSED = (pd.conv2d_transpose, pd.depthwise_conv2d_transpose, pd.conv3d_transpose)
FORMS = OpTable(ForwardRule)
GRADIENTS = OpTable(GradientRule)


def widths_of(moves: Sequence[Slide]) -> list[Dim]:
    return [width for move in moves for width in (move.before, move.after)]


def strides_of(moves: Sequence[Slide]) -> list[int]:
    return [move.stride for move in moves]


def _dilations(moves: Sequence[Slide]) -> list[int]:
    return [move.dilation for move in moves]


def unpadded(x: Tensor, moves: Sequence[Slide], fill: float = 0) -> tuple[Tensor, list[Slide]]:
    """Return `x` with the paddings in it, and moves that have none."""
    return pd.pad(x, [0, 0, 0, 0, *widths_of(moves)], fill), [move._replace(before=0, after=0) for move in moves]


def _convolved(x: Tensor, filter: Tensor, moves: list[Slide], groups: int, op: Op[Tensor] | None = None) -> Tensor:
    if not is_static(widths_of(moves)):
        x, moves = unpadded(x, moves)
    op = op or (pd.conv2d if len(moves) == 2 else pd.conv3d)
    return op(x, filter, strides_of(moves), widths_of(moves), "EXPLICIT", _dilations(moves), groups)


def spread(
    x: Tensor, filter: Tensor, moves: list[Slide], groups: int, space: Shape, op: Op[Tensor] | None = None
) -> Tensor:
    """A transposed convolution as large as it can be, cut to `space`, since its paddings must be constants."""
    op = op or (pd.conv2d_transpose if len(moves) == 2 else pd.conv3d_transpose)
    spare = [move.stride - 1 for move in moves]
    x = op(x, filter, strides_of(moves), output_padding=spare, groups=groups, dilations=_dilations(moves))
    for axis, (move, size) in enumerate(zip(moves, space, strict=True), 2):
        x = narrow(x, axis, move.before, size)
    return x


def _input_gradient(g: Tensor, filter: Tensor, moves: list[Slide], groups: int, space: Shape, op: Op[Tensor]) -> Tensor:
    """At a stride of 1 it is a convolution with the mirrored filter, which runtimes do faster than a transposed one."""
    back = [move._replace(before=move.reach - 1 - move.before, after=move.reach - 1 - move.after) for move in moves]
    if set(strides_of(moves)) != {1} or not all(isinstance(width, int) and width >= 0 for width in widths_of(back)):
        return spread(g, filter, moves, groups, space)
    filters, channels, *kernel = filter.shape
    mirrored = filter.reshape([groups, filters // groups, channels, prod(kernel)])[..., ::-1].transpose([0, 2, 1, 3])
    return _convolved(g, mirrored.reshape([groups * channels, filters // groups, *kernel]), back, groups, op)


def _filter_gradient(x: Tensor, filter: Tensor, g: Tensor, moves: list[Slide], groups: int, op: Op[Tensor]) -> Tensor:
    """The batch will be the channels, so it must have an image."""
    if not is_static(widths_of(moves)):
        x, moves = unpadded(x, moves)
    if not current().facts.at_most(1, batch := x.shape[0]):
        x, g = (padded(each, 0, 0, largest(batch, 1) - batch) for each in (x, g))
    return op.grad(
        x, filter, g, strides_of(moves), widths_of(moves), "EXPLICIT", _dilations(moves), groups, wrt=["filter"]
    )[0]


def _moves(x: Tensor, filter: Tensor, strides: Ints, paddings: Ints, dilations: Ints, algorithm: str) -> list[Slide]:
    return slides(x.shape[2:], static(*filter.shape[2:]), strides, paddings, dilations, algorithm)


def _register_convolution(op: Op[Tensor]) -> None:
    @FORMS.register(op)
    def convolution(
        input: Tensor,
        filter: Tensor,
        strides: Ints,
        paddings: Ints,
        padding_algorithm: str,
        dilations: Ints,
        groups: int,
        data_format: str,
    ) -> Tensor:
        x = channels_first(input, data_format)
        moves = _moves(x, filter, strides, paddings, dilations, padding_algorithm)
        return in_format(
            _convolved(x, filter, list(map(Slide.overhanging, moves, x.shape[2:])), groups, op), data_format
        )

    @GRADIENTS.register(op.grad)
    def gradients(
        input: Tensor,
        filter: Tensor,
        g: Tensor,
        strides: Ints,
        paddings: Ints,
        padding_algorithm: str,
        dilations: Ints,
        groups: int,
        data_format: str,
    ) -> tuple[Tensor, Tensor]:
        x = channels_first(input, data_format)
        g = channels_first(g, data_format)
        moves = _moves(x, filter, strides, paddings, dilations, padding_algorithm)
        moves = list(map(Slide.overhanging, moves, x.shape[2:]))
        dx = _input_gradient(g, filter, moves, groups, x.shape[2:], op)
        return in_format(dx, data_format), _filter_gradient(x, filter, g, moves, groups, op)


def _register_transposed(op: Op[Tensor], adjoint: Op[Tensor]) -> None:
    @FORMS.register(op)
    def convolution(
        out: ResultType,
        x: Tensor,
        filter: Tensor,
        strides: Ints,
        paddings: Ints,
        output_size: Shape,
        padding_algorithm: str,
        dilations: Ints,
        groups: int,
        data_format: str,
    ) -> Tensor:
        if not any(paddings) and not output_size and padding_algorithm != "SAME" and not data_format.endswith("C"):
            return NotImplemented
        x = channels_first(x, data_format)
        moves = _moves(x, filter, strides, paddings, dilations, padding_algorithm)
        space = out.shape[1:-1] if data_format.endswith("C") else out.shape[2:]
        return in_format(spread(x, filter, moves, groups, space, op), data_format)

    @GRADIENTS.register(op.grad)
    def gradients(
        x: Tensor,
        filter: Tensor,
        g: Tensor,
        strides: Ints,
        paddings: Ints,
        padding_algorithm: str,
        dilations: Ints,
        groups: int,
        data_format: str,
    ) -> tuple[Tensor, Tensor]:
        """Those of a convolution, in which the image and the cotangent have traded places."""
        x = channels_first(x, data_format)
        g = channels_first(g, data_format)
        moves = _moves(x, filter, strides, paddings, dilations, padding_algorithm)
        dx = _convolved(g, filter, moves, groups, adjoint).reshape(x.shape)
        return in_format(dx, data_format), _filter_gradient(g, filter, x, moves, groups, adjoint)


for _op, _transposed in zip(CONVOLUTIONS, TRANSPOSED, strict=True):
    _register_convolution(_op)
    _register_transposed(_transposed, _op)
