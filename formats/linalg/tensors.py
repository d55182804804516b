"""The `linalg` and `tensor` operations that conversions are made of, on tensors with symbolic shapes."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

from xdsl.dialects import scf, tensor
from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr, IntegerAttr, TensorType, i64
from xdsl.dialects.linalg.attrs import IteratorTypeAttr
from xdsl.dialects.linalg.ops import FillOp, GenericOp, IndexOp, YieldOp
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap

from ...dialects.core.dtypes import DType, tensor_type
from ...dialects.core.tensor import Tensor
from ...dialects.shapes.dims import Dim, Expr, Shape, is_static, largest
from .lineage import lineage
from .scalars import INDEX, Scalar, constant, element_type, region, select
from .sizes import size
from .state import conversion

Read = Callable[[Sequence[Scalar]], Scalar]


def type_of(shape: Shape, dtype: DType) -> TensorType[Any]:
    return TensorType(element_type(dtype), tensor_type(shape, dtype).get_shape())


def wrap(value: SSAValue | Operation, shape: Shape, dtype: DType) -> Tensor:
    value = with_type(SSAValue.get(value), type_of(shape, dtype))
    lineage(value)  # traced as the chain grows, so that the recursion stays shallow
    return Tensor(shape, dtype, conversion().facts, value)


def with_type(value: SSAValue, wanted: Attribute) -> SSAValue:
    assert isinstance(wanted, TensorType)
    if value.type == wanted:
        return value
    return tensor.CastOp(value, wanted).dest


def dynamic_sizes(shape: Shape) -> list[SSAValue]:
    return [size(dim).value for dim in shape if isinstance(dim, Expr)]


def mixed_sizes(shape: Shape) -> list[int | SSAValue]:
    return [dim if isinstance(dim, int) else size(dim).value for dim in shape]


def empty(shape: Shape, dtype: DType) -> Tensor:
    kind = type_of(shape, dtype)
    return wrap(conversion().once((shape, kind), lambda: tensor.EmptyOp(dynamic_sizes(shape), kind)), shape, dtype)


def filled(shape: Shape, element: Scalar) -> Tensor:
    target = empty(shape, element.dtype).value
    fill = conversion().once((element.value, target), lambda: FillOp([element.value], [target], [target.type]))
    return wrap(fill, shape, element.dtype)


def from_elements(shape: Shape, dtype: DType, elements: Sequence[Scalar]) -> Tensor:
    values = [element.value for element in elements]
    if len(set(values)) <= 1:
        if elements:
            return filled(shape, elements[0])
        return empty(shape, dtype)
    return wrap(tensor.FromElementsOp(*values, result_type=type_of(shape, dtype)), shape, dtype)


def _only_element(x: Tensor) -> Scalar | None:
    if not isinstance(x.value.owner, FillOp):
        return None
    return Scalar(x.value.owner.inputs[0], x.dtype)


def at(x: Tensor, indices: Sequence[Scalar]) -> Scalar:
    """An element, which must exist."""
    if (element := _only_element(x)) is not None:
        return element
    return Scalar(tensor.ExtractOp(x.value, [index.value for index in indices], element_type(x.dtype)), x.dtype)


def position(axis: int) -> Scalar:
    """Within the body of a `generic`, the index of one loop."""
    return Scalar(IndexOp(axis), INDEX)


def positions(rank: int) -> list[Scalar]:
    return [position(axis) for axis in range(rank)]


def moved(place: Sequence[Scalar], axis: int, index: Scalar) -> list[Scalar]:
    return [*place[:axis], index, *place[axis + 1 :]]


class Access(NamedTuple):
    """An operand of a `generic`, with the loop that runs along each of its axes, or None for index 0."""

    tensor: Tensor
    loops: Sequence[int | None]


def generic(rank: int, inputs: Sequence[Access], output: Access, body: Callable[..., Scalar]) -> Tensor:
    """`body` takes an element of each operand. The loops that `output` lacks are reductions."""
    operands = [*inputs, output]
    result = output.tensor

    def fill(*values: SSAValue) -> None:
        elements = (Scalar(value, each.tensor.dtype) for value, each in zip(values, operands, strict=True))
        YieldOp(body(*elements).astype(result.dtype).value)

    def indexing(loops: Sequence[int | None]) -> AffineMapAttr:
        indices = (AffineExpr.constant(0) if loop is None else AffineExpr.dimension(loop) for loop in loops)
        return AffineMapAttr(AffineMap(rank, 0, tuple(indices)))

    op = GenericOp(
        [each.tensor.value for each in inputs],
        [result.value],
        region([element_type(each.tensor.dtype) for each in operands], fill),
        [indexing(each.loops) for each in operands],
        [IteratorTypeAttr.parallel() if i in output.loops else IteratorTypeAttr.reduction() for i in range(rank)],
        [result.value.type],
    )
    return wrap(op, result.shape, result.dtype)


def compute(shape: Shape, dtype: DType, body: Callable[..., Scalar], *operands: Tensor) -> Tensor:
    """Each element is `body` of the operands' elements. They broadcast to `shape`, by an indexing map if proven."""
    rank = len(shape)

    def axes(x: Tensor) -> list[tuple[int, Dim]]:
        return list(enumerate(x.shape, rank - x.ndim))

    def build(mapped: list[Tensor]) -> Tensor:
        def element(*given: Scalar) -> Scalar:
            known = dict(zip(map(id, mapped), given, strict=False))
            return body(*(known[id(x)] if id(x) in known else _clamped(x, rank) for x in operands))

        inputs = [Access(x, [loop if dim == shape[loop] else None for loop, dim in axes(x)]) for x in mapped]
        return generic(rank, inputs, Access(empty(shape, dtype), range(rank)), element)

    varied = [x for x in operands if _only_element(x) is None]
    result = build([x for x in varied if all(dim in (1, shape[loop]) for loop, dim in axes(x))])
    history = lineage(result.value)
    if history.widens and history.branches:
        return build([])
    return result


def _clamped(x: Tensor, rank: int) -> Scalar:
    """The current element of `x` among `rank` loops, whether or not a size of `x` turns out to be 1."""
    if (element := _only_element(x)) is not None:
        return element
    axes = enumerate(x.shape, rank - x.ndim)
    return at(x, [constant(0) if dim == 1 else position(loop).minimum(size(dim - 1)) for loop, dim in axes])


def cast(x: Tensor, dtype: DType) -> Tensor:
    if x.dtype == dtype:
        return x
    return compute(x.shape, dtype, lambda element: element, x)


def broadcast(x: Tensor, shape: Shape) -> Tensor:
    if x.shape == shape:
        return x
    return compute(shape, x.dtype, lambda element: element, x)


def stored(x: Tensor) -> Tensor:
    """`x`, fit to be read inside a branch or a loop of a `generic`: see `lineage.py`."""
    if not lineage(x.value).widens:
        return x
    return compute(x.shape, x.dtype, lambda: _clamped(x, x.ndim))


def reshape(x: Tensor, shape: Shape) -> Tensor:
    if x.shape == shape:
        return x
    if not x.shape or not shape:  # xDSL does not verify reassociations with rank 0
        return compute(shape, x.dtype, lambda: at(x, [constant(0)] * x.ndim))
    return _regroup(x, shape, _matching_runs(x.shape, shape))


def split_axis(x: Tensor, axis: int, outer: Dim, inner: Dim) -> Tensor:
    runs = [(range(i, i + 1), range(i + (i > axis), i + 1 + (i >= axis))) for i in range(x.ndim)]
    return _regroup(x, (*x.shape[:axis], outer, inner, *x.shape[axis + 1 :]), runs)


def _regroup(x: Tensor, shape: Shape, runs: Sequence[tuple[range, range]]) -> Tensor:
    """Collapses each run of old axes, and expands it to its run of new ones."""
    if (element := _only_element(x)) is not None:
        return filled(shape, element)
    if 0 in x.shape or 0 in shape:
        return empty(shape, x.dtype)
    value = x.value
    if len(runs) < x.ndim:
        value = tensor.CollapseShapeOp.build(
            operands=[value],
            result_types=[type_of(tuple(prod(x.shape[axis] for axis in run) for run, _ in runs), x.dtype)],
            properties={"reassociation": _reassociation([run for run, _ in runs])},
        ).result
    value = with_type(value, type_of(tuple(prod(shape[axis] for axis in run) for _, run in runs), x.dtype))
    if len(runs) < len(shape):
        kind = type_of(shape, x.dtype)
        groups = _reassociation([run for _, run in runs])
        value = tensor.ExpandShapeOp(value, dynamic_sizes(shape), groups, kind.get_shape(), kind).result
    return wrap(value, shape, x.dtype)


def _matching_runs(old: Shape, new: Shape) -> list[tuple[range, range]]:
    """Cuts both shapes into as many runs of axes as are proven to hold equally many elements."""
    for i in range(1, len(old)):
        for j in range(1, len(new)):
            # Equal leading sizes that may be 0 prove nothing about the rest.
            if prod(old[:i]) == prod(new[:j]) and (is_static(old[:i]) or prod(old[i:]) == prod(new[j:])):
                rest = _matching_runs(old[i:], new[j:])
                moved = [(range(a.start + i, a.stop + i), range(b.start + j, b.stop + j)) for a, b in rest]
                return [(range(i), range(j)), *moved]
    return [(range(len(old)), range(len(new)))]


def _reassociation(runs: Sequence[range]) -> ArrayAttr[ArrayAttr[IntegerAttr]]:
    return ArrayAttr(ArrayAttr(IntegerAttr(axis, i64) for axis in run) for run in runs)


def doubling(shape: Shape, dtype: DType, axis: int, start: Read, step: Callable[[Read, Scalar], Scalar]) -> Tensor:
    """A pass for each width 1, 2, 4 and so on, until it spans `axis`. `step` gives an element from the pass before.

    The first pass always runs, and reads `start`, because IREE can lose the offset of a loop's initial buffer.
    """
    state = [constant(1).value, empty(shape, dtype).value]
    types = [value.type for value in state]

    def test(width: SSAValue, previous: SSAValue) -> None:
        scf.ConditionOp((Scalar(width, INDEX) < size(largest(shape[axis], 2))).value, width, previous)

    def body(value: SSAValue, previous: SSAValue) -> None:
        width = Scalar(value, INDEX)
        before = wrap(previous, shape, dtype)

        def read(place: Sequence[Scalar]) -> Scalar:
            return select(width == 1, start(place).astype(dtype), at(before, place))

        result = compute(shape, dtype, lambda: step(read, width))
        scf.YieldOp((width * 2).value, result.value)

    return wrap(scf.WhileOp(state, types, region(types, test), region(types, body)).results[1], shape, dtype)
