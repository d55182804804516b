from functools import partial

import numpy as np
from case import Case, given, index, positive, real

IMAGE = real("n", 2, "h", "w")
VOLUME = real("n", 1, "h", 3, "w")
SOME = {"h": 1, "w": 1}


def over(x, reduce, spans):
    """Reduces each window. `spans(size)` lists where the windows of an axis start and end."""
    per_axis = [[slice(max(start, 0), end) for start, end in spans(size)] for size in x.shape[2:]]
    out = np.zeros((*x.shape[:2], *map(len, per_axis)))
    for place in np.ndindex(out.shape[2:]):
        window = x[..., *(slices[i] for slices, i in zip(per_axis, place, strict=True))]
        out[..., *place] = reduce(window.reshape(*x.shape[:2], -1), axis=2)
    return out


def sliding(reduce, kernel, stride, padding, ceil=False):
    last = padding - kernel + (stride - 1) * ceil
    return partial(
        over, reduce=reduce, spans=lambda n: [(i, i + kernel) for i in range(-padding, n + last + 1, stride)]
    )


def adaptive(reduce, count):
    def spans(size):
        return [(i * size // count, -((i + 1) * size // -count)) for i in range(count)]

    return partial(over, reduce=reduce, spans=spans)


def with_index(pool):
    def both(x):
        out = pool(x)
        flat = x.reshape(*x.shape[:2], 1, -1)
        return out, np.argmax(flat == out.reshape(*x.shape[:2], -1, 1), -1).reshape(out.shape)

    return both


def window(kernel, stride, padding, rank=2):
    return {"kernel_size": [kernel] * rank, "strides": [stride] * rank, "paddings": [padding] * rank, "at_least": SOME}


AVERAGE = {"pooling_type": "avg"}

CASES = [
    Case("pool2d", IMAGE, **window(3, 2, 1), numpy=sliding(np.max, 3, 2, 1)),
    Case("pool2d", IMAGE, **window(2, 2, 0), ceil_mode=True, numpy=sliding(np.max, 2, 2, 0, True)),
    Case("pool2d", IMAGE, **window(3, 2, 1), **AVERAGE, ceil_mode=True, numpy=sliding(np.mean, 3, 2, 1, True)),
    Case(
        "pool2d", IMAGE, **window(3, 1, 1), **AVERAGE, exclusive=False, numpy=lambda x: sliding(np.sum, 3, 1, 1)(x) / 9
    ),
    Case("pool2d", IMAGE, **window(3, 2, 1), **AVERAGE, exclusive=False, ceil_mode=True),
    Case("pool2d", real("n", "h", "w", 2), **window(3, 2, 0), **AVERAGE, padding_algorithm="SAME", data_format="NHWC"),
    Case("pool2d", IMAGE, **window(1, 2, 1), padding_algorithm="VALID", numpy=lambda x: x[..., ::2, ::2]),
    Case("pool2d", IMAGE, **window(2, 1, 0), **AVERAGE, global_pooling=True, numpy=adaptive(np.mean, 1)),
    Case("pool2d", IMAGE, **window(3, 1, 0), **AVERAGE, adaptive=True, numpy=adaptive(np.mean, 3)),
    Case("pool2d", IMAGE, **window(2, 1, 0), adaptive=True, numpy=adaptive(np.max, 2)),
    Case("pool3d", VOLUME, **window(2, 2, 1, 3), numpy=sliding(np.max, 2, 2, 1)),
    Case("pool3d", VOLUME, **window(2, 1, 1, 3), **AVERAGE, numpy=sliding(np.mean, 2, 1, 1)),
    Case(
        "max_pool2d_with_index",
        IMAGE,
        **window(3, 2, 1),
        ceil_mode=True,
        numpy=with_index(sliding(np.max, 3, 2, 1, True)),
    ),
    Case("max_pool2d_with_index", IMAGE, **window(3, 1, 0), adaptive=True, numpy=with_index(adaptive(np.max, 3))),
    Case(
        "max_pool3d_with_index",
        VOLUME,
        **window(2, 1, 0, 3),
        global_pooling=True,
        numpy=with_index(adaptive(np.max, 1)),
    ),
    Case("unpool", real("n", 2, 2, 2), index("n", 2, 2, 2, into=20), ksize=[2, 2], output_size=given([4, 5])),
    Case("unpool3d", real("n", 1, 1, 2, 2), index("n", 1, 1, 2, 2, into=32), ksize=[2, 2, 2], strides=[2, 2, 2]),
    Case(
        "lp_pool2d",
        real("n", 2, "h", "w"),
        kernel_size=[2, 1],
        at_least={"h": 2, "w": 1},
        numpy=lambda x: np.hypot(x[:, :, 1:], x[:, :, :-1]),
    ),
    Case("lp_pool2d", positive("n", 3, 3, 2), kernel_size=[2, 2], paddings=[1, 0], data_format="NHWC", norm_type=0.5),
]
