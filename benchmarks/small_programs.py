"""The benchmark programs, their inputs, and each one as Paddle runs it."""

import json
import os

import numpy as np
from timing import PROGRAMS

import xdsl_paddle as pdx

# Without these, Paddle leaves matmul_grad and ops on dynamic shapes whole.
os.environ.update(FLAGS_prim_vjp_skip_default_ops="0", FLAGS_prim_enable_dynamic="1")
SIZES = json.loads((PROGRAMS / "sizes.json").read_text())


def model(name):
    return pdx.load(PROGRAMS / f"{name}.json")


def arguments(name, shapes):
    """The inputs, then the cotangent."""
    rng = np.random.default_rng(0)
    if name == "pow":
        inputs = [rng.uniform(0.5, 1.5, shape) for shape in shapes]
    else:
        inputs = [rng.standard_normal(shape) / (shape[0] ** 0.5 if len(shape) == 2 else 1) for shape in shapes]
    inputs = [x.astype("float32") for x in inputs]
    return [*inputs, rng.standard_normal(model(name)(*inputs).shape, "float32")]


def formulas(gelu, layer_norm, softmax, transpose, shape=lambda x: x.shape):
    """The programs, written once for any library with these functions."""

    def block(x, gain1, shift1, wq, wk, wv, wo, gain2, shift2, w1, b1, w2):
        batch, length = shape(x)[0], shape(x)[1]
        h = layer_norm(x, gain1, shift1)
        q, k, v = ((h @ w).reshape([batch, length, 4, 64]) for w in (wq, wk, wv))
        weights = softmax(transpose(q, [0, 2, 1, 3]) @ transpose(k, [0, 2, 3, 1]) * 0.125)
        x = x + transpose(weights @ transpose(v, [0, 2, 1, 3]), [0, 2, 1, 3]).reshape([batch, length, 256]) @ wo
        return x + gelu(layer_norm(x, gain2, shift2) @ w1 + b1) @ w2

    return {
        "pow": lambda x, y: x**y,
        "matmul": lambda x, y: x @ y,
        "norm": lambda x, bias, gain, shift: softmax(layer_norm(gelu(x + bias), gain, shift)),
        "block": block,
    }


def paddle_formula(name):
    import paddle
    import paddle.nn.functional as F

    def shape(x):
        return x.shape if paddle.in_dynamic_mode() else paddle.shape(x)

    return formulas(F.gelu, lambda x, w, b: F.layer_norm(x, [256], w, b), F.softmax, paddle.transpose, shape)[name]


def paddle_decomposed(name):
    """Paddle's executor on Paddle's own decomposition, with the same dynamic dims as ours."""
    import paddle
    from paddle.base import core

    types = [arg.type.get_shape() for arg in pdx.vjp(model(name)).module.body.block.first_op.args]
    paddle.enable_static()
    core._set_prim_all_enabled(True)
    try:
        with paddle.static.program_guard(program := paddle.static.Program()):
            *inputs, g = (paddle.static.data(f"a{i}", [max(n, -1) for n in shape]) for i, shape in enumerate(types))
            for x in inputs:
                x.stop_gradient = False
            (out,) = paddle.decomposition.decompose(program, [paddle_formula(name)(*inputs)])
            results = [out, *paddle.autograd.ir_backward.grad(out, inputs, g)]
    finally:
        core._set_prim_all_enabled(False)
        paddle.disable_static()
    executor = paddle.static.Executor(paddle.CPUPlace())

    def run(*arrays):
        paddle.enable_static()
        try:
            return executor.run(program, {f"a{i}": x for i, x in enumerate(arrays)}, results)
        finally:
            paddle.disable_static()

    return run


def assert_agree(name, results, expected):
    for got, want in zip(map(np.asarray, results), map(np.asarray, expected), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-4 * np.abs(want).max(), err_msg=name)
