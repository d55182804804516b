import numpy as np
from case import Case, given, integer, real

TIED = integer("a", "b", low=0, high=3)
B = {"b": 1}

CASES = [
    Case("argsort", real("a", "b"), axis=0, numpy=lambda x: (np.sort(x, 0), np.argsort(x, 0))),
    Case("argsort", TIED, descending=True, stable=True, numpy=lambda x: (-np.sort(-x), np.argsort(-x, stable=True))),
    Case("argsort", real(), numpy=lambda x: (x, 0)),
    Case("topk", real("a", "b"), k=2, at_least={"b": 2}, numpy=lambda x: (-np.sort(-x)[:, :2], np.argsort(-x)[:, :2])),
    Case(
        "topk",
        real("b", "a"),
        given([1]),
        axis=0,
        largest=False,
        sorted=False,
        at_least=B,
        numpy=lambda x, _: (x.min(0)[None], x.argmin(0)[None]),
    ),
    Case("topk", real(), k=1, numpy=lambda x: (x, 0)),
    Case("kthvalue", real("a", "b"), k=2, at_least={"b": 2}, numpy=lambda x: (np.sort(x)[:, 1], np.argsort(x)[:, 1])),
    Case("kthvalue", real("b", "a"), axis=-2, keepdim=True, at_least=B, numpy=lambda x: x.min(0)[None]),
    Case("kthvalue", real(), numpy=lambda x: (x, 0)),
    Case("argmax", TIED, at_least=B, numpy=lambda x: x.argmax(1)),
    Case("argmax", real("b", 2), flatten=True, keepdims=True, at_least=B, numpy=lambda x: x.argmax(keepdims=True)),
    Case("argmax", real(), axis=0, numpy=np.argmax),
    Case("argmin", TIED, axis=0, keepdims=True, dtype="int32", at_least={"a": 1}, numpy=lambda x: x.argmin(0)[None]),
    Case("argmin", given([1, np.nan, -np.inf, np.nan], "float64"), numpy=np.argmin),
]
