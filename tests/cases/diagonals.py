import numpy as np
from case import Case, real

MATRIX = real("a", "b")

CASES = [
    Case("diagonal", real("a", "b", "c"), offset=-1, axis1=2, axis2=0, numpy=lambda x: np.diagonal(x, -1, 2, 0)),
    Case("trace", real("a", "b", 2), offset=1, numpy=lambda x: np.trace(x, 1)),
    Case("diag", real("a", "b"), offset=2, numpy=lambda x: np.diag(x, 2)),
    Case("diag", real("a"), offset=-1, padding_value=3, numpy=lambda x: np.diag(x - 3, -1) + 3),
    Case(
        "diag_embed",
        real("a", "b"),
        offset=1,
        dim1=2,
        dim2=0,
        numpy=lambda x: np.stack([np.diag(row, 1).T for row in x], 1),
    ),
    Case("tril", real(2, "a", "b"), diagonal=-1, numpy=lambda x: np.tril(x, -1)),
    Case("triu", MATRIX, diagonal=1, numpy=lambda x: np.triu(x, 1)),
    Case("fill_diagonal", real("a", "b"), 2.5, 1, numpy=lambda x, *_: np.where(np.eye(*x.shape, 1), 2.5, x)),
    Case("fill_diagonal", real(7, 2), wrap=True, numpy=lambda x: np.where(np.arange(14).reshape(7, 2) % 3, x, 0)),
    Case("fill_diagonal_tensor", real("a", "a"), real("a"), numpy=lambda x, y: x + np.diag(y - np.diag(x))),
]
