"""Paddle gives the expected values of these, in `peers/test_paddle_science.py`."""

import numpy as np
from case import Case, Input, given, mask, positive, probability, real


def boxes(*shape, extent=6, dtype="float64"):
    def draw(rng, shape, sizes):
        return np.sort(rng.uniform(0, extent, (*shape[:-1], 2, 2)), -2).reshape(shape)

    return Input((*shape, 4), draw, dtype)


ROW = given([[0, 0, 2, 2], [0, 0, 2, 3], [0, 1, 2, 4], [5, 5, 6, 6]], "float64")

CASES = [
    Case("suppress", boxes("n", "a"), mask("n", "a"), 0.2),
    Case("nms", ROW, 0.3, numpy=lambda *_: np.array([0, 2, 3])),
    Case("prior_box", real(1, 1, "h", "w"), real(1, 1, 9, 12), [2.0, 4.0], [3.0, 5.0], [2.0]),
    Case("yolo_box", real(2, 14, "h", "w"), given([[64, 96], [80, 48]], "int32"), [10, 13, 16, 30], 2, 0.4),
    Case(
        "generate_proposals",
        *(probability("n", 2, "h", "w"), real("n", 8, "h", "w", low=-0.5, high=0.5), real("n", 2, low=6, high=9)),
        *(boxes("h", "w", 2), positive("h", "w", 2, 4), 9, 4, 0.5, 1.0),
    ),
    Case("distribute_fpn_proposals", boxes("a", extent=400), None, 2, 4, 4, 224),
    Case("box_coder", boxes("a"), positive("a", 4), boxes("b")),
    Case("box_coder", boxes("a"), None, real("a", "b", 4), "decode_center_size", False, 1, [0.1, 0.1, 0.2, 0.2]),
]
