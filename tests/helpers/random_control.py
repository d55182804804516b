"""Seeded random programs with nested branches and loops, and the same functions unrolled in Python."""

from types import SimpleNamespace

import numpy as np

import xdsl_paddle as pdx
from xdsl_paddle import ops

SPECS = [
    pdx.InputSpec([None, 3], "float64"),
    pdx.InputSpec([None, None, 3], "float64"),
    pdx.InputSpec([3, 3], "float64"),
]


def _unrolled_while(test, body, carried):
    while test(*carried):
        carried = body(*carried)
    return carried


def _unrolled_scan(body, carry, xs, reverse=False):
    ys = {}
    for row in range(len(xs))[:: -1 if reverse else 1]:
        carry, ys[row] = body(carry, xs[row])
    return carry, ops.stack([ys[row] for row in sorted(ys)]) if ys else ops.full([0, *carry.shape], 0, carry.dtype)


# With static shapes, every condition below is a Python bool.
UNROLLED = SimpleNamespace(cond=lambda c, f, g: f() if c else g(), while_loop=_unrolled_while, scan=_unrolled_scan)


def random_function(rng, depth):
    """A function of (control ops, state, sequence, weight) to a new state, which has three columns."""
    kind, k = rng.integers(3, 10) if depth else rng.integers(3), int(rng.integers(3))
    if kind == 0:
        return lambda c, h, xs, w: ops.tanh(h @ w)
    if kind == 1:
        return lambda c, h, xs, w: ops.sin(h) * w[k] + xs.sum([0, 1]) * 0.1
    if kind == 2:
        return lambda c, h, xs, w: ops.softmax(h) - h * 0.5
    f, g = random_function(rng, depth - 1), random_function(rng, rng.integers(depth))

    def branch(c, h, xs, w):
        return c.cond(h.shape[0] > k, lambda: f(c, h, xs, w) + h[k], lambda: g(c, h, xs, w))

    def repeat(c, h, xs, w):
        return c.while_loop(lambda i, h: i + k < xs.shape[0], lambda i, h: [i + 1, f(c, h, xs, w)], [0, h])[1]

    def grow(c, h, xs, w):
        def step(i, rows):
            return [i + 1, ops.concat([rows, f(c, rows, xs, w).sum(0, keepdim=True) * 0.3])]

        return h + c.while_loop(lambda i, rows: i < k + 1, step, [0, h])[1].sum(0) * 0.2

    def sweep(c, h, xs, w):
        def step(h, x):
            return f(c, h + x.sum(0), xs, w), g(c, h, xs, w)

        last, ys = c.scan(step, h, xs, reverse=k == 1)
        return last + ys.sum(0) * 0.3

    def swap(c, h, xs, w):
        _, a, b = c.while_loop(
            lambda i, a, b: i < xs.shape[1], lambda i, a, b: [i + 1, f(c, b, xs, w), a], [0, h, h * 0]
        )
        return a if k else b

    return [branch, branch, repeat, grow, sweep, swap, lambda c, h, xs, w: g(c, f(c, h, xs, w), xs, w)][kind - 3]


class RandomControl:
    def __init__(self, seed, depth=None):
        self.rng = np.random.default_rng(seed)
        self.function = random_function(self.rng, depth or 1 + seed % 3)
        self.program = pdx.trace(lambda *inputs: self.function(ops, *inputs), SPECS)

    def runs(self):
        """Inputs, and the program unrolled for their sizes."""
        for rows, steps, width in [(3, 3, 2), (1, 0, 1), (0, 1, 0)]:
            inputs = [self.rng.uniform(-1, 1, shape) for shape in ([rows, 3], [steps, width, 3], [3, 3])]
            specs = [pdx.InputSpec(x.shape, "float64") for x in inputs]
            yield inputs, pdx.trace(lambda *inputs: self.function(UNROLLED, *inputs), specs)
