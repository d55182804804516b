import numpy as np
from case import Case, given, real

MATRIX = real("a", "b")
END = 2**31 - 1

CASES = [
    Case(
        "strided_slice",
        MATRIX,
        axes=[-1, 0],
        starts=[1, -1],
        ends=[END, -9],
        strides=[2, -1],
        numpy=lambda x: x[:-9:-1, 1::2],
    ),
    Case("strided_slice", MATRIX, axes=[1], starts=[7], ends=[0], strides=[-2], numpy=lambda x: x[:, 7:0:-2]),
    Case("strided_slice", MATRIX, axes=[0], starts=[2], ends=[1], strides=[1], numpy=lambda x: x[2:1]),
    Case(
        "strided_slice",
        MATRIX,
        axes=[1],
        starts=given([-2]),
        ends=given([-9]),
        strides=[-1],
        numpy=lambda x: x[:, -2:-9:-1],
    ),
    Case("split", MATRIX, sections=[1, -1, 0], axis=-1, at_least={"b": 1}, numpy=lambda x: np.split(x, [1, END], 1)),
    Case("split", real(5, "b"), given([2, 3]), numpy=lambda x, _: np.split(x, [2])),
    Case("split", real(5, "b"), given([-1, 3]), numpy=lambda x, _: np.split(x, [2])),
    Case("split_with_num", real("a", 6), num=3, axis=1, numpy=lambda x: np.split(x, 3, 1)),
    Case("unbind", real("a", 2), axis=-1, numpy=lambda x: list(x.T)),
    Case("unstack", real(3, "a"), num=3, numpy=list),
    Case("unstack", real(2), numpy=list),
    Case("flip", real("a", 2, "b"), axis=[-1, 0], numpy=lambda x: x[::-1, :, ::-1]),
    Case("flip", real(), axis=[0], numpy=np.flip),
    Case("roll", MATRIX, shifts=[5, -1], axis=[-1, 0], numpy=lambda x: np.roll(x, (5, -1), (1, 0))),
    Case("roll", MATRIX, given([-5]), numpy=np.roll),
    Case(
        "pad",
        MATRIX,
        paddings=[1, 0, 2, 3],
        pad_value=1.5,
        numpy=lambda x: np.pad(x, [(1, 0), (2, 3)], constant_values=1.5),
    ),
    Case("pad", real("a"), given([2, 0]), real(), numpy=lambda x, widths, v: np.pad(x, widths, constant_values=v)),
]
