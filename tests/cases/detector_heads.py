"""Paddle gives the expected values of these, in `peers/test_paddle_science.py`."""

from case import Case, given, index, probability, real
from cases.detection import boxes

ANCHORS = [4, 5, 9, 7, 14, 16]

CASES = [
    Case("multiclass_nms3", boxes("n", "a"), probability("n", 2, "a"), None, 0.3, 3, 4, 0.2, background_label=-1),
    Case("multiclass_nms3", boxes(3, "b"), probability(3, "b"), given([2, 1], "int32"), 0.2, -1, 2),
    Case("matrix_nms", boxes(2, 4), probability(2, 2, 4), 0.3, -1, 4, 0.1, background_label=-1),
    Case(
        "yolo_loss",
        *(real(2, 14, 2, 2), probability(2, "a", 4), index(2, "a", into=2, dtype="int32")),
        *(None, ANCHORS, [1, 2], 2, 0.3, 8),
    ),
]
