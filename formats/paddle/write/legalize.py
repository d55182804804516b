"""Rewrites ops into those uses of them for which Paddle's CPU kernels give our values."""

from collections.abc import Sequence
from functools import partial
from math import copysign, inf, isnan, log, prod

import numpy as np
from xdsl.dialects.func import FuncOp

from ....dialects import pd
from ....dialects.core.control import SymbolScope, bodies_of
from ....dialects.core.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, INT64, DType
from ....dialects.core.handler import ResultType, current
from ....dialects.core.params import BodyFunction, Ints
from ....dialects.core.schema import Call, widen
from ....dialects.core.table import OpTable
from ....dialects.core.tensor import Tensor
from ....dialects.core.traits import HasBodies
from ....dialects.errors import need
from ....dialects.ir.signature import Signature
from ....dialects.pd.control import IF
from ....dialects.pd.factorizations import transposed
from ....dialects.pd.ranges import positions
from ....dialects.pd.windows import plane_slides
from ....dialects.shapes.dims import Dim, Shape, is_static
from ....lowering.decompose.expansions import movement as expansions
from ....lowering.decompose.expansions import scans
from ....lowering.decompose.target import PRIMITIVE, Target
from ....lowering.rules.rule import ForwardRule
from ...export.accumulation import blocked_cumsum, blocked_scatter, blocked_sum, may_drift
from ...export.exporter import (
    Exporter,
    careful_put,
    exact_power,
    exported,
    four_bytes,
    max_of_something,
    nonzero_of_vector,
    safe_floor_divide,
)
from . import norms

MAX_AXES = 9
MAX_SLICED_AXES = 6
_TAKE_ANY_DTYPE = {pd.reshape, pd.transpose, pd.concat, pd.expand, pd.strided_slice, pd.cast, pd.share_data}
_TAKE_ANY_DTYPE |= {pd.shape, pd.nonzero, pd.equal, pd.less_than, pd.less_equal, pd.full, pd.assign_value}
_CONVOLUTIONS = (pd.conv2d, pd.depthwise_conv2d, pd.conv3d)
_TRANSPOSED = (pd.conv2d_transpose, pd.depthwise_conv2d_transpose, pd.conv3d_transpose)
_POOLS = (pd.pool2d, pd.pool3d)
_NORMS = (pd.softmax, pd.layer_norm, pd.batch_norm)
_ACTIVATIONS = (pd.relu, pd.relu6, pd.sigmoid, pd.silu, pd.hardswish, pd.leaky_relu, pd.elu, pd.softplus)
# The composites that are written whole, each with its grad op.
OWN_KERNELS = frozenset(pd.with_grad_ops([*_CONVOLUTIONS, *_TRANSPOSED, *_POOLS, *_NORMS, pd.gelu]))
# Those that are written whole if the user keeps them, and the primitives whose grad ops are.
ON_REQUEST = frozenset(pd.with_grad_ops([*_ACTIVATIONS, pd.log_softmax, pd.embedding, pd.matmul, pd.tanh]))

# For the ops that are not written whole, where the usual decomposition would be slow.
EXPANSIONS = OpTable(ForwardRule)
# For the uses of an op that Paddle's kernel refuses or gets wrong.
REWRITES = OpTable(ForwardRule)
REWRITES.register(pd.elementwise_pow)(exact_power)
REWRITES.register(pd.put_along_axis)(careful_put)
REWRITES.register(pd.nonzero)(nonzero_of_vector)
REWRITES.register(pd.max)(max_of_something)
REWRITES.register(pd.floor_divide)(safe_floor_divide)
REWRITES.register(pd.sum)(blocked_sum)
REWRITES.register(pd.cumsum)(blocked_cumsum)


class PaddleExporter(Exporter):
    SYSTEM = "Paddle"
    LIBRARY_OPS = pd.LIBRARY_OPS - {pd.suppress.name}

    def keeps(self, call: Call) -> bool:
        """Paddle's composite kernels on a CPU take float32 and float64."""
        if call.op.has(HasBodies):
            return True
        floats = {x.dtype for x in call.tensors() if x.dtype.kind not in "iu"}
        return super().keeps(call) and floats in ({FLOAT32}, {FLOAT64}) and norms.fits(call) and _windows_fit(call)

    def emit(self, call: Call) -> list[Tensor]:
        if call.op is IF:
            return self._if(call)
        return super().emit(call)

    def scan(self, call: Call) -> list[Tensor]:
        """Paddle cannot stack empty rows. Those that may be empty are stacked flat, with a spare element."""
        scope = SymbolScope()
        types = self.infer(call)
        stacked = enumerate(types[len(call.args["carried"]) :], len(call.args["carried"]))
        packed = {i for i, typed in stacked if scope.knows(*typed.shape) and not _at_most(1, prod(typed.shape[1:]))}

        def packing(values: Sequence[Tensor]) -> list[Tensor]:
            return [_with_spare(x) if i in packed else x for i, x in enumerate(call.args["body"](values))]

        results = super().scan(Call(call.op, call.args | {"body": packing}))
        return [x[:, :-1].reshape(types[i].shape) if i in packed else x for i, x in enumerate(results)]

    def _if(self, call: Call) -> list[Tensor]:
        """Paddle's loses an empty result. One that may be empty comes out flat, with a spare element and its shape."""
        scope = SymbolScope()
        types = self.infer(call)
        are_packed = [not _at_most(1, prod(typed.shape)) for typed in types]

        def packing(body: BodyFunction, captured: Sequence[Tensor]) -> list[Tensor]:
            results: list[Tensor] = []
            for x, is_packed in zip(body(captured), are_packed, strict=True):
                if is_packed:
                    results += [_with_spare(x), pd.shape(x)]
                else:
                    results.append(x)
            return results

        def unpacked(flat: Tensor, sizes: Tensor, typed: ResultType) -> Tensor:
            if scope.knows(*typed.shape):
                shape = typed.shape
            else:
                shape = self.facts.sizes(tuple(self.elements(sizes)))
            return flat[:-1].reshape(shape)

        bodies = {name: partial(packing, body) for name, body in bodies_of(call).items()}
        results = iter(super().emit(Call(IF, call.args | bodies)))
        return [
            unpacked(next(results), next(results), typed) if is_packed else next(results)
            for typed, is_packed in zip(types, are_packed, strict=True)
        ]

    def primitive(self, call: Call, types: list[ResultType]) -> list[Tensor]:
        rank = max((len(each.shape) for each in (*types, *call.tensors())), default=0)
        need(rank <= MAX_AXES, f"it needs a tensor with {rank} axes, and Paddle's have at most {MAX_AXES}")
        return super().primitive(call, types)

    def kernel_dtype(self, call: Call, x: Tensor, out: ResultType) -> DType:
        is_mask = call.op is pd.where and x.dtype == BOOL
        if is_mask or call.op in _TAKE_ANY_DTYPE or not call.op.primitive:
            return x.dtype
        return four_bytes(x.dtype)


def _with_spare(x: Tensor) -> Tensor:
    return pd.pad(x.reshape([x.size]), [0, 1])


def _windows_fit(call: Call) -> bool:
    """Whether Paddle's kernel has these windows, and gives our values for them.

    It needs an attribute for each axis, and a constant `output_size` for a volume. The gradient of its adaptive maximum
    is wrong, and its mean takes the padding before for both sides.
    """
    args = call.args
    if "strides" not in args:
        return True
    if any(len(args[name]) == 1 for name in ("kernel_size", "strides", "paddings", "dilations") if name in args):
        return False
    if args.get("pooling_type") == "max" and args["adaptive"]:
        return False
    if args.get("pooling_type") == "avg" and not args["exclusive"]:
        paddings = args["paddings"]
        is_uneven = len(paddings) > args["x"].ndim - 2 and paddings[::2] != paddings[1::2]
        return not is_uneven and args["padding_algorithm"] != "SAME"
    if call.op in (pd.conv3d_transpose, pd.conv3d_transpose.grad):
        return is_static(args["output_size"])
    return True


def paddle_target(signature: Signature) -> Target:
    """What a program is decomposed for. It holds to any target that it was decomposed for, but counts in int64."""
    recorded = Target.recorded(signature)
    ops = recorded.ops & (PRIMITIVE.ops | OWN_KERNELS | ON_REQUEST)
    if not signature.lacks:
        ops |= OWN_KERNELS
    rules = [rule for rule in EXPANSIONS.values() if rule.op.name not in ops and not signature.lacks]
    return Target(ops, {*signature.dtypes, "int64"} if signature.dtypes else None, rules)


def for_paddle(func: FuncOp) -> FuncOp:
    """A copy of a function that has been decomposed for `paddle_target`, in the ops that Paddle runs as we do."""
    target = paddle_target(Signature.read(func))
    rules = [*REWRITES.values(), *norms.FORMS.values(), *norms.GRADIENTS.values()]
    return exported(func, target.changed(rules=[rule for rule in rules if target.allows(rule.op)]), PaddleExporter)


def _at_most(a: Dim, b: Dim) -> bool:
    return current().facts.at_most(a, b)


def _is_unsavable(value: float) -> bool:
    """Paddle cannot load a NaN. It takes -0.0 and 0.0 for one attribute, and gives both the sign that it met first."""
    return isnan(value) or (value == 0 and copysign(1, value) < 0)


def _rounded(values: Sequence[float], dtype: DType) -> list[float]:
    with np.errstate(over="ignore"):
        return np.asarray(values).astype(dtype).astype(FLOAT64 if dtype in FLOATS else INT64).tolist()


@EXPANSIONS.register(pd.relu)
def _relu(x: Tensor) -> Tensor:
    """Paddle's own passes over NaN, and its `where` takes ten times as long as its `maximum`."""
    return pd.maximum(x, pd.full(x.shape, 0, x.dtype))


@REWRITES.register(pd.full)
def _full(shape: Shape, value: float, dtype: DType) -> Tensor:
    (value,) = _rounded([value], dtype)
    if _is_unsavable(value) or float(value) != value or value == -(2**63):  # it is saved as a float64
        return pd.expand(pd.assign_value([], dtype, [value]), shape)
    return pd.full(shape, value, dtype)


@REWRITES.register(pd.assign_value)
def _assign_value(shape: Shape, dtype: DType, values: Sequence[float]) -> Tensor:
    values = _rounded(values, dtype)
    wide = four_bytes(dtype)
    if not values and dtype != INT64:
        return pd.full(shape, 0, dtype)
    if not any(map(_is_unsavable, values)):
        return pd.assign_value(shape, wide, values).astype(dtype)
    above, below = (pd.assign_value(shape, wide, side) for side in zip(*map(_as_quotient, values), strict=True))
    return (above / below).astype(dtype)


def _as_quotient(value: float) -> tuple[float, float]:
    if isnan(value):
        return 0.0, 0.0
    if _is_unsavable(value):
        return (0.0, -1.0)
    return (value, 1.0)


def _expanded(shape: Shape, *operands: Tensor) -> list[Tensor]:
    """For the kernels that do not broadcast."""
    return [each if each.shape == shape else pd.expand(each, shape) for each in operands]


@REWRITES.register(pd.where)
def _where(out: ResultType, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return pd.where(*_expanded(out.shape, condition, x, y))


@REWRITES.register(pd.atan2)
def _atan2(out: ResultType, x: Tensor, y: Tensor) -> Tensor:
    return pd.atan2(*_expanded(out.shape, x, y))


@REWRITES.register(pd.equal)
def _equal(x: Tensor, y: Tensor) -> Tensor:
    """Paddle takes floats within 1e-15 of each other for equal."""
    if x.dtype not in FLOATS:
        return NotImplemented
    return pd.where(x <= y, y <= x, x <= y)


@REWRITES.register(pd.exp)
def _exp(out: ResultType, x: Tensor) -> Tensor:
    """Paddle's stops just under the smallest normal number and is never 0, even at -inf. Its square underflows."""
    x = x.astype(four_bytes(x.dtype))
    root = pd.exp(x * 0.5)
    return pd.where(x < log(np.finfo(x.dtype).tiny), root * root, pd.exp(x)).astype(out.dtype)


@REWRITES.register(pd.sqrt)
def _sqrt(x: Tensor) -> Tensor:
    """In float32, Paddle's is NaN at infinity and 0 at subnormal numbers, which are therefore scaled up."""
    if x.dtype == FLOAT64:
        return NotImplemented
    wide = widen(x)
    root = pd.where(abs(wide) < 2.0**-64, pd.sqrt(wide * 2.0**64) * 2.0**-32, pd.sqrt(wide))
    return pd.where(inf <= wide, wide, root).astype(x.dtype)


@REWRITES.register(pd.reduce_as)
def _reduce_as(x: Tensor, target: Shape) -> Tensor:
    """One that may be long becomes a `sum`, which adds in blocks."""
    pairs = zip(x.shape[::-1], target[::-1] + (1,) * MAX_AXES, strict=False)
    if not may_drift(x, prod(size for size, kept in pairs if size != kept)):
        return NotImplemented
    return expansions.reduce_as(x, target)


@REWRITES.register(pd.index_add)
def _index_add(x: Tensor, index: Tensor, add_value: Tensor, axis: int) -> Tensor:
    return blocked_scatter(x, index, axis, partial(pd.index_add, add_value=widen(add_value), axis=axis))


@REWRITES.register(pd.logcumsumexp)
def _logcumsumexp(out: ResultType, x: Tensor, axis: int) -> Tensor:
    """Paddle starts from the lowest finite number, forgets a NaN, and makes one of two infinities."""
    if may_drift(x, x.shape[axis]):
        return scans.doubling(widen(x), axis, scans.log_add_exp).astype(x.dtype)
    x = widen(x)
    ordinary = x < inf
    others = pd.cumsum(pd.where(ordinary, 0, x), axis)
    started = pd.cumsum((x > -inf).astype(INT64), axis) > 0
    sums = pd.where(started, pd.logcumsumexp(pd.where(ordinary, x, 0), axis), -inf)
    return pd.where(others == 0, sums, others).astype(out.dtype)


@REWRITES.register(pd.matmul)
def _matmul(out: ResultType, x: Tensor, y: Tensor, transpose_x: bool, transpose_y: bool) -> Tensor:
    """Paddle takes the batch dims from the operand of the higher rank alone, and may then write out of bounds."""
    if min(x.ndim, y.ndim) == 2:
        return NotImplemented
    rank = len(out.shape)
    x, y = (each.reshape([*[1] * (rank - each.ndim), *each.shape]) if each.ndim < rank else each for each in (x, y))
    return pd.matmul(x, y, transpose_x, transpose_y)


@REWRITES.register(pd.strided_slice)
def _strided_slice(out: ResultType, x: Tensor, axes: tuple[int], starts: Shape, ends: Shape, strides: Ints) -> Tensor:
    if x.ndim <= MAX_SLICED_AXES:
        return NotImplemented
    (axis,) = axes
    merged = x.reshape([prod(x.shape[:axis]), x.shape[axis], prod(x.shape[axis + 1 :])])
    return pd.strided_slice(merged, 1, starts, ends, strides).reshape(out.shape)


@REWRITES.register(pd.unfold)
def _unfold(out: ResultType, x: Tensor, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints) -> Tensor:
    """Paddle's needs floats, and an image with a window in it."""
    moves, counts = plane_slides(x.shape[2:], kernel_sizes, strides, paddings, dilations)
    down, across = moves
    if x.dtype not in FLOATS:
        return expansions.unfold(out, x, kernel_sizes, strides, paddings, dilations)
    if all(_at_most(1, count) for count in counts):
        return NotImplemented
    wider = (down.before, across.before, down.after + down.stride, across.after + across.stride)
    with_spare = pd.unfold(x, kernel_sizes, strides, wider, dilations).reshape(
        [*out.shape[:2], *(n + 1 for n in counts)]
    )
    return with_spare[:, :, :-1, :-1].reshape(out.shape)


@REWRITES.register(pd.fold)
def _fold(
    out: ResultType, x: Tensor, output_sizes: Shape, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints
) -> Tensor:
    """Paddle's needs floats, a static image with a window in it, and equal paddings on both sides."""
    moves, counts = plane_slides(output_sizes, kernel_sizes, strides, paddings, dilations)
    fits = is_static(output_sizes) and 0 not in (*counts, *output_sizes)
    if fits and x.dtype in FLOATS and all(move.before == move.after for move in moves):
        return NotImplemented
    return expansions.fold(out, x, output_sizes, kernel_sizes, strides, paddings, dilations)


def _mirrored(x: Tensor) -> Tensor:
    """The symmetric matrix of a lower triangle. Paddle shares a gradient between the two, and this gathers it again."""
    size = x.shape[-1]
    return pd.where(positions(size, 0, 2) >= positions(size), x, transposed(x))


@REWRITES.register(pd.cholesky)
def _cholesky(x: Tensor) -> Tensor:
    return pd.cholesky(_mirrored(x))


@REWRITES.register(pd.eigh)
def _eigh(x: Tensor, UPLO: str) -> tuple[Tensor, ...]:
    if UPLO == "U":
        x = transposed(x)
    return pd.eigh(_mirrored(x), UPLO)


@REWRITES.register(pd.solve)
def _solve(x: Tensor, y: Tensor) -> Tensor:
    """Paddle takes a `y` with one axis fewer than `x` for vectors, if the sizes happen to allow that."""
    if y.ndim == x.ndim - 1:
        return pd.solve(x, y[None])
    return NotImplemented


@REWRITES.register(pd.slogdet_v2)
def _slogdet(x: Tensor) -> tuple[Tensor, Tensor]:
    """Paddle takes the logarithm of the determinant, which overflows. Each swap of two rows changes the sign."""
    factors, pivots = pd.lu(x)
    diagonal = pd.diagonal(factors, 0, -2, -1)
    is_swap = pivots.astype(INT64) != positions(x.shape[-1]) + 1
    signs = pd.where(is_swap, -pd.sign(diagonal), pd.sign(diagonal))
    return pd.prod(signs, -1), pd.log(abs(diagonal)).sum(-1)
