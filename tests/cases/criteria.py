import numpy as np
from case import Case, index, positive, probability, real
from scipy.special import huber


def sigmoid_cross_entropy(x, label, pos_weight=1):
    return (1 - label) * x + pos_weight * np.logaddexp(0, -x)


CASES = [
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
