"""A whole step with Momentum on an NVIDIA GPU, through XLA and ONNX Runtime, beside JAX by hand and eager torch.

    gpu.py [-n NETWORKS] [-c CONTENDERS] [--precision bfloat16]

Every step takes its batch from the host, and returns its loss there. In float32 nobody may round to TF32. In bfloat16,
torch runs under autocast, and JAX by hand casts the operands of products. The first three losses must agree.
"""

import argparse
import json
import os
import statistics
import time
from functools import partial
from pathlib import Path

import frameworks
import networks
import numpy as np
from race import applied

import xdsl_paddle as pdx

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the contenders share the GPU's memory

HERE = Path(__file__).resolve().parent
BATCHES = {"bert": 64, "llama": 8, "mobilenet_v2": 64, "resnet50": 64}
RATE, MOMENTUM = 1e-4, 0.9


def as_parameters(weights):
    """A program that returns these arrays, which are its parameters."""
    types = [f"tensor<{'x'.join(map(str, w.shape))}xf32>" for w in weights]
    arguments = ", ".join(f'%w{i}: {each} {{pd.role = "parameter"}}' for i, each in enumerate(types))
    names, results = ", ".join(f"%w{i}" for i in range(len(types))), ", ".join(types)
    text = f"func.func @main({arguments}) -> ({results}) {{ func.return {names} : {results} }}"
    return pdx.parse(text, {f"w{i}": w for i, w in enumerate(weights)})


def ours(backend, devices, name, inputs, weights, precision):
    specs = networks.NETWORKS[name][1]
    model = pdx.load(HERE / f"{name}.json", {f"x{i}": spec[0] for i, spec in enumerate(specs)}, training=True)
    held = as_parameters(weights)
    loss = pdx.trace(
        lambda *xs: model(*xs, *held(seed=pdx.ops.seed_of_call())), [pdx.InputSpec(*spec[:2]) for spec in specs]
    )
    train = pdx.minimize(loss, pdx.Momentum(RATE, MOMENTUM))
    return partial(pdx.compile(train, backend=backend, devices=devices, precision=precision).step, *inputs)


def jax_by_hand(name, inputs, weights, precision):
    import jax

    F = frameworks.jax_functions()
    if precision == "bfloat16":
        # A product that is written as `@` follows the default precision below.
        for key in ("conv", "linear", "attention"):
            setattr(F, key, partial(in_bfloat16, getattr(F, key)))
    loss = applied(networks.NETWORKS[name][0], F, len(inputs))

    @partial(jax.jit, donate_argnums=(0, 1))
    def step(weights, velocities, *inputs):
        with jax.default_matmul_precision("highest" if precision == "float32" else "BF16_BF16_F32"):
            value, gradients = jax.value_and_grad(lambda weights: loss(*inputs, *weights))(weights)
        velocities = jax.tree.map(lambda v, g: MOMENTUM * v + g, velocities, gradients)
        return value, jax.tree.map(lambda w, v: w - RATE * v, weights, velocities), velocities

    state = [list(map(jax.numpy.array, weights)), list(map(jax.numpy.zeros_like, weights))]

    def run():
        value, *state[:] = step(*state, *inputs)
        return value

    return run


def in_bfloat16(function, *arguments):
    import jax

    narrow = [x.astype("bfloat16") if isinstance(x, jax.Array) else x for x in arguments]
    with jax.default_matmul_precision("default"):
        return function(*narrow).astype("float32")


def eager_torch(name, inputs, weights, precision):
    import torch

    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    loss = applied(networks.NETWORKS[name][0], frameworks.torch_functions(), len(inputs))
    loss = torch.autocast("cuda", torch.bfloat16, enabled=precision == "bfloat16")(loss)

    def tensor(array):
        is_last = array.ndim == 4 and precision == "bfloat16"
        return (
            torch.from_numpy(array).cuda().to(memory_format=torch.channels_last if is_last else torch.preserve_format)
        )

    parameters = [tensor(w).requires_grad_() for w in weights]
    optimizer = torch.optim.SGD(parameters, RATE, MOMENTUM)

    def run():
        optimizer.zero_grad()
        value = loss(*map(tensor, inputs), *parameters)
        value.backward()
        optimizer.step()
        return value.item()

    return run


CONTENDERS = {
    "torch": eager_torch,
    "jax": jax_by_hand,
    "ours_jax": partial(ours, "jax", None),
    "ours_onnxruntime": partial(ours, "onnxruntime", "CUDAExecutionProvider"),
}


def seconds(step):
    start = time.perf_counter()
    float(step())
    return time.perf_counter() - start


def race(name, contenders, precision):
    _, specs, sizes = networks.NETWORKS[name]
    shapes = json.loads((HERE / f"{name}.weights.txt").read_text())
    inputs, weights = networks.arrays(specs, shapes, sizes | {"b": BATCHES[name]})
    expected = None
    for who in contenders:
        start = time.perf_counter()
        step = CONTENDERS[who](name, inputs, weights, precision)
        losses = [float(step())]
        first = time.perf_counter() - start
        losses += [float(step()) for _ in range(2)]
        median = statistics.median(seconds(step) for _ in range(15))
        print(f"{name:14}{who:18}{median * 1e3:9.1f}{first:9.1f}  ", *(f"{x:.5f}" for x in losses), flush=True)
        expected = expected or losses
        np.testing.assert_allclose(losses, expected, rtol=1e-3 if precision == "float32" else 2e-2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-n", default=",".join(BATCHES), help="networks, with commas")
    parser.add_argument("-c", default=",".join(CONTENDERS), help="contenders, with commas")
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")
    args = parser.parse_args()
    print(f"{'':32}{'step, ms':>9}{'first, s':>9}   losses")
    for network in args.n.split(","):
        race(network, args.c.split(","), args.precision)
