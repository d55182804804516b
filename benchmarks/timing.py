"""Side-by-side timing. Import this first: it fixes the thread count before any library reads it."""

import os
import platform
import time
from pathlib import Path

THREADS = int(os.environ.setdefault("OMP_NUM_THREADS", "1"))
for variable in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = str(THREADS)
os.environ["XDSL_PADDLE_CACHE"] = "off"  # so that every compilation is timed cold
# These would hold NumPy's BLAS to another CPU's kernels, while the peers use this one's best.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)
if hasattr(os, "sched_setaffinity"):  # JAX has no setting for its thread count
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-THREADS:])

PROGRAMS = Path(__file__).parent / "programs"
MODELS = Path(__file__).parents[1] / "tests" / "conformance" / "models"


def once(function):
    """Its result, and the seconds that it took."""
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def interleaved(contestants, rounds=15, least_seconds=0.02):
    """The least time of one call of each function, in seconds. Each takes its turn in every round."""
    best = dict.fromkeys(contestants, float("inf"))
    for _ in range(rounds):
        for name, function in contestants.items():
            function()  # brings its own data back into the cache
            start, calls = time.perf_counter(), 0
            while not calls or time.perf_counter() - start < least_seconds:
                function()
                calls += 1
            best[name] = min(best[name], (time.perf_counter() - start) / calls)
    return best


def machine():
    info = Path("/proc/cpuinfo")
    names = (
        [line.partition(": ")[2] for line in info.read_text().splitlines() if "model name" in line]
        if info.exists()
        else []
    )
    return f"{names[0] if names else platform.processor()}, {THREADS} thread{'s' * (THREADS > 1)}"
