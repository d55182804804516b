"""Finds and runs the kernel of a primitive."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from ...dialects.core.dtypes import FLOAT32, HALVES, Array
from ...dialects.core.grad_op import used_parameters
from ...dialects.core.handler import ResultType
from ...dialects.core.schema import Call, Schema
from ...dialects.core.traits import MovesData, ReadsShapeOnly

Ints: TypeAlias = tuple[int, ...]
F = TypeVar("F", bound=Callable[..., object])


class Kernel(NamedTuple):
    function: Callable[..., object]
    uses: list[str]


KERNELS: dict[Schema, Kernel] = {}


def kernel(op: Schema) -> Callable[[F], F]:
    """A kernel names the op's parameters that it uses, and may ask for the result's type `out`, and `call_seed`."""

    def register(function: F) -> F:
        KERNELS[op] = Kernel(function, used_parameters(op, function, also=["out", "call_seed"]))
        return function

    return register


def widen_arrays(value: object) -> object:
    if type(value) is list:
        return [widen_arrays(item) for item in value]
    return value.astype(FLOAT32) if isinstance(value, np.ndarray) and value.dtype in HALVES else value


def run_kernel(call: Call, types: list[ResultType], seed: int = 0) -> list[Array]:
    """`call` holds arrays in place of tensors."""
    function, uses = KERNELS[call.op]
    available = {"out": types[0], "call_seed": seed} | call.args
    computes = not call.op.has(MovesData) and not call.op.has(ReadsShapeOnly)
    returned = function(**{name: widen_arrays(available[name]) if computes else available[name] for name in uses})
    results = returned if isinstance(returned, tuple) else [returned]
    return [np.asarray(result, typed.dtype) for result, typed in zip(results, types, strict=True)]
