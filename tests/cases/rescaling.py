import numpy as np
from case import Case, positive, real


def rms_norm(x, scale):
    inverse = (np.mean(x * x, (1, 2)) + 0.5) ** -0.5
    return x * inverse[:, None, None] * scale, inverse


CASES = [
    Case("squared_l2_norm", real("a", "b"), numpy=lambda x: np.sum(x * x).reshape(1)),
    Case("rms_norm", real("a", 2, 3), real(2, 3), normalized_shape=[2, 3], epsilon=0.5, numpy=rms_norm),
    Case("rms_norm", real("a", "b"), epsilon=0.1, at_least={"b": 1}),
    Case("spectral_norm", positive(2, "a", 2), positive("a"), positive(4), dim=1, power_iters=2, at_least={"a": 1}),
    Case(
        "spectral_norm", positive(2, 3), positive(2), positive(3), power_iters=0, numpy=lambda w, u, v: w / (u @ w @ v)
    ),
    Case("rrelu", real("a", "b"), lower=0.1, upper=0.6),
    Case("rrelu", real("a"), lower=0.25, upper=0.75, is_test=True),
]
