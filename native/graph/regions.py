"""Branches and loops. The driver runs those whose sizes are known before they start, and Python the others."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ...dialects.core.dtypes import BOOL
from ...dialects.core.tensor import Tensor
from ...dialects.pd.control import IF, SCAN
from ...dialects.shapes.dims import symbol
from .builder import GraphBuilder
from .nodes import Block, Branch, Carry, Constant, Cursor, HostControlFlow, Load, Loop, Node
from .steps import RecordedBody, RecordedCall, Template
from .views import View

# Adds a body's steps to a lowering, given the nodes of its inputs, and gives those of its outputs.
LowerBody = Callable[[GraphBuilder, RecordedBody, Sequence[Node]], list[Node]]


def in_driver(
    builder: GraphBuilder, step: RecordedCall, values: dict[Tensor, Node], lower_body: LowerBody
) -> list[Node]:
    """Add a branch or a loop that the driver runs. Its bodies read and write the outer memory where it lies."""
    args = step.call.mapped(values.__getitem__).args
    captured = [node if isinstance(node, Constant) else Load.of(builder.view(node)) for node in args["captured"]]
    inputs = [builder.seed, *(node.view for node in captured if isinstance(node, Load))]
    results = [View.new(result.shape, result.dtype) for result in step.results]

    def block(name: str, own: Sequence[View], targets: Sequence[View]) -> Block:
        inner = GraphBuilder(builder.seed, inputs)
        outputs = lower_body(inner, step.bodies[name], [*map(Load.of, own), *captured])
        return Block(inner.nodes, list(map(inner.store, outputs, targets)), inner.first_sizing)

    if step.call.op is IF:
        condition = builder.view(args["condition"])
        blocks = [block(name, [], results) for name in ("if_true", "if_false")]
        builder.add(Branch((), BOOL, [], blocks, [condition, *inputs], results, [], condition))
        return list(map(Load.of, results))

    carries = [_carry(builder, node) for node in args["carried"]]
    now = [carry.now for carry in carries]
    after = [carry.next for carry in carries]
    last = GraphBuilder(builder.seed)
    finish = Block(last.nodes, [last.store(Load.of(view), result) for view, result in zip(now, results, strict=False)])
    inputs += (carry.first for carry in carries)
    finals = results[: len(carries)]
    ys = results[len(carries) :]
    outputs = [*finals, *(view for carry in carries for view in (carry.first, carry.second))]
    if step.call.op is SCAN:
        xs = [builder.view(node) for node in args["xs"]]
        rows, cursors = _rows([*xs, *ys], reverse=args["reverse"])
        blocks = [block("body", [*now, *rows[: len(xs)]], [*after, *rows[len(xs) :]]), finish]
        builder.add(Loop(xs[0].shape[:1], BOOL, [], blocks, [*inputs, *xs], [*outputs, *ys], cursors, carries))
        return list(map(Load.of, results))

    capacity = symbol(step.capacity) if step.capacity else 1
    stacks = [View.new((capacity, *y.shape[1:]), y.buffer.dtype) for y in ys]
    rows, cursors = _rows(stacks, reverse=False)
    goes_on = View.new((), BOOL)
    blocks = [block("test", now, [goes_on]), block("body", now, [*after, *rows]), finish]
    builder.add(Loop((capacity,), BOOL, [], blocks, inputs, [*outputs, *stacks, goes_on], cursors, carries, goes_on))
    filled = (stack.narrowed(0, 0, y.shape[0]) for stack, y in zip(stacks, ys, strict=True))
    return list(map(Load.of, [*finals, *filled]))


def _carry(builder: GraphBuilder, initial: Node) -> Carry:
    first = builder.copy(initial)
    return Carry(first, *(View.new(first.shape, initial.dtype) for _ in range(3)))


def _rows(views: Sequence[View], *, reverse: bool) -> tuple[list[View], list[Cursor]]:
    """A trip's row of each view, and the cursors that move those."""
    pairs = [_row(view, reverse=reverse) for view in views]
    return [row for row, _ in pairs], [cursor for _, cursor in pairs]


def _row(view: View, *, reverse: bool) -> tuple[View, Cursor]:
    trips = view.shape[0]
    step = view.strides[0]
    if reverse:
        places = View(view.buffer, (trips,), (-step,), (trips - 1) * step)
    else:
        places = View(view.buffer, (trips,), (step,))
    moving = replace(view.buffer, fill=None, contents=None)
    return View(moving, view.shape[1:], view.strides[1:], view.offset), Cursor(moving, places)


def in_python(
    builder: GraphBuilder, step: RecordedCall, loads: list[Node], as_function: Callable[[RecordedBody], Block]
) -> list[Node]:
    """Add a branch or a loop that Python runs. Each body is a function, planned for the sizes that it meets."""
    op, args = step.call
    results = [View.new(result.shape, result.dtype) for result in step.results]
    template = Template(op, {}, [result.shape for result in step.results])
    blocks = [as_function(body) for body in step.bodies.values()]
    counts = len(args.get("carried", ())), len(args.get("xs", ()))
    builder.add(HostControlFlow((), BOOL, loads, template, results, blocks, *counts, args.get("reverse", False)))
    return list(map(Load.of, results))
