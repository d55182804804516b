"""The types that a file declares: ours are held against them, and they settle what our shape analysis cannot."""

from ....dialects import pd
from ....dialects.core.complex import Complex
from ....dialects.core.dtypes import FLOATS
from ....dialects.core.handler import current
from ....dialects.core.schema import Schema
from ....dialects.core.tensor import Tensor
from ....dialects.core.traits import Accumulates
from ....dialects.errors import Error, need
from ....dialects.pd.constraints import require_at_most
from ....dialects.shapes.dims import largest
from ..op_forms import MISDECLARED
from ..records import ELEMENT_NAMES, Record, Result, paddle_shape
from .values import Value, Values


def as_declared(record: Record, op: Schema | None, result: Result, ours: Tensor, values: Values) -> Tensor:
    """Our value for a result, once it is seen to have the declared dtype and static sizes.

    Paddle infers a result's type from the declared types of the operands. Where it has one of those wrong, as it has
    after the ops in `MISDECLARED`, the result's says nothing.
    """
    if result.shape is None or record.base_name in MISDECLARED or isinstance(ours, Complex):
        return ours
    if record.name == "pd_op.full" and result.shape and not ours.ndim:
        return placeholder(result)  # for a variable that is first set inside a loop or a branch
    ids = (id for id in record.operands if id is not None)
    operands = [(value, values.declared[id]) for id in ids if isinstance(value := values[id], Tensor)]
    is_after_list = any(isinstance(values[id], list) for id in record.operands)
    if not all(ELEMENT_NAMES.get(declared.element) == tensor.dtype.name for tensor, declared in operands):
        return ours
    if ours.dtype != result.dtype:
        if op and op.has(Accumulates) and ours.dtype.kind in "iu" and result.dtype.kind in "iu":
            ours = ours.astype(result.dtype)  # Paddle's versions differ in which integer sums they widen
        else:
            # The logarithm of integers is a float, which Paddle declares with the operand's dtype.
            is_copied = ours.dtype in FLOATS and any(x.dtype == result.dtype not in FLOATS for x, _ in operands)
            need(is_copied, f"its result is {ours}, but the file says {result}")
    if ours.ndim == len(result.shape) and not is_after_list and all(_same_sizes(*pair) for pair in operands):
        for size, declared in zip(ours.shape, result.shape, strict=True):
            if isinstance(size, int) and declared >= 0 and size != declared:
                raise Error(f"its result is {ours}, but the file says {result}")
    return ours


def placeholder(declared: Result) -> Tensor:
    """Zeros, for a value that is never read."""
    return pd.full([1 if size < 0 else size for size in declared.shape or ()], 0, declared.dtype)


def _same_sizes(tensor: Tensor, declared: Result) -> bool:
    return declared.shape == paddle_shape(tensor.shape)


def with_declared_sizes(value: Value, declared: Result) -> Value:
    """The value with the static sizes of the file in place of our dynamic ones, which is checked at run time."""
    if not isinstance(value, Tensor) or declared.shape is None or len(declared.shape) != value.ndim:
        return value
    pairs = zip(value.shape, declared.shape, strict=True)
    shape = tuple(ours if isinstance(ours, int) or theirs < 0 else theirs for ours, theirs in pairs)
    if shape == value.shape:
        return value
    return value.reshape(shape)


def with_index_depth(index: Tensor, x: Tensor, slices_rank: int) -> Tensor:
    """The index of `gather_nd` or `scatter_nd_add`, whose last size follows from the rank of what it picks."""
    if not index.ndim or isinstance(index.shape[-1], int):
        return index
    depth = x.ndim + index.ndim - 1 - slices_rank
    need(0 < depth <= x.ndim, f"the last size of the index {index} decides a rank; fix that size, as with `dims`")
    return index.reshape([*index.shape[:-1], depth])


def require_not_squeezed(squeezed: Tensor) -> None:
    """With no axis given, Paddle also drops a dynamic size that turns out to be 1, against the file's rank."""
    facts = current().facts
    reason = facts.reason
    facts.reason = "pd.squeeze, which was saved as keeping each dynamic size,"
    for size in squeezed.shape:
        require_at_most(1, largest(size - 1, 1 - size))
    facts.reason = reason
