"""Values that mean something to one program: its own constants, and -inf where a mask would put it."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import Operation

from ...dialects import pd
from ...dialects.core.dtypes import BOOL, FLOATS, Array
from ...dialects.core.tensor import Tensor
from ...dialects.core.traits import Constant, MovesData
from ...dialects.ir.analysis import Analysis
from ...dialects.ir.operation import PdOperation
from .values import Rng

MAX_CONSTANT = 1e15  # beyond it, a number stands for "no bound"
MAX_ELEMENTS = 8  # of one constant
PLANTED_ATTEMPTS = 3  # after them, integers are drawn as usual
SHARE = 0.4  # of the elements of an input that are replaced


class SpecialValues:
    """Plants values in inputs. `forward` is the program in primitives. The constants are those of the `programs`."""

    def __init__(self, forward: Analysis, programs: Sequence[Operation]):
        numbers = {number for program in programs for op in program.walk() for number in _numbers(op)}
        usable = (number for number in numbers if abs(number) < MAX_CONSTANT)
        self.constants = sorted({signed for number in usable for signed in (number, -number)} | {0})
        self.masked = _scores(forward)
        self._turn = 0

    def planted(self, rng: Rng, regime: str, name: str, array: Array, attempt: int) -> Array:
        """The array, with some of its elements replaced as the regime asks."""
        chosen = rng.random(array.shape) < (SHARE if array.size > 2 else 0.8)
        if regime == "masked" and name in self.masked and array.size > 1:
            chosen[..., 0] = False  # a row that is all masked has no softmax
            return np.where(chosen, -np.inf, array).astype(array.dtype)
        if regime == "levels" and array.dtype in FLOATS:
            return self._levelled(rng, array)
        if regime not in ("constants", "near constants") or array.dtype == BOOL:
            return array
        if array.dtype in FLOATS:
            values = rng.choice(self.constants, array.shape)
            if regime == "near constants":
                values = values + rng.choice([-1e-3, 1e-3, -0.1, 0.1], array.shape) * np.where(values, abs(values), 1)
            return np.where(chosen, values, array).astype(array.dtype)
        # One integer at a time, since most would be refused as an index.
        limits = np.iinfo(array.dtype)
        whole = [int(number) for number in self.constants if number % 1 == 0 and limits.min < number < limits.max]
        if not whole or attempt >= PLANTED_ATTEMPTS:
            return array
        self._turn += 1
        value = whole[self._turn % len(whole)]
        if regime == "near constants":
            value += rng.choice([-1, 1])
        return np.where(chosen, value, array).astype(array.dtype)

    def _levelled(self, rng: Rng, array: Array) -> Array:
        """Move all elements to one side of a constant, or make square matrices positive definite."""
        if array.ndim > 1 and array.shape[-1] == array.shape[-2] and rng.random() < 0.3:
            return (array + array.shape[-1] * np.eye(array.shape[-1])).astype(array.dtype)
        level = rng.choice([*self.constants, -1, 1]) * rng.choice([1, 1, 2])
        return np.asarray(level + array * rng.choice([-1, 1]) * rng.choice([1, 1, 0.01]), array.dtype)


def _numbers(op: Operation) -> list[float]:
    """The values of a constant, such as a clip's bounds and `ignore_index` have become."""
    if not isinstance(op, PdOperation) or not op.SCHEMA.has(Constant):
        return []
    given = op.arguments()
    return [float(number) for number in given.get("values", [given.get("value", 0)])[:MAX_ELEMENTS]]


def _scores(forward: Analysis) -> set[str]:
    """The inputs that are only moved, scaled and added to on their way into a maximum, as softmax's scores are."""
    reach: set[Tensor] = set()
    for call, results in reversed(forward.steps):
        operands = [x for x in call.tensors() if x.dtype in FLOATS]
        is_scaling = call.op is pd.multiply and any(x.source and x.source.op.has(Constant) for x in operands)
        passes = call.op.has(MovesData) or call.op in (pd.add, pd.cast, pd.where) or is_scaling
        if call.op in (pd.max, pd.logcumsumexp) or (passes and results[0] in reach):
            reach.update(operands)
    arguments = zip(forward.signature.arguments, forward.inputs, strict=True)
    return {argument.name for argument, x in arguments if x in reach and not argument.is_weight}
