"""The whole training step of `examples/train_in_paddle.py`, optimizer included, three ways. Needs Paddle."""

import timing  # isort: skip
import runpy
from functools import partial
from pathlib import Path

import paddle

import xdsl_paddle as pdx

script = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "train_in_paddle.py"))
CONVERSIONS = {
    "pdx.to_static": pdx.to_static,
    "Paddle, eager": lambda model: model,
    "paddle.jit.to_static": partial(paddle.jit.to_static, full_graph=True),
}

print(timing.machine())
for shape in ([32, 8], [32, 32]):
    tokens, steps = paddle.randint(0, script["TOKENS"], shape), {}
    for name, convert in CONVERSIONS.items():
        model = convert(script["Reverser"]())
        optimizer = paddle.optimizer.AdamW(3e-3, parameters=model.parameters())
        if convert is pdx.to_static:
            pdx.to_static(optimizer)
        steps[name] = partial(script["train_step"], model, optimizer, tokens)
        print(f"{name}: the first step takes {timing.once(steps[name])[1]:.1f} s")
    times = timing.interleaved(steps, least_seconds=0.1)
    for name, seconds in times.items():
        print(f"batch {shape}  {name:22}{seconds * 1e3:8.2f} ms{seconds / times['pdx.to_static']:7.1f} x")
