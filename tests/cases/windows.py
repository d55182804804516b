import numpy as np
from case import Case, real
from numpy.lib.stride_tricks import sliding_window_view

WINDOW = {"kernel_sizes": [2, 3], "strides": [1, 2], "paddings": [1, 2, 1, 0], "dilations": [2, 1]}


def unfold(x):
    views = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (2, 0)]), (3, 3), (2, 3))[:, :, :, ::2, ::2]
    return views.transpose(0, 1, 4, 5, 2, 3).reshape(len(x), x.shape[1] * 6, -1)


def fold(columns):
    pixels = unfold(np.eye(12).reshape(12, 1, 3, 4))
    return np.einsum("nckw,pkw->ncp", columns.reshape(-1, 2, 6, 6), pixels).reshape(-1, 2, 3, 4)


CASES = [
    Case("unfold", real("n", "c", "h", "w"), **WINDOW, numpy=unfold),
    Case("fold", real("n", 12, 6), output_sizes=[3, 4], **WINDOW, numpy=fold),
]
