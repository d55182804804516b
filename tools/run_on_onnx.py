"""Exports the gradient program of each recorded case to ONNX, has `onnx.checker` check it, and runs it in ONNX Runtime.

python tools/run_on_onnx.py FOLDER-OR-NPZ...
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import recorded

import xdsl_paddle as pdx

# The cases that ONNX Runtime cannot run, with the reason.
KNOWN_FAILURES: dict[str, str] = {}


def on_cpu(program: pdx.Program, file: Path) -> Callable[..., list[np.ndarray]]:
    pdx.save(program, file)
    onnx.checker.check_model(file, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]
    return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))


def check(case: recorded.Case) -> None:
    with tempfile.TemporaryDirectory() as folder:
        call = on_cpu(case.gradient, Path(folder, "grad.onnx"))
    for run in case.runs:
        case.compare(run, call(*run.arguments))


if __name__ == "__main__":
    cases, _ = recorded.parse_cases(argparse.ArgumentParser(description=__doc__))
    sys.exit(recorded.run_cases("ONNX Runtime", cases, check, KNOWN_FAILURES))
