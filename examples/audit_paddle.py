"""Audit the installed Paddle's decompositions of its grad ops: python examples/audit_paddle.py [--prove] [CASE...]

Each case is differentiated twice by Paddle with dynamic shapes, once into grad ops and once into primitives, and
`pdx.check` compares the two programs. A difference counts only if Paddle's own executor shows it too. With `--prove`,
`pdx.prove` is tried in its place.
"""

import multiprocessing
import os
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

# Without this, Paddle leaves matmul_grad and a few others whole. It is read on import.
os.environ.update(FLAGS_prim_vjp_skip_default_ops="0")

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle.base import core

import xdsl_paddle as pdx

# An input is a shape, in which -1 is dynamic, or a shape and a dtype.
VECTOR, MATRIX, CUBE, IMAGE, ROWS = [-1], [-1, -1], [-1, -1, -1], [-1, 4, -1, -1], [-1, 4]
MASK, INDEX, INDICES, POINTS = (MATRIX, "bool"), (VECTOR, "int64"), (MATRIX, "int64"), ([-1, 1], "int64")
UNARY = "abs angle assign ceil cos erf exp floor log rsqrt sin sqrt square tanh trunc"
ACTIVATIONS = "elu gelu hardsigmoid hardswish leaky_relu relu relu6 sigmoid silu softmax softsign swish"
BINARY = "add divide fmax fmin maximum minimum multiply subtract kron dot matmul reduce_as"
ALONG_AN_AXIS = "amax amin cumprod cumsum logcumsumexp logsumexp max mean prod squeeze sum unsqueeze"


def along_rows(function):
    return lambda x: function(x, 1)


def batch_norm(x, scale, bias):
    return F.batch_norm(x, paddle.zeros([4]), paddle.ones([4]), scale, bias, training=True)


CASES = {
    **{name: (getattr(paddle, name), MATRIX) for name in UNARY.split()},
    **{name: (getattr(F, name), MATRIX) for name in ACTIVATIONS.split()},
    **{name: (getattr(paddle, name), MATRIX, MATRIX) for name in BINARY.split()},
    **{name: (along_rows(getattr(paddle, name)), MATRIX) for name in ALONG_AN_AXIS.split()},
    "argsort": (paddle.sort, MATRIX),
    "batch_norm_": (batch_norm, IMAGE, [4], [4]),
    "cast": (lambda x: x.astype("float64"), MATRIX),
    "concat": (lambda x, y: paddle.concat([x, y], 1), MATRIX, MATRIX),
    "dropout": (lambda x: F.dropout(x, 0.25, training=False, mode="downscale_in_infer"), MATRIX),
    "elementwise_pow": (paddle.pow, MATRIX, MATRIX),
    "expand": (lambda x: x.expand([2, 3, 4]), MATRIX),
    "gather": (paddle.gather, MATRIX, INDEX),
    "gather_nd": (paddle.gather_nd, MATRIX, POINTS),
    "group_norm": (lambda x, w, b: F.group_norm(x, 2, weight=w, bias=b), IMAGE, [4], [4]),
    "index_add": (lambda x, i, v: paddle.index_add(x, i, 0, v), MATRIX, INDEX, MATRIX),
    "index_put": (lambda x, i, v: paddle.index_put(x, (i,), v, accumulate=True), MATRIX, INDEX, MATRIX),
    "kthvalue": (lambda x: paddle.kthvalue(x, 2)[0], MATRIX),
    "layer_norm": (lambda x, w, b: F.layer_norm(x, [4], w, b), ROWS, [4], [4]),
    "linear_v2": (lambda x, w, b: paddle._C_ops.linear_v2(x, w, b, False), ROWS, [4, 3], [3]),
    "masked_fill": (paddle.masked_fill, MATRIX, MASK, []),
    "masked_select": (paddle.masked_select, MATRIX, MASK),
    "p_norm": (lambda x: paddle.linalg.vector_norm(x, 2, 1), MATRIX),
    "pad": (lambda x: F.pad(x, [1, 0, 2, 1]), MATRIX),
    "pow": (lambda x: x**3, MATRIX),
    "reshape": (lambda x: x.reshape([-1, 2]), ROWS),
    "roll": (lambda x: paddle.roll(x, 1, 1), MATRIX),
    "scale": (lambda x: paddle.scale(x, 2.0, 1.0), MATRIX),
    "scatter": (paddle.scatter, MATRIX, INDEX, MATRIX),
    "scatter_nd_add": (paddle.scatter_nd_add, ROWS, POINTS, ROWS),
    "split": (lambda x: paddle.split(x, [1, 3], 1), ROWS),
    "stack": (lambda x, y: paddle.stack([x, y], 1), MATRIX, MATRIX),
    "swiglu": (F.swiglu, MATRIX, MATRIX),
    "take_along_axis": (lambda x, i: paddle.take_along_axis(x, i, 1, broadcast=False), MATRIX, INDICES),
    "tile": (lambda x: x.tile([2, 3]), MATRIX),
    "topk": (lambda x: paddle.topk(x, 2)[0], MATRIX),
    "transpose": (lambda x: x.transpose([2, 0, 1]), CUBE),
    "var": (lambda x: paddle._C_ops.var(x, [1], False, True, 1.0), MATRIX),
    "where": (paddle.where, MASK, MATRIX, MATRIX),
}
# unsqueeze_grad loads as a reshape, which would also take a cotangent that does not fit the result.
DIMS = {"unsqueeze": {"x0": ["rows", "columns"], "g0": ["rows", 1, "columns"]}}


class Gradient:
    """`(*inputs, *cotangents) -> (*outputs, *gradients)` as Paddle builds it, both in Paddle's form and in ours."""

    def __init__(self, name, decomposed):
        function, *types = CASES[name]
        core._set_prim_backward_enabled(decomposed)
        with paddle.static.program_guard(program := paddle.static.Program()):
            inputs = [
                paddle.static.data(f"x{i}", *(each if isinstance(each, tuple) else (each, "float32")))
                for i, each in enumerate(types)
            ]
            floating = [x for x in inputs if paddle.is_floating_point(x)]
            for x in floating:
                x.stop_gradient = False
            outputs = function(*inputs)
            outputs = outputs if isinstance(outputs, list) else [outputs]
            cotangents = [paddle.static.data(f"g{i}", y.shape, y.dtype) for i, y in enumerate(outputs)]
            grads = paddle.autograd.ir_backward.grad(outputs, floating, cotangents)
            self.results = [*outputs, *(grad for grad in grads if grad is not None)]
        self.program, self.dims = program, DIMS.get(name)
        self.has_grad_ops = any(op.name().endswith("_grad") for op in program.global_block().ops)

    def loaded(self):
        mapping = paddle.pir.IrMapping()
        with paddle.static.program_guard(copy := self.program.clone(mapping)):
            for column, result in enumerate(self.results):
                paddle._pir_ops.fetch(mapping.look_up(result), f"out{column}", column)
        with tempfile.TemporaryDirectory() as folder:
            core.serialize_pir_program(copy, path := str(Path(folder, "gradient.json")))
            return pdx.load(path, self.dims)

    def run(self, inputs):
        """The results from Paddle's executor, or the end of its error message."""
        try:
            return paddle.static.Executor(paddle.CPUPlace()).run(self.program, dict(inputs), self.results)
        except Exception as error:  # Paddle raises many kinds
            lines = [line.strip() for line in str(error).splitlines()]
            return next((line for line in lines if line.startswith("(") or "Error:" in line), lines[-1])[:160]


def agree(first, second):
    if isinstance(first, str) or isinstance(second, str):
        return False
    pairs = zip(first, second, strict=True)
    return all(a.shape == b.shape and np.allclose(a, b, rtol=1e-4, atol=1e-30, equal_nan=True) for a, b in pairs)


def shown(results):
    return f"fails: {results}" if isinstance(results, str) else ", ".join(str(x.tolist()) for x in results)


def audit(name, proving):
    """A verdict, and the evidence for it."""
    paddle.enable_static()
    whole = Gradient(name, decomposed=False)
    try:
        parts = Gradient(name, decomposed=True)
    except Exception as error:  # Paddle raises many kinds
        return "does not build", str(error).strip()[-300:]
    if parts.has_grad_ops:
        return "not decomposed", ""
    try:
        reference = whole.loaded()
        if proving:
            proof = pdx.prove(reference, against=parts.loaded(), timeout=20)
            return proof.status, "\n".join(proof.conditions) or proof.reason or str(proof.counterexample or "")
        found = pdx.check(reference, against=parts.loaded()).counterexample
    except pdx.Error as error:
        return "not checked", str(error)
    if found is None:
        return "ok", ""
    kernels, primitives = whole.run(found.inputs), parts.run(found.inputs)
    ours = reference(*(found.inputs[each] for each in reference.input_names))
    evidence = f"{found}\nin Paddle's executor\n  grad ops    {shown(kernels)}\n  decomposed  {shown(primitives)}"
    if isinstance(kernels, str):
        return "refused by Paddle", evidence
    if agree(ours, primitives):
        return "not confirmed", evidence
    return "shared with the kernel" if agree(kernels, primitives) else "WRONG", evidence


def isolated(name, proving):
    """Paddle's switches are global, and some inputs crash it, so each case gets a process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        try:
            return pool.submit(audit, name, proving).result()
        except BrokenProcessPool:
            return "crashes Paddle", ""


def main(words):
    proving, names = "--prove" in words, [word for word in words if word != "--prove"]
    if unknown := [name for name in names if name not in CASES]:
        sys.exit(f"there is no case {unknown[0]}; the cases are {', '.join(sorted(CASES))}")
    verdicts = Counter()
    for name in names or sorted(CASES):
        verdict, evidence = isolated(name, proving)
        verdicts[verdict] += 1
        print(f"{name}: {verdict}", *(f"    {line}" for line in evidence.splitlines()), sep="\n", flush=True)
    print(f"Paddle {paddle.__version__}:", ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))


if __name__ == "__main__":
    main(sys.argv[1:])
