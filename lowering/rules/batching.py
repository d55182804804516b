"""Each primitive on a batch of examples, which lie along a new first axis. One with no rule runs in a loop."""

from collections.abc import Callable
from dataclasses import dataclass

from ...dialects import pd
from ...dialects.core.handler import ResultType, current
from ...dialects.core.params import Ints
from ...dialects.core.schema import Call, flatten
from ...dialects.core.table import OpFunction, OpTable
from ...dialects.core.tensor import Tensor
from ...dialects.core.traits import Elementwise
from ...dialects.pd.constraints import replaced
from ...dialects.pd.movement import is_as_asked, left_padded, move_axis
from ...dialects.shapes.dims import Dim, Shape


@dataclass(frozen=True)
class Operand:
    """A tensor that holds every example's value, or one that all examples share."""

    tensor: Tensor
    is_batched: bool
    batch: Dim

    @property
    def shape(self) -> Shape:
        """The shape of one example."""
        if self.is_batched:
            return self.tensor.shape[1:]
        return self.tensor.shape

    @property
    def stacked(self) -> Tensor:
        if self.is_batched:
            return self.tensor
        return pd.expand(self.tensor, [self.batch, *self.shape])

    def aligned(self, rank: int) -> Tensor:
        """Fit to broadcast with a batch of examples of this rank."""
        needs_ones = self.is_batched and len(self.shape) < rank
        if needs_ones:
            return self.tensor.reshape([self.batch, *left_padded(self.shape, rank)])
        return self.tensor


# A rule has an `Operand` for each tensor. It may also ask for the `batch` size, for `out`, the type of one example's
# result, and for the whole `call`.
BATCHING_RULES = OpTable(OpFunction, extras=["call", "out", "batch"])
batches = BATCHING_RULES.register


def batched_call(call: Call, out: ResultType, batch: Dim) -> list[Tensor] | None:
    """Run a primitive once for the whole batch. Return None if no rule can."""
    if call.op.has(Elementwise):
        return _elementwise(call, out)
    if call.op not in BATCHING_RULES:
        return None
    results = BATCHING_RULES[call.op](call.args, call=call, out=out, batch=batch)
    if results is None:
        return None
    if isinstance(results, tuple):
        return list(results)
    return flatten([results])


def _again(call: Call, change: Callable[[Operand], Tensor], **attributes: object) -> list[Tensor]:
    """The same op, on other operands and attributes."""
    args = dict(call.args)
    for name, value in args.items():
        if isinstance(value, Operand):
            args[name] = change(value)
        elif isinstance(value, list):
            args[name] = list(map(change, value))
    return current().run(Call(call.op, args | attributes))


def _elementwise(call: Call, out: ResultType) -> list[Tensor]:
    return _again(call, lambda x: x.aligned(len(out.shape)))


@batches(pd.concat, pd.fft, pd.cumsum, pd.logcumsumexp, pd.argsort, pd.take_along_axis, pd.put_along_axis)
def _along_axis(call: Call, axis: int) -> list[Tensor]:
    return _again(call, lambda x: x.stacked, axis=axis + 1)


@batches(pd.cholesky, pd.det, pd.slogdet_v2, pd.lu, pd.qr, pd.eigh, pd.svd)
def _factorization(call: Call) -> list[Tensor]:
    return _again(call, lambda x: x.stacked)


@batches(pd.cumprod)
def _cumprod(x: Operand, dim: int) -> Tensor:
    return pd.cumprod(x.stacked, dim + 1)


@batches(pd.sum, pd.max)
def _reduction(call: Call, x: Operand, axis: Ints) -> list[Tensor]:
    if axis:
        return _again(call, lambda x: x.stacked, axis=tuple(place + 1 for place in axis))
    return [x.stacked]


@batches(pd.reduce_as)
def _reduce_as(x: Operand, target: Shape, batch: Dim) -> Tensor:
    return pd.reduce_as(x.stacked, [batch, *left_padded(target, len(x.shape))]).reshape([batch, *target])


@batches(pd.reshape)
def _reshape(x: Operand, shape: Shape, out: ResultType, batch: Dim) -> Tensor:
    if is_as_asked(out.shape, shape):
        shape = out.shape
    return x.stacked.reshape([batch, *shape])


@batches(pd.transpose)
def _transpose(x: Operand, perm: Ints) -> Tensor:
    return x.stacked.transpose([0, *(axis + 1 for axis in perm)])


@batches(pd.expand)
def _expand(x: Operand, shape: Shape, batch: Dim) -> Tensor:
    return pd.expand(x.aligned(len(shape)), [batch, *shape])


@batches(pd.strided_slice)
def _strided_slice(call: Call, axes: Ints) -> list[Tensor]:
    return _again(call, lambda x: x.stacked, axes=(axes[0] + 1,))


@batches(pd.matmul, pd.triangular_solve)
def _on_matrices(call: Call, out: ResultType) -> list[Tensor]:
    return _again(call, lambda x: x.aligned(len(out.shape)))


def _spread(index: Operand, axis: int, shape: Shape) -> Tensor:
    """Each example's vector of indices, laid along one axis of `shape` and repeated over the others."""
    laid = index.stacked.reshape([index.batch, *replaced([1] * len(shape), axis, *index.shape)])
    return pd.expand(laid, [index.batch, *shape])


@batches(pd.index_select)
def _index_select(x: Operand, index: Operand, axis: int, out: ResultType, batch: Dim) -> Tensor:
    if not index.is_batched:
        return pd.index_select(x.stacked, index.tensor, axis + 1)
    if x.is_batched:
        return pd.take_along_axis(x.stacked, _spread(index, axis, out.shape), axis + 1)
    picked = pd.index_select(x.tensor, index.stacked.reshape([index.stacked.size]), axis)
    return move_axis(picked.reshape(replaced(x.shape, axis, batch, *index.shape)), axis, 0)


@batches(pd.index_add)
def _index_add(x: Operand, index: Operand, add_value: Operand, axis: int) -> Tensor:
    if not index.is_batched:
        return pd.index_add(x.stacked, index.tensor, add_value.stacked, axis + 1)
    return pd.put_along_axis(x.stacked, _spread(index, axis, add_value.shape), add_value.stacked, axis + 1, "add")


@batches(pd.unfold, pd.fold)
def _windows(call: Call, out: ResultType, batch: Dim) -> Tensor:
    """The examples join the op's own batch."""
    (merged,) = _again(call, lambda x: x.stacked.reshape([batch * x.shape[0], *x.shape[1:]]))
    return merged.reshape([batch, *out.shape])


@batches(pd.uniform)
def _uniform(call: Call, out: ResultType, batch: Dim) -> list[Tensor]:
    if any(isinstance(seed, Operand) and seed.is_batched for seed in call.args.values()):
        return NotImplemented
    return _again(call, lambda seed: seed.tensor, shape=(batch, *out.shape))
