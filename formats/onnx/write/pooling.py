"""Pooling and its gradient, in the form that ONNX has: channels first, and constant paddings."""

from collections.abc import Sequence
from itertools import product
from math import inf, nan, prod
from types import NotImplementedType

from ....dialects import pd
from ....dialects.core.dtypes import FLOAT32, INT32, MAX_PLAIN_SUM
from ....dialects.core.handler import current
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
from ....dialects.shapes.dims import Shape, is_static, static
from ....lowering.rules.rule import ForwardRule, GradientRule
from ...export.accumulation import padded
from ...export.convolutions import spread, strides_of, unpadded, widths_of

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
        widths = widths_of(moves)
        is_narrow = is_static(widths) and all(max(static(move.before, move.after)) < move.kernel for move in moves)
        if is_narrow and all(facts.at_most(1, size) for size in (*space, *self.counts)):
            return self.op(x, self.kernel, strides_of(moves), widths, exclusive=False, pooling_type=kind)
        with_spare = [move._replace(after=move.after + move.stride + 1) for move in moves]
        x, moves = unpadded(x, with_spare, fill)
        x = self.op(x, self.kernel, strides_of(moves), widths_of(moves), exclusive=False, pooling_type=kind)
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
            ones = pd.pad(ones, [0, 0, 0, 0, *widths_of(self.declared)], 1)
            moves = [
                a._replace(before=0, after=a.after - b.after) for a, b in zip(self.moves, self.declared, strict=True)
            ]
        if set(widths_of(moves)) == {0}:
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
        return spread(planes, pd.full([1, 1, *self.kernel], 1, FLOAT32), self.moves, 1, tuple(space)).reshape(
            self.x.shape
        )

    def largest_gradient(self, out: Tensor, g: Tensor) -> Tensor:
        """`MaxPool` does not say which of tied elements it points to, so each is compared, the first one last."""
        x, _ = unpadded(self.x, self.moves, -inf)
        batch, channels, *space = x.shape
        places = positions(prod(space)).astype(INT32).reshape([1, 1, *space])
        inside, _ = unpadded(pd.full([1, 1, *self.x.shape[2:]], True, "bool"), self.moves)
        offsets = list(product(*map(range, self.kernel)))
        winners = self._at(places, offsets[0])
        for offset in reversed(offsets):
            element = self._at(x, offset)
            wins = (element == out) | (element != element)
            if set(widths_of(self.moves)) != {0}:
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


for _op in POOLS:
    _register_pool(_op)
