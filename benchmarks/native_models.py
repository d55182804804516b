"""The Llama and ResNet conformance models at realistic batch sizes: compiled, interpreted, and on Paddle.

Paddle runs the saved program and its own gradient of it, with its own kernels. `OMP_NUM_THREADS=2` uses two threads.
"""

import timing  # isort: skip
from functools import partial

import numpy as np
import paddle
from small_programs import assert_agree

import xdsl_paddle as pdx

rng = np.random.default_rng(0)
INPUTS = {
    "llama_decoder": list(rng.integers(0, 32, (2, 32, 128))),
    "resnet_eval": [rng.standard_normal((32, 3, 64, 64), "float32")],
}


def paddle_step(prefix, model, inputs, cotangents):
    layer = paddle.jit.load(str(prefix))
    layer.train()  # or it records no gradient; the saved ops keep their own modes
    weights = {weight.name.rpartition("_")[0]: weight for weight in layer.parameters()}  # loading adds a suffix
    inputs, cotangents = ([paddle.to_tensor(x) for x in arrays] for arrays in (inputs, cotangents))

    def step():
        outputs = paddle.utils.flatten(layer(*inputs))
        return [*outputs, *paddle.grad(outputs, [weights[name] for name in model.trainable], cotangents)]

    return step


print(f"{timing.machine()}\n\n| Model | Input | Compile, s | Compiled, ms | Interpreted, ms | Paddle, ms |")
print("| --- " * 6 + "|")
for name, inputs in INPUTS.items():
    model = pdx.load(prefix := timing.MODELS / name)
    low = pdx.decompose(pdx.vjp(model, model.trainable))
    fast, seconds = timing.once(partial(pdx.compile, low))
    cotangents = [rng.standard_normal(out.shape, "float32") for out in paddle.utils.flatten(model(*inputs))]
    steps = {"compiled": partial(fast, *inputs, *cotangents), "interpreted": partial(low, *inputs, *cotangents)}
    steps["paddle"] = paddle_step(prefix, model, inputs, cotangents)
    for side, step in steps.items():
        assert_agree(f"{side} {name}", step(), steps["paddle"]())
    cells = " | ".join(f"{each * 1e3:.3g}" for each in timing.interleaved(steps).values())
    print(f"| {name} | {list(inputs[0].shape)} | {seconds:.1f} | {cells} |")
