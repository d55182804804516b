"""Convolution, pooling and their gradients, in the forms that ONNX has: channels first, and constant paddings."""

from collections.abc import Sequence
from itertools import product
from math import inf, nan, prod
from types import NotImplementedType

from ....dialects import pd
from ....dialects.core.dtypes import FLOAT32, INT32, MAX_PLAIN_SUM
from ....dialects.core.handler import ResultType, current
from ....dialects.core.op import Op
from ....dialects.core.params import Ints
from ....dialects.core.schema import Call
from ....dialects.core.table import OpTable
from ....dialects.core.tensor import Tensor
from ....dialects.pd.constraints import replaced
from ....dialects.pd.movement import channels_first, in_format
from ....dialects.pd.ranges import positions
from ....dialects.pd.slicing import narrow
from ....dialects.pd.windows import Slide, slides
from ....dialects.shapes.dims import Dim, Shape, is_static, largest, static
from ....lowering.rules.rule import ForwardRule, GradientRule
from ...export.accumulation import padded

CONVOLUTIONS = (pd.conv2d, pd.depthwise_conv2d, pd.conv3d)
TRANSPOSED = (pd.conv2d_transpose, pd.depthwise_conv2d_transpose, pd.conv3d_transpose)
POOLS = (pd.pool2d, pd.pool3d)
FORMS = OpTable(ForwardRule)
GRADIENTS = OpTable(GradientRule)
MAX_COMPARED = 64  # elements of a window, for each of which the gradient of a maximum has some nodes


def fits(call: Call) -> bool:
    """Whether ONNX has this use of an op. Its windows all have one size."""
    if call.op in POOLS:
        args = call.args
        x = args["x"]
        space = x.shape[1:-1] if args["data_format"].endswith("C") else x.shape[2:]
        is_adaptive = args["global_pooling"] or args["adaptive"]
        return not is_adaptive or _even_windows(space, args["kernel_size"], args["global_pooling"]) is not None
    return True


def _widths(moves: Sequence[Slide]) -> list[Dim]:
    return [width for move in moves for width in (move.before, move.after)]


def _strides(moves: Sequence[Slide]) -> list[int]:
    return [move.stride for move in moves]


def _dilations(moves: Sequence[Slide]) -> list[int]:
    return [move.dilation for move in moves]


def _unpadded(x: Tensor, moves: Sequence[Slide], fill: float = 0) -> tuple[Tensor, list[Slide]]:
    """Return `x` with the paddings in it, and moves that have none."""
    return pd.pad(x, [0, 0, 0, 0, *_widths(moves)], fill), [move._replace(before=0, after=0) for move in moves]


def _convolved(x: Tensor, filter: Tensor, moves: list[Slide], groups: int, op: Op[Tensor] | None = None) -> Tensor:
    if not is_static(_widths(moves)):
        x, moves = _unpadded(x, moves)
    op = op or (pd.conv2d if len(moves) == 2 else pd.conv3d)
    return op(x, filter, _strides(moves), _widths(moves), "EXPLICIT", _dilations(moves), groups)


def _spread(
    x: Tensor, filter: Tensor, moves: list[Slide], groups: int, space: Shape, op: Op[Tensor] | None = None
) -> Tensor:
    """A transposed convolution as large as it can be, cut to `space`, since its paddings must be constants."""
    op = op or (pd.conv2d_transpose if len(moves) == 2 else pd.conv3d_transpose)
    spare = [move.stride - 1 for move in moves]
    x = op(x, filter, _strides(moves), output_padding=spare, groups=groups, dilations=_dilations(moves))
    for axis, (move, size) in enumerate(zip(moves, space, strict=True), 2):
        x = narrow(x, axis, move.before, size)
    return x


def _input_gradient(g: Tensor, filter: Tensor, moves: list[Slide], groups: int, space: Shape, op: Op[Tensor]) -> Tensor:
    """At a stride of 1 it is a convolution with the mirrored filter, which runtimes do faster than a transposed one."""
    back = [move._replace(before=move.reach - 1 - move.before, after=move.reach - 1 - move.after) for move in moves]
    if set(_strides(moves)) != {1} or not all(isinstance(width, int) and width >= 0 for width in _widths(back)):
        return _spread(g, filter, moves, groups, space)
    filters, channels, *kernel = filter.shape
    mirrored = filter.reshape([groups, filters // groups, channels, prod(kernel)])[..., ::-1].transpose([0, 2, 1, 3])
    return _convolved(g, mirrored.reshape([groups * channels, filters // groups, *kernel]), back, groups, op)


def _filter_gradient(x: Tensor, filter: Tensor, g: Tensor, moves: list[Slide], groups: int, op: Op[Tensor]) -> Tensor:
    """The one form of the grad op that is written whole. The batch will be the channels, so it must have an image."""
    if not is_static(_widths(moves)):
        x, moves = _unpadded(x, moves)
    if not current().facts.at_most(1, batch := x.shape[0]):
        x, g = (padded(each, 0, 0, largest(batch, 1) - batch) for each in (x, g))
    return op.grad(
        x, filter, g, _strides(moves), _widths(moves), "EXPLICIT", _dilations(moves), groups, wrt=["filter"]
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
        return in_format(_spread(x, filter, moves, groups, space, op), data_format)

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


def _even_windows(space: Shape, counts: Ints, is_global: bool) -> list[Slide] | None:
    """Adaptive windows as sliding ones, if they are all alike, and short enough to add up one by one."""
    if is_global:
        counts = (1,) * len(space)
    if not is_static(space) or any(size == 0 or size % count for size, count in zip(space, counts, strict=True)):
        return None
    kernel = [size // count for size, count in zip(static(*space), counts, strict=True)]
    if prod(kernel) > MAX_PLAIN_SUM:
        return None
    return list(map(Slide, kernel, kernel))


class Pooling:
    """The windows of one pooling over `x`, which has its channels first."""

    def __init__(self, op: Op[Tensor], x: Tensor, declared: list[Slide], ceil_mode: bool, exclusive: bool):
        self.op = op
        self.x = x
        self.declared = declared
        self.exclusive = exclusive
        longer = [move._replace(after=move.after + (move.stride - 1) * ceil_mode) for move in declared]
        self.moves = list(map(Slide.overhanging, longer, x.shape[2:]))
        self.counts = list(map(Slide.windows, self.moves, x.shape[2:]))
        self.kernel = [move.kernel for move in declared]

    def _pooled(self, x: Tensor, moves: list[Slide], kind: str, fill: float) -> Tensor:
        """ONNX's op. It needs a channel, a pixel, a window, and constant paddings that are narrower than that."""
        facts = current().facts
        batch, channels, *space = x.shape
        if not facts.at_most(1, channels):
            return self._pooled(x.reshape([batch * channels, 1, *space]), moves, kind, fill).reshape(
                [batch, channels, *self.counts]
            )
        widths = _widths(moves)
        is_narrow = is_static(widths) and all(max(static(move.before, move.after)) < move.kernel for move in moves)
        if is_narrow and all(facts.at_most(1, size) for size in (*space, *self.counts)):
            return self.op(x, self.kernel, _strides(moves), widths, exclusive=False, pooling_type=kind)
        with_spare = [move._replace(after=move.after + move.stride + 1) for move in moves]
        x, moves = _unpadded(x, with_spare, fill)
        x = self.op(x, self.kernel, _strides(moves), _widths(moves), exclusive=False, pooling_type=kind)
        for axis, count in enumerate(self.counts, 2):
            x = narrow(x, axis, 0, count)
        return x

    def largest(self) -> Tensor:
        """ONNX leaves open what `MaxPool` makes of NaN and of a window of -inf, so a second one finds those."""
        kinds = pd.where(self.x == self.x, (self.x > -inf).astype(FLOAT32), 2)
        kind = self._pooled(kinds, self.moves, "max", 0)
        out = self._pooled(self.x, self.moves, "max", -inf)
        return pd.where(kind == 1, out, pd.where(kind == 2, pd.full((), nan), -inf))

    def _share(self) -> Tensor | None:
        """The part of each window that counts in its mean, if that is not the whole."""
        ones = pd.full([1, 1, *self.x.shape[2:]], 1, FLOAT32)
        if self.exclusive:
            moves = self.moves
        else:
            ones = pd.pad(ones, [0, 0, 0, 0, *_widths(self.declared)], 1)
            moves = [
                a._replace(before=0, after=a.after - b.after) for a, b in zip(self.moves, self.declared, strict=True)
            ]
        if set(_widths(moves)) == {0}:
            return None
        return self._pooled(ones, moves, "avg", 0)

    def mean(self) -> Tensor:
        out = self._pooled(self.x, self.moves, "avg", 0)
        if (share := self._share()) is None:
            return out
        return out / share

    def mean_gradient(self, g: Tensor) -> Tensor:
        """Each plane is spread by a filter of ones. A spare window sees to it that there is one."""
        if (share := self._share()) is not None:
            g = g / share
        batch, channels, *space = self.x.shape
        planes = (g / prod(self.kernel)).reshape([batch * channels, 1, *self.counts])
        for axis, count in enumerate(self.counts, 2):
            planes = padded(planes, axis, 0, int(not current().facts.at_most(1, count)))
        return _spread(planes, pd.full([1, 1, *self.kernel], 1, FLOAT32), self.moves, 1, tuple(space)).reshape(
            self.x.shape
        )

    def largest_gradient(self, out: Tensor, g: Tensor) -> Tensor:
        """`MaxPool` does not say which of tied elements it points to, so each is compared, the first one last."""
        x, _ = _unpadded(self.x, self.moves, -inf)
        batch, channels, *space = x.shape
        places = positions(prod(space)).astype(INT32).reshape([1, 1, *space])
        inside, _ = _unpadded(pd.full([1, 1, *self.x.shape[2:]], True, "bool"), self.moves)
        offsets = list(product(*map(range, self.kernel)))
        winners = self._at(places, offsets[0])
        for offset in reversed(offsets):
            element = self._at(x, offset)
            wins = (element == out) | (element != element)
            if set(_widths(self.moves)) != {0}:
                wins = wins & self._at(inside, offset)
            winners = pd.where(wins, self._at(places, offset), winners)
        flat = [batch, channels, prod(self.counts)]
        zeros = pd.full([batch, channels, prod(space)], 0, FLOAT32)
        dx = pd.put_along_axis(zeros, pd.expand(winners, g.shape).reshape(flat), g.reshape(flat), 2, "add").reshape(
            x.shape
        )
        for axis, move in enumerate(self.moves, 2):
            dx = narrow(dx, axis, move.before, self.x.shape[axis])
        return dx

    def _at(self, x: Tensor, offset: Sequence[int]) -> Tensor:
        """The element at `offset` in each window of a padded tensor."""
        for axis, (start, move, count) in enumerate(zip(offset, self.moves, self.counts, strict=True), 2):
            cut = pd.strided_slice(x, axis, start, start + count * move.stride, move.stride)
            x = cut.reshape(replaced(x.shape, axis, count))
        return x


def _register_pool(op: Op[Tensor]) -> None:
    def pooling(
        x: Tensor,
        kernel_size: Ints,
        strides: Ints,
        paddings: Ints,
        algorithm: str,
        ceil_mode: bool,
        exclusive: bool,
        is_global: bool,
        is_adaptive: bool,
    ) -> Pooling | None:
        if x.dtype != FLOAT32:
            return None
        if not (is_global or is_adaptive):
            return Pooling(
                op, x, slides(x.shape[2:], kernel_size, strides, paddings, (), algorithm), ceil_mode, exclusive
            )
        if moves := _even_windows(x.shape[2:], kernel_size, is_global):
            return Pooling(op, x, moves, False, exclusive)
        return None

    @FORMS.register(op)
    def pool(
        x: Tensor,
        kernel_size: Ints,
        strides: Ints,
        paddings: Ints,
        ceil_mode: bool,
        exclusive: bool,
        data_format: str,
        pooling_type: str,
        global_pooling: bool,
        adaptive: bool,
        padding_algorithm: str,
    ) -> Tensor:
        x = channels_first(x, data_format)
        windows = pooling(
            x, kernel_size, strides, paddings, padding_algorithm, ceil_mode, exclusive, global_pooling, adaptive
        )
        if windows is None:
            return NotImplemented
        return in_format(windows.largest() if pooling_type == "max" else windows.mean(), data_format)

    @GRADIENTS.register(op.grad)
    def gradient(
        x: Tensor,
        out: Tensor,
        g: Tensor,
        kernel_size: Ints,
        strides: Ints,
        paddings: Ints,
        ceil_mode: bool,
        exclusive: bool,
        data_format: str,
        pooling_type: str,
        global_pooling: bool,
        adaptive: bool,
        padding_algorithm: str,
    ) -> Tensor | NotImplementedType:
        x, out, g = (channels_first(each, data_format) for each in (x, out, g))
        windows = pooling(
            x, kernel_size, strides, paddings, padding_algorithm, ceil_mode, exclusive, global_pooling, adaptive
        )
        if windows is None or set(windows.counts) == {1}:  # one window's own gradient gathers nothing
            return NotImplemented
        if pooling_type == "avg":
            return in_format(windows.mean_gradient(g), data_format)
        if prod(windows.kernel) > MAX_COMPARED:
            return NotImplemented
        return in_format(windows.largest_gradient(out, g), data_format)


for _op, _transposed in zip(CONVOLUTIONS, TRANSPOSED, strict=True):
    _register_convolution(_op)
    _register_transposed(_transposed, _op)
for _op in POOLS:
    _register_pool(_op)
