"""A program as the checker runs it: plainly, with its rounding shaken, or all in float64."""

from collections.abc import Callable, Mapping, Sequence

import ml_dtypes
import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ...dialects.core.dtypes import BOOL, FLOAT64, FLOATS, Array
from ...dialects.core.grad_op import GradOp
from ...dialects.core.handler import ResultType
from ...dialects.core.schema import Call
from ...dialects.core.tensor import Tensor
from ...dialects.core.traits import Accumulates, Elementwise, Exact, Library
from ...dialects.ir.signature import Signature, main_function
from ...dialects.pd.casts import share_data
from ...interp.arguments import ArgumentChecker
from ...interp.eager import Eager
from ...interp.interpreter import Executable, Watcher
from ...lowering.decompose.decompose import decompose

LIBRARY_ULPS = 32


class Runner:
    def __init__(self, name: str, module: ModuleOp, parameters: Mapping[str, Array]):
        self.name = name
        self.module = module
        self.parameters = parameters
        self.func = main_function(module)
        self.signature = Signature.read(self.func)
        self.checker = ArgumentChecker(self.signature)
        self.executable = Executable(module)

    def __call__(
        self, inputs: Sequence[Array], handler: Eager | None = None, watch: Watcher | None = None
    ) -> list[Array]:
        return list(self.executable(self.checker(inputs, self.parameters)[0], handler or Eager(), watch))

    def decomposed(self) -> "Runner":
        module = self.module.clone()
        decompose(main_function(module))
        return Runner(self.name, module, self.parameters)


class PathRecorder(Eager):
    """Notes each single boolean that is computed. In order, those decide the path through branches and loops."""

    def __init__(self) -> None:
        super().__init__()
        self.path: list[Array] = []

    def primitive(self, call: Call, types: list[ResultType]) -> list[Tensor]:
        results = super().primitive(call, types)
        if _is_decision(results[0]):
            self.path.append(results[0].value)
        return results


def _is_decision(x: Tensor) -> bool:
    return x.dtype == BOOL and x.size == 1


class RoundingNoise(Eager):
    """Moves each rounded result by a few units in the last place, to show how much rounding matters.

    The move is a function of the value, so values that tie still do. Given the `path` of a plain run, it keeps to that.
    """

    def __init__(self, salt: int, path: Sequence[Array] = ()):
        super().__init__()
        self.salt = salt
        self.path = iter(path)

    def primitive(self, call: Call, types: list[ResultType]) -> list[Tensor]:
        results = super().primitive(call, types)
        if _is_decision(results[0]) and (decided := next(self.path, None)) is not None:
            return [self.wrap(np.full_like(results[0].value, decided.item()))]
        return results

    def emit(self, call: Call) -> list[Tensor]:
        results = super().emit(call)
        op = call.op.forward if isinstance(call.op, GradOp) else call.op
        is_library = op.has(Library)
        if not (is_library or op.has(Accumulates) or (op.has(Elementwise) and not op.has(Exact))):
            return results
        return [self.wrap(self._shake(r.value, as_a_whole=is_library)) if r.dtype in FLOATS else r for r in results]

    def _shake(self, array: Array, *, as_a_whole: bool) -> Array:
        wide = array.astype(FLOAT64)
        # The top three bits of a hash of the magnitude choose one of eight moves, from -2 to 2.
        bits = (np.abs(wide).view(np.uint64) ^ self.salt) * (0x9E3779B97F4A7C15 + 2 * self.salt)
        move = ((bits ^ bits >> 29) * 0xBF58476D1CE4E5B9 >> 61).astype(FLOAT64) / 1.75 - 2
        if as_a_whole:  # the error of a factorisation goes by the largest element
            largest = np.max(np.abs(wide), initial=0, where=np.isfinite(wide))
            return np.asarray(wide + move * LIBRARY_ULPS * epsilon(array) * largest * (wide != 0), array.dtype)
        return np.asarray(wide * (1 + move * epsilon(array)), array.dtype)


class Precise(Eager):
    """Computes in float64, whatever the types say.

    What has no derivative is `frozen` at its value in the first run, so that differences stop where gradients do.
    """

    keeps_types = False

    def __init__(self, frozen: list[list[Array]]):
        super().__init__()
        self.frozen = frozen
        self.replayed = iter(list(frozen))

    def run(self, call: Call, how: Callable[[Call], list[Tensor]] | None = None) -> list[Tensor]:
        is_outermost = not self.facts.reason
        stops = call.op is share_data or (is_outermost and not call.op.differentiable)
        wide = {name: FLOAT64 for name, value in call.args.items() if isinstance(value, np.dtype) and value in FLOATS}
        results = super().run(Call(call.op, call.args | wide), how)
        if stops and results[0].dtype in FLOATS and not isinstance(call.op, GradOp):
            # A step may change a branch or a count of trips, and then the earlier values no longer line up.
            if (earlier := next(self.replayed, None)) is not None and earlier[0].shape == results[0].shape:
                return list(map(self.wrap, earlier))
            self.frozen.append([result.value for result in results])
        return results


def epsilon(array: Array) -> float:
    return float(ml_dtypes.finfo(array.dtype).eps)
