import numpy as np
from case import Case, given, real


def assigned(key):
    def expected(x, values=(1.5, -2)):
        x = x.copy()
        x[key] = values
        return x

    return expected


CASES = [
    Case(
        "set_value",
        real("a", "b"),
        starts=[-1, -2],
        ends=[-10_000, 10_000],
        steps=[-2, 1],
        axes=[0, 1],
        shape=[2],
        values=[1.5, -2],
        at_least={"b": 2},
        numpy=assigned(np.s_[::-2, -2:]),
    ),
    Case(
        "set_value_with_tensor",
        real("a", "b", "c"),
        real("~b", 1, 1),
        starts=[-1, 1],
        ends=[0, 100],
        steps=[1, 2],
        axes=[0, 2],
        decrease_axes=[0],
        none_axes=[2],
        at_least={"a": 1},
        numpy=assigned(np.s_[-1, :, None, 1::2]),
    ),
    Case(
        "set_value_with_tensor",
        real("a", "b"),
        real("b"),
        starts=given([1]),
        ends=given([-1]),
        steps=[1],
        axes=[0],
        numpy=assigned(np.s_[1:-1]),
    ),
]
