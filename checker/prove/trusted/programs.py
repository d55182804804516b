"""A function of primitives, run on symbolic tensors."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from ....dialects.core.dtypes import BOOL, FLOATS, INT64, DType, read_type
from ....dialects.core.handler import Handler, is_core_form
from ....dialects.core.params import SHAPE_OF, SIZES, Param
from ....dialects.core.schema import Call, Schema, flatten
from ....dialects.core.traits import Primitive
from ....dialects.ir.analysis import Analysis
from ....dialects.ir.locations import source_name
from ....dialects.ir.operation import PdOperation
from ....dialects.ir.signature import Argument, Signature, main_function, returned
from ....dialects.shapes.dims import is_symbol
from . import elementwise, indexing, library, movement, reductions, special  # noqa: F401  (they fill MEANINGS)
from .algebra import alias, at_most, atom, is_positive
from .constants import Constants
from .meaning import MEANINGS, Result
from .sizes import Rejected, broadcast, equal, from_dim, holds, require, settled
from .terms import ZERO, Kind, Term, Undecided, as_term
from .values import Index, Need, Role, Shape, SymbolicTensor, Value, exact


class Instruction(NamedTuple):
    op: Schema
    origin: str  # the op that the user wrote
    args: dict[str, Any]  # by parameter: SSA values, lists of them, and attributes
    results: Sequence[SSAValue]


class Refused(Exception):
    """An op of the program fails at these sizes."""


class DecodedFunction:
    """A function of primitives as a list of instructions, decoded once for all cases of its sizes."""

    def __init__(self, func: FuncOp):
        self.arguments = func.args
        self.outputs = returned(func).operands
        self.signature = Signature.read(func)
        for operation in list(func.body.ops)[:-1]:
            if not isinstance(operation, PdOperation) or operation.SCHEMA not in MEANINGS:
                raise Undecided(f"it needs {operation.name}, which has no meaning in the prover")
        for value in (*func.args, *(result for operation in func.body.ops for result in operation.results)):
            if (dtype := read_type(value.type)[1]) not in FLOATS and dtype.kind not in "biu":
                raise Undecided(f"{dtype} has no meaning in the prover")
        analysis = Analysis(func)
        self.instructions: list[Instruction] = []
        for operation, (call, _) in zip(analysis.operations, analysis.steps, strict=True):
            assert isinstance(operation, PdOperation)
            with Handler(analysis.facts):
                _need_core_form(call)
            operands = {name: x for name, x in operation.arguments().items() if isinstance(x, SSAValue | list)}
            origin = source_name(operation)
            self.instructions.append(Instruction(call.op, origin, call.args | operands, operation.results))


def is_core(module: ModuleOp) -> bool:
    """Whether it is made of primitives, in the forms that have a meaning."""
    try:
        DecodedFunction(main_function(module))
    except Undecided:
        return False
    return True


def _need_core_form(call: Call) -> None:
    unknown = call.given().keys() - MEANINGS[call.op].uses
    if unknown or (call.op.has(Primitive) and not is_core_form(call.op.expand(call))):
        raise Undecided(f"{call} is not in the core form, which alone has a meaning in the prover")


class SymbolicStep(NamedTuple):
    """An instruction, with symbolic tensors and sizes for its values."""

    op: Schema
    args: dict[str, Any]
    results: list[SymbolicTensor]
    checks: list[Need]

    def operands(self) -> list[tuple[str, SymbolicTensor]]:
        return [(name, x) for name, value in self.args.items() for x in flatten([value]) if type(x) is SymbolicTensor]


class Run(NamedTuple):
    steps: list[SymbolicStep]
    outputs: list[SymbolicTensor]

    @property
    def checks(self) -> list[Need]:
        return list(dict.fromkeys(need for step in self.steps for need in step.checks))


class Machine:
    """Runs functions in one case of the sizes. The same op on the same tensors gives the very same tensor.

    `detach` is what `share_data` does to a term. By default it keeps just the value, which is all that a run needs
    unless its derivative is taken.
    """

    def __init__(self, constant: Constants | None = None, detach: Callable[[Term], Term] = alias):
        self.constant = constant or Constants()
        self.detach = detach
        self._steps: dict[Hashable, SymbolicStep] = {}

    def run(self, function: DecodedFunction, inputs: Sequence[SymbolicTensor]) -> Run:
        tensors = dict[SSAValue, SymbolicTensor](zip(function.arguments, inputs, strict=True))
        steps: list[SymbolicStep] = []
        for instruction in function.instructions:
            try:
                steps.append(self._step(instruction, tensors))
                for value, result in zip(instruction.results, steps[-1].results, strict=True):
                    for size, declared in zip(result.shape, read_type(value.type)[0], strict=True):
                        require(declared is None or equal(size, as_term(declared)))
                    tensors[value] = result
            except Rejected:
                raise Refused(instruction.origin) from None
            except Undecided as error:
                raise type(error)(f"{instruction.op.name}: {error}") from None
        return Run(steps, [tensors[value] for value in function.outputs])

    def _step(self, instruction: Instruction, tensors: dict[SSAValue, SymbolicTensor]) -> SymbolicStep:
        op = instruction.op
        checks = list[Need]()
        dtypes = [read_type(value.type)[1] for value in instruction.results]
        available = {"dtype": dtypes[0], "constant": self.constant, "detach": self.detach}
        args: dict[str, Any] = {}
        for name in MEANINGS[op].uses:
            if name in op.names:
                args[name] = _argument(op.names[name], instruction.args[name], tensors, checks)
            else:
                args[name] = available[name]
        key = (op, tuple(checks), *map(_key, args.values()))
        if key not in self._steps:
            results = apply(op, args)
            checks += [_blamed(need, instruction.origin) for result in results for need in result.checks]
            finished = [
                _finished(result, dtype, instruction.origin) for result, dtype in zip(results, dtypes, strict=True)
            ]
            self._steps[key] = SymbolicStep(op, args, finished, checks)
        return self._steps[key]


def apply(op: Schema, args: dict[str, Any]) -> list[Result]:
    results = MEANINGS[op](args)
    if isinstance(results, list):
        return results
    return [results]


def _key(value: object) -> Hashable:
    if isinstance(value, list | tuple):
        return tuple(map(_key, value))
    if isinstance(value, SymbolicTensor | Term):
        return value
    return repr(value)


def _argument(param: Param, value: Any, tensors: dict[SSAValue, SymbolicTensor], checks: list[Need]) -> object:
    """Look up an argument. Sizes become terms, whether they are an attribute or the elements of an operand."""
    if isinstance(value, list):
        return [tensors[each] for each in value]
    if param.kind not in (SIZES, SHAPE_OF):
        if not isinstance(value, SSAValue):
            return value
        return tensors[value]
    if not isinstance(value, SSAValue):
        return tuple(map(as_term, value))
    vector = tensors[value]
    shape = [int(size.value) for size in vector.shape if size.value is not None]
    if len(shape) != vector.rank:
        raise Undecided("it takes a list of sizes of an unknown length")
    elements = [vector[list(map(as_term, index))] for index in np.ndindex(*shape)]
    checks += (need for element in elements for need in element.needs)
    return tuple(settled(element.term) for element in elements)


def _blamed(need: Need, origin: str) -> Need:
    if need.op:
        return need
    return need._replace(op=origin)


def _finished(result: Result, dtype: DType, origin: str) -> SymbolicTensor:
    """Make a result a tensor, whose needs name `origin`. Integers narrower than int64 must not wrap around."""

    def element(index: Index) -> Value:
        value = result.element(index)
        if dtype.kind in "iu" and dtype != INT64:
            limits = np.iinfo(dtype)
            value = value.needing(Role.DOMAIN, at_most(as_term(int(limits.min)), value.term))
            value = value.needing(Role.DOMAIN, at_most(value.term, as_term(int(limits.max))))
        return Value(value.term, tuple(_blamed(need, origin) for need in value.needs), value.sign)

    return SymbolicTensor(result.shape, dtype, element)


def unknown(name: str, shape: Shape, dtype: DType) -> SymbolicTensor:
    """A tensor that may hold anything."""

    def element(index: Index) -> Value:
        if dtype == BOOL:
            return Value(is_positive(atom(Kind.ELEMENT, *index, label=(name, "int8"))))
        return Value(atom(Kind.ELEMENT, *index, label=(name, dtype.name)))

    return SymbolicTensor(shape, dtype, element)


def filled(shape: Shape, dtype: DType) -> SymbolicTensor:
    return SymbolicTensor(shape, dtype, lambda _: exact(ZERO))


def any_inputs(signature: Signature) -> list[SymbolicTensor]:
    """All the inputs that a signature lets in. Raises `Rejected` in a case of the sizes that it does not."""
    dims = (dim for argument in signature.arguments for dim in (*argument.shape, *(argument.elements or ())))
    symbols = {str(dim): settled(atom(Kind.SIZE, label=(str(dim), ""))) for dim in dims if is_symbol(dim)}
    _require(signature, symbols)
    return [_any_input(argument, symbols) for argument in signature.arguments]


def _any_input(argument: Argument, symbols: dict[str, Term]) -> SymbolicTensor:
    shape = tuple(from_dim(dim, symbols) for dim in argument.shape)
    require(all(holds(at_most(ZERO, size)) for size in shape))
    if argument.elements is None:
        return unknown(argument.name, shape, argument.dtype)
    sizes = tuple(from_dim(dim, symbols) for dim in argument.elements)
    return SymbolicTensor(shape, INT64, movement.shape(filled(sizes, INT64)).element)


def admit(signature: Signature, inputs: Sequence[SymbolicTensor]) -> None:
    """The checks that a call makes of its arguments. Raises `Rejected`."""
    places = []
    for argument, x in zip(signature.arguments, inputs, strict=True):
        require((len(argument.shape), argument.dtype) == (x.rank, x.dtype))
        places += zip(argument.shape, x.shape, strict=True)
        places += ((dim, settled(x[as_term(at),].term)) for at, dim in enumerate(argument.elements or ()))
    symbols = {str(dim): size for dim, size in reversed(places) if is_symbol(dim)}
    _require(signature, symbols)
    require(all(equal(from_dim(dim, symbols), size) and holds(at_most(ZERO, size)) for dim, size in places))


def _require(signature: Signature, symbols: dict[str, Term]) -> None:
    for left, relation, right in signature.requirements:
        a = from_dim(left, symbols)
        b = from_dim(right, symbols)
        if relation == "~":
            broadcast(a, b)
        elif relation == "==":
            require(equal(a, b))
        else:
            require(holds(at_most(a, b)))
