import numpy as np
from case import Case, positive, real
from scipy.special import log_softmax, softmax

C = real("c")


def standard(x, axes, epsilon=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def training(x, mean, variance, scale, bias):
    out = standard(x, (0, 2), 0.1) * scale[:, None] + bias[:, None]
    centre = x.mean((0, 2))
    spread = x.var((0, 2))
    return out, 0.7 * mean + 0.3 * centre, 0.7 * variance + 0.3 * spread, centre, (spread + 0.1) ** -0.5


def inference(x, mean, variance, scale=1, bias=0):
    return (x - mean) / np.sqrt(variance + 1e-5) * scale + bias, mean, variance


def rms_norm(x, scale):
    inverse = (np.mean(x * x, (1, 2)) + 0.5) ** -0.5
    return x * inverse[:, None, None] * scale, inverse


CASES = [
    Case("softmax", real("a", "b"), numpy=lambda x: softmax(x, 1)),
    Case("softmax", real("a", "b", 2), axis=-3, numpy=lambda x: softmax(x, 0)),
    Case("softmax", real(), axis=0, numpy=lambda x: 1.0),
    Case("log_softmax", real("a", "b"), axis=0, numpy=lambda x: log_softmax(x, 0)),
    Case("log_softmax", real(), numpy=lambda x: 0.0),
    Case(
        "layer_norm",
        real("a", "b", "c"),
        C,
        C,
        epsilon=0.1,
        begin_norm_axis=2,
        numpy=lambda x, w, b: (standard(x, 2, 0.1) * w + b, x.mean(2), x.var(2)),
    ),
    Case("layer_norm", real("a", 2, 3), None, real(6), numpy=lambda x, _, b: standard(x, (1, 2)) + b.reshape(2, 3)),
    Case("layer_norm", C, C, begin_norm_axis=0, numpy=lambda x, w: standard(x, 0) * w),
    Case(
        "group_norm",
        real("n", 4, "h", 2),
        real(4),
        real(4),
        groups=2,
        epsilon=0.1,
        numpy=lambda x, w, b: (standard(x.reshape(len(x), 2, -1), 2, 0.1).reshape(x.shape).T.mT * w + b).mT.T,
    ),
    Case("group_norm", real("n", "h", 3), groups=3, data_format="NLC", numpy=lambda x: standard(x, 1)),
    Case(
        "instance_norm",
        real("n", "c", "h"),
        C,
        C,
        epsilon=0.1,
        numpy=lambda x, w, b: (standard(x, 2, 0.1) * w[:, None] + b[:, None], x.mean(2).ravel()),
    ),
    Case("instance_norm", real("n", "c")),
    Case("batch_norm", real("n", "c", "h"), C, positive("c"), C, C, momentum=0.7, epsilon=0.1, numpy=training),
    Case(
        "batch_norm",
        real("n", 2, "c"),
        C,
        positive("c"),
        is_test=True,
        trainable_statistics=True,
        data_format="NLC",
        numpy=lambda x, *_: standard(x, (0, 1)),
    ),
    Case("batch_norm", real("n", "c"), C, positive("c"), C, C, is_test=True, numpy=inference),
    Case(
        "batch_norm", real("n", 2, 2, "c"), C, positive("c"), use_global_stats=True, data_format="NHWC", numpy=inference
    ),
    Case("norm", real("a", "b"), epsilon=0.5, numpy=lambda x: x / np.sqrt((x * x).sum(1, keepdims=True) + 0.5)),
    Case("renorm", real("a", "b"), 1.0, 0, 4.0, numpy=lambda x, *_: x * np.minimum(1, 4 / abs(x).sum(1)[:, None])),
    Case(
        "affine_channel",
        real("n", 3, "h", 2),
        real(3),
        real(3),
        "NCHW",
        numpy=lambda x, w, b, _: (x.T * w[:, None] + b[:, None]).T,
    ),
    Case("lrn", real("n", 2, "h", "w"), 3, 2.0, 0.5, numpy=lambda x, *_: x / (2 + (x * x).sum(1)[:, None] / 2) ** 0.75),
    Case("squared_l2_norm", real("a", "b"), numpy=lambda x: np.sum(x * x).reshape(1)),
    Case("rms_norm", real("a", 2, 3), real(2, 3), normalized_shape=[2, 3], epsilon=0.5, numpy=rms_norm),
    Case("rms_norm", real("a", "b"), epsilon=0.1, at_least={"b": 1}),
    Case("spectral_norm", positive(2, "a", 2), positive("a"), positive(4), dim=1, power_iters=2, at_least={"a": 1}),
    Case(
        "spectral_norm", positive(2, 3), positive(2), positive(3), power_iters=0, numpy=lambda w, u, v: w / (u @ w @ v)
    ),
]
