"""Shape analysis: symbolic dims for the values of a function."""

from collections.abc import Sequence
from typing import cast

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ..core.control import SymbolScope
from ..core.handler import Handler, ResultType
from ..core.inference import expand_for_types
from ..core.op import Op
from ..core.schema import Call, Step
from ..core.tensor import Tensor, as_objects
from ..shapes.dims import Dim
from ..shapes.facts import Facts
from .replay import replay
from .signature import Argument, Signature, unnamed_dim


class Symbolic(Handler):
    """A handler whose tensors stand for SSA values, and have symbolic dims."""

    def __init__(self, facts: Facts):
        super().__init__(facts)
        self.inference = Handler(facts)
        self.tensors: dict[SSAValue, Tensor] = {}

    def declare(self, signature: Signature, values: Sequence[SSAValue]) -> list[Tensor]:
        """The tensors for a function's arguments. What the function requires of them is known from here on."""
        inputs = [self.declare_argument(*pair) for pair in zip(signature.arguments, values, strict=True)]
        for requirement, reason in signature.requirements.items():
            with self.facts.because(reason):
                self.facts.require(*requirement)
        return inputs

    def declare_argument(self, argument: Argument, value: SSAValue) -> Tensor:
        if argument.elements is None:
            elements = None
        else:
            elements = as_objects(argument.elements, argument.shape)
        if argument.role == "cotangent":
            own = (unnamed_dim(argument.name, axis) for axis in range(len(argument.shape)))
            self.facts.equalities.cotangent_sizes.update(map(str, own))
        shape = tuple(map(self.facts.resolve, argument.shape))
        self.tensors[value] = Tensor(shape, argument.dtype, self.facts, value, elements)
        return self.tensors[value]

    def define(self, typed: ResultType, value: SSAValue, source: Call | None = None) -> Tensor:
        tensor = self.tensors[value] = self.tensor(typed, value)
        tensor.source = source
        return tensor

    def infer(self, call: Call) -> list[ResultType]:
        """The types of a call's results."""
        with self.inference:
            scope = SymbolScope()
            if isinstance(call.op, Op) and not call.op.primitive:
                results = cast(list[Tensor], expand_for_types(call, self.facts))
            else:
                results = self.inference.emit(call)
        # Symbols from inside a composite have no value out here.
        return scope.visible(list(map(ResultType.of, results)))

    def elements(self, tensor: Tensor) -> Sequence[Dim]:
        """The same value gives the same symbols each time."""
        original = self.tensors[tensor.value]
        dims = super().elements(original)
        if original.elements is None:
            original.elements = as_objects(dims, tensor.shape)
        return dims


class Analysis(Symbolic):
    """A function as a list of calls on tensors. The function itself is left as it is.

    `steps[i]` is the call that `operations[i]` makes, and `facts` holds what they imply about the arguments.
    """

    def __init__(self, func: FuncOp):
        super().__init__(Facts())
        self.signature = Signature.read(func)
        self.steps: list[Step] = []
        self.operations: list[Operation] = []
        self.inputs = self.declare(self.signature, func.args)
        with self:
            self.outputs = replay(func.body.block, self.inputs)
        self.operations.pop()  # the return

    def reach(self, operation: Operation) -> None:
        self.operations.append(operation)

    def emit(self, call: Call) -> list[Tensor]:
        types = self.infer(call)
        values = self.operations[-1].results
        if len(types) != len(values):
            return list(map(self.tensor, types))  # which `replay` reports
        self.steps.append(Step(call, [self.define(*pair, call) for pair in zip(types, values, strict=True)]))
        return self.steps[-1].results

    def with_role(self, role: str) -> list[Tensor]:
        return [x for argument, x in zip(self.signature.arguments, self.inputs, strict=True) if argument.role == role]
