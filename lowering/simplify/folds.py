"""Simplifications of primitives. None changes a result at NaN, at an infinity or on an empty tensor."""

from math import copysign, nan, prod

import numpy as np

from ...dialects import pd
from ...dialects.core.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, HALVES, Array, DType
from ...dialects.core.handler import ResultType, current
from ...dialects.core.schema import Arguments, Call, Schema
from ...dialects.core.table import OpFunction, OpTable
from ...dialects.core.tensor import Tensor
from ...dialects.core.traits import Constant, Elementwise, Random
from ...dialects.errors import Error
from ...dialects.ir.emitter import Emitter
from ...dialects.pd.movement import is_as_asked
from ...dialects.shapes.dims import Shape, bounds, divide_exactly, is_static, static
from ...interp.kernels.registry import run_kernel

# Larger results are left to run time, so that folding never bloats the IR.
MAX_FOLDED_ELEMENTS = 64
# A fold may also ask for `out`, the type of the result.
FOLDS = OpTable(OpFunction, extras=["out"])
folds = FOLDS.register


def folded(emitter: Emitter, call: Call, out: ResultType) -> Tensor | None:
    if call.op.has(Constant) or call.op.has(Random):
        return None
    if (result := _constant_result(call, out)) is not None:
        return result
    if call.op is pd.shape:
        earliest = emitter.size_values.shaped.get(call.args["input"].shape)
        is_earliest = earliest is None or earliest.value is call.args["input"].value
        if is_earliest:
            return None
        return emitter.sizes(call.args["input"].shape)
    if call.op.has(Elementwise) and (result := _before_expanding(call, out)) is not None:
        return result
    if call.op not in FOLDS:
        return None
    return FOLDS[call.op](call.args, out=out)


def made_by(op: Schema, x: Tensor) -> Arguments:
    """The arguments of the call that made `x`, if it is a call of `op`."""
    if x.source is not None and x.source.op is op:
        return x.source.args
    return {}


def _is(x: Tensor, number: float) -> bool:
    value = made_by(pd.full, x).get("value", nan)
    return value == number and (x.dtype not in FLOATS or copysign(1, value) == copysign(1, number))


def _constant(x: Tensor) -> Array | None:
    made = x.source
    if made is not None and made.op.has(Constant) and _is_small(x.shape):
        return run_kernel(made, [ResultType(x.shape, x.dtype)])[0]
    return None


def _is_small(shape: Shape) -> bool:
    return is_static(shape) and max(prod(static(*shape)), *static(*shape), 0) <= MAX_FOLDED_ELEMENTS


def _constant_result(call: Call, out: ResultType) -> Tensor | None:
    if out.elements is not None and is_static(out.elements.flat):
        values = list(out.elements.flat)
    else:
        arrays = {}
        for tensor in call.tensors():
            if (array := _constant(tensor)) is None:
                return None
            arrays[tensor] = array
        if not _is_small(out.shape) or not all(is_static(v) for v in call.args.values() if type(v) is tuple):
            return None
        try:
            with np.errstate(all="ignore"):
                (array,) = run_kernel(call.mapped(arrays.get), [out])
        except Error:
            return None  # such as an index out of range, which is an error only if the op runs
        values = (array.astype(FLOAT64) if out.dtype in FLOATS else array).ravel().tolist()
    if len(set(map(repr, values))) == 1:
        return pd.full(out.shape, values[0], out.dtype)
    return pd.assign_value(out.shape, out.dtype, values)


def _unexpanded(x: Tensor) -> Tensor:
    if x.ndim and (args := made_by(pd.full, x)):
        return pd.full((), args["value"], x.dtype)
    source = made_by(pd.expand, x).get("x")
    if source is not None and all(a in (1, b) for a, b in zip(source.shape[::-1], x.shape[::-1], strict=False)):
        return source
    return x


def _before_expanding(call: Call, out: ResultType) -> Tensor | None:
    """An elementwise op broadcasts by itself, and does less work before an expand than after it."""
    if call.op is pd.floor_divide and bounds(prod(out.shape))[0] < 1:
        known_nonzero = made_by(pd.full, call.args["y"]).get("value")
        if not known_nonzero:
            return None  # a divisor of 0 is an error only if there is an element to divide
    smaller = {name: _unexpanded(value) for name, value in call.args.items() if type(value) is Tensor}
    if all(tensor is call.args[name] for name, tensor in smaller.items()):
        return None
    return pd.expand(current().run(Call(call.op, call.args | smaller))[0], out.shape)


def _negated(x: Tensor) -> Tensor | None:
    args = made_by(pd.multiply, x)
    if args and _is(args["y"], -1):
        return args["x"]
    return None


@folds(pd.add)
def _add(x: Tensor, y: Tensor) -> Tensor:
    for a, b in ((x, y), (y, x)):
        if _is(b, -0.0):  # adding +0 would turn -0 into +0
            return a
        if (positive := _negated(b)) is not None:
            return a - positive
    left = made_by(pd.reduce_as, x)
    right = made_by(pd.reduce_as, y)
    if left and right and x.shape == y.shape and left["x"].shape == right["x"].shape and x.dtype not in HALVES:
        return pd.reduce_as(left["x"] + right["x"], x.shape)
    return NotImplemented


@folds(pd.subtract)
def _subtract(x: Tensor, y: Tensor) -> Tensor:
    if (positive := _negated(y)) is not None:
        return x + positive
    if _is(y, 0):
        return x
    return NotImplemented


@folds(pd.multiply)
def _multiply(x: Tensor, y: Tensor) -> Tensor:
    if made_by(pd.full, x) and not made_by(pd.full, y):
        return y * x
    if _is(y, 1):
        return x
    if _is(y, -1) and (positive := _negated(x)) is not None:
        return positive
    return NotImplemented


@folds(pd.divide, pd.floor_divide, pd.elementwise_pow)
def _by_one(x: Tensor, y: Tensor) -> Tensor:
    if _is(y, 1):
        return x
    return NotImplemented


@folds(pd.where)
def _where(out: ResultType, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    if constant := made_by(pd.full, condition):
        return pd.expand(x if constant["value"] else y, out.shape)
    if (test := made_by(pd.equal, condition)) and test["x"].dtype == BOOL and _is(test["y"], False):
        return pd.where(test["x"], y, x)
    if x.dtype == BOOL and _is(x, True) and _is(y, False):
        return condition
    return NotImplemented


@folds(pd.cast)
def _cast(x: Tensor, dtype: DType) -> Tensor:
    if x.dtype == dtype:
        return x
    source = made_by(pd.cast, x).get("x")
    lossless = source is not None and (
        source.dtype == BOOL
        or (source.dtype in HALVES and x.dtype in (FLOAT32, FLOAT64))
        or (source.dtype.kind == x.dtype.kind and source.dtype.itemsize < x.dtype.itemsize)
    )
    if not lossless:
        return NotImplemented
    return pd.cast(source, dtype)


@folds(pd.share_data)
def _share_data(x: Tensor) -> Tensor:
    if x.dtype not in FLOATS or made_by(pd.share_data, x):
        return x
    return NotImplemented


def _refilled(x: Tensor, shape: Shape) -> Tensor:
    """Fold any movement of a tensor whose elements are all one value."""
    source = _unexpanded(x)
    if x.ndim and not source.ndim:
        return pd.expand(source, shape)
    return NotImplemented


@folds(pd.reshape)
def _reshape(out: ResultType, x: Tensor, shape: Shape) -> Tensor:
    if out.shape == x.shape:
        return x
    if not is_as_asked(out.shape, shape):
        return NotImplemented
    # A reshape whose element count is not proven is a check, so it stays.
    if prod(out.shape) == x.size:
        if (inner := made_by(pd.reshape, x)) and inner["x"].size == x.size:
            return pd.reshape(inner["x"], out.shape)
        if (refilled := _refilled(x, out.shape)) is not NotImplemented:
            return refilled
    dynamic = [dim for dim in shape if not isinstance(dim, int)]
    fixed = prod(dim for dim in shape if isinstance(dim, int))
    if len(dynamic) == 1 and fixed > 0 and divide_exactly(x.size, fixed) == dynamic[0]:
        return pd.reshape(x, [dim if isinstance(dim, int) else -1 for dim in shape])  # which needs no shape value
    return NotImplemented


@folds(pd.transpose)
def _transpose(out: ResultType, x: Tensor, perm: tuple[int, ...]) -> Tensor:
    if inner := made_by(pd.transpose, x):
        return pd.transpose(inner["x"], [inner["perm"][axis] for axis in perm])
    moved = [axis for axis in perm if x.shape[axis] != 1]
    if moved == sorted(moved):
        return pd.reshape(x, out.shape)
    return _refilled(x, out.shape)


@folds(pd.expand)
def _expand(out: ResultType, x: Tensor, shape: Shape) -> Tensor:
    if out.shape == x.shape:
        return x
    if not is_as_asked(out.shape, shape):
        return NotImplemented
    if args := made_by(pd.full, x):
        return pd.full(shape, args["value"], x.dtype)
    if inner := made_by(pd.expand, x):
        return pd.expand(inner["x"], shape)
    return NotImplemented


@folds(pd.strided_slice)
def _strided_slice(out: ResultType, x: Tensor, axes: tuple[int], strides: tuple[int]) -> Tensor:
    whole = out.shape == x.shape
    if whole and strides == (1,):
        return x
    inner = made_by(pd.strided_slice, x)
    if whole and inner and inner["x"].shape == x.shape and (inner["axes"], inner["strides"]) == (axes, (-1,)):
        if strides == (-1,):
            return inner["x"]
        return NotImplemented
    return _refilled(x, out.shape)


@folds(pd.concat)
def _concat(x: list[Tensor], axis: int) -> Tensor:
    parts = [part for part in x if part.shape[axis] != 0] or x[:1]
    if len(parts) == 1:
        return parts[0]
    if len(parts) < len(x):
        return pd.concat(parts, axis)
    return NotImplemented


@folds(pd.sum, pd.max)
def _reduction(out: ResultType, x: Tensor, axis: tuple[int, ...]) -> Tensor:
    if not all(x.shape[place] == 1 for place in axis):
        return NotImplemented
    return pd.reshape(x, out.shape)


@folds(pd.reduce_as)
def _reduce_as(x: Tensor, target: Shape) -> Tensor:
    """The one decision about unbroadcasting: an axis is proven equal, or proven 1, or left to run time."""
    if x.shape == target:
        return x
    if undecided_axes(x.shape, target):
        inner = made_by(pd.reduce_as, x)
        if not inner:
            return NotImplemented
        return pd.reduce_as(inner["x"], target)
    extra = x.ndim - len(target)
    axes = [axis for axis in range(x.ndim) if axis < extra or x.shape[axis] != target[axis - extra]]
    return pd.sum(x, axes, keepdim=axes[-1] >= extra).reshape(target)


def undecided_axes(shape: Shape, target: Shape) -> list[int]:
    extra = len(shape) - len(target)
    return [axis for axis, size in enumerate(target) if size not in (1, shape[extra + axis])]


@folds(pd.matmul)
def _matmul(x: Tensor, y: Tensor, transpose_x: bool, transpose_y: bool) -> Tensor:
    if (plain := _untransposed(x)) is not None:
        return pd.matmul(plain, y, not transpose_x, transpose_y)
    if (plain := _untransposed(y)) is not None:
        return pd.matmul(x, plain, transpose_x, not transpose_y)
    return NotImplemented


def _untransposed(x: Tensor) -> Tensor | None:
    """The matrices of which `x` is the transpose."""
    inner = made_by(pd.transpose, x)
    if inner and inner["perm"] == (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2):
        return inner["x"]
    return None
