import numpy as np
from case import Case, given, integer, mask, real

SPECIAL = given([-np.inf, -1, 0, 1, np.inf, np.nan], "float64")
SPECIAL_COLUMN = given([[-np.inf], [0], [1], [np.nan]], "float64")
COMPARISONS = {
    "equal": np.equal,
    "not_equal": np.not_equal,
    "less_than": np.less,
    "less_equal": np.less_equal,
    "greater_than": np.greater,
    "greater_equal": np.greater_equal,
    "logical_and": np.logical_and,
    "logical_or": np.logical_or,
    "logical_xor": np.logical_xor,
}
BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor")
HUGE = {"low": -(2**63), "high": 2**63}
SHIFTS = [0, 1, 7, 8, 31, 32, 62, 63, 64]

CASES = [
    *(Case(name, SPECIAL, SPECIAL_COLUMN, numpy=function) for name, function in COMPARISONS.items()),
    *(Case(name, integer("a", "~b"), integer("~b"), numpy=function) for name, function in COMPARISONS.items()),
    *(Case(name, SPECIAL, numpy=getattr(np, name)) for name in ("isnan", "isinf", "isfinite", "logical_not")),
    *(Case(name, integer("a"), numpy=getattr(np, name)) for name in ("isinf", "isfinite", "bitwise_not")),
    *(Case(name, integer("a", 1, **HUGE), integer("b", **HUGE), numpy=getattr(np, name)) for name in BITWISE),
    *(Case(name, mask("a", 1), mask("b"), numpy=getattr(np, name)) for name in BITWISE),
    Case("bitwise_xor", integer("a", dtype="int8"), integer("a", dtype="int8"), numpy=np.bitwise_xor),
    Case("bitwise_not", integer("a", dtype="uint8"), numpy=np.bitwise_not),
    Case("where", mask("~a", "b"), real("a", "~b"), real("~b"), numpy=np.where),
    Case("masked_fill", real("a", "b"), mask("~b"), real(), numpy=lambda x, m, value: np.where(m, value, x)),
    Case("isclose", SPECIAL, SPECIAL_COLUMN, rtol=0.5, atol=0.5, numpy=lambda x, y: np.isclose(x, y, 0.5, 0.5)),
    Case("isclose", SPECIAL, SPECIAL, equal_nan=True, numpy=lambda x, y: np.isclose(x, y, equal_nan=True)),
    *(
        Case(f"bitwise_{side}_shift", integer("a", 1, dtype=dtype, **HUGE), given(SHIFTS, dtype), numpy=function)
        for side, function in (("left", np.left_shift), ("right", np.right_shift))
        for dtype in ("int64", "int32", "uint8")
    ),
    Case(
        "bitwise_right_shift",
        integer("a", 1, **HUGE),
        given(SHIFTS),
        is_arithmetic=False,
        numpy=lambda x, y: (x.view("uint64") >> y.view("uint64")).view("int64"),
    ),
]
