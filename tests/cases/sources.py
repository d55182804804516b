import numpy as np
from case import Case, given, real

CASES = [
    Case("full", shape=[2, 3], value=1.5, numpy=lambda: np.full((2, 3), 1.5)),
    Case("full", given([2, 0]), value=1, dtype="bool", numpy=lambda shape: np.ones(shape, bool)),
    Case("assign_value", shape=[2, 1], dtype="int64", values=[2**62 + 1, -3], numpy=lambda: np.c_[[2**62 + 1, -3]]),
    Case("shape", real("a", 2, "b"), numpy=lambda x: np.array(x.shape)),
    Case("shape64", real(), numpy=lambda x: np.array(x.shape)),
    Case("numel", real("a", 2, "b"), numpy=np.size),
    Case("full_int_array", value=[2, -1], dtype="int32", numpy=lambda: np.array([2, -1])),
    Case("full_with_tensor", real(1), given([2, 3]), dtype="float64", numpy=lambda value, shape: np.full(shape, value)),
    Case("full_like", real("a", "b"), real(), numpy=np.full_like),
    Case("full_like", real("a"), value=3, dtype="int32", numpy=lambda x: np.full(x.shape, 3)),
    Case("empty", shape=[2, 1], dtype="int64", numpy=lambda: np.zeros((2, 1))),
    Case("is_empty", real("a", "b"), numpy=lambda x: x.size == 0),
    Case(
        "full_batch_size_like",
        real(2, "a"),
        [-1, 3],
        "float64",
        1.5,
        1,
        numpy=lambda x, *_: np.full((len(x.T), 3), 1.5),
    ),
]
