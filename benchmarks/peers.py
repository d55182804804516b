"""Each peer's forward and backward step.

`PEERS[peer](program)` is a function that takes NumPy arrays and converts them. What that returns is what is timed.
"""

from functools import partial

import by_hand
from small_programs import formulas, model, paddle_decomposed, paddle_formula
from timing import THREADS

import xdsl_paddle as pdx


def on_numpy(function):
    return lambda *arrays: partial(function, *arrays)


def paddle_eager(name):
    import paddle

    formula = paddle_formula(name)

    def prepare(*arrays):
        *inputs, g = (paddle.to_tensor(x, stop_gradient=False) for x in arrays)
        return lambda: [out := formula(*inputs), *paddle.grad(out, inputs, g)]

    return prepare


def torch_step(name, compiled=False):
    import torch
    import torch.nn.functional as F

    torch.set_num_threads(THREADS)
    formula = formulas(F.gelu, lambda x, w, b: F.layer_norm(x, [256], w, b), lambda x: x.softmax(-1), torch.permute)[
        name
    ]
    formula = torch.compile(formula, dynamic=True) if compiled else formula

    def prepare(*arrays):
        *inputs, g = map(torch.tensor, arrays)
        inputs = [x.requires_grad_() for x in inputs]
        return lambda: [(out := formula(*inputs)).detach(), *torch.autograd.grad(out, inputs, g)]

    return prepare


def jax_jit(name):
    import jax

    def layer_norm(x, gain, shift):
        centred = x - x.mean(-1, keepdims=True)
        return centred * jax.lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * gain + shift

    formula = formulas(partial(jax.nn.gelu, approximate=False), layer_norm, jax.nn.softmax, jax.numpy.transpose)[name]

    @jax.jit
    def step(*arrays):
        out, back = jax.vjp(formula, *arrays[:-1])
        return [out, *back(arrays[-1])]

    def prepare(*arrays):
        arrays = jax.device_put(arrays)
        return lambda: jax.block_until_ready(step(*arrays))

    return prepare


OURS = "pdx.compile"
PEERS = {
    OURS: lambda name: on_numpy(pdx.compile(pdx.decompose(pdx.vjp(model(name))))),
    "NumPy by hand": lambda name: on_numpy(getattr(by_hand, name)),
    "Paddle eager": paddle_eager,
    "Paddle decomposed": lambda name: on_numpy(paddle_decomposed(name)),
    "torch eager": torch_step,
    "torch.compile": partial(torch_step, compiled=True),
    "jax.jit": jax_jit,
}
