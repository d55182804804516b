import numpy as np
from case import Case, given, real

PIXELS = {"h": 1, "w": 1}


def stretched(x, places):
    return np.apply_along_axis(lambda row: np.interp(places(len(row)), np.arange(len(row)), row), 2, x)


CASES = [
    Case(
        "nearest_interp",
        real("n", 2, "h", "w"),
        scale=[2, 3],
        align_corners=False,
        at_least=PIXELS,
        numpy=lambda x: x.repeat(2, 2).repeat(3, 3),
    ),
    Case("nearest_interp", real(1, "h", "w", 2), out_size=given([3, 5], "int32"), data_format="NHWC", at_least=PIXELS),
    Case(
        "linear_interp",
        real("n", 2, "w"),
        out_w=7,
        at_least=PIXELS,
        numpy=lambda x: stretched(x, lambda size: np.linspace(0, size - 1, 7)),
    ),
    Case(
        "linear_interp",
        real(1, 2, "w"),
        scale=[2.3],
        align_corners=False,
        align_mode=0,
        at_least=PIXELS,
        numpy=lambda x: stretched(x, lambda size: (np.arange(int(size * 2.3)) + 0.5) / 2.3 - 0.5),
    ),
    Case("bilinear_interp", real("n", 1, "h", "w"), out_h=5, out_w=2, align_corners=False, at_least=PIXELS),
    Case("trilinear_interp", real(1, 1, 2, "h", 3), size_tensor=[3, 2, 4], at_least=PIXELS),
    Case("bicubic_interp", real(1, 2, "h", 3), out_h=5, out_w=2, align_corners=False, at_least=PIXELS),
    Case("grid_sample", real("n", 2, "h", "w"), real("n", "p", 2, 2, low=-1.3, high=1.3), at_least=PIXELS),
    Case(
        "grid_sample",
        real(1, 1, 2, "h", 3),
        real(1, 1, 2, 2, 3, low=-3, high=3),
        mode="nearest",
        padding_mode="reflection",
        align_corners=False,
        at_least=PIXELS,
    ),
    Case("interp_antialias", real("n", 2, "h", "w"), out_h=2, out_w=3, align_corners=False, at_least={"h": 1, "w": 1}),
]
