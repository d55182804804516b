import numpy as np
import scipy.linalg
from case import Case, Input, given, real


def regular(*shape):
    """Square matrices that are far from singular, as are both of their triangles."""
    return Input(shape, lambda rng, shape, sizes: rng.uniform(-1, 1, shape) + (shape[-1] + 1) * np.eye(shape[-1]))


def unit_lower(x):
    return np.tril(x, -1) + np.eye(*x.shape[-2:])


def packed_lu(x):
    _, lower, upper = scipy.linalg.lu(x)
    packed = np.zeros_like(x)
    count = min(x.shape[-2:])
    packed[..., :count] += np.tril(lower, -1)
    packed[..., :count, :] += upper
    return packed


solve = np.linalg.solve
SWAPS = given([3, 3, 3], "int32")
SWAPPED = np.eye(3)[:, [2, 0, 1]]

CASES = [
    Case("cholesky", regular("n", "a", "a"), numpy=np.linalg.cholesky),
    Case("cholesky", regular("a", "a"), upper=True, numpy=lambda x: np.linalg.cholesky(x, upper=True)),
    Case("triangular_solve", regular("~n", "a", "a"), real("n", "a", "b"), numpy=lambda x, y: solve(np.triu(x), y)),
    Case(
        "triangular_solve",
        *(regular(2, "a", "a"), real("a", "b"), False, True, True),
        numpy=lambda x, y, *_: solve(unit_lower(x).mT, y),
    ),
    Case("solve", regular("n", "a", "a"), real("~n", "a", "b"), numpy=solve),
    Case("solve", regular(2, "a", "a"), real("a"), numpy=solve),
    Case("det", real("n", "a", "a"), numpy=np.linalg.det),
    Case("slogdet_v2", real("n", "a", "a"), numpy=lambda x: tuple(np.linalg.slogdet(x))),
    Case("slogdet", real("a", "a"), numpy=lambda x: np.stack(np.linalg.slogdet(x))),
    Case("lu", real("n", "a", "b"), numpy=packed_lu),
    Case("lu", real(4, 2), numpy=packed_lu),
    Case("lu", real(2, 4), numpy=packed_lu),
    Case("lu_unpack", real(3, "a"), SWAPS, at_least={"a": 3}, numpy=lambda x, _: (SWAPPED, unit_lower(x[:, :3]))),
    Case(
        "lu_solve",
        *(real(3, "b"), regular(3, 3), SWAPS),
        numpy=lambda b, x, _: solve(SWAPPED @ unit_lower(x) @ np.triu(x), b),
    ),
    Case(
        "lu_solve",
        *(real(3, "b"), regular(3, 3), SWAPS, "T"),
        numpy=lambda b, x, *_: solve((SWAPPED @ unit_lower(x) @ np.triu(x)).T, b),
    ),
    Case("qr", real("n", "a", "b"), numpy=lambda x: tuple(np.linalg.qr(x))),
    Case("qr", real(2, 4), mode="complete", numpy=lambda x: tuple(np.linalg.qr(x, "complete"))),
    Case("eigh", real("n", "a", "a"), numpy=np.linalg.eigvalsh),
    Case("eigh", real("a", "a"), UPLO="U", numpy=lambda x: tuple(np.linalg.eigh(x, "U"))),
    Case("eigvalsh", real("a", "a"), uplo="U", numpy=lambda x: np.linalg.eigvalsh(x, "U")),
    Case("svd", real("n", "a", "b")),
    Case("svd", real(2, 4)),
    Case("svd", real(3, 3), full_matrices=True),
    Case("svdvals", real("n", "a", "b"), numpy=np.linalg.svdvals),
    Case("inverse", regular("n", "a", "a"), numpy=np.linalg.inv),
    Case("cholesky_solve", real("a", "b"), regular("a", "a"), numpy=lambda b, x: solve(np.tril(x) @ np.tril(x).T, b)),
    Case("matrix_power", real("n", "a", "a"), n=5, numpy=lambda x: np.linalg.matrix_power(x, 5)),
    Case("matrix_power", regular("a", "a"), n=-2, numpy=lambda x: np.linalg.matrix_power(x, -2)),
    Case("matrix_power", real("n", "a", "a"), n=0, numpy=lambda x: np.linalg.matrix_power(x, 0)),
]
