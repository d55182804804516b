import numpy as np
from case import Case, given, index, real

CASES = [
    Case("as_strided", real("a", 6), [2, 3], [1, 2], at_least={"a": 1}, numpy=lambda x, *_: x[0].reshape(3, 2).T),
    Case("view_shape", real("a", 6), dims=[-1, 2], numpy=lambda x: x.reshape(-1, 2)),
    Case("trans_layout", real("a", "b"), perm=[1, 0], numpy=np.transpose),
    Case("reverse", real("a", "b"), axis=[1], numpy=np.fliplr),
    Case("index_select_strided", real("a", "b"), index=1, axis=1, at_least={"b": 2}, numpy=lambda x: x[:, 1]),
    Case("crop", real("a", "b"), [-1, 2], [1, 0], at_least={"a": 1, "b": 2}, numpy=lambda x, *_: x[1:, :2]),
    Case("fill", real("a", "b"), value=1.5, numpy=lambda x: np.full_like(x, 1.5)),
    Case("multiplex", [real("a", "b")] * 2, index("a", 1, into=2), numpy=lambda xs, i: np.where(i, xs[1], xs[0])),
    Case("embedding_with_scaled_gradient", given([[2], [0]]), real(3, "a"), numpy=lambda ids, table: table[ids]),
]
