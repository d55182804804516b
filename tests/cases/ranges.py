import numpy as np
from case import Case, given, real

CASES = [
    Case("arange", start=7, end=-2, step=-3, dtype="int32", numpy=lambda: np.arange(7, -2, -3)),
    Case("arange", start=0.5, end=2, step=0.4, dtype="float32", numpy=lambda: np.arange(0.5, 2, 0.4)),
    Case("arange", given(-2), numpy=np.arange),
    Case("arange", given(1), given(8), given(3), numpy=np.arange),
    Case("arange", given(2.5, "float64"), 0, given(-0.75, "float64"), dtype="float64", numpy=np.arange),
    Case("eye", num_rows=3, numpy=lambda: np.eye(3)),
    Case("eye", given(2), given(4), dtype="int32", numpy=np.eye),
    Case("eye", given(2), given(-1), numpy=lambda rows, _: np.eye(rows)),
    Case("linspace", real(), real(), given(5), dtype="float64", numpy=np.linspace),
    Case("linspace", start=2, stop=5, number=1, numpy=lambda: np.array([2.0])),
    Case("linspace", start=1, stop=50, number=50, dtype="int64", numpy=lambda: np.arange(1, 51)),
]
