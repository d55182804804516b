"""Splits a gradient program into a forward and a backward function."""

from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from ...dialects.core.dtypes import INT64
from ...dialects.core.handler import current
from ...dialects.core.schema import Call, Step
from ...dialects.core.tape import reshaped
from ...dialects.core.tensor import Tensor
from ...dialects.core.traits import ReadsShapeOnly
from ...dialects.ir.analysis import Analysis
from ...dialects.ir.emitter import Emitter
from ...dialects.ir.functions import Tracer, drop_cotangents
from ...dialects.ir.signature import Argument, Signature, need_only_pd_ops, unique
from ...dialects.shapes.dims import (
    Dim,
    Expr,
    Shape,
    atoms_within,
    depends_on_data,
    holds_any_integer,
    is_symbol,
    largest,
    of_atom,
    substitute,
    symbol,
    symbols,
)
from ...dialects.shapes.facts import Requirement
from ...dialects.shapes.syntax import is_writable
from ..analysis.dataflow import dims_of, just_in_time, needed
from ..analysis.phases import Phases
from ..simplify.simplify import Simplifier
from .remat import saved_tensors
from .seeds import pin_seed


def split(func: FuncOp, *, save_all: bool = False) -> ModuleOp:
    """Make `func` into `(*inputs) -> (*outputs, *saved)`, and return `(*saved, *cotangents) -> (*gradients)`."""
    need_only_pd_ops(func, "split")
    pin_seed(func)
    analysis = Analysis(func)
    phases = Phases(analysis)
    backward = _Backward(analysis, phases, saved_tensors(analysis, phases, save_all=save_all))
    module = backward.build()
    _make_forward(func, analysis, phases, backward.saved, tuple(backward.sizes.values()))
    return module


def _make_forward(func: FuncOp, analysis: Analysis, phases: Phases, saved: list[Tensor], sizes: Shape) -> None:
    """Make the function return its outputs and what is saved, and drop the rest.

    An early op may take its sizes from a late tensor, as `full(shape(g))` does. It gets them from early ones instead.
    """
    signature = analysis.signature
    outputs = [tensor for index, tensor in enumerate(analysis.outputs) if index not in signature.gradients]
    dropped = set(phases.late)
    with Emitter(func.body.block, analysis.facts) as emitter:

        def early(x: Tensor) -> Tensor:
            if x not in dropped:
                return x
            return reshaped(emitter.sizes(tuple(emitter.elements(x))), x.shape).astype(x.dtype)

        for tensor in analysis.inputs:
            if tensor not in dropped:
                emitter.adopt(tensor)
        for operation, (call, made) in zip(analysis.operations, analysis.steps, strict=True):
            if not dropped.isdisjoint(made) or (call.op.has(ReadsShapeOnly) and next(call.tensors()) in dropped):
                dropped.update(made)
                continue
            emitter.reach(operation)
            operation.operands = [early(analysis.tensors[value]).value for value in operation.operands]
            for tensor in made:
                emitter.adopt(tensor)
        emitter.reach(emitter.terminator)
        results = [early(tensor) for tensor in (*outputs, *saved)]
        if sizes:
            results.append(emitter.sizes(sizes))
        emitter.finish(results)
    positions = range(len(outputs), len(results))
    replace(signature, requirements=analysis.facts.requirements, gradients={}, saved=positions).write(func)
    drop_cotangents(func)


class _Backward:
    """The backward function takes the saved tensors, then a vector of sizes, then the cotangents and the weights.

    The vector holds the sizes that the function needs and that no other argument's shape shows. A size that depends
    on data, such as `?3`, is an argument's size there like any other, under the name `size3`.
    """

    def __init__(self, analysis: Analysis, phases: Phases, saved: list[Tensor]):
        self.analysis = analysis
        self.late_sizes = phases.late_sizes
        self.saved = saved
        signature = analysis.signature
        self.gradients = [analysis.outputs[index] for index in signature.gradients]
        self.discovered = _discoveries(analysis.steps)
        steps = needed(analysis.steps, self.gradients, saved, phases.uses)
        self.steps = just_in_time(steps, phases.late | self.discovered.keys())
        self.taken = [argument.name for argument in signature.arguments]
        self.arguments = {x: Argument(unique(f"saved{i}", self.taken), x.shape, x.dtype) for i, x in enumerate(saved)}
        for argument, x in zip(signature.arguments, analysis.inputs, strict=True):
            if argument.role != "input":
                self.arguments[x] = replace(argument, shape=x.shape)
        self.renamed: dict[str, Dim] = {}
        self.sizes: dict[Dim, Dim] = {}  # the vector: each dim of this function, with that of the forward one
        self._name_sizes()

    def _name_sizes(self) -> None:
        shown = {dim for argument in self.arguments.values() for dim in argument.shape}
        found_here = {dim for _, made in self.steps for x in made for dim in self.discovered.get(x, {}).values()}
        read = _symbols_in(*(dim for call, _ in self.steps for dim in dims_of(call)))
        passed = {dim for dim in read - found_here if dim.text not in self.late_sizes}
        used = sorted(_symbols_in(*shown) | passed, key=str)
        names = list(map(str, used))
        for old in used:
            if depends_on_data(old):
                new = symbol(unique(f"size{old.text[1:]}", names))
            else:
                new = old
            self.renamed[old.text] = new
            if holds_any_integer(old):  # any integer is a difference of two sizes
                below = symbol(unique(f"{new}_below", names))
                self.renamed[old.text] = new - below
                self.sizes |= {new: largest(old, 0), below: largest(-old, 0)}
            elif old not in shown:
                self.sizes[new] = old

    def _rename(self, shape: Shape) -> Shape:
        return tuple(substitute(dim, self.renamed) if type(dim) is Expr else dim for dim in shape)

    def _signature(self) -> Signature:
        arguments = [replace(argument, shape=self._rename(argument.shape)) for argument in self.arguments.values()]
        if self.sizes:
            vector = Argument(unique("sizes", self.taken), (len(self.sizes),), INT64, elements=tuple(self.sizes))
            arguments.insert(len(self.saved), vector)
        facts = self.analysis.facts
        requirements = dict[Requirement, str]()
        for (left, relation, right), reason in facts.requirements.items():
            left = facts.resolve(left)
            right = facts.resolve(right)
            if symbols(left, right) <= self.renamed.keys() and is_writable(left, right):
                requirements[Requirement(left, relation, right)] = reason
        return Signature(arguments, requirements, gradients=dict(enumerate(self.analysis.signature.gradients.values())))

    def build(self) -> ModuleOp:
        with Tracer(self._signature(), Simplifier) as tracer:
            given = [x for index, x in enumerate(tracer.inputs) if not self.sizes or index != len(self.saved)]
            values = dict(zip(self.arguments, given, strict=True))
            for call, made in self.steps:
                for old, new in zip(made, self._call_again(call, values), strict=True):
                    values.setdefault(old, new)
                    self._learn_sizes(old, new)
            tracer.finish([values[gradient] for gradient in self.gradients])
        return tracer.module

    def _learn_sizes(self, old: Tensor, new: Tensor) -> None:
        """Note what the symbols that first appear in `old` are called in the backward function."""
        for axis, dim in self.discovered.get(old, {}).items():
            self.renamed.setdefault(str(dim), new.shape[axis])
        if old.elements is not None:
            for index, dim in enumerate(old.elements.flat):
                if self.late_sizes.get(str(dim)) is old:
                    self.renamed.setdefault(str(dim), current().elements(new)[index])

    def _call_again(self, call: Call, values: dict[Tensor, Tensor]) -> list[Tensor]:
        if call.op.has(ReadsShapeOnly):  # its operand need not be here
            return [current().sizes(self._rename(tuple(dims_of(call)))).astype(call.args["dtype"])]
        args = call.mapped(values.__getitem__).args
        for name, value in args.items():
            if type(value) is tuple:
                args[name] = self._rename(value)
            elif type(value) is Expr:
                args[name] = substitute(value, self.renamed)
        return current().run(Call(call.op, args))


def _symbols_in(*dims: Dim) -> set[Expr]:
    return {of_atom(atom) for atom in atoms_within(*dims) if not atom.args}


def _discoveries(steps: list[Step]) -> dict[Tensor, dict[int, Dim]]:
    """Find the tensors in which a size that depends on data first appears: `{axis: symbol}` for each."""
    found: dict[Tensor, dict[int, Dim]] = {}
    seen: set[Dim] = set()
    for tensor in (tensor for _, made in steps for tensor in made):
        for axis, dim in enumerate(tensor.shape):
            if dim not in seen and is_symbol(dim) and depends_on_data(dim) and not holds_any_integer(dim):
                seen.add(dim)
                found.setdefault(tensor, {})[axis] = dim
    return found
