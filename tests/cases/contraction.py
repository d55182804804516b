import numpy as np
from case import Case, integer, real


def einsum(equation, *operands):
    return Case("einsum", list(operands), equation=equation, numpy=lambda x: np.einsum(equation, *x))


CASES = [
    einsum("bij,bkj->kbi", real("~b", "i", "j"), real("b", 2, "~j")),
    einsum("...ij,...j", real("a", 1, 2, "j"), real("b", "j")),
    einsum("iji->j", real("i", "j", "i")),
    einsum("ij,kl,jk->li", real("i", 2), real(3, "l"), real(2, 3)),
    einsum("i,,jk->ji", real("i"), real(), real("j", 2)),
    einsum("ij,kj->k", integer("i", "j", dtype="int32"), integer(2, "j", dtype="int32")),
    Case(
        "bilinear",
        *(real("b", "i"), real("b", 3), real(2, "i", 3), real(1, 2)),
        numpy=lambda x, y, weight, bias: np.einsum("bi,kij,bj->bk", x, weight, y) + bias,
    ),
]
