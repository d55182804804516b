"""A compiled graph. Before it is trusted at some sizes, it is held against a replay in eager mode at those sizes."""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false, reportCallIssue=false

from collections import defaultdict
from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import paddle

from ...dialects.errors import Error, need
from .agreement import first_difference, random_like
from .autograd import Differentiable, Statistic, before_writing
from .backends import BackendOptions
from .draws import Draw, PlannedDraw, drawing_from, drawn_vectors
from .nodes import Graph, Mismatch, Node, Ref, Values
from .tracing import Segment, live

MAX_REMEMBERED_SHAPES = 4096
# Eager mode's backward pass crashes if a result of one of these is unused, and the script may never run that pass.
_MAY_CRASH_BACKWARD = frozenset({"unstack", "qr", "pca_lowrank", "svd_lowrank"})
Changed = Mapping[Ref, paddle.Tensor | Statistic]
Drawn = dict[Node, list[paddle.Tensor]]


class Disagreement(Exception):
    """The compiled programs do not give what eager mode gives."""


@dataclass
class Plan:
    """What follows from the sizes of the inputs."""

    numbers: Values
    drawing_nodes: list[Node]  # that of each draw
    draws: list[PlannedDraw]


class Executable:
    def __init__(self, graph: Graph, segments: list[Segment], options: BackendOptions):
        self.graph = graph
        self.segments = _differentiable(segments, options)
        # Rounding to bfloat16 would hide a fault, so the programs that are held against eager mode stay in float32.
        self._exact_segments = self.segments
        if options.precision != "float32":
            self._exact_segments = _differentiable(segments, replace(options, precision="float32"))
        self._is_native = options.name != "paddle"
        self._varying = list(graph.following(graph.variables))
        self._places = {ref: place for place, ref in enumerate(graph.inputs)}
        self._exposed = {ref for ref in graph.outputs if ref.needs_gradient}
        # The caller may write through a view of an input, so Paddle makes those.
        self._views = live(graph.nodes, [ref for ref in graph.outputs if ref.views_input and not ref.needs_gradient])
        self._views = [node for node in self._views if node.made[0].views_input]
        self._sized = [place for place, ref in enumerate(graph.inputs) if not ref.is_weight]
        self._plans: dict[object, Plan | None] = {}

    def __call__(self, tensors: Sequence[paddle.Tensor], variables: Sequence[object]) -> Values:
        """Return the values of the graph's outputs. If it raises `Mismatch`, the call has had no effect."""
        graph = self.graph
        given: Values = dict(zip(graph.variables, variables, strict=True))
        graph.check_assumed(graph.variables, given)
        sizes = tuple([tuple(tensors[place].shape) for place in self._sized])
        if sizes not in self._plans:
            if len(self._plans) >= MAX_REMEMBERED_SHAPES:
                self._plans.clear()
            try:
                self.check(tensors, variables, with_gradients=False)
            except Disagreement:
                self._plans[sizes] = None
        if (plan := self._plans[sizes]) is None:
            raise Mismatch
        values = plan.numbers | given
        for node in self._varying:
            try:
                node.replay(values)
            except (ArithmeticError, ValueError):
                raise Mismatch from None
            graph.check_assumed(node.made, values)
        values.update(zip(graph.inputs, tensors, strict=True))
        generator = paddle.get_rng_state() if plan.draws else None
        try:
            changed = self._run(self.segments, values, plan)
            if any(read(values[ref]) != value for ref, read, value in graph.branches):
                raise Mismatch
        except (Error, Mismatch):  # the Python runs next, and raises Paddle's own error if the input is bad
            if generator:
                paddle.set_rng_state(generator)
            raise Mismatch from None
        values.update(zip(graph.inputs, tensors, strict=True))
        for node in self._views:
            node.replay(values)
        for ref, new in changed.items():
            target = tensors[self._places[ref]]
            if isinstance(new, Statistic):
                new.write_over(target)
            else:
                before_writing(target)
                target[...] = new
        return values

    def _run(self, segments: Sequence[tuple[Segment, Differentiable]], values: Values, plan: Plan) -> Changed:
        """Add the results to `values`, and return the new values of the inputs that change."""
        drawn: Drawn = defaultdict(list)
        for node, vector in zip(plan.drawing_nodes, drawn_vectors(plan.draws, natively=self._is_native), strict=True):
            drawn[node].append(vector)
        for ref in self.graph.writes:  # a backward pass may read the old value
            values[ref] = values[ref].clone()
        changed: dict[Ref, Statistic] = {}
        numbers = {ref: values[ref] for ref in self.graph.variables}
        for segment, differentiable in segments:
            arguments = [values[ref] for ref in segment.inputs]
            arguments += [paddle.full([], values[ref], dtype) for ref, dtype in segment.numbers]
            arguments += [drawn[node][place] for node, place in segment.draws]
            arguments += [changed[ref].tensor() if ref in changed else values[ref] for ref in segment.weights]
            results, statistics = differentiable(arguments, partial(_replay_segment, segment, numbers, drawn))
            for ref, result in zip(segment.outputs, results, strict=False):
                values[ref] = _exposed(result) if ref in self._exposed else result
            changed.update((segment.weights[weight], new) for weight, new in statistics.items())
        values.update((ref, changed[ref].tensor()) for ref in self.graph.writes.values() if ref in changed)
        return {**changed, **{ref: values[new] for ref, new in self.graph.writes.items()}}

    def check(self, tensors: Sequence[paddle.Tensor], variables: Sequence[object], *, with_gradients: bool) -> None:
        """Make a plan for these sizes, if the graph holds at them and the programs agree with eager mode."""
        graph = self.graph
        given: Values = dict(zip(graph.variables, variables, strict=True))
        with_gradients = with_gradients and not any(node.name in _MAY_CRASH_BACKWARD for node in graph.nodes)
        with_gradients = with_gradients and any(ref.needs_gradient for ref in graph.outputs)
        sizes = tuple([tuple(tensors[place].shape) for place in self._sized])

        def observe(values: Values, leaves: Values, changed: Changed) -> list[paddle.Tensor | None]:
            found = [values[ref] for ref in graph.tensor_results()]
            state = (changed.get(ref, leaves[ref]) for ref in graph.inputs if not ref.needs_gradient)
            found += [x.tensor() if isinstance(x, Statistic) else x for x in state]
            outputs = [values[ref] for ref in graph.outputs if ref.needs_gradient and not values[ref].stop_gradient]
            wanted = [leaves[ref] for ref in graph.inputs if ref.needs_gradient]
            if with_gradients and outputs and wanted:
                found += paddle.grad(outputs, wanted, list(map(random_like, outputs)), allow_unused=True)
                need(all(x is None or x.is_dense() for x in found), "a gradient is sparse")
            elif with_gradients:
                found += [None] * len(wanted)
            return found

        def eager(inputs: Sequence[paddle.Tensor]) -> tuple[Plan, list[paddle.Tensor | None]]:
            leaves = self._leaves(inputs)
            values = leaves | given
            with _same_draws():
                plan = self._replay(values)
                return plan, observe(values, leaves, {ref: values[new] for ref, new in graph.writes.items()})

        try:
            plan, expected = eager(tensors)
        except Exception as error:  # the graph does not hold here, or the input is bad
            if not self._varying and not graph.branches and isinstance(error, Mismatch):
                self._plans[sizes] = None
            raise Mismatch from error
        leaves = self._leaves(tensors)
        values = leaves | plan.numbers
        with _same_draws():
            try:
                actual = observe(values, leaves, self._run(self._exact_segments, values, plan))
            except Error as error:
                raise Disagreement(str(error)) from error
        if difference := first_difference(actual, expected, lambda inputs: eager(inputs)[1], tensors):
            raise Disagreement(difference)
        self._plans[sizes] = plan

    def _leaves(self, tensors: Sequence[paddle.Tensor]) -> Values:
        """Return stand-ins for the inputs, so that a check changes no state and runs no hook."""
        leaves: Values = {}
        for ref, x in zip(self.graph.inputs, tensors, strict=True):
            leaves[ref] = x.detach() if ref.needs_gradient else x.detach().clone()
            leaves[ref].stop_gradient = not ref.needs_gradient
        return leaves

    def _replay(self, values: Values) -> Plan:
        nodes: list[Node] = []
        draws: list[PlannedDraw] = []

        def source(draw: Draw) -> paddle.Tensor:
            numbers = draw()
            nodes.append(node)
            draws.append(PlannedDraw.of(draw, numbers))
            return numbers

        with drawing_from(source):
            for node in self.graph.nodes:
                node.replay(values)
                self.graph.check_assumed(node.made, values)
        return Plan({ref: value for ref, value in values.items() if not ref.is_tensor}, nodes, draws)


def _differentiable(segments: Sequence[Segment], options: BackendOptions) -> list[tuple[Segment, Differentiable]]:
    return [(segment, Differentiable(segment.program, options, len(segment.inputs))) for segment in segments]


def _exposed(result: paddle.Tensor) -> paddle.Tensor:
    """Return a view for the user's code. Paddle ignores what a hook on a `PyLayer`'s own result returns."""
    if result.stop_gradient or 0 in result.shape:
        return result
    return paddle._C_ops.reshape(result, result.shape)


@contextmanager
def _same_draws() -> Generator[None]:
    generator = paddle.get_rng_state()
    try:
        yield
    finally:
        paddle.set_rng_state(generator)


def _replay_segment(
    segment: Segment, known: Values, drawn: Drawn, arguments: list[paddle.Tensor]
) -> list[paddle.Tensor]:
    """Compute what a segment's program does, in eager mode."""
    values = known | dict(zip(segment.inputs, arguments, strict=False))
    values.update(zip(reversed(segment.weights), reversed(arguments), strict=False))
    draws = iter([drawn[node][place] for node, place in segment.draws])
    with drawing_from(lambda _: next(draws)):
        for node in segment.nodes:
            node.replay(values)
    return [values[ref] for ref in segment.outputs]
