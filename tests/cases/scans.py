from functools import partial

import numpy as np
from case import Case, integer, mask, real

SCANS = {"cumsum": (np.add, "axis"), "cumprod": (np.multiply, "dim"), "logcumsumexp": (np.logaddexp, "axis")}


def from_the_end(ufunc, x):
    """Exclusive and reversed, along the rows."""
    return np.stack([ufunc.reduce(x[:, start + 1 :], 1) for start in range(x.shape[1])], 1)


CASES = [
    *(Case(name, real("a", "b"), **{axis: 0}, numpy=f.accumulate) for name, (f, axis) in SCANS.items()),
    *(Case(name, real(), **{axis: -1}, numpy=lambda x: x) for name, (_, axis) in SCANS.items()),
    *(
        Case(name, real("a", "b"), **{axis: -1}, exclusive=True, reverse=True, numpy=partial(from_the_end, f))
        for name, (f, axis) in SCANS.items()
    ),
    Case("cumsum", real("a", "b"), flatten=True, numpy=np.cumsum),
    Case("cumsum", mask("a"), numpy=np.cumsum),
    Case("cumprod", integer("a", dtype="int32"), dim=0, numpy=np.cumprod),
    Case("logcumsumexp", real("a", 2), flatten=True, numpy=lambda x: np.log(np.cumsum(np.exp(x)))),
]
