import numpy as np
import scipy.stats
from case import Case, Input, integer, real


def with_nan(*shape):
    """The first element of a row of two or more is NaN."""
    return Input(shape, lambda rng, shape, _: np.where(np.arange(shape[-1], 0, -1) == 4, np.nan, rng.random(shape)))


def ascending(*shape):
    return Input(shape, lambda rng, shape, _: np.sort(rng.integers(-3, 3, shape)), "int64")


def runs(x):
    starts = np.diff(x, prepend=np.nan) != 0
    return x[starts], np.cumsum(starts) - 1, np.diff([*np.flatnonzero(starts), len(x)])


FEW = {"low": 0, "high": 3}

CASES = [
    Case("cummax", real("a", "b"), numpy=lambda x: np.maximum.accumulate(x, 1)),
    Case("cummin", real("a", "b"), axis=0, dtype="int32", numpy=np.minimum.accumulate),
    Case("cummax", integer("a", **FEW), numpy=np.maximum.accumulate),
    Case("max_with_index", real("a", "b"), dim=1, at_least={"b": 1}, numpy=lambda x: (x.max(1), x.argmax(1))),
    Case("min_with_index", real("a", "b"), 0, True, at_least={"a": 1}, numpy=lambda x, *_: x.min(0, keepdims=True)),
    Case("median", real("a", "b"), axis=[1], keepdim=False, at_least={"b": 1}, numpy=lambda x: np.median(x, 1)),
    Case(
        "median",
        real("a", "b"),
        mode="min",
        at_least={"a": 1, "b": 1},
        numpy=lambda x: np.quantile(x, 0.5, method="lower", keepdims=True),
    ),
    Case(
        "nanmedian", with_nan("a", "b"), axis=[1], keepdim=False, at_least={"b": 1}, numpy=lambda x: np.nanmedian(x, 1)
    ),
    Case("mode", integer("a", 7, **FEW), numpy=lambda x: scipy.stats.mode(x, 1).mode),
    Case("mode", real("a", "b"), axis=0, at_least={"a": 1}, numpy=lambda x: x.min(0)),
    Case("searchsorted", ascending("a"), integer("b", "c", low=-4, high=4), numpy=np.searchsorted),
    Case(
        "searchsorted",
        *(ascending("a", "b"), integer("a", "c", low=-4, high=4), True, True),
        numpy=lambda x, y, *_: (x[:, None] <= y[..., None]).sum(-1),
    ),
    Case("unique", integer("a", "b", **FEW), numpy=lambda x: np.unique(x.ravel(), True, True, True)),
    Case("unique_consecutive", integer("a", 3, low=0, high=2), numpy=lambda x: runs(x.ravel())),
    Case("unique", integer("a", 2, low=0, high=2), axis=[0], numpy=lambda x: np.unique(x, axis=0)),
]
