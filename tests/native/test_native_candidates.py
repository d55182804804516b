"""The choice among kernels, with the example of `docs/adding-a-native-kernel.md` as the new one."""

import re

import numpy as np
from native_support import plan_of
from support import ROOT, random_arrays, traced

import xdsl_paddle as pdx
from xdsl_paddle.native.graph.nodes import Product
from xdsl_paddle.native.kernels.choice import CANDIDATES


def test_the_cheapest_kernel_that_applies_is_chosen_for_each_size(monkeypatch):
    (example,) = re.findall(r"```py\n(.*?)```", (ROOT / "docs/adding-a-native-kernel.md").read_text(), re.DOTALL)
    exec(example, names := {})
    monkeypatch.setitem(CANDIDATES, Product, [*CANDIDATES[Product], names["SmallProduct"]()])

    def uses_the_example(function, *shapes):
        fast = pdx.compile(traced(function, *([None] * len(shape) for shape in shapes)), threads=1)
        arrays = random_arrays(*shapes)
        np.testing.assert_allclose(fast(*arrays), function(*arrays), rtol=1e-12)
        return plan_of(fast, *arrays).scratch == 0  # since it packs nothing

    assert uses_the_example(lambda x, y: x.T @ y, (3, 2), (3, 4))
    assert not uses_the_example(lambda x, y: x.T @ y, (30, 20), (30, 40))
    assert not uses_the_example(lambda x, y: x @ y, (2, 2, 3), (2, 3, 4))
