"""The distributions are tested in `test_numerics.py`."""

import numpy as np
from case import Case, given, integer, probability, real

CASES = [
    Case("uniform", shape=[2, 3], seed=7),
    Case("uniform", given([2, 0])),
    Case("uniform", shape=[3], seed=7, call_seed=5),
    Case("seed_of_call"),
    Case("uniform", shape=[4], min=real(high=0), max=real(1, low=0), dtype="float64"),
    Case("gaussian", shape=[given(3), 2], mean=1.0, std=2.0, seed=3, dtype="float16"),
    Case("randint", shape=[5], low=-3, high=4, dtype="int32"),
    Case("bernoulli", probability("a", "b")),
    Case("dropout", real("a", "b"), p=0.3),
    Case("dropout", real("a", "b"), p=0.3, mode="downgrade_in_infer", seed=5),
    Case("dropout", real("a"), p=1.0, numpy=lambda x: (0 * x, 0 * x)),
    Case("dropout", real("a"), p=0.25, is_test=True, numpy=lambda x: x),
    Case("dropout", real(), p=0.25, is_test=True, mode="downscale_in_infer", numpy=lambda x: 0.75 * x),
    Case("exponential", real("a", "b"), lam=2.0, seed=3),
    Case("gaussian_inplace", real("a", "b"), seed=3),
    Case("uniform_inplace", real("a", "b"), seed=3),
    Case("random", integer("a", "b"), -3, 8, seed=3),
    Case("gumbel_softmax", real("a", "b"), temperature=0.5, seed=3),
    Case("rrelu", real("a", "b"), lower=0.1, upper=0.6),
    Case("rrelu", real("a"), lower=0.25, upper=0.75, is_test=True),
    Case("multinomial", probability("a", 3), 2, seed=3),
    Case("multinomial", given([0, 2, 0], "float64"), 4, True, seed=3, numpy=lambda *_: np.ones(4, "int64")),
]
