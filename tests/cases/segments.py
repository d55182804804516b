import numpy as np
from case import Case, given, index, integer, real


def pooled(rows, groups, count, reduce):
    members = [rows[groups == group] for group in range(count)]
    return np.array([reduce(each, 0) if len(each) else np.zeros(rows.shape[1:]) for each in members])


IDS = given([0, 0, 2, 2, 2])
EDGES = index("e", into="n"), index("e", into="n", dtype="int32")
POOLINGS = {"SUM": np.sum, "MEAN": np.mean, "MAX": np.max, "MIN": np.min}

CASES = [
    *(
        Case("segment_pool", real(5, "a"), IDS, pooltype=how, numpy=lambda x, ids, f=reduce: pooled(x, ids, 3, f))
        for how, reduce in POOLINGS.items()
    ),
    Case(
        "send_u_recv",
        *(real("n", "a"), *EDGES, "MEAN"),
        at_least={"n": 1},
        numpy=lambda x, source, target, _: pooled(x[source], target, len(x), np.mean),
    ),
    Case(
        "send_ue_recv",
        *(real("n", 2, "a"), real("e", "a"), *EDGES, "MUL", "MAX", [9]),
        at_least={"n": 1},
        numpy=lambda x, y, source, target, *_: pooled(x[source] * y[:, None], target, 9, np.max),
    ),
    Case("send_uv", real("n", "a"), real("n", 1), *EDGES, at_least={"n": 1}, numpy=lambda x, y, i, j: x[i] + y[j]),
    Case("bincount", integer("a", low=0), numpy=np.bincount),
    Case("bincount", integer("a", low=0, high=4), real("a"), 3, numpy=np.bincount),
    Case("histogram", real("a", "b"), None, 3, -1.0, 1.0, numpy=lambda x, *_: np.histogram(x, 3, (-1, 1))[0]),
]
