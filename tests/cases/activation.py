import numpy as np
from case import Case, probability, real
from scipy import special
from scipy.special import expit, ndtr

WIDE = real("a", 4, low=-8, high=8)


def softplus(x):
    return np.logaddexp(0, x)


def elu(x, alpha=1, width=1):
    return np.where(x > 0, x, alpha * np.expm1(x / width))


def tanh_gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def prelu(x, slopes):
    return np.where(x > 0, x, x * slopes)


CASES = [
    Case("relu", WIDE, numpy=lambda x: np.maximum(x, 0)),
    Case("relu6", WIDE, numpy=lambda x: np.clip(x, 0, 6)),
    Case("hardtanh", WIDE, t_min=-2.0, t_max=3.0, numpy=lambda x: np.clip(x, -2, 3)),
    Case("hardsigmoid", WIDE, slope=0.2, offset=0.4, numpy=lambda x: np.clip(0.2 * x + 0.4, 0, 1)),
    Case("hardswish", WIDE, numpy=lambda x: x * np.clip(x + 3, 0, 6) / 6),
    Case("leaky_relu", WIDE, negative_slope=-1.5, numpy=lambda x: prelu(x, -1.5)),
    Case("prelu", real("a", "b"), real(1), numpy=prelu),
    Case("prelu", real("a", "c", 2), real("c"), mode="channel", numpy=lambda x, a: prelu(x, a[:, None])),
    Case("prelu", real("a", 2, "c"), real("c"), mode="channel", data_format="NHWC", numpy=prelu),
    Case("prelu", real("a", "b", 2), real(1, "b", 2), mode="element", numpy=prelu),
    Case("elu", WIDE, alpha=-0.5, numpy=lambda x: elu(x, -0.5)),
    Case("celu", WIDE, alpha=2.0, numpy=lambda x: elu(x, 2, 2)),
    Case("selu", WIDE, scale=1.5, alpha=0.7, numpy=lambda x: 1.5 * elu(x, 0.7)),
    Case("hardshrink", WIDE, threshold=3.0, numpy=lambda x: x * (abs(x) > 3)),
    Case("softshrink", WIDE, threshold=3.0, numpy=lambda x: x - np.clip(x, -3, 3)),
    Case("tanh_shrink", WIDE, numpy=lambda x: x - np.tanh(x)),
    Case("thresholded_relu", WIDE, threshold=2.0, value=-1.0, numpy=lambda x: np.where(x > 2, x, -1)),
    Case("sigmoid", WIDE, numpy=expit),
    Case("logsigmoid", WIDE, numpy=lambda x: -softplus(-x)),
    Case("softplus", WIDE, beta=2.0, threshold=5.0, numpy=lambda x: np.where(x > 2.5, x, softplus(2 * x) / 2)),
    Case("softsign", WIDE, numpy=lambda x: x / (1 + abs(x))),
    Case("silu", WIDE, numpy=lambda x: x * expit(x)),
    Case("swish", real(), numpy=lambda x: x * expit(x)),
    Case("swiglu", real("a", "b"), real("a", "b"), numpy=lambda x, y: x * expit(x) * y),
    Case("swiglu", WIDE, numpy=lambda x: x[:, :2] * expit(x[:, :2]) * x[:, 2:]),
    Case("mish", WIDE, threshold=3.0, numpy=lambda x: x * np.tanh(np.where(x > 3, x, softplus(x)))),
    Case("gelu", WIDE, numpy=lambda x: x * ndtr(x)),
    Case("gelu", WIDE, approximate=True, numpy=tanh_gelu),
    Case("soft_relu", real("a", "b"), threshold=1.0, numpy=lambda x: np.logaddexp(0, x.clip(-1, 1))),
    Case("logit", probability("a"), numpy=special.logit),
    Case("logit", probability("a", 3), eps=0.25, numpy=lambda x: special.logit(np.clip(x, 0.25, 0.75))),
]
