import numpy as np
from case import Case, integer, real

CASES = [
    Case("cast", real("a"), dtype="float32", numpy=np.float32),
    Case("cast", real("a"), dtype="int32", numpy=np.int32),
    Case("cast", integer("a", low=-1, high=2), dtype="bool", numpy=lambda x: x != 0),
    Case("share_data", real("a"), numpy=np.copy),
    Case("assign", real("a"), numpy=np.copy),
]
