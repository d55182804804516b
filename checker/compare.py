"""Runs two functions with one signature at a few shapes, and compares their results."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..dialects.dims import substitute, symbols
from ..dialects.dtypes import FLOATS
from ..dialects.errors import Error, need
from ..dialects.signature import Argument


def first_difference(
    inputs: Sequence[Argument], reference: Callable[..., Any], other: Callable[..., Any]
) -> str | None:
    rng, ran = np.random.default_rng(0), 0
    for size in (3, 1, 0, 8, 32):
        sizes = dict.fromkeys(symbols(*(dim for argument in inputs for dim in argument.shape)), size)
        shapes: Any = [[substitute(dim, sizes) for dim in argument.shape] for argument in inputs]
        arrays = [np.asarray(rng.uniform(0.1, 1, shape), a.dtype) for a, shape in zip(inputs, shapes, strict=True)]
        try:
            wanted = reference(*arrays)
        except Error:
            continue
        ran += 1
        for index, (want, got) in enumerate(zip(wanted, other(*arrays), strict=True)):
            tolerance = 1e-2 if want.dtype.itemsize == 2 else 1e-4 if want.dtype in FLOATS else 0
            if want.shape != got.shape or not np.allclose(
                want.astype(float), got.astype(float), tolerance, tolerance, True
            ):
                return f"result {index} differs at the shapes {shapes}"
    need(ran, "no valid input was found, so nothing was checked")
    return None
