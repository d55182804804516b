import numpy as np
from case import Case, index, positive, probability, real
from scipy.special import huber, log_softmax, softmax

NAME = "cross_entropy_with_softmax"


def sigmoid_cross_entropy(x, label, pos_weight=1):
    return (1 - label) * x + pos_weight * np.logaddexp(0, -x)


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
    Case("sigmoid_cross_entropy_with_logits", real("a", 3), probability("a", 3), numpy=sigmoid_cross_entropy),
    Case(
        "sigmoid_cross_entropy_with_logits",
        real("a", 3),
        probability("a", 3),
        positive(3),
        normalize=True,
        numpy=lambda x, label, weight: sigmoid_cross_entropy(x, label, weight) / max(x.size, 1),
    ),
    Case("huber_loss", real("a", 3), real("a", 3), delta=1.5, numpy=lambda x, y: (huber(1.5, y - x), y - x)),
    Case("kldiv_loss", real("a", 3), probability("a", 3), reduction="none", numpy=lambda x, p: p * (np.log(p) - x)),
    Case("kldiv_loss", real("a", 3), real("a", 3), reduction="batchmean", log_target=True, at_least={"a": 1}),
    Case("kldiv_loss", real(), probability(), reduction="mean"),
    Case("nll_loss", real("a", "c"), index("a", into="c"), at_least={"c": 1}),
    Case("nll_loss", real("a", 3), index("a", into=3), positive(3), ignore_index=1),
    Case("nll_loss", real("a", 3, "h", 2), index("a", "h", 2, into=3), positive(3), reduction="none"),
    Case("log_loss", probability("a", 1), probability("a", 1), epsilon=0.01),
    Case("label_smooth", probability("a", "b"), epsilon=0.25),
    Case("label_smooth", probability("a", 3), probability(1, 3), epsilon=0.25, numpy=lambda x, p: 0.75 * x + p / 4),
]
