"""A program as the checker runs it: plainly, with its rounding shaken, or all in float64."""

from collections.abc import Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ..dialects import pd
from ..dialects.dtypes import FLOAT64, FLOATS, Array
from ..dialects.grad_op import GradOp
from ..dialects.schema import Call
from ..dialects.signature import Signature, main_function
from ..dialects.tensor import Tensor
from ..interp.arguments import ArgumentChecker
from ..interp.eager import Eager
from ..interp.interpreter import Executable, Watcher

_EXACT = {pd.abs, pd.floor, pd.maximum, pd.where, pd.share_data, pd.remainder}
_SUMMING = {pd.sum, pd.reduce_as, pd.matmul, pd.cumsum, pd.cumprod, pd.logcumsumexp, pd.index_add, pd.fold}


class Witness:
    def __init__(self, name: str, module: ModuleOp, parameters: Mapping[str, Array]):
        self.name, self.module, self.parameters = name, module, parameters
        self.func = main_function(module)
        self.signature = Signature.read(self.func)
        self.checker = ArgumentChecker(self.signature)
        self.executable = Executable(module, fuse=False)

    def __call__(
        self, inputs: Sequence[Array], context: Eager | None = None, watch: Watcher | None = None
    ) -> list[Array]:
        return list(self.executable(self.checker(inputs, self.parameters)[0], context or Eager(), watch))


class Shaken(Eager):
    """Moves each rounded result by up to a unit in the last place, to show how much rounding matters.

    The move is a function of the value, so values that tie still do.
    """

    def __init__(self, salt: int):
        super().__init__()
        self.salt = salt

    def emit(self, call: Call) -> list[Tensor]:
        results = super().emit(call)
        op = call.op.forward if isinstance(call.op, GradOp) else call.op
        if op in _SUMMING or (op.elementwise and op not in _EXACT):
            return [self.wrap(self._shake(r.value)) if r.dtype in FLOATS else r for r in results]
        return results

    def _shake(self, array: Array) -> Array:
        wide = array.astype(FLOAT64)
        bits = (np.abs(wide).view(np.uint64) ^ self.salt) * (0x9E3779B97F4A7C15 + 2 * self.salt)
        move = ((bits ^ bits >> 29) * 0xBF58476D1CE4E5B9 >> 61).astype(FLOAT64) / 1.75 - 2
        return np.asarray(wide * (1 + move * epsilon(array)), array.dtype)


class Precise(Eager):
    """Computes in float64, whatever the types say.

    What has no derivative is `frozen` at its value in the first run, so that differences stop where gradients do.
    """

    keeps_types = False

    def __init__(self, frozen: list[list[Array]]):
        super().__init__()
        self.frozen, self.replayed = frozen, iter(list(frozen))

    def run(self, call: Call, how: Any = None) -> list[Tensor]:
        stops = not self.facts.reason and not call.op.differentiable
        wide = {name: FLOAT64 for name, value in call.args.items() if isinstance(value, np.dtype) and value in FLOATS}
        results = super().run(Call(call.op, call.args | wide), how)
        if stops and results[0].dtype in FLOATS and not isinstance(call.op, GradOp):
            if (earlier := next(self.replayed, None)) is not None:
                return list(map(self.wrap, earlier))
            self.frozen.append([result.value for result in results])
        return results


def epsilon(array: Array) -> float:
    return float(ml_dtypes.finfo(array.dtype).eps)
