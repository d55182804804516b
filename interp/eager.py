"""The handler in which a call runs at once, on arrays."""

import numpy as np

from ..dialects.core.control import ControlGradOp
from ..dialects.core.dtypes import FLOATS, INT64, Array
from ..dialects.core.grad_op import GradOp
from ..dialects.core.handler import Handler, ResultType
from ..dialects.core.schema import Call, flatten
from ..dialects.core.tensor import Tensor
from ..dialects.core.traits import Broadcasts, HasBodies
from ..dialects.errors import Error
from ..dialects.shapes.dims import Dim, Shape
from ..dialects.shapes.facts import Facts
from .adjoints.registry import ADJOINTS
from .kernels.reductions import sum_to
from .kernels.registry import run_kernel, widen_arrays


class Eager(Handler):
    unrolls = True

    def __init__(self, seed: int = 0):
        super().__init__(Facts())
        self.seed = seed

    def wrap(self, array: Array) -> Tensor:
        return Tensor(array.shape, array.dtype, self.facts, array)

    def emit(self, call: Call) -> list[Tensor]:
        if isinstance(call.op, ControlGradOp):  # unchecked, since a check would look into the branch not taken
            return call.op.derive(call)
        if isinstance(call.op, GradOp):
            return self._gradients(call.op, call)
        if call.op.has(HasBodies):
            return call.op.unroll(call)
        return super().emit(call)

    def primitive(self, call: Call, types: list[ResultType]) -> list[Tensor]:
        return [self.wrap(array) for array in run_kernel(call.mapped(lambda tensor: tensor.value), types, self.seed)]

    def _gradients(self, op: GradOp, call: Call) -> list[Tensor]:
        primals = op.primals(call)
        grads = None
        if op.check(call, primals) and op in ADJOINTS and ADJOINTS[op].covers(call):
            grads = ADJOINTS[op].gradients(call.mapped(lambda tensor: widen_arrays(tensor.value)).args)
        if grads is None:
            return op.derive(call)
        names = op.wanted(call, primals)
        results: list[Tensor] = []
        for grad, primal in zip(flatten(grads[n] for n in names), flatten(primals[n] for n in names), strict=True):
            if op.forward.has(Broadcasts):
                fitted = sum_to(np.asarray(grad), primal.shape)
            else:
                fitted = grad
            results.append(self.wrap(np.asarray(fitted, primal.dtype)))
        return results

    def elements(self, tensor: Tensor) -> list[Dim]:
        if tensor.dtype in FLOATS:
            raise Error(f"sizes must be integers, not {tensor}")
        return tensor.value.ravel().tolist()

    def sizes(self, dims: Shape) -> Tensor:
        return self.wrap(np.array(dims, INT64))
