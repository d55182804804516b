"""Random programs of the ops that native code has special paths for: windows, slices, gathers and products."""

import numpy as np

import xdsl_paddle as pdx
from xdsl_paddle import ops

CHANNELS = 4


class RandomNetwork:
    """A few layers on `[N, 4, H, W]`, where each of those three sizes may be dynamic. The weights are arguments."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.dtype = self.pick("float32", "float64", "float64")
        self.dims = [self.size("n", 1, 2), CHANNELS, self.size("h", 1, 2, 7), self.size("w", 1, 5, 9)]
        kinds = [self.convolution, self.transposed, self.pooling, self.slicing, self.assignment]
        kinds += [self.other] * 2
        self.weight_shapes = []
        self.layers = [self.pick(*kinds)() for _ in range(self.pick(1, 2, 2, 3))]

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def size(self, name, *static):
        if self.rng.random() < 0.04:
            return 0
        return self.pick(name, self.pick(*static))

    def pair(self, *choices):
        return [self.pick(*choices), self.pick(*choices)]

    def weight(self, *shape):
        """The index of a new weight."""
        self.weight_shapes.append(shape)
        return len(self.weight_shapes) - 1

    def _window_layer(self, op):
        groups = self.pick(1, 1, 2, CHANNELS)
        weight = self.weight(CHANNELS, CHANNELS // groups, *self.pair(1, 2, 3))
        attributes = {"strides": self.pair(1, 1, 2, 3, 4), "dilations": self.pair(1, 1, 2), "groups": groups}
        attributes["paddings"] = self.pick(self.pair(0, 1, 2), self.pair(0, 1, 3) + self.pair(0, 1))

        def channels_last(x, weights):
            return op(x.transpose([0, 2, 3, 1]), weights[weight], data_format="NHWC", **attributes).transpose(
                [0, 3, 1, 2]
            )

        def channels_first(x, weights):
            return op(x, weights[weight], **attributes)

        return self.pick(channels_first, channels_first, channels_last)

    def convolution(self):
        return self._window_layer(ops.conv2d)

    def transposed(self):
        return self._window_layer(ops.conv2d_transpose)

    def pooling(self):
        attributes = {"pooling_type": self.pick("max", "avg")}
        kernel = self.pair(1, 2, 3)
        if self.pick(True, False, False):
            attributes["adaptive"] = True
        else:
            attributes |= {"strides": self.pair(1, 2, 3), "ceil_mode": self.pick(True, False)}
            attributes["paddings"] = [self.pick(0, size // 2) for size in kernel]
        return lambda x, _: ops.pool2d(x, kernel, **attributes)

    def _bounds(self):
        """An axis, and the start, end and step of a slice."""
        step = self.pick(1, 1, 2, 3, -1, -2)
        start = self.pick(0, 0, 1, 2, -3, -1)
        end = self.pick(100, 100, 2**31 - 1, 4, -1, 1)
        if step < 0:
            start, end = end, start
        return self.pick(0, 2, 3), start, end, step

    def slicing(self):
        axis, start, end, step = self._bounds()
        return lambda x, _: ops.strided_slice(x, [axis], [start], [end], [step])

    def assignment(self):
        axis, start, end, step = self._bounds()
        change = self.pick(ops.tanh, lambda part: part * 2, lambda part: part.sum(1, keepdim=True))

        def assign(x, _):
            part = ops.strided_slice(x, [axis], [start], [end], [step])
            return ops.set_value_with_tensor(x, change(part), [start], [end], [step], [axis])

        return assign

    def other(self):
        axis = self.pick(0, 2, 3)
        layer = self.pick(
            lambda x: x.transpose([0, 1, 3, 2]),
            lambda x: ops.softmax(x, axis),
            lambda x: ops.tanh(x) * x.sum(axis, keepdim=True),
            lambda x: ops.concat([x, ops.exp(-x * x)], axis),
            lambda x: ops.cumsum(x, axis),
            lambda x: ops.argsort(x, axis)[0],
            lambda x: ops.roll(ops.flip(x, [axis]), [1], [2]),
            lambda x: ops.layer_norm(x, begin_norm_axis=1)[0],
            lambda x: ops.cond(x.sum() > 0, lambda: ops.tanh(x), lambda: x * x),
            lambda x: x * ops.masked_select(x, x > 0).sum(),
            lambda x: ops.fold(
                ops.unfold(x, [2, 2], paddings=[1, 0, 0, 1]), x.shape[2:], [2, 2], paddings=[1, 0, 0, 1]
            ),
            lambda x: ops.index_select(x, ops.arange(0, CHANNELS, 1) * 3 % 2, 1),
            lambda x: ops.index_select(x, ops.arange(0, x.shape[axis], 1) // 2, axis),
            lambda x: ops.softmax(ops.matmul(x, x, transpose_y=True)) @ x,
            lambda x: ops.pad(x, [0, 0, 0, 0, 1, 0, 2, 1]),
            lambda x: ops.nearest_interp(x, scale=[2.0, 2.0]),
            lambda x: ops.bilinear_interp(x, out_h=3, out_w=4),
        )
        return lambda x, _: layer(x)

    def program(self):
        """It raises `pdx.Error` if the static sizes do not fit the layers."""

        def network(x, *weights):
            for layer in self.layers:
                x = layer(x, weights)
            return x

        return pdx.trace(network, [pdx.InputSpec(list(dims), self.dtype) for dims in (self.dims, *self.weight_shapes)])

    def inputs(self):
        """Arguments at several sizes, some of which may not fit the layers."""
        for choices in [(1, 2, 3), (7, 8, 9, 17), (7, 8, 9, 17), (0, 1, 2, 5), (0, 1, 9), (0, 1, 9)]:
            sizes = {"n": self.pick(*choices) % 4, "h": self.pick(*choices), "w": self.pick(*choices)}
            shape = [sizes.get(dim, dim) for dim in self.dims]
            yield [self.normal(each) for each in (shape, *self.weight_shapes)]

    def normal(self, shape):
        return (self.rng.standard_normal(shape) / 2).astype(self.dtype)
