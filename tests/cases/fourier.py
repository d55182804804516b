import numpy as np
from case import Case, real
from numpy.lib.stride_tricks import sliding_window_view


def transformed(x, y):
    spectrum = np.fft.fft(x + 1j * y, axis=0)
    return spectrum.real, spectrum.imag


CASES = [
    Case("fft", real("a", "b"), real("a", "b"), axis=0, numpy=transformed),
    Case("frame", real("a", "b"), 3, 2, at_least={"b": 3}, numpy=lambda x, *_: sliding_window_view(x, 3, 1)[:, ::2].mT),
    Case("frame", real("a"), 2, 1, axis=0, at_least={"a": 2}, numpy=lambda x, *_: sliding_window_view(x, 2)),
    Case("overlap_add", real("a", 2, "b"), 2, at_least={"b": 1}, numpy=lambda x, _: x.mT.reshape(len(x), -1)),
    Case(
        "overlap_add",
        *(real("a", 2), 1, 0),
        at_least={"a": 1},
        numpy=lambda x, *_: np.pad(x[:, 0], (0, 1)) + np.pad(x[:, 1], (1, 0)),
    ),
]
