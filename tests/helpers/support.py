"""Small things that many tests share."""

from pathlib import Path

import numpy as np
import pytest

import xdsl_paddle as pdx

ROOT = Path(__file__).parents[2]
CONFORMANCE = ROOT / "tests" / "conformance"
MLP = ROOT / "examples" / "mlp.json"


def traced(function, *shapes, dtype="float64"):
    return pdx.trace(function, [s if isinstance(s, pdx.InputSpec) else pdx.InputSpec(s, dtype) for s in shapes])


def lowered(program, wrt=None, **options):
    return pdx.decompose(pdx.vjp(program, wrt), **options)


def op_names(program):
    return [op.name for op in program.module.walk() if op.name.startswith("pd.")]


def random_arrays(*shapes, dtype="float64", seed=0):
    rng = np.random.default_rng(seed)
    return [rng.uniform(0.5, 1.5, shape).astype(dtype) for shape in shapes]


def seeds(count, quick):
    """For `parametrize`. Those after the first `quick` are marked slow."""
    return [pytest.param(seed, marks=[pytest.mark.slow] if seed >= quick else []) for seed in range(count)]
