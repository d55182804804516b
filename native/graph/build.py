"""Lowers the calls of a function to nodes. It sees only primitives, so a decomposed program is as fast as any."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import zip_longest
from typing import NamedTuple

from xdsl.dialects.func import FuncOp

from ...dialects.core.dtypes import BOOL, FLOAT16, INT64
from ...dialects.core.handler import Handler
from ...dialects.core.tensor import Tensor
from ...dialects.core.traits import Elementwise, ShapeFromData
from ...dialects.ir.replay import replay
from ...dialects.ir.signature import Signature
from ...dialects.shapes.dims import Expr, depends_on_data, is_static
from ...dialects.shapes.facts import Facts
from ..cpu import Cpu
from . import indexing, matmul, movement, reductions, sparse, windows  # noqa: F401  (which fill LOWERINGS)
from .builder import LOWERINGS, GraphBuilder
from .loop_fusion import with_loops_fused
from .nodes import Block, Constant, Interpreted, Load, Measure, Node
from .regions import in_driver, in_python
from .steps import Reading, RecordedBody, RecordedCall, Recorder, Template, data_symbols
from .views import Order, View


class Layouts(NamedTuple):
    """Arguments and results are row-major, but for what a forward half hands to a backward half that expects it."""

    arguments: tuple[Order, ...] = ()  # of the first few
    saves_in_any_order: bool = False


ROW_MAJOR = Layouts()


def lower(func: FuncOp, cpu: Cpu, layouts: Layouts = ROW_MAJOR) -> tuple[Block, Facts]:
    """A function of primitives as a block of nodes, and the facts about sizes that those rely on."""
    signature = Signature.read(func)
    recorder = Recorder(Facts())
    inputs = recorder.declare(signature, func.args)
    with recorder:
        outputs = replay(func.body.block, inputs)
    body = RecordedBody(inputs, recorder.steps, outputs)
    return _Walk(cpu).function(body, signature.saved, layouts), recorder.facts


class _Walk:
    def __init__(self, cpu: Cpu):
        self.cpu = cpu

    def function(self, body: RecordedBody, saved: Collection[int] = (), layouts: Layouts = ROW_MAJOR) -> Block:
        """A body as a block that can be called. Its arguments are the body's, and then the seed."""
        body = with_loops_fused(body, self._fits_driver)
        arguments = [View.new(x.shape, x.dtype, order) for x, order in zip_longest(body.inputs, layouts.arguments)]
        builder = GraphBuilder(seed := View.new((), INT64), arguments)
        results: list[View] = []
        taken = {view.buffer for view in arguments}
        for index, node in enumerate(self.body(builder, body, list(map(Load.of, arguments)))):
            # A result has memory of its own, unless it is only passed on to a backward program.
            view = builder.view(node)
            builder.source = node.source or builder.source
            is_whole = view.is_whole
            if index in saved and layouts.saves_in_any_order:
                is_whole = view.in_memory_order().is_whole
            is_own = is_whole and view.buffer not in taken and view.buffer.contents is None
            is_passed_on = index in saved and view.buffer in taken
            if not (is_own or is_passed_on):
                view = builder.copy(node)
            results.append(view)
            taken.add(view.buffer)
        return Block(builder.nodes, results, builder.first_sizing, [*arguments, seed], orders=layouts.arguments)

    def body(self, builder: GraphBuilder, body: RecordedBody, inputs: Sequence[Node]) -> list[Node]:
        """Add the nodes for a body's steps, and return those of its outputs."""
        values = dict(zip(body.inputs, inputs, strict=True))
        uses = Counter(body.outputs)
        for step in body.steps:
            if isinstance(step, RecordedCall) and not step.holds_sizes:
                uses.update(step.call.tensors())
        for step in body.steps:
            if isinstance(step, Reading):
                builder.add(
                    Measure((), INT64, [_for_python(builder, values[step.tensor])], step.symbols, step.capacity)
                )
            elif step.results:
                builder.source = step.source
                first = len(builder.nodes)
                with Handler(step.results[0].facts):
                    if step.bodies:
                        nodes = self._region(builder, step, values)
                    else:
                        nodes = self._primitive(builder, step, values)
                values.update(zip(step.results, nodes, strict=True))
                if len(builder.nodes) > first:
                    builder.used_once.update(values[result] for result in step.results if uses[result] == 1)
        return [values[tensor] for tensor in body.outputs]

    def _is_generated(self, step: RecordedCall) -> bool:
        if not self.cpu.converts_float16 and any(x.dtype == FLOAT16 for x in (*step.call.tensors(), *step.results)):
            return step.holds_sizes
        return step.holds_sizes or _is_arithmetic(step) or step.call.op in LOWERINGS

    def _primitive(self, builder: GraphBuilder, step: RecordedCall, values: dict[Tensor, Node]) -> Sequence[Node]:
        call = step.call
        out = step.results[0]
        template = Template.of(step)
        if not self._is_generated(step):
            views = [View.new(result.shape, result.dtype) for result in step.results]
            builder.add(Interpreted(out.shape, out.dtype, _operands_for_python(builder, step, values), template, views))
            return list(map(Load.of, views))
        is_unchecked = out.facts.parent is not None or depends_on_data(*template.dims())
        if is_unchecked and call.args and not call.op.has(ShapeFromData) and not _cannot_fail(step):
            builder.sizing.inferred.append(template)
        if step.holds_sizes and (sizes := out.elements) is not None:
            builder.sizing.computed.update(
                (dim, out.dtype) for dim in sizes.flat if type(dim) is Expr and out.dtype != BOOL
            )
            if sizes.size == 1 and is_static(sizes.flat):
                return [Constant(out.shape, out.dtype, [], sizes.item())]
            return [Load.of(View.new(out.shape, out.dtype, contents=sizes))]
        args = call.mapped(values.__getitem__).args
        if _is_arithmetic(step):
            return [builder.compute(call.op, out.shape, out.dtype, *(x for x in args.values() if isinstance(x, Node)))]
        nodes = LOWERINGS[call.op](args, builder=builder, out=out)
        if isinstance(nodes, list):
            return nodes
        return [nodes]

    def _region(self, builder: GraphBuilder, step: RecordedCall, values: dict[Tensor, Node]) -> Sequence[Node]:
        if step.capacity or self._fits_driver(step):
            return in_driver(builder, step, values, self.body)
        return in_python(builder, step, _operands_for_python(builder, step, values), self.function)

    def _fits_driver(self, step: RecordedCall) -> bool:
        return not self._needs_python(step, data_symbols(step.call.tensors()))

    def _needs_python(self, step: RecordedCall | Reading, given: frozenset[str]) -> bool:
        """Whether it calls NumPy, or has a size that is not known before the outermost loop or branch starts."""
        if isinstance(step, Reading) or not data_symbols(step.results, elements=step.holds_sizes) <= given:
            return True
        if not step.bodies:
            return not self._is_generated(step)
        if len({x.shape[0] for x in step.call.args.get("xs", ())}) > 1:  # lengths that are not proven equal
            return True
        inner = (each for body in step.bodies.values() for each in body.steps)
        is_known = all(data_symbols(body.inputs) <= given for body in step.bodies.values())
        return not is_known or any(self._needs_python(each, given) for each in inner)


def _is_arithmetic(step: RecordedCall) -> bool:
    """Whether a fused kernel computes it."""
    return step.call.op.has(Elementwise) and step.call.op not in LOWERINGS


def _operands_for_python(builder: GraphBuilder, step: RecordedCall, values: dict[Tensor, Node]) -> list[Node]:
    return [*(_for_python(builder, values[tensor]) for tensor in step.call.tensors()), Load.of(builder.seed)]


def _cannot_fail(step: RecordedCall) -> bool:
    """Whether its shapes fit at any sizes."""
    shapes = (), step.results[0].shape
    return step.call.op.has(Elementwise) and all(tensor.shape in shapes for tensor in step.call.tensors())


def _for_python(builder: GraphBuilder, node: Node) -> Node:
    view = builder.view(node)
    if view.buffer.contents is not None:  # a constant is no array outside a plan
        view = builder.copy(node)
    return Load.of(view)
