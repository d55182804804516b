"""Trains models of Paddle's own suites through `to_static`, beside eager mode: `train.py [NAME ...]`. Needs Paddle.

A step is the loss, `backward`, and AdamW with clipping. `gap` is the largest relative difference in a loss or in all
the gradients, over steps that start from the same weights and seed. In float32 a rounding can cross the kink of a ReLU,
so a model whose gap is over 1e-4 runs again in float64, and must be within 1e-6 there. The first step includes the
conversion, with an empty cache.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings

import installing

CHECKED_STEPS = 3


def measure(name, timed_steps, dtype):
    import numpy as np
    import paddle
    from models import MODELS

    import xdsl_paddle as pdx

    paddle.set_default_dtype(dtype)
    installing.make_importable()
    installing.prepare(MODELS[name][0])

    def build():
        paddle.seed(0)
        np.random.seed(0)
        with paddle.utils.unique_name.guard():  # some models name their weights, and each is built twice
            net, loss = MODELS[name][1]()
        net._to_impl(dtype=dtype, floating_only=True)  # Paddle's older batch norm ignores the default
        net.train()
        clip = paddle.nn.ClipGradByGlobalNorm(1.0)
        return net, loss, paddle.optimizer.AdamW(1e-4, parameters=net.parameters(), grad_clip=clip)

    def step(net, loss, optimizer, seed, observe=False):
        paddle.seed(seed)
        start = time.perf_counter()
        (value := loss()).backward()
        seen = None
        if observe:
            gradients = [each.grad.numpy().ravel() for each in net.parameters() if each.grad is not None]
            seen = value.numpy(), np.concatenate(gradients).astype("float64")
        optimizer.step()
        optimizer.clear_grad(set_to_zero=False)
        return time.perf_counter() - start, seen

    def distance(actual, expected):
        return max(float(np.linalg.norm(a - b) / np.linalg.norm(b)) for a, b in zip(actual, expected, strict=True))

    def load(net, arrays):
        for tensor, array in zip(net.state_dict().values(), arrays, strict=True):
            tensor.set_value(array)

    eager, ours = build(), build()
    pdx.to_static(ours[0])
    pdx.to_static(ours[2])
    early, gaps = [], []
    for seed in range(CHECKED_STEPS):
        arrays = [tensor.numpy() for tensor in eager[0].state_dict().values()]
        load(ours[0], arrays)
        seconds, actual = step(*ours, seed, observe=True)
        expected = step(*eager, seed, observe=True)[1]
        early.append(seconds)
        gaps.append(distance(actual, expected))
    times = [[step(*side, seed)[0] for side in (eager, ours)] for seed in range(timed_steps)]
    eager_time, our_time = map(min, zip(*times, strict=True))
    report = pdx.explain(ours[0])
    figures = {"gap": max(gaps), "eager": eager_time, "ours": our_time, "first": max(early)}
    return figures | {"compilations": report.compilations, "python": report.eager}


def measure_apart(name, timed_steps, dtype="float32"):
    """Each model has a process and a cache of its own."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, __file__, name, "--steps", str(timed_steps), "--json", dtype]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"XDSL_PADDLE_CACHE": cache})
    if done.returncode:
        print(f"{name:14} failed: {done.stderr[-600:]}", flush=True)
        return None
    return json.loads(done.stdout.splitlines()[-1])


def judged(name, row):
    """Add whether it agrees, and its gap in float64 if that had to be found."""
    if row["gap"] <= 1e-4:
        return row | {"agrees": True, "float64": ""}
    exact = measure_apart(name, 1, "float64")
    gap = exact["gap"] if exact and exact["compilations"] else float("nan")
    return row | {"agrees": gap <= 1e-6, "float64": f"{gap:.0e}"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--steps", type=int, default=5, help="how many are timed; the quickest counts")
    parser.add_argument("--why", action="store_true", help="list the parts that stay Python")
    parser.add_argument("--json", choices=["float32", "float64"], help="measure one model in this process")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.json:
        return print(json.dumps(measure(*options.names, options.steps, options.json)))
    from models import MODELS

    names = options.names or list(MODELS)
    installing.install({MODELS[name][0] for name in names})
    print("model          agrees     gap float64 compilations python  eager ms   ours ms  speed-up  first step s")
    rows = []
    for name in names:
        if row := measure_apart(name, options.steps):
            rows.append(row := judged(name, row))
            print(
                f"{name:14} {row['agrees']!s:6} {row['gap']:7.0e} {row['float64']:>7} {row['compilations']:12} "
                f"{len(row['python']):6} {row['eager'] * 1e3:9.1f} {row['ours'] * 1e3:9.1f} "
                f"{row['eager'] / row['ours']:9.2f} {row['first']:13.1f}",
                flush=True,
            )
            for part, reason in row["python"].items() if options.why else ():
                print(f"    {part}: {reason.removeprefix(str(installing.FOLDER))}")
    if rows:
        print(f"geometric mean: {statistics.geometric_mean(row['eager'] / row['ours'] for row in rows):.2f}")
    sys.exit(len(rows) < len(names) or not all(row["agrees"] for row in rows))


if __name__ == "__main__":
    main()
