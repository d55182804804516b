#!/usr/bin/env python3
"""A training step (the loss, and every weight's gradient) of whole networks, beside the peers.

    race.py [-n NETWORKS] [-c CONTENDERS] [-t THREADS] [--precision bfloat16] [--runs 3] [--python NAME=PATH ...]
    race.py --save        writes the Paddle programs again; needs Paddle

Each contender has a process of its own. They take turns, and each gets its least time. The error of the gradients is
against torch in float64; batch norm and ReLU make up to 3e-2 normal in float32 for the two convolutional networks. Peak
is the growth of resident memory over a first step, in a separate process with the default allocator. In bfloat16 the
peers are torch's, under autocast.
"""

import argparse
import importlib
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
CONTENDERS = {"float32": "torch,ours,torch_nhwc,inductor,jax,paddle", "bfloat16": "torch,ours,torch_nhwc"}
REFERENCE = "float64"


def applied(network, F, count):
    def loss(*arrays):
        weights = iter(arrays[count:])
        return network(F, lambda *shape, **options: next(weights), *arrays[:count])

    return loss


def save(name, network, specs, sizes, folder):
    import frameworks
    import networks
    import paddle

    F, weights = frameworks.paddle_functions(), []

    def p(*shape, **options):
        weights.append((shape, options))
        return paddle.ones(shape)

    small = {key: min(size, 32) for key, size in sizes.items()}
    network(F, p, *map(paddle.to_tensor, networks.arrays(specs, [], small)[0]))
    spec = [([None if isinstance(d, str) else d for d in s], t, f"x{i}") for i, (s, t, _) in enumerate(specs)]
    spec += [(shape, "float32", f"w{i}") for i, (shape, _) in enumerate(weights)]
    paddle.enable_static()
    with paddle.static.program_guard(paddle.static.Program()):
        feeds = [paddle.static.data(label, shape, dtype) for shape, dtype, label in spec]
        out = applied(network, F, len(specs))(*feeds)
        paddle.static.save_inference_model(str(folder / name), feeds, [out], paddle.static.Executor())
    paddle.disable_static()
    (folder / f"{name}.pdiparams").unlink(missing_ok=True)
    (folder / f"{name}.weights.txt").write_text(json.dumps(weights) + "\n")


def prepare(who, network, specs, inputs, weights, program, threads, precision):
    import frameworks

    if who == "ours":
        import xdsl_paddle as pdx

        model = pdx.load(program, dims={f"x{i}": shape for i, (shape, _, _) in enumerate(specs)}, training=True)
        gradient = pdx.value_and_grad(model, [f"w{i}" for i in range(len(weights))])
        fast = pdx.compile(gradient, threads=threads, precision=precision)
        return lambda: fast(*inputs, *weights)
    if who == "jax":
        import jax

        loss = applied(network, frameworks.jax_functions(), len(inputs))
        both = jax.jit(jax.value_and_grad(loss, range(len(inputs), len(inputs) + len(weights))))
        arrays = [jax.numpy.asarray(array) for array in (*inputs, *weights)]
        return lambda: jax.tree.leaves(jax.block_until_ready(both(*arrays)))
    if who == "paddle":
        import paddle

        loss = applied(network, frameworks.paddle_functions(), len(inputs))
        xs, ws = [*map(paddle.to_tensor, inputs)], [paddle.to_tensor(w, stop_gradient=False) for w in weights]
        return lambda: [value := loss(*xs, *ws), *paddle.grad([value], ws)]
    import torch

    torch.set_num_threads(threads)
    loss = applied(network, frameworks.torch_functions(), len(inputs))
    loss = torch.autocast("cpu", enabled=precision == "bfloat16" and who != REFERENCE)(loss)
    loss = torch.compile(loss, dynamic=False) if who == "inductor" else loss

    def tensor(array):
        if who == REFERENCE and array.dtype.kind == "f":
            array = array.astype("float64")
        last = who in ("torch_nhwc", "inductor") and array.ndim == 4
        return torch.tensor(array).to(memory_format=torch.channels_last if last else torch.preserve_format)

    xs, ws = [*map(tensor, inputs)], [tensor(w).requires_grad_() for w in weights]
    return lambda: [value := loss(*xs, *ws), *torch.autograd.grad(value, ws)]


def resident(field):
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(field)) / 1024


def work(who, name, table, args, scratch):
    """Answers each line on standard input with one step's seconds."""
    import networks
    import numpy as np

    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    (network, specs, sizes), folder = table[name]
    inputs, weights = networks.arrays(specs, json.loads((folder / f"{name}.weights.txt").read_text()), sizes)
    __import__({"ours": "xdsl_paddle", "jax": "jax", "paddle": "paddle"}.get(who, "torch"))
    start = time.perf_counter()
    step = prepare(who, network, specs, inputs, weights, folder / f"{name}.json", args.t, args.precision)
    before = resident("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")
    results = step()
    first, peak = time.perf_counter() - start, resident("VmHWM") - before
    flat = np.concatenate([np.ravel(r.detach().numpy() if hasattr(r, "detach") else r) for r in results[1:]])
    reference = Path(scratch, f"{name}.npy")
    if who == REFERENCE:
        np.save(reference, flat.astype("float32"))
    error = float(np.linalg.norm(flat - np.load(reference)) / np.linalg.norm(np.load(reference)))
    del results, flat
    print(json.dumps({"first": first, "peak": peak, "error": error}), file=answers)
    for _ in sys.stdin:
        start = time.perf_counter()
        step()
        print(time.perf_counter() - start, file=answers)


def race(name, args, scratch):
    env = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS_")}
    env |= dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS"], str(args.t))
    env |= {"TORCHINDUCTOR_CACHE_DIR": args.cache or scratch, "PYTHONDONTWRITEBYTECODE": "1"}
    env |= {"XDSL_PADDLE_CACHE": "off"}
    # Freed memory stays mapped while timing, so that page faults do not decide the ranking.
    mapped = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}
    pythons, rows, workers = dict(pair.split("=") for pair in args.python), {}, {}

    def start(who, extra):
        words = [pythons.get(who, sys.executable), __file__, *sys.argv[1:], "--work", who, name, scratch]
        with open(Path(scratch, "log"), "w") as log:
            worker = subprocess.Popen(words, stdin=-1, stdout=-1, stderr=log, text=True, bufsize=1, env=env | extra)
        line = worker.stdout.readline() or sys.exit(
            f"{who} fails on {name}:\n{Path(scratch, 'log').read_text()[-1500:]}"
        )
        return worker, json.loads(line)

    if not Path(scratch, f"{name}.npy").exists():
        start(REFERENCE, {})[0].communicate()
    for who in args.c.split(","):
        workers[who], rows[who] = start(who, mapped)
        rows[who] |= {"step": math.inf, "peak": math.nan}
        if who in ("ours", "torch"):
            worker, row = start(who, {})
            worker.communicate()
            rows[who]["peak"] = row["peak"]
    for _ in range(args.r):
        for who, worker in workers.items():
            print(file=worker.stdin)
            rows[who]["step"] = min(rows[who]["step"], float(worker.stdout.readline()))
    for who, row in rows.items():
        workers[who].communicate()
        print(
            f"{name:14}{who:12}{row['step'] * 1e3:9.0f}{row['first']:9.1f}{row['peak']:10.0f}{row['error']:10.1e}",
            flush=True,
        )
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-n", help="networks, with commas")
    parser.add_argument("-c", help="contenders, with commas")
    parser.add_argument("--precision", choices=CONTENDERS, default="float32")
    parser.add_argument("--runs", type=int, default=1, help="of the whole race; the median and the range are given")
    parser.add_argument("-t", type=int, default=1, help="threads")
    parser.add_argument("-r", type=int, default=4, help="rounds")
    parser.add_argument("--python", nargs="*", default=[], help="a contender's own interpreter")
    parser.add_argument("--networks", type=Path, default=HERE / "networks.py", help="another table of networks")
    parser.add_argument("--cache", help="keep torch.compile's cache here; its first result is then not cold")
    parser.add_argument("--json", type=Path, help="write the rows here too")
    parser.add_argument("--save", action="store_true")
    parser.add_argument("--work", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    args.c = args.c or CONTENDERS[args.precision]
    if args.work or args.save:
        sys.path.append(str(args.networks.parent))
        rows = importlib.import_module(args.networks.stem).NETWORKS
        table = {name: (row, args.networks.parent) for name, row in rows.items()}
        if args.work:
            return work(*args.work[:2], table, args, args.work[2])
        return [save(name, *row, folder) for name, (row, folder) in table.items()]
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-args.t :])
    names = args.n.split(",") if args.n else sorted(path.stem for path in args.networks.parent.glob("*.json"))
    print(f"{'':26}{'step, ms':>9}{'first, s':>9}{'peak, MiB':>10}{'error':>10}")
    with tempfile.TemporaryDirectory() as scratch:
        runs = [{name: race(name, args, scratch) for name in names} for _ in range(args.runs)]
    if args.json:
        args.json.write_text(json.dumps(runs))
    contenders = set(args.c.split(","))
    if contenders > {"ours"}:
        summarise("fastest peer / ours", runs, lead)
    if contenders >= {"ours", "torch"}:
        summarise("our peak / torch's", runs, lambda rows: rows["ours"]["peak"] / rows["torch"]["peak"])


def lead(rows):
    return min(row["step"] for who, row in rows.items() if who != "ours") / rows["ours"]["step"]


def summarise(title, runs, ratio):
    """Prints the median and the range over the runs, for each network and for the geometric mean."""
    columns = {name: [ratio(run[name]) for run in runs] for name in runs[0]}
    columns["geometric mean"] = [statistics.geometric_mean(map(ratio, run.values())) for run in runs]
    print(f"{title}:")
    for name, ratios in columns.items():
        print(f"  {name:16}{statistics.median(ratios):.2f}  ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
