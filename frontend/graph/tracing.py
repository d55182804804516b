"""Makes programs of a graph, by calling its nodes again in Paddle's static mode.

A result that the rest of the graph also uses, such as a returned feature map, must get its whole gradient in Paddle's
hooks and `paddle.grad`. So the graph is cut after each such result, into *segments* that are programs of their own.
"""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false, reportCallIssue=false

import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import paddle
from paddle.pir import Value

from ...api.program import Program
from ...dialects.errors import Error
from ...dialects.ir.analysis import Analysis
from ...dialects.ir.signature import main_function
from ...dialects.shapes.dims import Dim, atoms_within, depends_on_data, of_atom
from ...formats.paddle.read.importer import build_module
from ...formats.paddle.read.supplied import Supplied
from ...formats.paddle.records import Record
from ..capture import Serialized, finished
from ..workarounds import static_mode
from .draws import Draw, drawing_from, draws_numbers
from .nodes import Graph, Method, Node, Ref, Unsupported, Values, leaves, size_of

Dims = list[int | str | None]
MAX_TRACED_TWICE = 150  # nodes
_ON_SIZES = frozenset({operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, min, max})
_COMPARISONS = frozenset({operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge})
_ARITHMETIC = frozenset({operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod})
# With a size that is not known, Paddle aborts the process in these, or computes with -1.
_NEED_SIZES = frozenset({"unstack", "unbind", "tensor_split", "hsplit", "vsplit", "dsplit", "trapezoid", "cov", "take"})
_NEED_SIZES |= {"cumulative_trapezoid", "corrcoef", "fftshift", "ifftshift"}
# Eager mode gives the label of these losses no gradient.
_IGNORE_LABEL = frozenset({"kl_div", "binary_cross_entropy", "binary_cross_entropy_with_logits", "log_loss"})


class _Computed:
    """Stands for a number that Python computes for each call, and that the program can take only as an input."""


@dataclass
class Segment:
    """Its program takes `inputs`, then `numbers`, then `draws`, then `weights`."""

    nodes: list[Node]
    outputs: list[Ref]
    inputs: list[Ref]
    weights: list[Ref]
    numbers: list[tuple[Ref, paddle.dtype]] = field(default_factory=list)
    draws: list[tuple[Node, int]] = field(default_factory=list)  # which of a node's draws
    program: Program = field(init=False)


def segments_of(graph: Graph, dims: dict[Ref, Dims], supplied: Supplied, *, as_recorded: bool) -> list[Segment]:
    """Return the programs of a graph, for inputs with these dims. This may add to `graph.assumed`.

    With `as_recorded`, they take only calls in which the same dims broadcast, and windows fit, as when it was recorded.
    """
    dims = {ref: [f"x{ref.index}_{axis}" if dim is None else dim for axis, dim in enumerate(dims[ref])] for ref in dims}
    names: dict[tuple[str, int | None], str] = {
        (dim, None): dim for shape in dims.values() for dim in shape if isinstance(dim, str)
    }

    def named(size: Dim, place: int) -> int | str:
        """Equal sizes get one name in all the segments. One that depends on data is its own segment's."""
        if isinstance(size, int):
            return size
        name = names.setdefault((str(size), place if _depends_on_data([size]) else None), f"size_{len(names)}")
        return names.setdefault((name, None), name)

    segments = list(_cut(graph))
    for place, segment in enumerate(segments):
        analysis = _Tracer(graph, segment, dims, supplied, as_recorded).trace()
        # A size that the weights fix is better known to the trace: `x.shape[-1] ** -0.5` is then a constant.
        implied = {ref: _narrowed(dims[ref], x.shape) for ref, x in zip(segment.inputs, analysis.inputs, strict=False)}
        if len(segment.nodes) <= MAX_TRACED_TWICE and any(dims[ref] != implied[ref] for ref in implied):
            dims |= implied
            analysis = _Tracer(graph, segment, dims, supplied, as_recorded).trace()
        for ref, shape in zip([*segment.inputs, *segment.outputs], _boundary(segment, analysis), strict=False):
            dims[ref] = [named(size, place) for size in shape]
    return segments


def _boundary(segment: Segment, analysis: Analysis) -> list[tuple[Any, ...]]:
    return [x.shape for x in (*analysis.inputs[: len(segment.inputs)], *analysis.outputs)]


def _narrowed(dims: Dims, implied: Sequence[object]) -> Dims:
    return [size if isinstance(size, int) else dim for dim, size in zip(dims, implied, strict=True)]


def live(nodes: Sequence[Node], wanted: Sequence[Ref]) -> list[Node]:
    """Return the nodes that these values need, in order."""
    needed = set(wanted)
    kept: list[Node] = []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.made):
            kept.append(node)
            needed.update(node.operands)
    return kept[::-1]


def _measured(graph: Graph) -> list[Ref]:
    """Return the tensors whose sizes Python tests or computes with. They must follow from the inputs' sizes."""
    numbers = [node for node in graph.nodes if node.is_number]
    roots = [*graph.assumed, *(ref for ref in graph.outputs if not ref.is_tensor)]
    roots += [ref for node in numbers if node.function not in (size_of, *_ON_SIZES) for ref in node.made]
    return list(dict.fromkeys(node.operands[0] for node in live(numbers, roots) if node.function is size_of))


def _runs(nodes: list[Node], on_sizes: list[Node], cuts: set[Ref]) -> list[list[Node]]:
    """Group the nodes so that each cut is used only by later groups, in as few groups as that allows.

    A node's depth is the most cuts on any path from it to the end. So the keys and values of one attention, which a
    decoder returns, share a group.
    """
    depths: defaultdict[Ref, int] = defaultdict(lambda: -1)  # of each value's deepest user
    runs: defaultdict[int, list[Node]] = defaultdict(list, {0: []})
    tensors = set(nodes)
    for node in sorted([*nodes, *on_sizes], key=lambda node: -node.made[0].index):
        depth = max(0, *(depths[ref] + (ref in cuts) for ref in node.made))
        if node in tensors:
            runs[depth].append(node)
        for ref in node.operands:
            depths[ref] = max(depths[ref], depth)
    return [runs[depth][::-1] for depth in sorted(runs, reverse=True)]


def _cut(graph: Graph) -> Iterator[Segment]:
    results = graph.tensor_results()
    statistics = [ref for node in graph.nodes if "batch_norm" in node.name for ref in node.made[:1]]
    kept = live(graph.nodes, [*results, *statistics, *_measured(graph)])
    feeds_gradient = {ref for node in kept if any(x.needs_gradient for x in node.made) for ref in node.operands}
    cuts = {ref for ref in graph.outputs if ref.needs_gradient and ref in feeds_gradient}
    # Sizes are computed again in each segment that needs them, so that its shapes can be inferred.
    on_sizes = [node for node in kept if node.is_number or node.made[0].from_sizes]
    is_on_sizes = set(on_sizes)
    runs = _runs([node for node in kept if node not in is_on_sizes], on_sizes, cuts)
    needed = {ref for node in live(kept, results) for ref in node.made}
    wanted = {*results, *(ref for ref in _measured(graph) if ref not in needed)}
    last = [ref for ref in results if ref.from_sizes]
    segments: list[Segment] = []
    for run in reversed(runs):
        used = {*run, *live(on_sizes, [*last, *(ref for node in run for ref in node.operands)])}
        nodes = [node for node in kept if node in used]
        made = {ref for node in nodes for ref in node.made}
        taken = [ref for node in nodes for ref in node.operands if ref.is_tensor and ref not in made]
        taken = list(dict.fromkeys(taken))
        outputs = [*(ref for node in run for ref in node.made if ref in wanted), *last]
        outputs = outputs or [ref for ref in statistics if ref in made]
        weights = [ref for ref in taken if ref.is_weight]
        if outputs:
            segments.append(Segment(nodes, outputs, [ref for ref in taken if not ref.is_weight], weights))
        wanted.update(taken)
        last = []
    return reversed(segments)


class _Tracer:
    def __init__(self, graph: Graph, segment: Segment, dims: dict[Ref, Dims], supplied: Supplied, as_recorded: bool):
        self.graph = graph
        self.example = None
        if as_recorded:
            sizes = (pair for ref in segment.inputs for pair in zip(dims[ref], ref.shape, strict=True))
            self.example = {dim: size for dim, size in sizes if isinstance(dim, str)}
        self.segment = segment
        self.dims = dims
        self.supplied = supplied
        self.used = {*segment.outputs, *(ref for node in segment.nodes for ref in node.operands)}
        self.values: Values = dict.fromkeys(graph.variables, _Computed)

    def trace(self) -> Analysis:
        segment = self.segment
        segment.numbers = []
        segment.draws = []
        with static_mode() as static:
            for ref in (*segment.inputs, *segment.weights):
                shape = list(ref.shape) if ref.is_weight else self.dims[ref]
                self.values[ref] = _data(f"{'w' if ref.is_weight else 'x'}{ref.index:06}", shape, ref.dtype)
                self.values[ref].stop_gradient = not ref.needs_gradient
            for node in segment.nodes:
                self._add(node)
            outputs = [self._as_recorded(ref) for ref in segment.outputs]
            measured = [self.values[ref] for ref in _measured(self.graph) if ref in self.values]
            serialized = Serialized(static)
        records = _declared(serialized.records, {f"w{ref.index:06}": ref for ref in segment.weights})
        segment.weights.sort(key=lambda ref: ref.index)
        dims = {f"x{ref.index:06}": self.dims[ref] for ref in segment.inputs}
        ids = list(map(serialized.id_of, outputs))
        analysis = self._build(records, ids, dims)
        if name := draws_numbers(analysis):
            raise Unsupported(f"only Paddle can draw the random numbers of {name}", self._blamed(name))
        if measured and any(_depends_on_data(x.shape) for step in analysis.steps for x in step[1]):
            program = segment.program
            shapes = [x.shape for x in self._build(records, list(map(serialized.id_of, measured)), dims).outputs]
            segment.program = program
            if any(map(_depends_on_data, shapes)):
                raise Unsupported("its Python depends on a size that depends on data", segment.nodes[-1])
        return analysis

    def _build(self, records: list[Record], outputs: list[int], dims: dict[str, Dims]) -> Analysis:
        weights = [record for record in records if record.name == "builtin.parameter"]
        rest = finished([record for record in records if record.name != "builtin.parameter"], outputs)
        try:
            self.segment.program = Program(
                build_module([*weights, *rest], dims, supplied=self.supplied, example=self.example)
            )
        except Error as error:
            raise Unsupported(str(error), self._blamed(str(error))) from error
        return Analysis(main_function(self.segment.program.module))

    def _blamed(self, message: str) -> Node | None:
        named = (node for node in self.segment.nodes if node.line and f".{node.name.strip('_')}" in message)
        return next(named, None)

    def _as_recorded(self, ref: Ref) -> Value:
        value = self.values[ref]
        if value.dtype != ref.dtype:
            value = value.astype(ref.dtype)
        return paddle.assign(value)

    def _add(self, node: Node) -> None:
        if node.is_number:
            self.values[node.made[0]] = self._number(node)
            return
        failure = None
        for pins_numbers, axes in _fixings(node):
            drawn = len(self.segment.draws)
            try:
                with drawing_from(lambda draw, drawn=drawn: self._drawn(node, drawn, draw)):
                    returned = self._call(node, pins_numbers, axes)
                if all(ref is None or _fits(x, ref) for ref, x in zip(node.results, leaves(returned), strict=False)):
                    node.define(self.values, returned)
                    break
                failure = "its result has another shape than in eager mode"
            except Unsupported:
                raise
            except Exception as error:  # Paddle raises many kinds
                failure = str(error).strip().partition("\n")[0]
            if len(self.segment.draws) != drawn:
                raise Unsupported(f"Paddle cannot trace {node.name}: {failure}", node)
        else:
            raise Unsupported(f"Paddle cannot trace {node.name}: {failure}", node)
        for ref in (ref for ref in node.made if ref in self.used):
            if ref not in self.values:
                raise Unsupported(f"Paddle traces {node.name} with fewer results", node)
            if self.values[ref].dtype != ref.dtype:
                self.values[ref] = self.values[ref].astype(ref.dtype)
            if not ref.needs_gradient and not self.values[ref].stop_gradient:
                self.values[ref] = self.values[ref].detach()

    def _number(self, node: Node) -> object:
        (ref,) = node.made
        args, _ = node.bound(self.values.__getitem__)
        if ref in self.graph.assumed:
            return ref.number
        if node.function is size_of:
            x, axis = args
            return x.shape[axis] if x.shape[axis] >= 0 else paddle.shape(x)[axis]
        if all(isinstance(each, int | float) for each in args):
            return node.function(*args)
        if node.function not in _ON_SIZES or not all(isinstance(each, int | Value) for each in args):
            return _Computed
        a, b = (each if isinstance(each, Value) else paddle.full([], each, "int64") for each in args)
        return {min: paddle.minimum, max: paddle.maximum}.get(node.function, node.function)(a, b)

    def _drawn(self, node: Node, first: int, draw: Draw) -> Value:
        self.segment.draws.append((node, len(self.segment.draws) - first))
        return _data(f"z{len(self.segment.draws):06}", [None], draw().dtype)

    def _pinned(self, ref: Ref, node: Node) -> object:
        varying = {*self.graph.variables, *(each.made[0] for each in self.graph.following(self.graph.variables))}
        if isinstance(ref.number, float) and ref in varying:
            raise Unsupported(f"a number that keeps changing is an option of {node.name}", node)
        self.graph.assumed.add(ref)
        return ref.number

    def _call(self, node: Node, pins_numbers: bool, axes: Sequence[int] | None) -> object:
        is_operator = node.function in _ARITHMETIC or node.function in _COMPARISONS

        def value_of(ref: Ref) -> object:
            value = self.values[ref]
            if ref.is_tensor:
                return _with_sizes(value, ref, axes)
            if ref in self.graph.assumed:
                return ref.number
            if is_operator or isinstance(value, int | float):
                return value
            return self._pinned(ref, node) if value is _Computed or pins_numbers else value

        args, kwargs = node.bound(value_of)
        if node.name in _IGNORE_LABEL:
            if "label" in kwargs:
                kwargs["label"] = kwargs["label"].detach()
            else:
                args[1] = args[1].detach()
        if is_operator:
            args = [self._operand(node, given, value) for given, value in zip(node.args, args, strict=True)]
        if node.function is operator.setitem:
            return paddle.static.setitem(paddle.assign(args[0]), *args[1:])
        if node.in_place:
            return _out_of_place(node.name)(*args, **kwargs)
        if "legacy" in getattr(node.function, "__module__", "") and len(args) == 1:  # as in `BatchNorm(act=...)`
            return getattr(paddle.nn.functional, node.name)(*args)
        return node.function(*args, **kwargs)

    def _operand(self, node: Node, given: object, value: Any) -> object:
        """Give an operator's operand the dtype in which eager mode computes, so that a number is not rounded."""
        dtype = node.made[0].dtype
        if node.function in _COMPARISONS:
            tensors = [ref for ref in node.operands if ref.is_tensor]
            if len(tensors) == 2:
                return value
            dtype = tensors[0].dtype
            numbers = [each.number if type(each) is Ref else each for each in node.args]
            if "float" not in str(dtype) and any(isinstance(each, float) for each in numbers):
                dtype = paddle.float32
        if value is _Computed:
            self.segment.numbers.append((given, dtype))
            return _data(f"y{len(self.segment.numbers):06}", [], dtype)
        if isinstance(value, np.ndarray):
            value = paddle.assign(value)
        if isinstance(value, Value):
            return value if value.dtype == dtype else value.astype(dtype)
        return paddle.full([], value, dtype)


def _fixings(node: Node) -> Iterator[tuple[bool, Sequence[int] | None]]:
    """Yield ever more that may be fixed, until Paddle can trace a call: its numbers, and axes of its tensors."""
    if node.name not in _NEED_SIZES:
        yield from [(False, ()), (False, (1,)), (False, (-1,)), (True, ()), (True, range(1, 9))]
    yield True, None


def _with_sizes(value: Value, ref: Ref, axes: Sequence[int] | None) -> Value:
    """Declare that these axes, or all, have the sizes that were recorded. The program then requires that."""
    rank = len(ref.shape)
    fixed = {axis for axis in range(rank) if axes is None or axis in axes or axis - rank in axes}
    if all(value.shape[axis] >= 0 for axis in fixed):
        return value
    return paddle.reshape(value, [ref.shape[axis] if axis in fixed else 0 for axis in range(rank)])


def _fits(value: Any, ref: Ref) -> bool:
    if not isinstance(value, Value) or len(value.shape) != len(ref.shape):
        return False
    return all(size in (-1, real) for size, real in zip(value.shape, ref.shape, strict=True))


def _out_of_place(name: str) -> Any:
    name = name.strip("_")
    if name in ("zero", "fill"):
        return lambda x, value=0: paddle.full_like(x, value)
    return getattr(paddle, name, None) or getattr(paddle.nn.functional, name, Method(name))


def _data(name: str, dims: Dims, dtype: paddle.dtype | None) -> Value:
    return paddle.static.data(name, [size if isinstance(size, int) else -1 for size in dims], dtype)


def _declared(records: list[Record], weights: dict[str, Ref]) -> list[Record]:
    """Put the arguments first, in the order of `Segment`, and make weights of those that are."""
    arguments = [record for record in records if record.name == "pd_op.data"]
    arguments.sort(key=lambda record: record.attributes["name"][0])
    for place, record in enumerate(arguments):
        name = record.attributes["name"]
        if name in weights:
            attributes = {"name": name, "trainable": weights[name].needs_gradient}
            arguments[place] = replace(record, name="builtin.parameter", attributes=attributes)
    return [*arguments, *(record for record in records if record.name != "pd_op.data")]


def _depends_on_data(shape: Sequence[Any]) -> bool:
    return any(depends_on_data(of_atom(atom)) for atom in atoms_within(*shape))
