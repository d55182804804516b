"""Compares a layer or function, converted with `pdx.from_paddle`, with Paddle's eager mode."""

import warnings

import compare
import numpy as np
import pytest
from compare import listed

import xdsl_paddle as pdx

paddle = pytest.importorskip("paddle")
# Paddle keeps some float64 attributes as float32.
WITHIN = {"float64": 1e-6, "complex128": 1e-6, "float32": 1e-4, "complex64": 1e-4, "float16": 0, "bfloat16": 0}


def converted(layer, specs, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return pdx.from_paddle(layer, specs, **options)


def eager(layer, arrays, parameter_names=()):
    """Random cotangents, and Paddle's outputs and gradients: of the floating-point inputs, then of the parameters."""
    inputs = [paddle.to_tensor(array, stop_gradient=array.dtype.kind != "f") for array in arrays]
    parameters = {each.name: each for each in layer.parameters()} if parameter_names else {}
    targets = [x for x in inputs if not x.stop_gradient] + [parameters[name] for name in parameter_names]
    outputs = listed(layer(*inputs))
    rng = np.random.default_rng(0)
    seeds = [(y, rng.uniform(-1, 1, y.shape).astype(y.numpy().dtype)) for y in outputs if y.is_floating_point()]
    live = [(y, paddle.to_tensor(g)) for y, g in seeds if not y.stop_gradient]
    values, grads = [y.numpy() for y in outputs], [None] * len(targets)
    if live and targets:
        grads = paddle.grad([y for y, _ in live], targets, [g for _, g in live], allow_unused=True)
    grads = [np.zeros_like(x.numpy()) if g is None else g.numpy() for x, g in zip(targets, grads, strict=True)]
    return [g for _, g in seeds], values + grads


def assert_close(actual, expected, what=""):
    """Each result is within rounding error of its largest element."""
    compare.assert_close(actual, expected, WITHIN, WITHIN, least_scale=0.1, what=what)


def assert_matches_paddle(layer, specs, *input_sets):
    """Convert once, and compare outputs and gradients on each list of arrays. A layer is put in eval mode."""
    assert input_sets
    if isinstance(layer, paddle.nn.Layer):
        layer.eval()
    program = converted(layer, specs)
    differentiable = program.trainable or any(np.dtype(spec.dtype).kind == "f" for spec in specs)
    reference = pdx.vjp(program) if differentiable else program
    lowered = pdx.decompose(reference)
    for arrays in input_sets:
        arrays = [np.asarray(array) for array in arrays]
        cotangents, expected = eager(layer, arrays, program.trainable)
        arguments = [*arrays, *cotangents] if differentiable else arrays
        assert_close(reference(*arguments), expected, "vjp:")
        assert_close(lowered(*arguments), expected, "decomposed:")
