"""Rewrites a program into those uses of ops that ONNX has, and ONNX Runtime gets right."""

from functools import partial
from math import inf, nan

from xdsl.dialects.func import FuncOp

from ....dialects import pd
from ....dialects.core.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, INT64, DType
from ....dialects.core.handler import ResultType, current
from ....dialects.core.params import Ints
from ....dialects.core.schema import Call, widen
from ....dialects.core.table import OpTable
from ....dialects.core.tensor import END, Tensor
from ....dialects.core.traits import Generates, HasBodies, MovesData
from ....dialects.ir.signature import Signature
from ....dialects.pd.ranges import positions
from ....dialects.pd.slicing import narrow, slice_extent
from ....dialects.shapes.dims import Shape, largest
from ....lowering.decompose.expansions import functions, scans
from ....lowering.decompose.target import Target
from ....lowering.rules.rule import ForwardRule
from ...export import convolutions
from ...export.accumulation import blocked_cumsum, blocked_sum, counted_from_front, padded, scaled_cumprod
from ...export.exporter import (
    Exporter,
    careful_put,
    exact_power,
    exported,
    four_bytes,
    never_empty,
    nonzero_of_vector,
    safe_floor_divide,
)
from . import norms, pooling

# The other primitives are expanded into these.
PRIMITIVES = (Target.MINIMAL.ops - {pd.index_add.name}) | {
    op.name
    for op in (
        *(pd.abs, pd.tanh, pd.erf, pd.elementwise_pow, pd.less_equal, pd.cumsum, pd.argsort, pd.nonzero),
        *(pd.take_along_axis, pd.put_along_axis, pd.seed_of_call),
    )
}
# Each of these composites and grad ops is brought to the form that ONNX has, or else decomposed.
FORMS = convolutions.FORMS | pooling.FORMS | norms.FORMS
GRADIENTS = convolutions.GRADIENTS | pooling.GRADIENTS | norms.GRADIENTS
OPS = PRIMITIVES | {op.name for op in (*FORMS, *(each.grad for each in convolutions.CONVOLUTIONS))}

# For the ops that are not written whole, where the usual expansion would be slow or take float64.
EXPANSIONS = OpTable(ForwardRule)
# For the uses of a primitive that ONNX lacks or leaves open, or that ONNX Runtime gets wrong.
REWRITES = OpTable(ForwardRule)
REWRITES.register(pd.elementwise_pow)(exact_power)
REWRITES.register(pd.floor_divide)(safe_floor_divide)
REWRITES.register(pd.nonzero)(nonzero_of_vector)
REWRITES.register(pd.sum)(blocked_sum)
REWRITES.register(pd.cumsum)(blocked_cumsum)


class OnnxExporter(Exporter):
    SYSTEM = "ONNX"

    def keeps(self, call: Call) -> bool:
        """ONNX Runtime has its composite ops in float32, and few of them in any other dtype."""
        if call.op.has(HasBodies):
            return True
        if not super().keeps(call) or any(x.dtype != FLOAT32 for x in call.tensors()):
            return False
        return norms.fits(call) and pooling.fits(call)

    def kernel_dtype(self, call: Call, x: Tensor, out: ResultType) -> DType:
        if any(x is call.args.get(name) for name in ("index", "indices")):
            return four_bytes(x.dtype)
        takes_any = call.op.has(MovesData) or call.op.has(Generates) or call.op in (pd.cast, pd.nonzero)
        takes_booleans = call.op in (pd.where, pd.equal)
        if takes_any or (takes_booleans and x.dtype == BOOL):
            return x.dtype
        return four_bytes(x.dtype)


def onnx_target(signature: Signature) -> Target:
    """What a program is decomposed for. Library ops stay, to be refused by name.

    It has float64 unless the program was decomposed for a target without.
    """
    dtypes = {*signature.dtypes, "int64"} if signature.dtypes else None
    return Target(OPS | pd.LIBRARY_OPS, dtypes, [*FORMS.values(), *GRADIENTS.values(), *EXPANSIONS.values()])


def for_onnx(func: FuncOp) -> FuncOp:
    """A copy of a function that has been decomposed for `onnx_target`, in the forms that the writer knows."""
    target = onnx_target(Signature.read(func))
    return exported(func, target.changed(rules=[*target.rules, *REWRITES.values()]), OnnxExporter)


@EXPANSIONS.register(pd.relu)
def _relu(x: Tensor) -> Tensor:
    """ONNX Runtime's `Where` takes ten times as long as its `Max`."""
    return pd.maximum(x, 0)


@EXPANSIONS.register(pd.cumprod)
def _cumprod(x: Tensor, dim: int) -> Tensor:
    return scaled_cumprod(x, dim, partial(scans.doubling, combine=pd.multiply))


@EXPANSIONS.register(pd.logcumsumexp)
def _logcumsumexp(x: Tensor, axis: int) -> Tensor:
    return scans.doubling(widen(x), axis, scans.log_add_exp).astype(x.dtype)


@REWRITES.register(pd.put_along_axis)
def _put_along_axis(arr: Tensor, indices: Tensor, values: Tensor, axis: int, reduce: str) -> Tensor:
    """ONNX does not say which of repeated indices is assigned. So all but the last go to spare places at the end."""
    count = indices.shape[axis]
    if reduce != "assign" or current().facts.at_most(count, 1):
        return careful_put(arr, indices, values, axis, reduce)
    size = arr.shape[axis]
    turns = pd.expand(positions(count, axis, indices.ndim), indices.shape)
    last = pd.put_along_axis(pd.full(arr.shape, -1, INT64), indices, turns, axis, "amax")
    is_last = pd.take_along_axis(last, indices, axis) == turns
    places = pd.where(is_last, counted_from_front(indices, size), turns + size)
    return narrow(pd.put_along_axis(padded(arr, axis, 0, count), places, values, axis), axis, 0, size)


@REWRITES.register(pd.erf)
def _erf(x: Tensor) -> Tensor:
    """ONNX Runtime has none for float64."""
    if x.dtype == FLOAT64:
        return functions.erf(x)
    return NotImplemented


@REWRITES.register(pd.max)
def _max(x: Tensor, axis: Ints, keepdim: bool) -> Tensor:
    """ONNX leaves open what a NaN does to `ReduceMax`."""
    x = never_empty(x, axis)
    largest = pd.max(x, axis, keepdim)
    if x.dtype not in FLOATS:
        return largest
    return pd.where(pd.max(pd.isnan(x).astype("int32"), axis, keepdim) > 0, nan, largest)


@REWRITES.register(pd.argsort)
def _argsort(x: Tensor, axis: int, descending: bool) -> tuple[Tensor, ...]:
    """`TopK` needs an element, so an empty axis is lent one."""
    length = x.shape[axis]
    if current().facts.at_most(1, length):
        return _sorted(x, axis, descending)
    results = _sorted(padded(x, axis, 0, largest(length, 1) - length), axis, descending)
    return tuple(narrow(result, axis, 0, length) for result in results)


def _sorted(x: Tensor, axis: int, descending: bool) -> tuple[Tensor, ...]:
    """`TopK` is stable, and has no place for NaN. A second sort moves those to their end."""
    if x.dtype not in FLOATS:
        return pd.argsort(x, axis, descending)
    _, order = pd.argsort(pd.where(pd.isnan(x), inf, x), axis, descending)
    _, again = pd.argsort(pd.isnan(pd.take_along_axis(x, order, axis)).astype(INT64), axis, descending)
    order = pd.take_along_axis(order, again, axis)
    return pd.take_along_axis(x, order, axis), order


@REWRITES.register(pd.strided_slice)
def _strided_slice(out: ResultType, x: Tensor, axes: Ints, starts: Shape, ends: Shape, strides: Ints) -> Tensor:
    """Going backwards from before the first element, `Slice` starts at that element, where Python takes none."""
    (axis,) = axes
    (start,) = starts
    (end,) = ends
    (step,) = strides
    if step > 0 or (isinstance(start, int) and start >= -1):
        return NotImplemented
    first, length = slice_extent(x.shape[axis], start, end, step)
    skipped = x.shape[axis] - 1 - first
    backwards = pd.strided_slice(x, axis, -1, -END, -1)
    return pd.strided_slice(backwards, axis, skipped, skipped - length * step, -step).reshape(out.shape)


@REWRITES.register(pd.expand)
def _expand(out: ResultType, x: Tensor, shape: Shape) -> Tensor:
    """For "keep this size", `Expand` takes 1 in place of -1."""
    if shape == out.shape:
        return NotImplemented
    own = (1,) * (len(shape) - x.ndim) + x.shape
    sizes = pd.where((given := current().sizes(shape)) < 0, current().sizes(own), given)
    return pd.expand(x, current().facts.sizes(tuple(current().elements(sizes))))
