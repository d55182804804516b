"""Branches and loops over tensors, as `scf`."""

from collections.abc import Callable, Sequence
from typing import cast

from xdsl.builder import ImplicitBuilder
from xdsl.dialects import scf, tensor
from xdsl.dialects.builtin import DYNAMIC_INDEX, IndexType
from xdsl.ir import Attribute, Block, Region, SSAValue

from ...dialects.core.handler import ResultType
from ...dialects.core.schema import Call
from ...dialects.core.tensor import Tensor
from ...dialects.pd.control import IF, SCAN, WHILE, trip_count
from ...dialects.shapes.facts import Requirement
from .checks import check, dim_of
from .converter import Converter
from .scalars import INDEX, Scalar, constant, region
from .sizes import as_dim, is_known, size
from .state import conversion, converts
from .tensors import at, dynamic_sizes, empty, mixed_sizes, reshape, type_of, with_type, wrap


def _kinds(types: Sequence[ResultType]) -> list[Attribute]:
    return [type_of(typed.shape, typed.dtype) for typed in types]


def _as_values(tensors: Sequence[Tensor], types: Sequence[ResultType]) -> list[SSAValue]:
    """One trip or one branch may know a size that the others do not."""
    return [with_type(x.value, type_of(t.shape, t.dtype)) for x, t in zip(tensors, types, strict=True)]


def _as_tensors(values: Sequence[SSAValue], types: Sequence[ResultType]) -> list[Tensor]:
    converter = cast(Converter, conversion())
    return [converter.define(typed, value) for value, typed in zip(values, types, strict=True)]


def _body(kinds: Sequence[Attribute], fill: Callable[..., object]) -> Region:
    """`fill` takes the block's arguments, and runs in a conversion of its own."""
    outer = conversion()
    block = Block(arg_types=kinds)
    with Converter(outer.facts.scope(), block, outer), ImplicitBuilder(block):
        fill(*block.args)
    return Region(block)


@converts(IF)
def _if(types: list[ResultType], call: Call) -> list[Tensor]:
    def branch(name: str) -> Region:
        return _body([], lambda: scf.YieldOp(*_as_values(call.args[name](call.args["captured"]), types)))

    condition = at(call.args["condition"], [])
    return _as_tensors(scf.IfOp(condition.value, _kinds(types), branch("if_true"), branch("if_false")).results, types)


@converts(WHILE)
def _while(types: list[ResultType], call: Call) -> list[Tensor]:
    captured = call.args["captured"]

    def test(*values: SSAValue) -> None:
        (verdict,) = call.args["test"]([*_as_tensors(values, types), *captured])
        scf.ConditionOp(at(verdict, []).value, *values)

    def trip(*values: SSAValue) -> None:
        scf.YieldOp(*_as_values(call.args["body"]([*_as_tensors(values, types), *captured]), types))

    initial = _as_values(call.args["carried"], types)
    kinds = _kinds(types)
    return _as_tensors(scf.WhileOp(initial, kinds, _body(kinds, test), _body(kinds, trip)).results, types)


@converts(SCAN)
def _scan(types: list[ResultType], call: Call) -> list[Tensor]:
    """It also carries the stacked results, and writes a row of each on every trip.

    It is an `scf.while`, since IREE cannot follow dynamic sizes through an `scf.for`.
    """
    count = len(call.args["carried"])
    xs = call.args["xs"]
    trips = size(trip_count(xs))

    def test(step: SSAValue, *values: SSAValue) -> None:
        scf.ConditionOp((Scalar(step, INDEX) < trips).value, step, *values)

    def trip(step: SSAValue, *values: SSAValue) -> None:
        if call.args["reverse"]:
            index = trips - 1 - Scalar(step, INDEX)
        else:
            index = Scalar(step, INDEX)
        carried = _as_tensors(values[:count], types[:count])
        results = call.args["body"]([*carried, *(_row(x, index) for x in xs), *call.args["captured"]])
        stacks: list[SSAValue] = []
        for stack, y, typed, is_sized in zip(values[count:], results[count:], types[count:], are_sized, strict=True):
            if not is_sized:
                stack = _made_on_first_trip(stack, Scalar(step, INDEX), empty((typed.shape[0], *y.shape), y.dtype))
                for axis, dim in enumerate(y.shape, 1):
                    check(Requirement(as_dim(dim_of(stack, axis)), "==", dim), "the other rows of a scan")
            stacks.append(_with_row(stack, index, y))
        scf.YieldOp((Scalar(step, INDEX) + 1).value, *_as_values(results[:count], types[:count]), *stacks)

    are_sized = [all(map(is_known, typed.shape)) for typed in types[count:]]
    stacks = [empty(tuple(dim if is_known(dim) else 0 for dim in t.shape), t.dtype) for t in types[count:]]
    initial = [constant(0).value, *_as_values([*call.args["carried"], *stacks], types)]
    kinds = [IndexType(), *_kinds(types)]
    return _as_tensors(scf.WhileOp(initial, kinds, _body(kinds, test), _body(kinds, trip)).results[1:], types)


def _made_on_first_trip(stack: SSAValue, step: Scalar, fresh: Tensor) -> SSAValue:
    """For rows whose size only the body knows."""
    new = with_type(fresh.value, stack.type)
    sides = region([], lambda: scf.YieldOp(new)), region([], lambda: scf.YieldOp(stack))
    return scf.IfOp((step == 0).value, [stack.type], *sides).results[0]


def _row(x: Tensor, index: Scalar) -> Tensor:
    shape = (1, *x.shape[1:])
    offsets = [index.value, *[0] * (x.ndim - 1)]
    cut = tensor.ExtractSliceOp(x.value, offsets, mixed_sizes(shape), [1] * x.ndim, type_of(shape, x.dtype))
    return reshape(wrap(cut, shape, x.dtype), x.shape[1:])


def _with_row(stack: SSAValue, index: Scalar, y: Tensor) -> SSAValue:
    row = reshape(y, (1, *y.shape))
    sizes = type_of(row.shape, y.dtype).get_shape()
    offsets = [DYNAMIC_INDEX, *[0] * y.ndim]
    steps = [1] * row.ndim
    return tensor.InsertSliceOp.get(
        row.value, stack, sizes, offsets, steps, [index.value], dynamic_sizes(row.shape)
    ).result
