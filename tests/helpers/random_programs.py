"""Seeded random programs, for property tests."""

import math

import numpy as np

import xdsl_paddle as pdx
from xdsl_paddle import ops
from xdsl_paddle.dialects.core.user_code import entry_point
from xdsl_paddle.dialects.pd.constraints import require_shape
from xdsl_paddle.interp.eager import Eager


def reshaped_exactly(x, shape):
    """On arrays a size of 0 would copy a dim of `x`, which a program does only for a constant 0."""
    entry_point(require_shape)(x := x.reshape(shape), shape)
    return x


# Each step takes two tensors and a small number, and may refuse them.
STEPS = [
    *[lambda x, y, k: x + y, lambda x, y, k: x * y, lambda x, y, k: x - y] * 2,
    lambda x, y, k: x / (y * y + 1),
    lambda x, y, k: ops.maximum(x, y),
    lambda x, y, k: ops.where(x > y, x, 0.0),
    lambda x, y, k: -x * 1.0 + ops.full_like(y, float(k)),
    lambda x, y, k: [ops.tanh, ops.sigmoid, ops.gelu, ops.relu, ops.sin, ops.softplus][k](x),
    lambda x, y, k: ops.matmul(x, y, k % 2, k // 3),
    lambda x, y, k: x @ y.T,
    lambda x, y, k: ops.reduce_as(x, y),
    lambda x, y, k: ops.expand(x, y.shape),
    lambda x, y, k: ops.expand(x, [2, *x.shape]),
    lambda x, y, k: ops.sum(x, k % x.ndim, keepdim=k > 2),
    lambda x, y, k: ops.sum(x, range(x.ndim - 1)),
    lambda x, y, k: ops.logsumexp(x, k % x.ndim, keepdim=k > 2),
    lambda x, y, k: ops.softmax(x, k % x.ndim),
    lambda x, y, k: ops.layer_norm(x, epsilon=0.1, begin_norm_axis=k % x.ndim)[0],
    lambda x, y, k: ops.cumsum(x, k % x.ndim, reverse=k > 2),
    lambda x, y, k: x.transpose(np.roll(range(x.ndim), k + 1)),
    lambda x, y, k: ops.flatten(x, k % x.ndim, -1),
    lambda x, y, k: ops.unsqueeze(x, k % (x.ndim + 1)),
    lambda x, y, k: x.reshape(x.shape[::-1]),
    lambda x, y, k: reshaped_exactly(x, y.shape),
    lambda x, y, k: x.reshape([-1, 2]),
    lambda x, y, k: ops.concat([x, y], k % x.ndim),
    lambda x, y, k: ops.tile(x, [2]),
    lambda x, y, k: ops.pad(x, [k % 2, k % 3] * x.ndim, 1.0),
    lambda x, y, k: x[[slice(1, None), slice(-1), slice(None, None, 2), slice(None, None, -1), slice(-2, 3), -1][k]],
    lambda x, y, k: x[..., : y.shape[0]],
    lambda x, y, k: x[..., y.shape[-1] // 2 - k % 3 :],
    lambda x, y, k: ops.roll(x, y.shape[0], -1),
    lambda x, y, k: x * ops.arange(0, ops.shape(x)[-1], 1, x.dtype),
    lambda x, y, k: ops.full(ops.shape(x) * 2 // 2, 0.5, x.dtype) + x,
    lambda x, y, k: ops.masked_select(x, x > 0.25),
    lambda x, y, k: ops.index_select(x, ops.arange(0, x.shape[-1]) // 2, -1),
]


def cut(k):
    """The start, end and step of a slice."""
    return [(-3, 100, 1), (1, -1, 1), (0, 100, 2), (-1, -100, -1), (1, 2, 1), (2, 0, 1)][k]


def assigned(x, values, k, axis):
    start, end, step = cut(k)
    return ops.set_value_with_tensor(x, values, [start], [end], [step], [axis])


def as_image(x):
    """One channel, and the last two axes for its rows and columns."""
    return ops.unsqueeze(x, [0] * (3 - x.ndim))[:, None] if x.ndim < 4 else x[:, :1]


def kernel(y, *shape):
    """Weights that depend on `y`."""
    return ops.sin(ops.arange(0, math.prod(shape), 1, y.dtype) + y.sum()).reshape(shape)


def spread(x, y, k):
    strides, paddings, dilations = [1 + k % 3, 1 + k // 4], [k % 3, k // 2], [1, 1 + k % 2]
    return ops.conv2d_transpose(as_image(x), kernel(y, 1, 2, 3, 2), strides, paddings, dilations=dilations)


def convolved(x, y, k):
    padding = "SAME" if k > 3 else "EXPLICIT"
    return ops.conv2d(as_image(x), kernel(y, 2, 1, 2, 3), [1 + k % 2, 1 + k // 2], [1, 1], padding)


def shrunk(x, y, k):
    """A branch whose result has sizes that depend on data."""
    return ops.cond(y.sum() > 0.1 * k, lambda: ops.sin(x[1:]), lambda: x * x)


def repeated(x, y, k):
    """A scan whose length depends on data."""
    trips = ops.arange(0, (y > 0.5).astype("int64").sum() % 3)
    (a, b), _ = ops.scan(lambda pair, i: ([pair[1], ops.sin(pair[0]) + pair[1]], None), [x, x * 0.5], trips)
    return a if k % 2 else a + b


def accumulated(x, y, k):
    _, rows = ops.scan(lambda total, row: (total + row, ops.tanh(total) * row), x.sum(0), x, reverse=k > 2)
    return rows


WIDE_STEPS = [
    *STEPS,
    *[
        lambda x, y, k: assigned(x, ops.tanh(x[slice(*cut(k))]), k, 0),
        lambda x, y, k: assigned(x, y, k, -1),
        lambda x, y, k: assigned(x, y.sum(), k, k % x.ndim),
        lambda x, y, k: ops.split(x, [1, -1], k % x.ndim)[k // 3],
        lambda x, y, k: ops.split_with_num(x, 2, k % x.ndim)[k // 3],
        lambda x, y, k: ops.pool2d(as_image(x), [2, 2], [2, 1], [1, 1], ceil_mode=k > 2, pooling_type="avg"),
        spread,
        convolved,
        shrunk,
        repeated,
        accumulated,
    ]
    * 2,
]
SHAPES = ["ab", "b", "ba", "a1", "abc", "1b", "cb", "c1b", "", "a4", "4b"]


class RandomProgram:
    """Its inputs' dims are unnamed, so only its ops tell which are equal.

    `WIDE_STEPS` adds slice assignment, splits, convolutions, transposed ones, branches and scans.
    """

    def __init__(self, seed, dtype="float64", length=8, steps=STEPS):
        self.rng, self.dtype, self.recipe = np.random.default_rng(seed), dtype, []
        self.letters = [SHAPES[index] for index in self.rng.integers(len(SHAPES), size=3)]
        with Eager() as eager, np.errstate(all="ignore"):
            pool = [eager.wrap(array) for array in self._arrays({"a": 2, "b": 4, "c": 3}.get)]
            while len(self.recipe) < length:
                step = steps[self.rng.integers(len(steps))]
                i, j, k = (
                    len(pool) - 1 - int(self.rng.integers(3)),
                    int(self.rng.integers(len(pool))),
                    int(self.rng.integers(6)),
                )
                try:
                    result = step(pool[i], pool[j], k)
                except (pdx.Error, IndexError, ZeroDivisionError):
                    continue
                if result.size <= 500 and result.ndim <= 4:
                    pool.append(result)
                    self.recipe.append((step, i, j, k))
        specs = [pdx.InputSpec([int(c) if c.isdigit() else None for c in shape], dtype) for shape in self.letters]
        self.program = pdx.trace(self.function, specs)

    def function(self, *inputs):
        pool = list(inputs)
        for step, i, j, k in self.recipe:
            pool.append(step(pool[i], pool[j], k))
        return pool[len(inputs) :]

    def _arrays(self, size_of):
        shapes = [[int(c) if c.isdigit() else size_of(c) for c in shape] for shape in self.letters]
        return [self.random(shape) for shape in shapes]

    def random(self, shape):
        return self.rng.uniform(-1.5, 1.5, shape).astype(self.dtype)

    def input_sets(self, count=6):
        """The sizes that the program was made for, then others, in which single dims may stray. Some are invalid."""
        yield self._arrays({"a": 2, "b": 4, "c": 3}.get)
        for _ in range(count):
            sizes = dict(zip("abc", self.rng.choice([0, 1, 2, 2, 3, 4, 6, 18], 3).tolist(), strict=True))
            yield self._arrays(lambda letter, sizes=sizes: sizes[letter] if self.rng.random() < 0.85 else 1)

    def runs(self):
        """The inputs and cotangents of each valid run."""
        for inputs in self.input_sets():
            try:
                outputs = self.program(*inputs)
            except pdx.Error:
                continue
            yield inputs, [self.random(output.shape) for output in outputs]
