from functools import partial

import numpy as np
from case import Case, given, index, integer, mask, real

COMBINE = {"assign": lambda met: met[-1], "add": sum, "multiply": np.prod, "amax": max, "amin": min, "mean": np.mean}
B = {"b": 1}


def put_along_rows(arr, indices, values, reduce, include_self=True):
    out = arr.copy()
    values = np.broadcast_to(values, indices.shape)
    for row, column in np.ndindex(len(indices), arr.shape[1]):
        if met := list(values[row, indices[row] % arr.shape[1] == column]):
            out[row, column] = COMBINE[reduce]([arr[row, column]] * include_self + met)
    return out


def added(x, key, values):
    np.add.at(x := x.copy(), key, values)
    return x


def assigned(x, key, values):
    (x := x.copy())[key] = values
    return x


def columns(index):
    return tuple(np.moveaxis(index, -1, 0))


MATRIX = real("a", "b")
END = 2**31 - 1

CASES = [
    Case(
        "take_along_axis",
        real("a", "b"),
        index("a", "c", into="b", negative=True),
        axis=-1,
        at_least=B,
        numpy=partial(np.take_along_axis, axis=1),
    ),
    Case("take_along_axis", real(3, 4), index("a", 2, into=3, dtype="int32"), axis=0),
    Case("take_along_axis", real(), given(0), axis=0, numpy=lambda x, _: x),
    *(
        Case(
            "put_along_axis",
            real("a", "b"),
            index("a", "c", into="b", negative=True),
            real("a", "c"),
            axis=1,
            reduce=reduce,
            include_self=own,
            at_least=B | {"c": 4} if own else B,
            numpy=partial(put_along_rows, reduce=reduce, include_self=own),
        )
        for reduce in COMBINE
        for own in (True, False)
    ),
    Case(
        "put_along_axis",
        real(3, 4),
        index(2, "c", into=4),
        real(),
        axis=-1,
        reduce="mul",
        numpy=partial(put_along_rows, reduce="multiply"),
    ),
    Case(
        "put_along_axis",
        real("a", 4),
        index("a", "c", into=4),
        real("~a", "~c"),
        axis=1,
        reduce="add",
        numpy=partial(put_along_rows, reduce="add"),
    ),
    Case(
        "index_select",
        real("a", "b"),
        index("c", into="b", negative=True),
        axis=-1,
        at_least=B,
        numpy=lambda x, i: x[:, i],
    ),
    Case(
        "index_add",
        real("a", 2),
        index("c", into=2, negative=True, dtype="int32"),
        real("a", "c"),
        axis=1,
        numpy=lambda x, i, v: added(x, (..., i), v),
    ),
    Case("nonzero", mask("a", "b"), numpy=np.argwhere),
    Case("nonzero", real(), numpy=np.argwhere),
    Case("gather", real("b", "a"), index("c", 1, into="b"), at_least=B, numpy=lambda x, i: x[i[:, 0]]),
    Case("gather", real("a", "b"), index(into="b"), axis=1, at_least=B, numpy=lambda x, i: x[:, i]),
    Case(
        "index_sample", real("a", "b"), index("a", 6, into="b"), at_least=B, numpy=partial(np.take_along_axis, axis=1)
    ),
    Case(
        "gather_nd",
        real("b", "b", "a"),
        index("c", 3, 2, into="b", negative=True),
        at_least=B,
        numpy=lambda x, i: x[columns(i)],
    ),
    Case("gather_nd", real("a"), index(2, 0, into=1), numpy=lambda x, _: np.stack([x, x])),
    Case(
        "scatter_nd_add",
        real(2, 2, "a"),
        index("c", 2, into=2, negative=True),
        real("c", "a"),
        numpy=lambda x, i, v: added(x, columns(i), v),
    ),
    Case("scatter_nd_add", real("a"), index(2, 0, into=1), real(2, "a"), numpy=lambda x, _, v: x + v.sum(0)),
    Case("scatter", real(3, "a"), index("c", into=2), real("c", "a"), numpy=assigned),
    Case("scatter", real("b", "a"), index(into="b"), real("a"), at_least=B, numpy=assigned),
    Case(
        "scatter",
        real(3, "a"),
        index("c", into=2),
        real("c", "a"),
        overwrite=False,
        numpy=lambda x, i, v: added(assigned(x, i, 0), i, v),
    ),
    Case(
        "index_put",
        real(2, 3, "a"),
        [index("c", 1, into=2), index(3, into=3, negative=True)],
        real("c", 1, "~a"),
        numpy=lambda x, key, v: assigned(x, tuple(key), v),
    ),
    Case(
        "index_put",
        real("a", "b"),
        [mask("a", "b")],
        real(),
        accumulate=True,
        numpy=lambda x, key, v: x + key[0] * v,
    ),
    Case("masked_select", real("a", "~b"), mask("~b"), numpy=lambda x, m: np.extract(*np.broadcast_arrays(m, x))),
    Case("embedding", index("a", 2, into="b"), real("b", "c"), at_least=B, numpy=lambda i, w: w[i]),
    Case(
        "embedding",
        index("a", 2, into=3, dtype="int32"),
        real(3, 2),
        padding_idx=1,
        sparse=True,
        numpy=lambda i, w: assigned(w, 1, 0)[i],
    ),
    Case("one_hot", index("a", 2, into=4), num_classes=4, numpy=lambda i: np.eye(4)[i]),
    Case("one_hot", index(into=4), given([4]), numpy=lambda i, _: np.eye(4)[i]),
    Case(
        "repeat_interleave_with_tensor_index",
        real("a", "b"),
        integer("b", low=0, high=4),
        axis=1,
        numpy=lambda x, repeats: np.repeat(x, repeats, 1),
    ),
    Case("slice", MATRIX, axes=[1, 0], starts=[-3, 1], ends=[-1, END], numpy=lambda x: x[1:, -3:-1]),
    Case(
        "slice",
        MATRIX,
        axes=[1],
        starts=[-1],
        ends=[END],
        decrease_axis=[1],
        at_least={"b": 1},
        numpy=lambda x: x[:, -1],
    ),
    Case("slice", MATRIX, axes=[0], starts=[given(-2)], ends=given([5], "int32"), numpy=lambda x: x[-2:5]),
    Case(
        "slice",
        MATRIX,
        axes=[0],
        starts=[given(-1)],
        ends=[END],
        decrease_axis=[0],
        at_least={"a": 1},
        numpy=lambda x: x[-1],
    ),
]
