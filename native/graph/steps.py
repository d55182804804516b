"""A function as calls of primitives in core form, and what must be worked out about sizes while it runs."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation

from ...dialects import pd
from ...dialects.core.control import bodies_of, own_arguments
from ...dialects.core.dtypes import DType
from ...dialects.core.handler import Handler, ResultType
from ...dialects.core.schema import Call, Schema
from ...dialects.core.tensor import Tensor, as_objects
from ...dialects.core.traits import HasBodies
from ...dialects.errors import Error, need
from ...dialects.ir.analysis import Symbolic
from ...dialects.ir.locations import source_name
from ...dialects.shapes.dims import (
    Atom,
    Dim,
    Expr,
    Shape,
    apply_function,
    atoms_within,
    evaluate,
    is_symbol,
    static,
    symbols,
)
from ...dialects.shapes.facts import Facts


class NeedsInterpreter(Exception):
    """The input is not valid: an index, a divisor or a size is bad. The interpreter can say which, and where."""


class RecordedCall(NamedTuple):
    call: Call
    results: list[Tensor]
    holds_sizes: bool  # whether its result is known from sizes alone
    source: str  # the op that it came from
    bodies: "Mapping[str, RecordedBody]" = MappingProxyType({})
    capacity: str = ""  # of a `while` that also stacks values, as a scan does: the symbol for the rows that fit


class Reading(NamedTuple):
    """The elements of a tensor are used as sizes, and get these symbols."""

    tensor: Tensor
    symbols: Sequence[Dim]
    capacity: str = ""  # of the loop whose trips it counts


class RecordedBody(NamedTuple):
    inputs: list[Tensor]
    steps: list[RecordedCall | Reading]
    outputs: list[Tensor]


def data_symbols(tensors: Iterable[Tensor], *, elements: bool = True) -> frozenset[str]:
    """The sizes that depend on data, in the tensors' shapes, and with `elements` in their known values too."""
    dims: list[Dim] = []
    for tensor in tensors:
        dims += tensor.shape
        if elements and tensor.elements is not None:
            dims += tensor.elements.flat
    return frozenset(atom.text for atom in atoms_within(*dims) if atom.from_data)


class Recorder(Symbolic):
    """Replaying a block in this handler fills `steps`. A primitive that is not in core form is expanded."""

    def __init__(self, facts: Facts):
        super().__init__(facts)
        self.steps: list[RecordedCall | Reading] = []
        self.source = ""

    def reach(self, operation: Operation) -> None:
        self.source = source_name(operation)

    def primitive(self, call: Call, types: list[ResultType]) -> list[Tensor]:
        results = [self.tensor(result_type) for result_type in types]
        holds_sizes = len(results) == 1 and results[0].elements is not None
        bodies = {}
        if call.op.has(HasBodies):
            bodies = self._bodies(call)
        self.steps.append(RecordedCall(call, results, holds_sizes, self.source, bodies))
        return results

    def _bodies(self, call: Call) -> dict[str, RecordedBody]:
        with self.inference:
            types = [*own_arguments(call), *map(ResultType.of, call.args["captured"])]
        bodies: dict[str, RecordedBody] = {}
        for name, body in bodies_of(call).items():
            with Recorder(self.facts.scope()) as inner:
                inputs = list(map(inner.tensor, types))
                bodies[name] = RecordedBody(inputs, inner.steps, body(inputs))
        return bodies

    def elements(self, tensor: Tensor) -> Sequence[Dim]:
        dims = Handler.elements(self, tensor)
        if tensor.elements is None:
            tensor.elements = as_objects(dims, tensor.shape)
            self.steps.append(Reading(tensor, dims))
        return dims

    def sizes(self, dims: Shape) -> Tensor:
        tensor = super().sizes(dims)
        self.steps.append(RecordedCall(Call(pd.shape, {}), [tensor], True, self.source))
        return tensor


class Template(NamedTuple):
    """A call with types for its tensors, which can be made again at any sizes."""

    op: Schema
    args: dict[str, object]
    shapes: Sequence[Shape]  # of its results

    @staticmethod
    def of(step: RecordedCall) -> "Template":
        call = step.call.mapped(ResultType.of)
        return Template(call.op, call.args, [result.shape for result in step.results])

    def dims(self) -> Iterator[Dim]:
        def within(value: object) -> Iterator[Dim]:
            if isinstance(value, Expr):
                yield value
            elif isinstance(value, list | tuple):
                for item in value:
                    yield from within(item)

        return within([*self.args.values(), *self.shapes])

    def call(self, sizes: dict[str, int], tensor: Callable[[ResultType], Tensor]) -> Call:
        def known(value: object) -> object:
            if isinstance(value, ResultType):
                shape, dtype, elements = value
                if elements is not None:  # which a later host stage may be the first to read
                    is_known = symbols(*elements.flat) <= sizes.keys()
                    if is_known:
                        elements = as_objects([evaluate(dim, sizes) for dim in elements.flat], shape)
                    else:
                        elements = None
                return tensor(ResultType(tuple(evaluate(dim, sizes) for dim in shape), dtype, elements))
            if isinstance(value, list | tuple):
                return type(value)(map(known, value))
            if not isinstance(value, Expr):
                return value
            return evaluate(value, sizes)

        return Call(self.op, {name: known(value) for name, value in self.args.items()})


def learn(declared: Sequence[Shape], shapes: Sequence[Shape], sizes: dict[str, int]) -> None:
    """Given the true shapes of some tensors, give values to their new symbols, and check their other dims."""
    pairs = [pair for both in zip(declared, shapes, strict=True) for pair in zip(*both, strict=True)]
    for dim, size in pairs:
        if is_symbol(dim):
            sizes.setdefault(str(dim), evaluate(size, {}))
    if any(evaluate(dim, sizes) != size for dim, size in pairs):
        raise NeedsInterpreter


class DimEvaluator(dict[Dim, int]):
    """The value of any dim, worked out once."""

    def __init__(self, symbols: Mapping[str, int]):
        self.symbols = symbols

    def __missing__(self, dim: Dim) -> int:
        if isinstance(dim, int):
            value = dim
        elif dim.atom is None:
            value = sum(prod(map(self._atom, monomial), start=factor) for monomial, factor in dim.terms.items())
        else:
            value = self._atom(dim.atom)
        self[dim] = value
        return value

    def _atom(self, atom: Atom) -> int:
        if not atom.args:
            return self.symbols[atom.text]
        return static(apply_function(atom.function, map(self.__getitem__, atom.args)))[0]


@dataclass
class Sizing:
    """Checks and works out sizes, which a plan does first.

    Nothing can be required on entry of a size that depends on data, or of one inside a branch. So each op that uses
    such a size infers its shapes again, from plain numbers.
    """

    inferred: list[Template] = field(default_factory=list)
    computed: set[tuple[Dim, DType]] = field(default_factory=set)  # which a plan works out, in place of their ops

    def apply(self, given: Mapping[str, int]) -> DimEvaluator:
        sizes = dict(given)
        with Handler(Facts()) as handler:
            for template in self.inferred:
                try:
                    results = handler.run(template.call(sizes, handler.tensor))
                except Error:
                    raise NeedsInterpreter from None
                learn(template.shapes, [result.shape for result in results], sizes)
        known = DimEvaluator(sizes)
        for dim, dtype in self.computed:
            # Dims are exact, so they would differ from the program's own arithmetic once that wraps around.
            size = known[dim]
            limits = np.iinfo(dtype)
            need(limits.min <= size <= limits.max, f"the size {dim} is {size}, which overflows {dtype}")
        return known
