"""Exports the gradient program of each recorded case, and runs it in Paddle and through our own loader.

python tools/run_on_paddle.py FOLDER-OR-NPZ...
"""

import argparse
import sys
import tempfile
from pathlib import Path

import paddle
import recorded

import xdsl_paddle as pdx

# The cases that Paddle's own kernels cannot run, with the reason.
KNOWN_FAILURES: dict[str, str] = {}


def check(case: recorded.Case) -> None:
    with tempfile.TemporaryDirectory() as folder:
        pdx.save(case.gradient, Path(folder, "grad.json"))
        ours, theirs = pdx.load(Path(folder, "grad.json")), paddle.jit.load(str(Path(folder, "grad")))
    for run in case.runs:
        case.compare(run, ours(*run.arguments))
        results = theirs(*map(paddle.to_tensor, run.arguments))
        case.compare(run, [each.numpy() for each in (results if isinstance(results, list | tuple) else [results])])


if __name__ == "__main__":
    cases, _ = recorded.parse_cases(argparse.ArgumentParser(description=__doc__))
    sys.exit(recorded.run_cases("Paddle", cases, check, KNOWN_FAILURES))
