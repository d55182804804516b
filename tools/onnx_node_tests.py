"""Load and run the node tests that ship with `onnx`, and count those that pass, are refused, and are wrong.

    python tools/onnx_node_tests.py [-v] [--constants] [PATTERN]

A test is left out if it has a value that is not a tensor of booleans, integers or floats of 16 bits or more, a
quantised op, or expected values that were drawn at random. With `--constants`, each input after the first becomes an
initializer, as sizes and axes usually are in real models.

Some tests ask for more than their dtype can give: the expanded `LogSoftmax` expects `log(1 + 3e-8)` of float32. A
result that misses its test's tolerance, but by no more than one rounding of its largest element, is counted as
"rounded", and not as passed. The exit status is 1 if any test is wrong.
"""

import argparse
import re
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

import xdsl_paddle as pdx

ORDINARY = {
    getattr(TensorProto, name)
    for name in ("BOOL", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64")
} | {TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE}
QUANTISED = re.compile("Quantize|Dequantize|QLinear|Integer$")
RANDOM = re.compile("bernoulli|training_dropout(?!_zero_ratio)")


def node_tests():
    with warnings.catch_warnings(action="ignore"):  # they overflow on purpose
        return [case for case in load_model_tests(kind="node") if is_counted(case)]


def is_counted(case):
    graph = case.model.graph
    is_ordinary = all(value.type.tensor_type.elem_type in ORDINARY for value in (*graph.input, *graph.output))
    is_quantised = any(QUANTISED.search(node.op_type) for node in graph.node)
    return is_ordinary and not is_quantised and not RANDOM.search(case.name)


def as_array(value):
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value)


def outcome(case, file, *, constants=False):
    """Return "passed", "rounded", "refused" or "wrong", and the reason."""
    for inputs, expected in case.data_sets:
        model = onnx.ModelProto.FromString(case.model.SerializeToString())
        arrays = list(map(as_array, inputs))
        if constants:
            pairs = zip(model.graph.input[1:], arrays[1:], strict=True)
            model.graph.initializer.extend(numpy_helper.from_array(array, value.name) for value, array in pairs)
            del model.graph.input[1:], arrays[1:]
        onnx.save(model, file)
        try:
            results = pdx.load(file)(*arrays)
        except pdx.Error as error:
            return "refused", str(error).removeprefix(f"{file}: ")
        if not isinstance(results, tuple):
            results = [results]
        for ours, theirs in zip(results, map(as_array, expected), strict=True):
            verdict, reason = compare(ours, theirs, case)
            if verdict != "passed":
                return verdict, reason
    return "passed", ""


def compare(ours, theirs, case):
    """The tolerances are those of ONNX's own runner, which allows bfloat16 two units in the last place."""
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return "wrong", f"{ours.dtype}{list(ours.shape)}, not {theirs.dtype}{list(theirs.shape)}"
    if theirs.dtype.kind in "biu":
        agree = ours == theirs
        is_rounded = False
    else:
        rtol = max(case.rtol, 2**-6) if theirs.dtype.name == "bfloat16" else case.rtol
        pair = ours.astype(float), theirs.astype(float)
        agree = np.isclose(*pair, rtol, case.atol, equal_nan=True)
        rounding = float(ml_dtypes.finfo(theirs.dtype).eps) * np.abs(pair[1]).max(initial=0, where=np.isfinite(pair[1]))
        is_rounded = np.isclose(*pair, 0, rounding)[~agree].all()
    if agree.all():
        return "passed", ""
    return "rounded" if is_rounded else "wrong", f"{ours[~agree][:3]}, not {theirs[~agree][:3]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="", help="run only the tests whose names match")
    parser.add_argument("--constants", action="store_true")
    parser.add_argument("-v", "--verbose", action="store_true", help="list each test that does not pass")
    options = parser.parse_args()
    counts = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for case in node_tests():
            if re.search(options.pattern, case.name):
                verdict, reason = outcome(case, Path(folder, "model.onnx"), constants=options.constants)
                counts[verdict] += 1
                if verdict == "wrong" or (verdict != "passed" and options.verbose):
                    print(f"{verdict} {case.name}: {reason}", flush=True)
    tally = ", ".join(f"{counts[verdict]} {verdict}" for verdict in ("passed", "rounded", "refused", "wrong"))
    print(f"of {counts.total()} tests: {tally}")
    return bool(counts["wrong"])


if __name__ == "__main__":
    sys.exit(main())
