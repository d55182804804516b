import numpy as np
from case import Case, integer, real

CASES = [
    Case("matmul", real("n", "a", "b"), real("b", "c"), numpy=np.matmul),
    Case("matmul", real("n", "a", "b"), real("c", "b"), transpose_y=True, numpy=lambda x, y: x @ y.T),
    Case("matmul", real("~n", "b", 2), real(2, "~n", "b", 3), transpose_x=True, numpy=lambda x, y: x.mT @ y),
    Case("matmul", real("b", 2), real("n", 3, "b"), transpose_x=True, transpose_y=True, numpy=lambda x, y: x.T @ y.mT),
    Case("matmul", real("b"), real("b"), transpose_x=True, transpose_y=True, numpy=np.matmul),
    Case("matmul", real("b"), real("n", "c", "b"), transpose_y=True, numpy=lambda x, y: x @ y.mT),
    Case("matmul", real("n", "b", "a"), real("b"), transpose_x=True, numpy=lambda x, y: x.mT @ y),
    Case("matmul", integer("a", "b"), integer("b", 2), numpy=np.matmul),
    Case("bmm", real("n", "a", "b"), real("n", "b", 2), numpy=np.matmul),
    Case("mv", real("a", "b"), real("b"), numpy=np.matmul),
    Case("dot", real("b"), real("b"), numpy=np.dot),
    Case("dot", real("a", "b"), real("a", "b"), numpy=np.vecdot),
    Case("linear_v2", real("n", "a", "b"), real("b", "c"), real("~c"), numpy=lambda x, w, b: x @ w + b),
    Case("linear_v2", real("b"), real(2, "b"), real(2), transpose_weight=True, numpy=lambda x, w, b: w @ x + b),
    Case(
        "addmm",
        real("~c"),
        real("a", "b"),
        real("b", "c"),
        beta=0.5,
        alpha=-2.0,
        numpy=lambda z, x, y: z / 2 - 2 * x @ y,
    ),
    Case("kron", real("a", "b"), real(2, "c", 2), numpy=np.kron),
    Case("kron", real(), real("a"), numpy=np.kron),
    Case("baddbmm", real("c"), real("n", "a", "b"), real("n", "b", "c"), 0.5, numpy=lambda z, x, y, _: z / 2 + x @ y),
    Case("multi_dot", [real("a"), real("a", "b"), real("b", "c")], numpy=np.linalg.multi_dot),
    Case("multi_dot", [real("a", "b"), real("b", "c"), real("c")], numpy=np.linalg.multi_dot),
    Case("cross", real("a", 3), real("a", 3), axis=-1, numpy=np.cross),
]
