import numpy as np
from case import Case, given, integer, mask, positive, real

BINARY = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "floor_divide": np.floor_divide,
    "remainder": np.remainder,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "atan2": np.arctan2,
    "fmax": np.fmax,
    "fmin": np.fmin,
}
DIVISORS = given([-3, -1, 2, 5])

CASES = [
    *(Case(name, real("a", "~b"), positive("~b"), numpy=function) for name, function in BINARY.items()),
    *(Case(name, integer("a", 1), DIVISORS, numpy=BINARY[name]) for name in ("floor_divide", "remainder", "minimum")),
    Case("add", real(), real("a"), numpy=np.add),
    Case("add", mask("a", 1), mask(4), numpy=np.add),
    Case("multiply", real("a", 1), real("b"), numpy=np.multiply),
    Case("divide", integer("a", 1), DIVISORS, numpy=np.divide),
    Case("remainder", real("a", 2), real(2, low=-0.9, high=-0.3), numpy=np.remainder),
    Case("elementwise_pow", positive("a", "~b"), real("~b"), numpy=np.power),
    Case("elementwise_pow", integer("a", 1), given([0, 1, 3]), numpy=np.power),
    *(Case("pow", real("a"), y=y, numpy=lambda x, y=y: x**y) for y in (0, 1, 2, 3)),
    Case("pow", positive("a"), y=-1.5, numpy=lambda x: x**-1.5),
    Case("scale", real("a"), scale=3.0, bias=2.0, numpy=lambda x: 3 * x + 2),
    Case("scale", real("a"), real(1), bias=2.0, bias_after_scale=False, numpy=lambda x, s: (x + 2) * s),
    Case("scale", integer("a"), scale=3.0, bias=-1.0, numpy=lambda x: 3 * x - 1),
    Case("clip", real("a", 4), min=-1.0, numpy=lambda x: np.maximum(x, -1)),
    Case("clip", real("a", 4), real(low=-1, high=-0.5), positive(1), numpy=np.clip),
    Case("clip", integer("a", 4), min=-3.4e38, max=2.0, numpy=lambda x: np.minimum(x, 2)),
    Case("lerp", real("a", "~b"), real("b"), real("~a", 1), numpy=lambda x, y, w: (1 - w) * x + w * y),
    Case("add_n", [real("a"), real("a"), real("a")], numpy=sum),
    Case("copysign", real("a", "b"), real("b"), numpy=np.copysign),
    Case("heaviside", real("a", 3), real(3), numpy=np.heaviside),
]
