import numpy as np
from case import Case, index, probability, real
from scipy.special import log_softmax, softmax

NAME = "cross_entropy_with_softmax"

CASES = [
    Case(
        NAME,
        real("a", "c"),
        index("a", 1, into="c"),
        at_least={"c": 1},
        numpy=lambda x, y: (softmax(x, 1), -np.take_along_axis(log_softmax(x, 1), y, 1)),
    ),
    Case(
        NAME,
        probability("a", 3, "b"),
        index("a", 1, "b", into=3, dtype="int32"),
        use_softmax=False,
        ignore_index=1,
        axis=-2,
        numpy=lambda x, y: (x, -np.log(np.take_along_axis(x, y, 1)) * (y != 1)),
    ),
    Case(
        NAME,
        real("c", "a"),
        probability("c", "a"),
        soft_label=True,
        numeric_stable_mode=False,
        axis=0,
        numpy=lambda x, y: (softmax(x, 0), -(y * log_softmax(x, 0)).sum(0, keepdims=True)),
    ),
    Case(
        NAME,
        probability("c"),
        probability("c"),
        soft_label=True,
        use_softmax=False,
        numpy=lambda x, y: (x, -y[None] @ np.log(x)),
    ),
    Case("bce_loss", probability("a"), probability("a"), numpy=lambda x, y: -np.log(x**y * (1 - x) ** (1 - y))),
    Case("hinge_loss", real("a", 1), real("a", 1), numpy=lambda x, y: np.maximum(1 - x * (2 * y - 1), 0)),
    Case("identity_loss", real("a", "b"), reduction=0, numpy=np.sum),
    Case("margin_cross_entropy", real("a", 4, low=-0.9, high=0.9), index("a", into=4), margin3=0.1, scale=2.0),
]
