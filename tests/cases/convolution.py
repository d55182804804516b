import numpy as np
from case import Case, real


def convolve(x, w, strides, widths, dilations=(1, 1, 1), groups=1):
    x = np.pad(x, [(0, 0), (0, 0), *widths])
    counts = [
        (n - d * (k - 1) - 1) // s + 1 for n, k, s, d in zip(x.shape[2:], w.shape[2:], strides, dilations, strict=False)
    ]
    out = np.zeros((len(x), len(w), *counts))
    for o, c, *tap in np.ndindex(w.shape):
        key = (slice(t * d, t * d + n * s, s) for t, d, n, s in zip(tap, dilations, counts, strides, strict=False))
        out[:, o] += w[o, c, *tap] * x[:, o // (len(w) // groups) * w.shape[1] + c, *key]
    return out


def spread(x, w, strides, before, extra, dilations=(1, 1, 1), groups=1):
    """The transposed convolution. `extra` is what each axis gains at its end, after losing `before` at both."""
    full = [
        (n - 1) * s + d * (k - 1) + 1 for n, k, s, d in zip(x.shape[2:], w.shape[2:], strides, dilations, strict=False)
    ]
    out = np.zeros((len(x), w.shape[1] * groups, *np.add(full, extra)))
    for c, o, *tap in np.ndindex(w.shape):
        key = (slice(t * d, t * d + n * s, s) for t, d, n, s in zip(tap, dilations, x.shape[2:], strides, strict=False))
        out[:, c // (len(w) // groups) * w.shape[1] + o, *key] += w[c, o, *tap] * x[:, c]
    return out[..., *(slice(width, n - width) for width, n in zip(before, out.shape[2:], strict=False))]


def same_nhwc(x, w):
    widths = [(1, 1) if n % 2 else (0, 1) for n in x.shape[1:3]]
    return convolve(x.transpose(0, 3, 1, 2), w, (2, 2), widths).transpose(0, 2, 3, 1)


CASES = [
    Case(
        "conv2d",
        real("n", 4, "h", "w"),
        real(6, 2, 3, 2),
        strides=[2, 1],
        paddings=[1, 0, 2, 1],
        dilations=[1, 2],
        groups=2,
        at_least={"h": 2},
        numpy=lambda x, w: convolve(x, w, (2, 1), [(1, 0), (2, 1)], (1, 2), 2),
    ),
    Case(
        "conv2d",
        real("n", "h", "w", "c"),
        real("o", "c", 3, 3),
        strides=[2, 2],
        padding_algorithm="SAME",
        data_format="NHWC",
        numpy=same_nhwc,
    ),
    Case(
        "depthwise_conv2d",
        real("n", 2, "h", 4),
        real(4, 1, 1, 2),
        paddings=[1, 1],
        padding_algorithm="VALID",
        groups=2,
        numpy=lambda x, w: convolve(x, w, (1, 1), [(0, 0), (0, 0)], groups=2),
    ),
    Case(
        "conv3d",
        real("n", 2, "d", "h", 4),
        real(3, 2, 2, 3, 2),
        strides=[2, 1, 1],
        paddings=[1, 1, 0],
        dilations=[1, 1, 2],
        numpy=lambda x, w: convolve(x, w, (2, 1, 1), [(1, 1), (1, 1), (0, 0)], (1, 1, 2)),
    ),
    Case(
        "conv3d",
        real("n", 4, "d", "h", 2),
        real(2, 2, 3, 1, 1),
        paddings=[1, 0, 0],
        groups=2,
        numpy=lambda x, w: convolve(x, w, (1, 1, 1), [(1, 1), (0, 0), (0, 0)], groups=2),
    ),
    Case(
        "conv2d_transpose",
        real("n", 4, "h", "w"),
        real(4, 3, 3, 2),
        strides=[2, 3],
        paddings=[1, 0],
        output_padding=[1, 2],
        dilations=[1, 2],
        groups=2,
        numpy=lambda x, w: spread(x, w, (2, 3), (1, 0), (1, 2), (1, 2), 2),
    ),
    Case(
        "conv2d_transpose",
        real("n", "h", 3, 2),
        real(2, 3, 3, 3),
        strides=[2, 2],
        padding_algorithm="SAME",
        data_format="NHWC",
        at_least={"h": 1},
    ),
    Case(
        "depthwise_conv2d_transpose",
        real("n", 2, 2, 3),
        real(2, 1, 2, 2),
        strides=[2, 2],
        output_size=[5, 6],
        groups=2,
        numpy=lambda x, w: spread(x, w, (2, 2), (0, 0), (1, 0), groups=2),
    ),
    Case(
        "conv3d_transpose",
        real("n", 2, "d", 2, "w"),
        real(2, 2, 2, 3, 2),
        strides=[2, 1, 2],
        paddings=[0, 1, 0],
        numpy=lambda x, w: spread(x, w, (2, 1, 2), (0, 1, 0), (0, 0, 0)),
    ),
    Case(
        "depthwise_conv2d_bias",
        real("n", 2, "h", "w"),
        real(2, 1, 1, 1),
        real(2),
        groups=2,
        at_least={"h": 1, "w": 1},
        numpy=lambda x, w, b: x * w[:, 0] + b[:, None, None],
    ),
    Case(
        "depthwise_conv3d_bias",
        real("n", 2, 2, "h", "w"),
        real(2, 1, 2, 1, 1),
        real(2),
        groups=2,
        at_least={"h": 1, "w": 1},
    ),
]
