import numpy as np
from case import Case, given, integer, positive, real
from scipy import special

ANYWHERE = {
    "exp": np.exp,
    "expm1": np.expm1,
    "erf": special.erf,
    "floor": np.floor,
    "abs": np.abs,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": np.round,
    "sign": np.sign,
    "angle": np.angle,
    "square": np.square,
}
ABOVE_ZERO = {
    "log": np.log,
    "log1p": np.log1p,
    "log2": np.log2,
    "log10": np.log10,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: x**-0.5,
    "reciprocal": np.reciprocal,
}

CASES = [
    *(Case(name, real("a"), numpy=function) for name, function in ANYWHERE.items()),
    *(Case(name, positive("a"), numpy=function) for name, function in ABOVE_ZERO.items()),
    *(Case(name, integer("a"), numpy=ANYWHERE[name]) for name in ("abs", "ceil", "sign")),
    Case("exp", real(), numpy=np.exp),
    Case("round", real("a", 2), decimals=1, numpy=lambda x: np.round(x, 1)),
    Case("round", given([15, 25, -35, 14, 2**40 + 1]), decimals=-1, numpy=lambda x: np.round(x, -1)),
    Case("rint", real("a", "b"), numpy=np.rint),
]
