import numpy as np
from case import Case, given, real

WIDTHS = [(0, 0), (0, 0), (0, 0), (2, 0), (1, 2)]


def padding(mode, numpy_mode, least, **options):
    return Case(
        "pad3d",
        real("n", 1, 2, "h", "w"),
        paddings=[1, 2, 2, 0, 0, 0],
        mode=mode,
        pad_value=1.5,
        at_least={"h": least, "w": least},
        numpy=lambda x: np.pad(x, WIDTHS, numpy_mode, **options),
    )


CASES = [
    padding("constant", "constant", 0, constant_values=1.5),
    padding("reflect", "reflect", 3),
    padding("replicate", "edge", 1),
    padding("circular", "wrap", 1),
    Case("pixel_shuffle", real("n", 8, "h", "w"), upscale_factor=2),
    Case("pixel_unshuffle", real("n", 4, 6, "c"), downscale_factor=2, data_format="NHWC"),
    Case("channel_shuffle", real("n", 6, "h", 2), groups=2, numpy=lambda x: x[:, [0, 3, 1, 4, 2, 5]]),
    Case("maxout", real("n", 6, "h", 2), groups=2, numpy=lambda x: np.maximum(x[:, ::2], x[:, 1::2])),
    Case(
        "affine_grid",
        real("n", 2, 3),
        output_shape=[1, 1, 1, 3],
        numpy=lambda theta: np.einsum("wk,nck->nwc", [[-1, 0, 1], [0, 0, 1], [1, 0, 1]], theta)[:, None],
    ),
    Case("affine_grid", real("n", 3, 4), output_shape=given([1, 1, 2, 3, 2]), align_corners=False),
    Case(
        "pad3d",
        real(1, "c", 1, 3, "a"),
        [-1, 2, 1, -2, 0, 0],
        at_least={"a": 1},
        numpy=lambda x, _: np.pad(x, [(0, 0), (0, 0), (0, 0), (1, 0), (0, 2)])[..., :-2, 1:],
    ),
    Case(
        "pad3d",
        real(1, "c", 1, 1, "a"),
        [-1, 2, 0, 0, 0, 0],
        "circular",
        at_least={"a": 2},
        numpy=lambda x, *_: np.concatenate([x[..., 1:], x[..., :2]], -1),
    ),
    Case("shuffle_channel", real("n", 4, "h", "w"), group=2, numpy=lambda x: x[:, [0, 2, 1, 3]]),
    Case(
        "temporal_shift",
        real(2, 4, "h", "w"),
        2,
        numpy=lambda x, _: np.concatenate(
            [np.stack([0 * x[0, :1], x[0, :1]]), np.stack([x[1, 1:2], 0 * x[1, 1:2]]), x[:, 2:]], 1
        ),
    ),
]
