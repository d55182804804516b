import numpy as np
from case import Case, given, real

FLAT = given([[1, 2, 3], [2, 4, 6], [0, 0.5, 0]], "float64")

CASES = [
    Case("matrix_rank", FLAT, numpy=np.linalg.matrix_rank),
    Case("matrix_rank_tol", FLAT, given([1, 0.1], "float64"), False, numpy=lambda *_: np.array([1, 2])),
    Case("matrix_rank_atol_rtol", FLAT, given(0, "float64"), given(0.5, "float64"), numpy=lambda *_: np.array(1)),
    Case("lstsq", real(4, 2), real(4, "b"), numpy=lambda x, y: np.linalg.pinv(x) @ y),
]
