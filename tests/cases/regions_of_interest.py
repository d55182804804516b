from case import Case, given, probability, real
from cases.detection import boxes

IMAGE = real(2, "c", "h", "w")
PLANE = {"h": 1, "w": 1}
COUNTS = given([2, 1], "int32")

CASES = [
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
