"""Paddle gives the expected values of these, in `peers/test_paddle_science.py`."""

import numpy as np
from case import Case, Input, given, mask, positive, probability, real


def boxes(*shape, extent=6, dtype="float64"):
    def draw(rng, shape, sizes):
        return np.sort(rng.uniform(0, extent, (*shape[:-1], 2, 2)), -2).reshape(shape)

    return Input((*shape, 4), draw, dtype)


IMAGE = real(2, "c", "h", "w")
PLANE = {"h": 1, "w": 1}
COUNTS = given([2, 1], "int32")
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
    # Boxes get no gradient, so here they are integers, which finite differences leave alone.
    Case("roi_align", IMAGE, boxes(3, dtype="int32"), COUNTS, 2, 3, 0.7, at_least=PLANE),
    Case("roi_align", real(1, 2, "h", "w"), boxes("r", dtype="int32"), None, 2, 2, 0.9, 2, True, at_least=PLANE),
    Case("roi_pool", IMAGE, boxes(3), COUNTS, 2, 2, 0.75, at_least=PLANE),
    Case("psroi_pool", real(2, 8, "h", "w"), boxes(3), COUNTS, 2, 2, 2, 0.75, at_least=PLANE),
    Case(
        "deformable_conv",
        *(real("n", 4, "h", "w"), real("n", 12, "h", "w"), real(2, 2, 3, 1), probability("n", 6, "h", "w")),
        paddings=[1, 0],
        deformable_groups=2,
        groups=2,
        at_least=PLANE,
    ),
]
