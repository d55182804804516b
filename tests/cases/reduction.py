from functools import partial

import numpy as np
from case import Case, Input, integer, mask, real
from scipy.special import logsumexp

CUBE = real("a", "b", "c")
MATRIX = real("a", "b")
REDUCTIONS = {"sum": np.sum, "max": np.max, "min": np.min, "mean": np.mean, "prod": np.prod, "logsumexp": logsumexp}


def norm(order, axis=-1, keepdims=False):
    return partial(np.linalg.vector_norm, ord=order, axis=axis, keepdims=keepdims)


def with_nan(*shape):
    """The first element of a row of two or more is NaN."""
    return Input(shape, lambda rng, shape, _: np.where(np.arange(shape[-1], 0, -1) == 4, np.nan, rng.random(shape)))


CASES = [
    *(Case(name, CUBE, axis=[-1, 0], numpy=partial(f, axis=(0, 2))) for name, f in REDUCTIONS.items()),
    *(Case(name, MATRIX, keepdim=True, numpy=partial(f, keepdims=True)) for name, f in REDUCTIONS.items()),
    *(Case(name, real(), axis=[-1], numpy=lambda x: x) for name in REDUCTIONS),
    *(Case(name, integer("a", 3, dtype="int32"), numpy=REDUCTIONS[name]) for name in ("sum", "min", "prod")),
    Case("sum", MATRIX, axis=1, dtype="float32", numpy=partial(np.sum, axis=1)),
    Case("sum", mask("a", "b"), axis=0, numpy=partial(np.sum, axis=0)),
    Case("prod", MATRIX, axis=0, reduce_all=True, numpy=np.prod),
    Case("logsumexp", MATRIX, axis=0, reduce_all=True, numpy=logsumexp),
    Case("amax", MATRIX, axis=0, keepdim=True, numpy=partial(np.max, axis=0, keepdims=True)),
    Case("amin", MATRIX, axis=-1, numpy=partial(np.min, axis=1)),
    Case("any", mask("a", "b"), axis=0, numpy=partial(np.any, axis=0)),
    Case("all", integer("a", "b", low=0, high=3), axis=1, keepdim=True, numpy=partial(np.all, axis=1, keepdims=True)),
    Case("mean_all", MATRIX, numpy=np.mean),
    Case(
        "reduce_as", CUBE, integer("~b", 1), numpy=lambda x, y: x.sum((0, 2) if len(y) > 1 else None).reshape(y.shape)
    ),
    Case("reduce_as", integer("a", 2, dtype="int32"), target=[2], numpy=partial(np.sum, axis=0)),
    Case("var", real("a", "b", 2), axis=[2, 0], numpy=partial(np.var, axis=(0, 2), ddof=1)),
    Case("var", real("a", 4), axis=1, correction=2.0, numpy=partial(np.var, axis=1, ddof=2)),
    Case("var", MATRIX, keepdim=True, unbiased=False, numpy=partial(np.var, keepdims=True)),
    Case("var", real(), axis=0, unbiased=False, numpy=np.var),
    *(Case("p_norm", MATRIX, porder=p, numpy=norm(p)) for p in (0, 0.5, 1, 2, 3, 4, -1.5, np.inf, -np.inf)),
    Case("p_norm", MATRIX, axis=0, keepdim=True, asvector=True, numpy=norm(2, None, True)),
    Case("p_norm", real(), axis=0, numpy=np.abs),
    Case("frobenius_norm", CUBE, axis=[2, 0], keep_dim=True, numpy=norm(2, (0, 2), True)),
    Case("frobenius_norm", MATRIX, axis=[0], reduce_all=True, numpy=norm(2, None)),
    Case("dist", real("a", "~b"), real("~b"), p=3.0, numpy=lambda x, y: norm(3, None)(x - y)),
    Case("allclose", real("a", "b"), real("b"), atol=3.0, numpy=lambda x, y: np.allclose(x, y, atol=3)),
    Case("equal_all", integer("a", high=-8), integer("a", high=-8), numpy=np.array_equal),
    Case("equal_all", integer("a", high=-8), integer("b", high=-8), numpy=np.array_equal),
    Case("equal_all", real("a", "b"), real("a", "b"), numpy=np.array_equal),
    Case("l1_norm", real("a", "b"), numpy=lambda x: np.abs(x).sum()),
    Case("std", real("a", "b"), axis=[1], at_least={"b": 2}, numpy=lambda x: x.std(1, ddof=1)),
    Case("nansum", with_nan("a", "b"), axis=1, numpy=lambda x: np.nansum(x, 1)),
]
