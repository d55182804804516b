"""A step of `block` at each of 50 different batch and sequence sizes, with all compilation in the time.

Each contestant has a new process and an empty cache. Importing its library is not timed.
"""

import timing  # isort: skip
import os
import subprocess
import sys
import tempfile
from importlib import import_module
from itertools import product

import numpy as np
from peers import OURS, PEERS
from small_programs import SIZES, arguments, assert_agree

LIBRARIES = {OURS: "llvmlite.binding", "torch.compile": "torch._dynamo", "jax.jit": "jax"}
COUNT = 50


def stream(peer):
    """The seconds until the first result, and until the last."""
    import_module(LIBRARIES[peer])
    x, *weights, g = arguments("block", SIZES["block"]["large"])
    # No size is 1, for which torch.compile compiles again, or fails.
    sizes = np.random.default_rng(0).permutation(list(product(range(2, 9), range(16, 129))))[:COUNT]
    calls = [[x[:batch, :length].copy(), *weights, g[:batch, :length].copy()] for batch, length in sizes]
    prepare, start = timing.once(lambda: PEERS[peer]("block"))
    times = []
    for arrays in calls:
        results, seconds = timing.once(prepare(*arrays))
        assert_agree(peer, results, PEERS["NumPy by hand"]("block")(*arrays)())
        times.append(seconds)
    return start + times[0], start + sum(times)


if sys.argv[1:]:
    print(*stream(sys.argv[1]))
else:
    print(f"{timing.machine()}\n\n| | First result, s | All {COUNT}, s | Ratio |\n| --- | --- | --- | --- |")
    totals = {}
    for peer in LIBRARIES:
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": cache, "TMPDIR": cache}
            output = subprocess.check_output([sys.executable, __file__, peer], env=environment, text=True)
        first, totals[peer] = map(float, output.splitlines()[-1].split())
        print(f"| {peer} | {first:.2f} | {totals[peer]:.1f} | {totals[peer] / totals[OURS]:.1f} |")
