"""The handler in which a primitive becomes JAX calls.

A tensor's value is a JAX array, or a NumPy one if it follows from sizes and constants alone. So a shape stays known
under `jit`, however the program computes it. Under `jax.export` some dims are symbolic: ours describe the tensors, and
`size` turns them into JAX's.
"""

from collections.abc import Sequence
from functools import reduce
from math import prod
from operator import floordiv, mul
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array as JaxArray
from xdsl.ir import Operation

from ...dialects import pd
from ...dialects.core.dtypes import BFLOAT16, FLOAT32, HALVES, INT64
from ...dialects.core.grad_op import GradOp
from ...dialects.core.handler import Handler, ResultType
from ...dialects.core.schema import Arguments, Call, as_list
from ...dialects.core.table import OpFunction, OpTable
from ...dialects.core.tensor import Tensor, as_objects
from ...dialects.core.traits import HasBodies, KeepsHalves, MovesData, Random
from ...dialects.errors import Error
from ...dialects.ir.locations import source_name
from ...dialects.shapes.dims import Atom, Dim, Expr, Shape, is_static, is_symbol, static
from ...dialects.shapes.facts import Facts
from ...interp.kernels import run_kernel
from ...lowering.rules.rulebook import Rulebook

Size: TypeAlias = Any  # an int, or one of JAX's symbolic dims, whose class is private
Sizes: TypeAlias = tuple[Size, ...]
MAX_HOST_ELEMENTS = 1024  # a larger constant is left for XLA to make

# Each has JAX arrays for tensors and JAX's dims for ours. It may also ask for the `replay`, the `call`, and
# `out_shape`, that of its first result.
CONVERSIONS = OpTable(OpFunction, extras=["replay", "call", "out_shape"])
converts = CONVERSIONS.register
# Each takes the op's own arguments, and may also ask for the `replay` and the `call`.
CONTROL_FLOW = OpTable(OpFunction, extras=["replay", "call"])

_COMBINE = {
    "floordiv": floordiv,
    "product": mul,
    "min": jax.core.min_dim,  # pyright: ignore[reportAttributeAccessIssue]
    "max": jax.core.max_dim,  # pyright: ignore[reportAttributeAccessIssue]
    "bcast": jax.core.max_dim,  # pyright: ignore[reportAttributeAccessIssue]  # JAX's symbolic dims are never 0
}


class SizeFromData(Error):
    """XLA needs a size that is not known before the program runs."""


class Replay(Handler):
    """One pass over a function. With `unrolls_loops`, loops run in Python, so that sizes may change between trips."""

    def __init__(self, seed: JaxArray, *, unrolls_loops: bool = False):
        super().__init__(Facts())
        self.seed = seed
        self.unrolls_loops = unrolls_loops
        self.symbols: dict[str, Size] = {}
        self.failures: list[JaxArray] = []  # 0-d booleans, each true where the interpreter would raise
        self.source = ""
        self._widened: set[Tensor] = set()  # the float32 tensors whose values came from bfloat16

    def reach(self, operation: Operation) -> None:
        self.source = source_name(operation)

    def size(self, dim: Dim) -> Size:
        if isinstance(dim, int):
            return dim
        if dim.text in self.symbols:
            return self.symbols[dim.text]
        return sum(prod(map(self._atom, monomial), start=factor) for monomial, factor in dim.terms.items())

    def _atom(self, atom: Atom) -> Size:
        if atom.text in self.symbols:
            return self.symbols[atom.text]
        if not atom.args:
            raise self.size_from_data()
        return reduce(_COMBINE[atom.function], map(self.size, atom.args))

    def size_from_data(self) -> SizeFromData:
        return SizeFromData(f"{self.source} has a size that depends on data, and XLA needs every size before it runs")

    def emit(self, call: Call) -> list[Tensor]:
        if call.op.has(HasBodies):
            return CONTROL_FLOW[call.op](call.args, replay=self, call=call)
        if not call.op.primitive and call.op in CONVERSIONS:
            with Handler(self.facts) as inference:
                types = list(map(ResultType.of, inference.emit(call)))
            if (results := self._converted(call, types)) is not None:
                return results
        if isinstance(call.op, GradOp):
            return Rulebook().gradients(call.op, call)
        return super().emit(call)

    def primitive(self, call: Call, types: list[ResultType]) -> list[Tensor]:
        if (elements := types[0].elements) is not None:
            return [self._of_elements(types[0], list(elements.flat))]
        if _is_for_host(call, types):
            with np.errstate(all="ignore"):
                arrays = run_kernel(call.mapped(lambda x: x.value), types)
            results = [self.tensor(ResultType(array.shape, array.dtype), array) for array in arrays]
        else:
            results = self._converted(call, types)
        assert results is not None
        if (call.op is pd.cast or call.op.has(MovesData)) and results[0].dtype == FLOAT32 and self.in_bfloat16(call):
            self._widened.add(results[0])
        return results

    def in_bfloat16(self, call: Call) -> bool:
        """Whether bfloat16 holds all the operands exactly, as it does a product's in mixed precision."""
        return all(x.dtype == BFLOAT16 or x in self._widened for x in call.tensors())

    def _converted(self, call: Call, types: list[ResultType]) -> list[Tensor] | None:
        conversion = CONVERSIONS[call.op]
        extras: Arguments = {"replay": self, "call": call}
        if "out_shape" in conversion.uses:
            extras["out_shape"] = tuple(map(self.size, types[0].shape))
        widens = not call.op.has(KeepsHalves) and not isinstance(call.op, GradOp)
        args = {name: self._argument(value, widens) for name, value in call.args.items() if name in conversion.uses}
        returned = conversion(args, **extras)
        if returned is None:
            return None
        return [self.define(*pair) for pair in zip(types, as_list(returned), strict=True)]

    def _argument(self, value: object, widens: bool) -> object:
        if isinstance(value, Tensor):
            return jnp.asarray(value.value, FLOAT32 if widens and value.dtype in HALVES else value.dtype)
        if isinstance(value, list | tuple):
            return type(value)(self._argument(item, widens) for item in value)
        if isinstance(value, Expr):
            return self.size(value)
        return value

    def define(self, typed: ResultType, value: JaxArray) -> Tensor:
        """Make a tensor of a result. A symbol that is new here, and does not come from data, takes JAX's size."""
        result = self.tensor(typed)
        for dim, size in zip(result.shape, value.shape, strict=True):
            if is_symbol(dim):
                self.symbols.setdefault(str(dim), size)
        result.value = with_shape(value.astype(typed.dtype), tuple(map(self.size, result.shape)))
        return result

    def _of_elements(self, typed: ResultType, dims: Sequence[Dim]) -> Tensor:
        if is_static(dims):
            value = np.array(dims).astype(typed.dtype)
        else:
            value = jnp.stack([jnp.asarray(self.size(dim), INT64) for dim in dims]).astype(typed.dtype)
        return self.tensor(typed, value.reshape(static(*typed.shape)))

    def sizes(self, dims: Shape) -> Tensor:
        return self._of_elements(ResultType((len(dims),), INT64, as_objects(dims, (len(dims),))), dims)

    def elements(self, tensor: Tensor) -> Sequence[Dim]:
        if is_on_host(tensor):
            return tensor.value.ravel().tolist()
        if tensor.elements is None:
            raise self.size_from_data()
        return super().elements(tensor)

    def has_failed(self) -> JaxArray:
        return reduce(jnp.logical_or, self.failures, jnp.asarray(False))


def with_shape(x: JaxArray, shape: Sizes) -> JaxArray:
    """`x` has this shape, but JAX may write a symbolic size otherwise. A pad by the difference, 0, tells it."""
    if x.shape == shape:
        return x
    widths = [(0, size - own, 0) for size, own in zip(shape, x.shape, strict=True)]
    assert not any(isinstance(after, int) and after for _, after, _ in widths), f"{x.shape} is not {shape}"
    return jax.lax.pad(x, jnp.zeros((), x.dtype), widths)


def is_on_host(x: Tensor) -> bool:
    return isinstance(x.value, np.ndarray)


def _is_for_host(call: Call, types: list[ResultType]) -> bool:
    dims = [dim for value in call.args.values() for dim in as_list(value) if isinstance(dim, Expr)]
    if dims or call.op.has(Random) or not all(map(is_on_host, call.tensors())):
        return False
    return call.op is pd.nonzero or all(prod(static(*typed.shape)) <= MAX_HOST_ELEMENTS for typed in types)


def varying_alike(arrays: Sequence[JaxArray], others: Sequence[JaxArray] = ()) -> list[JaxArray]:
    """Under `shard_map`, mark each array as varying over every mesh axis that it or one of the others varies over.

    JAX demands that of a loop's carries. It also keeps the transpose of a function from summing over the devices.
    """

    def axes(x: JaxArray) -> frozenset[object]:
        return jax.typeof(x).manual_axis_type.varying

    union = frozenset[object]().union(*map(axes, [*arrays, *others]))
    return [x if axes(x) == union else jax.lax.pcast(x, tuple(union - axes(x)), to="varying") for x in arrays]


def precision(in_bfloat16: bool) -> jax.lax.Precision | None:
    """Return that of a product. Accelerators round float32 operands by default; here the user must ask for that.

    What they round to holds any bfloat16, so such operands lose nothing by it.
    """
    if in_bfloat16 or jax.config.jax_default_matmul_precision:  # pyright: ignore[reportAttributeAccessIssue]
        return None
    return jax.lax.Precision.HIGHEST
