"""The context in which a call runs at once, on arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..dialects import pd
from ..dialects.context import Context, Typed
from ..dialects.dims import Dim, Shape
from ..dialects.dtypes import FLOATS, INT64, Array
from ..dialects.errors import need
from ..dialects.facts import Facts
from ..dialects.grad_op import GradOp
from ..dialects.schema import Call, flatten
from ..dialects.tensor import Tensor
from .adjoints import ADJOINTS
from .kernels import run_kernel, sum_to, widen
from .products import PendingProduct, summed_product


class Eager(Context):
    keeps_types = True

    def __init__(self, seed: int = 0):
        super().__init__(Facts())
        self.seed = seed

    def wrap(self, array: Array | PendingProduct) -> Tensor:
        return Tensor(array.shape, array.dtype, self.facts, array)

    def emit(self, call: Call) -> list[Tensor]:
        return self._gradients(call.op, call) if isinstance(call.op, GradOp) else super().emit(call)

    def primitive(self, call: Call, types: list[Typed]) -> list[Tensor]:
        call = call.mapped(lambda tensor: tensor.value)
        if type(product := call.args.get("x")) is PendingProduct:
            shape: Any = types[0].shape
            target: Any = pd.reduced(product.shape, call.args["axis"], keepdim=True) if call.op is pd.sum else shape
            return [self.wrap(summed_product(product.x, product.y, target).reshape(shape))]
        return [self.wrap(array) for array in run_kernel(call, types, self.seed)]

    def put_off(self, matmul: Call) -> list[Tensor]:
        """Check a product, and leave its arithmetic to the sum that follows."""
        x, y = (matmul.args[s].value.mT if matmul.args[f"transpose_{s}"] else matmul.args[s].value for s in "xy")
        (typed,) = matmul.op.expand(matmul)
        return [self.wrap(PendingProduct(x, y, typed.shape, typed.dtype))]

    def _gradients(self, op: GradOp, call: Call) -> list[Tensor]:
        primals = op.primals(call)
        in_core_form = op.check(call, primals)
        if not (in_core_form and op in ADJOINTS and ADJOINTS[op].covers(call)):
            return op.derive(call)
        grads: Any = ADJOINTS[op](call.mapped(lambda tensor: widen(tensor.value)).args)
        names = op.wanted(call, primals)
        pairs = zip(flatten(grads[name] for name in names), flatten(primals[name] for name in names), strict=True)
        fit: Callable[[Array, Any], Array] = sum_to if op.forward.broadcasts else lambda grad, _: grad
        return [self.wrap(np.asarray(fit(np.asarray(grad), primal.shape), primal.dtype)) for grad, primal in pairs]

    def elements(self, tensor: Tensor) -> list[Dim]:
        need(tensor.dtype not in FLOATS, f"sizes must be integers, not {tensor}")
        return tensor.value.ravel().tolist()

    def sizes(self, dims: Shape) -> Tensor:
        return self.wrap(np.array(dims, INT64))
