"""Primitives to graph nodes. Ops that only move data become views, and cost nothing unless a copy is needed."""

from collections.abc import Callable, Sequence
from math import prod
from typing import cast

import numpy as np
from xdsl.ir import Operation, SSAValue

from ...dialects import pd
from ...dialects.core.context import Typed
from ...dialects.core.dtypes import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    HALVES,
    INT64,
    DType,
    lowest,
    read_type,
    widened,
)
from ...dialects.core.params import Ints, Sizes
from ...dialects.core.schema import Call, Schema
from ...dialects.core.tensor import Tensor
from ...dialects.ir.analysis import Analysis
from ...dialects.ir.operation import PdOperation
from ...dialects.pd.constraints import replaced
from ...dialects.pd.reduction import reduced
from ...dialects.pd.slicing import slice_extent
from ...dialects.pd.windows import plane_slides
from ...dialects.shapes.dims import Dim, Expr, Shape, depends_on_data, is_static
from ...interp.kernels.registry import run_kernel
from ..cpu import Cpu
from .nodes import Compute, Constant, Gather, Interpreted, Load, Node, Product, Reduce, Store
from .views import POSITIONS, View

# A reduction across this few rows keeps them all in the cache, whichever way they lie.
FEW_ROWS = 64
# Each takes the lowering, the result's tensor, and the op's parameters with nodes for tensors. None means NumPy.
LOWERINGS: dict[Schema, Callable[..., Node | None]] = {}


def lowers(*ops: Schema) -> Callable[[Callable[..., Node | None]], None]:
    return lambda function: LOWERINGS.update((op, function) for op in ops)


FLOAT_ARITHMETIC = {pd.exp, pd.expm1, pd.log, pd.log1p, pd.tanh, pd.erf, pd.elementwise_pow, pd.sqrt, pd.divide}
ARITHMETIC = {
    pd.abs,
    pd.floor,
    pd.add,
    pd.subtract,
    pd.multiply,
    pd.maximum,
    pd.equal,
    pd.less_than,
    pd.less_equal,
    pd.where,
}


def is_generated(op: Schema, operand: DType, result: DType) -> bool:
    if op is pd.cast:
        return not (operand == FLOAT64 and result in HALVES)  # by way of float32, it would round twice
    return op in ARITHMETIC or (op in FLOAT_ARITHMETIC and result in FLOATS)


class Lowering:
    """A function as `nodes`, which read the views `arguments` and write the views `results`.

    `exp(x.T) + 1` for an `x` of `[m, n]` becomes

        Load     x as [n, m], with strides (1, n)      the transpose, which costs nothing
        Compute  exp of that
        Compute  add of that and Constant 1
        Store    that to a new [n, m]

    A computed value has no memory until an op needs to view it in another way. It then gets a `Store`, its home.
    """

    def __init__(self, analysis: Analysis, cpu: Cpu):
        self.cpu = cpu
        self.nodes: list[Node] = []  # all but constants and loads, each after what it needs
        self.homes: dict[Node, View] = {}
        self.computed_sizes: set[tuple[Dim, DType]] = set()  # which a plan works out, in place of their ops
        self.arguments = [View.new(tensor.shape, tensor.dtype) for tensor in analysis.inputs]
        self.seed = View.new((), INT64)
        self.values: dict[SSAValue, Node] = {
            tensor.value: Load.of(view) for tensor, view in zip(analysis.inputs, self.arguments, strict=True)
        }
        with analysis.inference:
            for operation, (call, results) in zip(analysis.operations, analysis.steps, strict=True):
                self.values.update(
                    zip(operation.results, self._lower(cast(PdOperation, operation), call, results), strict=True)
                )
        self.results: list[View] = []
        for index, tensor in enumerate(analysis.outputs):
            self.results.append(self._result(self.values[tensor.value], saved=index in analysis.signature.saved))

    def _lower(self, operation: PdOperation, call: Call, results: list[Tensor]) -> Sequence[Node]:
        out = results[0]
        if (sizes := out.elements) is not None and not depends_on_data(*sizes.flat):
            self.computed_sizes.update((dim, out.dtype) for dim in sizes.flat if type(dim) is Expr)
            if sizes.size == 1 and is_static(sizes.flat):
                return [Constant(out.shape, out.dtype, [], sizes.item())]
            return [Load.of(View.new(out.shape, out.dtype, contents=sizes))]
        tensors = [*call.tensors(), *results]
        if self._can_compile(call, tensors):
            args = call.mapped(lambda tensor: self.values[tensor.value]).args
            if call.op in LOWERINGS and (node := LOWERINGS[call.op](self, out, **args)):
                return [node]
            if is_generated(call.op, tensors[0].dtype, out.dtype):
                operands = [value for value in args.values() if isinstance(value, Node)]
                return [self.add(Compute(out.shape, out.dtype, operands, call.op))]
        views = [View.new(result.shape, result.dtype) for result in results]
        loads: list[Node] = [Load.of(self.view(self.values[value])) for value in operation.operands]
        self.add(Interpreted(out.shape, out.dtype, loads, operation, views))
        return list(map(Load.of, views))

    def _can_compile(self, call: Call, tensors: list[Tensor]) -> bool:
        given = (dim for value in call.args.values() if type(value) in (tuple, Expr) for dim in np.ravel(value))
        if depends_on_data(*given, *(dim for tensor in tensors for dim in tensor.shape)):
            return False
        if not self.cpu.converts_float16 and any(tensor.dtype == FLOAT16 for tensor in tensors):
            return False
        return type(call.op.expand(call)[0]) is Typed  # a parsed program may hold forms that are not core

    def _result(self, node: Node, *, saved: bool) -> View:
        """A result has memory of its own, unless it is only passed on to a backward program."""
        view = self.view(node)
        shared = any(view.buffer is other.buffer for other in (*self.arguments, *self.results))
        if depends_on_data(*view.shape) or (saved and shared):
            return view
        return view if view.is_whole and not shared and view.buffer.contents is None else self.copy(node)

    def add(self, node: Node) -> Node:
        self.nodes.append(node)
        return node

    def store(self, node: Node, view: View) -> View:
        self.add(Store(view.shape, node.dtype, [node], view))
        return view

    def copy(self, node: Node) -> View:
        return self.store(node, View.new(node.shape, node.dtype))

    def view(self, node: Node) -> View:
        """Where the node's value is in memory."""
        if isinstance(node, Load | Product) and node.view.buffer is not POSITIONS:
            return node.view
        if node not in self.homes:
            self.homes[node] = self.copy(node)
        return self.homes[node]

    def moved(self, node: Node, shape: Shape, move: Callable[[View], View]) -> Node:
        if isinstance(node, Constant):
            return Constant(shape, node.dtype, [], node.value)
        return Load.of(move(node.view if isinstance(node, Load) else self.view(node)))

    def reshape(self, node: Node, shape: Shape) -> Node:
        def move(view: View) -> View:
            if (reshaped := view.reshaped(shape)) is None:
                # From here on the copy stands for the node, so that one copy serves every reshape of it.
                self.homes[node] = self.homes[node] if node in self.homes else self.copy(node)
            return reshaped or View.dense(self.homes[node].buffer, shape)

        return node if shape == node.shape else self.moved(node, shape, move)

    def cast(self, node: Node, dtype: DType) -> Node:
        return node if node.dtype == dtype else self.add(Compute(node.shape, dtype, [node], pd.cast))

    def reduce_rows(self, op: Schema, x: Node, axes: Sequence[int]) -> Node:
        shape = reduced(x.shape, tuple(axes), keepdim=True)
        return self.add(Reduce(shape, widened(x.dtype), [x], op, tuple(axis - len(shape) for axis in axes)))

    def accumulate(self, op: Schema, x: Node, shape: Shape, dtype: DType, *, may_be_plain: bool = False) -> Node:
        view = View.new(shape, dtype, fill=0 if op is pd.sum else lowest(dtype))
        total = FLOAT64 if op is pd.sum and dtype in FLOATS else widened(dtype)
        self.add(Store(x.shape, dtype, [x], view, op, total, may_be_plain))
        return Load.of(view)

    def reduce(self, op: Schema, x: Node, axes: Sequence[int]) -> Node:
        """The axes stay, with size 1."""
        filled = [axis for axis, size in enumerate(x.shape) if size != 1]
        axes = [axis for axis in axes if axis in filled]
        count = prod(x.shape[axis] for axis in axes)
        if not axes:
            return x
        if filled[-1] not in axes and not (isinstance(count, int) and count <= FEW_ROWS):
            return self.accumulate(op, x, reduced(x.shape, tuple(axes), keepdim=True), x.dtype)
        rows = self.reduce_rows(op, x, axes)
        # A single row is accumulated, so that threads can share it.
        return self.accumulate(op, rows, rows.shape, x.dtype) if axes == filled else self.cast(rows, x.dtype)


@lowers(pd.full)
def _full(low: Lowering, out: Tensor, value: float, **_: object) -> Node:
    (number,) = run_kernel(Call(pd.full, {"shape": (), "value": value, "dtype": out.dtype}), [Typed((), out.dtype)])
    return Constant(out.shape, out.dtype, [], number)


@lowers(pd.assign_value)
def _assign_value(low: Lowering, out: Tensor, **args: object) -> Node:
    (contents,) = run_kernel(Call(pd.assign_value, args), [Typed(out.shape, out.dtype)])
    return Load.of(View.new(out.shape, out.dtype, contents=contents))


@lowers(pd.arange)
def _arange(low: Lowering, out: Tensor, **_: object) -> Node:
    return _positions(out.shape)


@lowers(pd.uniform)
def _uniform(low: Lowering, out: Tensor, seed: int, **_: object) -> Node:
    own_seed = Constant((), INT64, [], np.uint64(seed % 2**64).view(INT64))
    return low.add(Compute(out.shape, out.dtype, [_positions(out.shape), own_seed, Load.of(low.seed)], pd.uniform))


def _positions(shape: Shape) -> Node:
    return Load.of(View.dense(POSITIONS, shape))


@lowers(pd.share_data)
def _share_data(low: Lowering, out: Tensor, x: Node) -> Node:
    return x


@lowers(pd.reshape)
def _reshape(low: Lowering, out: Tensor, x: Node, **_: object) -> Node:
    return low.reshape(x, out.shape)


@lowers(pd.transpose)
def _transpose(low: Lowering, out: Tensor, x: Node, perm: tuple[int, ...]) -> Node:
    return low.moved(x, out.shape, lambda view: view.transposed(perm))


@lowers(pd.expand)
def _expand(low: Lowering, out: Tensor, x: Node, **_: object) -> Node:
    return low.moved(x, out.shape, lambda view: view.broadcast(out.shape))


@lowers(pd.strided_slice)
def _strided_slice(low: Lowering, out: Tensor, x: Node, axes: Ints, starts: Sizes, ends: Sizes, strides: Ints) -> Node:
    (axis,), (start,), (end,), (step,) = axes, starts, ends, strides
    first, _ = slice_extent(x.shape[axis], start, end, step)
    return low.moved(x, out.shape, lambda view: view.narrowed(axis, first, out.shape[axis], step))


@lowers(pd.concat)
def _concat(low: Lowering, out: Tensor, x: list[Node], axis: int) -> Node:
    whole = View.new(out.shape, out.dtype)
    first: Dim = 0
    for part in x:
        low.store(part, whole.narrowed(axis, first, part.shape[axis])._replace(shape=part.shape))
        first += part.shape[axis]
    return Load.of(whole)


@lowers(pd.sum)
def _sum(low: Lowering, out: Tensor, x: Node, axis: tuple[int, ...], **_: object) -> Node:
    if isinstance(x, Product):
        return low.reshape(_product(low, x, reduced(x.shape, axis, keepdim=True)), out.shape)
    return low.reshape(low.reduce(pd.sum, x, axis), out.shape)


@lowers(pd.max)
def _max(low: Lowering, out: Tensor, x: Node, axis: tuple[int, ...], **_: object) -> Node:
    return low.reshape(low.reduce(pd.max, x, axis), out.shape)


@lowers(pd.reduce_as)
def _reduce_as(low: Lowering, out: Tensor, x: Node, **_: object) -> Node:
    if isinstance(x, Product):
        return _product(low, x, out.shape)
    target = (1,) * (len(x.shape) - out.ndim) + out.shape
    last = max((axis for axis, size in enumerate(target) if size != 1), default=-1)
    if trailing := [axis for axis, size in enumerate(x.shape) if axis > last and size != 1]:
        x = low.reduce_rows(pd.sum, x, trailing)
    return low.accumulate(pd.sum, x, out.shape, out.dtype, may_be_plain=True)


@lowers(pd.take_along_axis)
def _take_along_axis(low: Lowering, out: Tensor, arr: Node, indices: Node, axis: int) -> Node:
    return _gather(low, pd.take_along_axis, out, arr, indices, axis)


@lowers(pd.index_select)
def _index_select(low: Lowering, out: Tensor, x: Node, index: Node, axis: int) -> Node:
    index = low.reshape(index, index.shape + (1,) * (out.ndim - axis - 1))
    return _gather(low, pd.index_select, out, x, index, axis)


def _gather(low: Lowering, op: Schema, out: Tensor, x: Node, index: Node, axis: int) -> Node:
    source = low.view(x)
    first = source.narrowed(axis, 0, out.shape[axis], 0)._replace(shape=out.shape)
    return low.add(Gather(out.shape, out.dtype, [index], op, first, x.shape[axis], source.strides[axis]))


@lowers(pd.put_along_axis)
def _put_along_axis(
    low: Lowering, out: Tensor, arr: Node, indices: Node, values: Node, axis: int, reduce: str, **_: object
) -> Node | None:
    """With one index for each row, as in a loss or a pooling, none repeats. It is then a selection, which fuses."""
    if indices.shape != replaced(out.shape, axis, 1) or (out.dtype == BOOL and reduce != "assign"):
        return None
    positions = View(POSITIONS, out.shape, tuple(int(each == axis) for each in range(out.ndim)))
    nowhere = View(POSITIONS, indices.shape, (0,) * out.ndim)
    checked = low.add(Gather(indices.shape, INT64, [indices], pd.put_along_axis, nowhere, out.shape[axis], 1))
    chosen = low.add(Compute(out.shape, BOOL, [Load.of(positions), checked], pd.equal))
    if combine := {"add": pd.add, "mul": pd.multiply, "amax": pd.maximum}.get(reduce):
        values = low.add(Compute(out.shape, out.dtype, [arr, values], combine))
    return low.add(Compute(out.shape, out.dtype, [chosen, values, arr], pd.where))


@lowers(pd.matmul)
def _matmul(low: Lowering, out: Tensor, x: Node, y: Node, transpose_x: bool, transpose_y: bool) -> Node:
    dtype = widened(out.dtype)
    left, right = (low.view(low.cast(side, dtype)) for side in (x, y))
    operands: list[Node] = [Load.of(left.mT if transpose_x else left), Load.of(right.mT if transpose_y else right)]
    product = Product(out.shape, dtype, operands, _for_its_user(out, dtype))
    low.add(product)
    # A sum of it makes a product of its own, and then this one is dead.
    return product if is_only_summed(out.value.op) else low.cast(Load.of(product.view), out.dtype)


def is_only_summed(op: Operation) -> bool:
    """Whether `op` is a product of float32 or float64 matrices, and its one use a plain sum."""
    if op.name != pd.matmul.name or (user := op.results[0].get_user_of_unique_use()) is None:
        return False
    matrices = all(len(sizes) > 1 and dtype in (FLOAT32, FLOAT64) for sizes, dtype in map(read_type, op.operand_types))
    return matrices and user.name in (pd.reduce_as.name, pd.sum.name) and "dtype" not in user.properties


def _for_its_user(out: Tensor, dtype: DType) -> View:
    """BLAS can write a product so that a transpose of it is dense, if one axis of the matrices comes last."""
    user = out.value.get_user_of_unique_use()
    perm = user.arguments()["perm"] if isinstance(user, PdOperation) and user.SCHEMA is pd.transpose else None
    if perm is None or min(perm) < 0 or perm[-1] < out.ndim - 2:
        return View.new(out.shape, dtype)
    return View.new(tuple(out.shape[axis] for axis in perm), dtype).transposed(np.argsort(perm).tolist())


def _product(low: Lowering, product: Product, shape: Shape) -> Node:
    view = View.new(shape, product.dtype)
    low.add(Product(shape, product.dtype, product.operands, view))
    return Load.of(view)


def _padded(image: Shape, dtype: DType, paddings: Sequence[int]) -> tuple[View, View]:
    """A buffer of zeros with room for the padding, and the image within it."""
    top, left, bottom, right = paddings
    whole = View.new((*image[:2], image[2] + top + bottom, image[3] + left + right), dtype, fill=0)
    return whole, whole.narrowed(2, top, image[2]).narrowed(3, left, image[3])


def _windows(image: View, kernel_sizes: Ints, strides: Ints, dilations: Ints) -> View:
    """`[N, C, kh, kw, rows, columns]`, in which windows overlap."""
    _, counts = plane_slides(image.shape[2:], kernel_sizes, strides, (0, 0, 0, 0), dilations)
    steps = (
        factor * stride for by in (dilations, strides) for factor, stride in zip(by, image.strides[2:], strict=True)
    )
    return View(image.buffer, (*image.shape[:2], *kernel_sizes, *counts), (*image.strides[:2], *steps), image.offset)


@lowers(pd.unfold)
def _unfold(low: Lowering, out: Tensor, x: Node, paddings: Ints, **window: Ints) -> Node:
    if any(paddings):
        image, inside = _padded(x.shape, x.dtype, paddings)
        low.store(x, inside)
    else:
        image = low.view(x)
    return low.reshape(Load.of(_windows(image, **window)), out.shape)


@lowers(pd.fold)
def _fold(low: Lowering, out: Tensor, x: Node, output_sizes: Sizes, paddings: Ints, **window: Ints) -> Node:
    if (*window["kernel_sizes"], *window["strides"]) == (1, 1, 1, 1) and not any(paddings):
        return low.reshape(x, out.shape)
    image, inside = _padded(out.shape, out.dtype, paddings)
    windows = _windows(image, **window)
    combine = pd.max if out.dtype == BOOL else pd.sum  # adding single bits would wrap around
    low.add(Store(windows.shape, out.dtype, [low.reshape(x, windows.shape)], windows, combine, widened(out.dtype)))
    return Load.of(inside)
