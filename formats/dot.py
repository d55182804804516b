"""A function as a Graphviz graph. Scalars and arithmetic on sizes are written into the ops that use them."""

import subprocess
from collections import defaultdict
from typing import cast

from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Operation
from xdsl.rewriter import Rewriter

from ..dialects import pd
from ..dialects.core.control import bodies_of, own_arguments
from ..dialects.core.dtypes import FLOAT32, read_type
from ..dialects.core.handler import Handler, ResultType
from ..dialects.core.params import BODY
from ..dialects.core.schema import Call, flatten
from ..dialects.core.tensor import Tensor
from ..dialects.errors import Error, need, printable
from ..dialects.ir.analysis import Analysis
from ..dialects.ir.locations import Origin, origin
from ..dialects.ir.replay import BlockBody
from ..dialects.ir.signature import Argument, Signature
from ..dialects.shapes.dims import depends_on_data, is_symbol
from ..lowering.analysis.dataflow import downstream, needed, operands
from ..lowering.analysis.phases import Phases
from ..lowering.transforms.remat import saved_tensors

FORWARD = "#d6e6fa"
BACKWARD = "#fde3c8"
SAVED = "#2e7d32"
PATIENCE = 120  # seconds; the time that a layout takes grows steeply with the graph
MAX_LABEL_LENGTH = 60
MAX_EDGE_LENGTH = 25  # in ops
# Without newrank, dot fails on clusters that feed each other.
_STYLE = """\
  graph [newrank=true, fontname=Helvetica, fontsize=10, nodesep=0.25, ranksep=0.22, labeljust=l];
  node [fontname=Helvetica, fontsize=10, shape=box, style="rounded,filled", color="#607080", height=0.25];
  edge [fontname=Helvetica, fontsize=9, color="#607080", arrowsize=0.6];"""


def to_dot(func: FuncOp) -> str:
    return _Picture(func).text()


def rendered(func: FuncOp, kind: str) -> bytes:
    source = to_dot(func).encode()
    if kind == "dot":
        return source
    try:
        done = subprocess.run(["dot", f"-T{kind}"], input=source, capture_output=True, timeout=PATIENCE, check=False)
    except OSError:
        raise Error(f"a .{kind} needs the program `dot`: install Graphviz, or write a .dot file") from None
    except subprocess.TimeoutExpired:
        raise Error(f"Graphviz could not lay the graph out in {PATIENCE} s; write a .dot file instead") from None
    need(done.returncode == 0, f"Graphviz failed: {done.stderr.decode(errors='replace').strip():.300}")
    return done.stdout


def _quoted(*lines: str) -> str:
    """Names come from files, and must stay plain text."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(printable(line, MAX_LABEL_LENGTH).translate(escapes) for line in lines) + '"'


def _inlined(tensor: Tensor) -> str | None:
    """The text of a value that needs no box of its own."""
    if tensor.source is None:
        return None
    if tensor.elements is not None:
        return str(tensor.elements.tolist())
    if tensor.source.op is pd.full and tensor.shape == ():
        return f"{tensor.source.args['value']:g}"
    return None


def _attributes(call: Call) -> list[str]:
    lines: list[str] = []
    for param in call.op.params:
        value = call.args.get(param.name)
        if type(value) in (Tensor, list):
            if texts := [text for tensor in flatten([value]) if (text := _inlined(tensor))]:
                lines.append(f"{param.name} = {', '.join(texts)}")
        elif param.kind is not BODY and value is not None and repr(value) != repr(param.default):
            lines.append(f"{param.name} = {list(value) if type(value) is tuple else value}")
    return lines


def _passes(analysis: Analysis, origins: dict[Tensor, Origin | None]) -> tuple[set[Tensor], set[Tensor]]:
    """The values of the backward pass, and those that are saved for it."""
    signature = analysis.signature
    steps = analysis.steps
    outputs = [tensor for index, tensor in enumerate(analysis.outputs) if index not in signature.gradients]
    forward = {tensor for _, made in needed(steps, outputs) for tensor in made}
    starts = analysis.with_role("cotangent")
    for call, made in steps:
        # Programs from Paddle mark no gradients, and those from `grad` have no outputs, so grad ops count too.
        op_name = (origins[made[0]] or call.op).name
        if op_name.endswith("_grad") or (outputs and made[0] not in forward):
            starts += made
    backward = downstream(steps, starts)
    if signature.gradients and backward.isdisjoint(outputs):
        saved = set(saved_tensors(analysis, Phases(analysis)))
        return backward - {tensor for _, made in needed(steps, saved) for tensor in made}, saved
    early = {tensor for call, made in steps if made[0] not in backward for tensor in (*operands(call), *made)}
    late = {tensor for call, made in steps if made[0] in backward for tensor in operands(call)}
    return backward, (early & late) | {analysis.outputs[index] for index in signature.saved}


def _as_function(call: Call, body: BlockBody, analysis: Analysis) -> FuncOp:
    """A body, with its arguments named for where they come from. Dims that are plain names keep them."""
    with Handler(analysis.facts.scope()):
        types = [*own_arguments(call), *map(ResultType.of, call.args["captured"])]
    groups = {"carried": "carried", "xs": "row", "captured": "captured"}
    names = [f"{word}{index}" for key, word in groups.items() for index, _ in enumerate(call.args.get(key, ()))]
    region = body.region.clone()
    end = cast(Operation, region.block.last_op)
    results = list(end.operands)
    Rewriter.replace_op(end, ReturnOp(*results))
    func = FuncOp("main", (region.block.arg_types, [value.type for value in results]), region)
    arguments: list[Argument] = []
    for name, typed, value in zip(names, types, func.args, strict=True):
        named = [dim if is_symbol(dim) and not depends_on_data(dim) else None for dim in typed.shape]
        dims = [dim if size is None else size for dim, size in zip(named, read_type(value.type)[0], strict=True)]
        arguments.append(Argument.declared(name, dims, typed.dtype))
    Signature(arguments).write(func)
    return func


class _Picture:
    """The nodes and edges of a function. Their ids start with `prefix`, which tells those of bodies apart."""

    def __init__(self, func: FuncOp, prefix: str = ""):
        self.prefix = prefix
        self.analysis = analysis = Analysis(func)
        self.signature = analysis.signature
        steps = analysis.steps
        self.origins = {made[0]: origin(op) for op, (_, made) in zip(analysis.operations, steps, strict=True)}
        self.backward, self.saved = _passes(analysis, self.origins)
        inlined = {tensor for _, made in steps for tensor in made if _inlined(tensor)} - set(analysis.outputs)
        self.steps = needed(steps, analysis.outputs, inlined)
        self.ids = {tensor: f"{prefix}in{index}" for index, tensor in enumerate(analysis.inputs)}
        self.names = {tensor: each.name for each, tensor in zip(self.signature.arguments, analysis.inputs, strict=True)}
        self.places = {tensor: index for index, (_, made) in enumerate(self.steps) for tensor in made}
        self.ids |= {tensor: f"{prefix}op{index}" for tensor, index in self.places.items()}
        self.groups: dict[Origin | None, list[str]] = defaultdict(list)
        self.edges: list[str] = []

    def text(self) -> str:
        lines = self.lines()
        if self.backward or self.saved:
            lines.append('label="blue: forward    orange: backward    green outline: saved for the backward pass";')
        return "\n".join(["digraph program {", _STYLE, *(f"  {line}" for line in lines), "}\n"])

    def lines(self) -> list[str]:
        self.add_operand_edges()
        for argument, x in zip(self.signature.arguments, self.analysis.inputs, strict=True):
            self.node(self.ids[x], [argument.name], [x], "cylinder" if argument.is_weight else "ellipse")
        for call, made in self.steps:
            title = " ".join([call.op.name.removeprefix("pd."), *(self.names[x] for x in made if x in self.names)])
            self.node(self.ids[made[0]], [title, *_attributes(call)], made, "box", self.origins[made[0]])
        self.add_outputs()
        lines = self.groups.pop(None, [])
        for index, (group, nodes) in enumerate(self.groups.items()):
            assert group is not None
            title = _quoted(group.name.removeprefix("pd."))
            header = f'subgraph cluster{self.prefix}{index} {{ label={title}; style="rounded,dashed"; color="#909090";'
            lines += [header, *(f"  {node}" for node in nodes), "}"]
        for call, made in self.steps:
            for name, body in bodies_of(call).items():
                lines += self.body(call, name, cast(BlockBody, body), made[0])
        return lines + self.edges

    def add_operand_edges(self) -> None:
        for index, (call, _) in enumerate(self.steps):
            used = [(name, x) for name, value in call.args.items() for x in flatten([value]) if type(x) is Tensor]
            used = [(name, x) for name, x in used if x in self.ids and operands(call)]
            for name, x in used:
                self.edge(self.source(x, index), f"{self.prefix}op{index}", x, f"{name}: " if len(used) > 1 else "")

    def add_outputs(self) -> None:
        for index, x in enumerate(self.analysis.outputs):
            id = f"{self.prefix}out{index}"
            of = self.signature.gradients.get(index)
            label = "saved" if index in self.signature.saved else f"out{index}"
            if of:
                label = f"gradient of {of}"
            colour = BACKWARD if of or x in self.backward else FORWARD
            self.groups[None].append(f'{id} [label={_quoted(label)}, shape=ellipse, fillcolor="{colour}"];')
            self.edge(self.ids[x], id, x)

    def body(self, call: Call, name: str, body: BlockBody, result: Tensor) -> list[str]:
        """A frame of its own, which a dashed line ties to its op."""
        inner = _Picture(_as_function(call, body, self.analysis), f"{self.ids[result]}_{name}_")
        if result in self.backward:
            inner.backward = set(inner.ids)
        title = _quoted(f"{name} of {call.op.name.removeprefix('pd.')}")
        header = f'subgraph cluster_{inner.prefix} {{ label={title}; style="rounded"; color="#607080";'
        tie = f"{self.ids[result]} -> {inner.prefix}out0 [style=dashed, arrowhead=none, constraint=false];"
        return [header, *(f"  {line}" for line in inner.lines()), "}", tie]

    def source(self, tensor: Tensor, user: int) -> str:
        """A value from far away is shown again by name, since long edges are slow to lay out and hard to follow."""
        if user - self.places.setdefault(tensor, user) <= MAX_EDGE_LENGTH:
            return self.ids[tensor]
        name = self.names.setdefault(tensor, f"#{len(self.names) - len(self.analysis.inputs) + 1}")
        id = f"{self.prefix}again{len(self.edges)}"
        _, made = self.steps[user]
        self.node(id, [name], [tensor], "cds", self.origins[made[0]])
        return id

    def node(self, id: str, label: list[str], values: list[Tensor], shape: str, group: Origin | None = None) -> None:
        colour = BACKWARD if values[0] in self.backward else FORWARD
        if self.saved.isdisjoint(values):
            mark = ""
        else:
            mark = f', color="{SAVED}", penwidth=2.5, class=saved'
        self.groups[group].append(f'{id} [label={_quoted(*label)}, shape={shape}, fillcolor="{colour}"{mark}];')

    def edge(self, source: str, target: str, tensor: Tensor, role: str = "") -> None:
        dtype = "" if tensor.dtype == FLOAT32 else tensor.dtype.name
        self.edges.append(f"{source} -> {target} [label={_quoted(f' {role}{dtype}{list(tensor.shape)} ')}];")
