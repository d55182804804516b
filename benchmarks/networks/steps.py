"""What else there is to know about our step on each network: its share of the limit, its cold and warm start, the cost
of a size that has not been seen, and its time in bfloat16, on two threads, and in the halves that `to_static` runs.

The limit is a bare loop of multiply-adds. The work is that of the plain products, so skipped columns can take
the share past 100%.
"""

import ctypes
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import networks
import numpy as np

import xdsl_paddle as pdx
from xdsl_paddle.api.compiling import compile_halves
from xdsl_paddle.dialects.core.dtypes import FLOAT32
from xdsl_paddle.dialects.ir.analysis import Analysis
from xdsl_paddle.dialects.ir.signature import main_function
from xdsl_paddle.dialects.shapes.dims import evaluate
from xdsl_paddle.native import cpu
from xdsl_paddle.native.codegen import floats, function, jit, memory

HERE = Path(__file__).resolve().parent


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def limit():
    """In floating-point operations a second."""
    host, chains, trips = cpu.host(), 12, 10**7
    f = function.FunctionBuilder(memory.Module(host), "spin", [FLOAT32])
    vectors = [f.pointers[0].vector(chain * host.lanes, host.lanes) for chain in range(chains + 1)]
    factor, *totals = (memory.Variable(vector.load()) for vector in vectors)
    with f.loop(0, trips):
        for total in totals:
            total.set(floats.multiply_add(factor.get(), factor.get(), total.get()))
    for vector, total in zip(vectors, totals, strict=False):
        vector.store(total.get())
    code = jit.MachineCode([jit.object_code([str(f.finish().module)], host)], host)
    spin, zeros = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(code.address("spin")), (ctypes.c_float * 256)()
    return 2 * chains * host.lanes * trips / min(seconds(lambda: spin(zeros)) for _ in range(20))


def arguments(name, **changes):
    _, specs, sizes = networks.NETWORKS[name]
    inputs, weights = networks.arrays(specs, json.loads((HERE / f"{name}.weights.txt").read_text()), sizes | changes)
    return [*inputs, *weights]


def training_step(name, differentiate=pdx.value_and_grad):
    specs = networks.NETWORKS[name][1]
    dims = {f"x{index}": shape for index, (shape, _, _) in enumerate(specs)}
    model = pdx.load(HERE / f"{name}.json", dims=dims, training=True)
    return differentiate(model, model.input_names[len(specs) :])


def operations(fast, sizes):
    def of_product(call, results):
        depth = call.args["x"].shape[-2 if call.args["transpose_x"] else -1]
        return 2 * evaluate(math.prod(results[0].shape) * depth, sizes)

    return sum(
        of_product(*step) for step in Analysis(main_function(fast.module)).steps if step.call.op.name == "pd.matmul"
    )


def start_up(name, cache):
    """The seconds that a new process takes to load and differentiate, and to compile."""
    words, env = [sys.executable, __file__, name], os.environ | {"XDSL_PADDLE_CACHE": cache}
    return json.loads(subprocess.check_output(words, env=env))


def report(name, cache, most):
    (loading, cold), (_, warm) = start_up(name, cache), start_up(name, cache)
    fast, sizes = pdx.compile(training_step(name), threads=1), networks.NETWORKS[name][2]
    arrays = arguments(name)
    narrow = pdx.compile(training_step(name), threads=1, precision="bfloat16")
    shared = pdx.compile(training_step(name), threads=2)
    forward, backward = compile_halves(*pdx.split(pdx.decompose(training_step(name, pdx.vjp))), threads=1)

    def halves(*arrays):
        loss, *saved = forward(*arrays)
        return backward(*saved, np.ones_like(loss))

    rounds = [[seconds(lambda each=each: each(*arrays)) for each in (fast, narrow, shared, halves)] for _ in range(7)]
    step, narrow_step, shared_step, split_step = map(min, zip(*rounds, strict=True))
    axis = list(sizes)[-1]
    plan = min(
        seconds(lambda less=less: fast._native.at_sizes(sizes | {axis: sizes[axis] - less})) for less in range(1, 6)
    )
    work = operations(fast, sizes)
    columns = f"{step * 1e3:.0f}", f"{work / 1e9:.0f}", f"{work / step / most:.0%}", f"{plan / step:.1%}"
    columns += f"{narrow_step / step:.2f}", f"{step / shared_step:.2f}", f"{split_step / step:.2f}"
    print("", name, *columns, f"{loading:.1f}", f"{cold:.1f}", f"{warm:.2f}", "", sep=" | ")
    if name == "llama":
        short, long = (fast.profile(*arguments(name, s=sizes["s"] * factor)).peak_bytes for factor in (1, 2))
        return f"llama at twice the length takes {long / short:.2f} times the memory"


if len(sys.argv) > 1:
    start = time.perf_counter()
    program = training_step(sys.argv[1])
    print(json.dumps([time.perf_counter() - start, seconds(lambda: pdx.compile(program))]))
else:
    print(f"The limit is {(most := limit()) / 1e9:.0f} GFLOP/s.\n")
    print("| | Step, ms | GFLOP | Of the limit | A new size adds | bfloat16 ÷ float32 | Two threads gain ", end="")
    print("| Halves ÷ whole | Load, s | Compile, s | From the cache, s |")
    print("|" + " --- |" * 11)
    with tempfile.TemporaryDirectory() as folder:
        notes = [report(name, str(Path(folder, name)), most) for name in sorted(networks.NETWORKS)]
    print("", *filter(None, notes), sep="\n")
