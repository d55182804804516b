"""Finds and runs the kernel of a primitive."""

from typing import TypeAlias

import numpy as np

from ...dialects.core.dtypes import FLOAT32, HALVES, Array
from ...dialects.core.handler import ResultType
from ...dialects.core.schema import Call
from ...dialects.core.table import OpFunction, OpTable
from ...dialects.core.traits import MovesData, ReadsShapeOnly

Ints: TypeAlias = tuple[int, ...]

# A kernel may also ask for `out`, the type of the first result, and for `run_seed`, the seed of the whole run.
KERNELS = OpTable(OpFunction, extras=["out", "run_seed"])
kernel = KERNELS.register


def widen_arrays(value: object) -> object:
    if type(value) is list:
        return [widen_arrays(item) for item in value]
    if isinstance(value, np.ndarray) and value.dtype in HALVES:
        return value.astype(FLOAT32)
    return value


def run_kernel(call: Call, types: list[ResultType], seed: int = 0) -> list[Array]:
    """Run a primitive on NumPy. `call` holds arrays in place of tensors."""
    function = KERNELS[call.op]
    args = call.args
    if not call.op.has(MovesData) and not call.op.has(ReadsShapeOnly):
        args = {name: widen_arrays(value) for name, value in args.items() if name in function.uses}
    returned = function(args, out=types[0], run_seed=seed)
    results = returned if isinstance(returned, tuple) else [returned]
    return [np.asarray(result, typed.dtype) for result, typed in zip(results, types, strict=True)]
