"""The context in which a call becomes an operation."""

from collections.abc import Generator, Hashable, Sequence
from contextlib import contextmanager
from typing import cast

from xdsl.dialects.builtin import UNKNOWN_LOC, LocationAttr
from xdsl.ir import Attribute, Block, Operation, OpResult, SSAValue
from xdsl.pattern_rewriter import PatternRewriterListener
from xdsl.transforms.dead_code_elimination import is_trivially_dead

from ..core.context import Typed
from ..core.dtypes import tensor_type
from ..core.late import ops
from ..core.params import SCALAR, SIZE, Param
from ..core.schema import Call, Schema
from ..core.tensor import Tensor
from ..errors import Error
from ..shapes.dims import Dim, Shape, is_static
from ..shapes.facts import Facts
from .analysis import Symbolic
from .foreign import Foreign
from .operation import PdOperation, op_class
from .replay import replay
from .signature import Argument
from .size_values import SizeValues


class Emitter(Symbolic):
    """Adds operations to a block, before its terminator. A call equal to an earlier one gives the earlier results."""

    def __init__(self, block: Block, facts: Facts):
        super().__init__(facts)
        self.block, self.terminator = block, cast(Operation, block.last_op)
        self.before = self.terminator  # where new operations go
        self.location: LocationAttr = UNKNOWN_LOC
        self.size_values = SizeValues(facts, self._shape_at_definition)
        self.rewritten: dict[SSAValue, Tensor] = {}  # for the block's old values, what takes their place
        self.keeps_unchanged = True
        self.replaced: dict[SSAValue, SSAValue] = {}
        self._emitted: dict[Hashable, list[Tensor]] = {}
        self._properties: dict[Hashable, dict[str, Attribute]] = {}
        self._schemas: dict[str, Schema] = {}

    def declare_argument(self, argument: Argument, value: SSAValue) -> Tensor:
        tensor = super().declare_argument(argument, value)
        self.size_values.add(tensor, last_resort=argument.role == "cotangent")
        return tensor

    def define(self, typed: Typed, value: SSAValue, source: Call | None = None) -> Tensor:
        tensor = super().define(typed, value, source)
        self.size_values.add(tensor)
        return tensor

    def adopt(self, tensor: Tensor) -> None:
        """Take on a tensor that an analysis of this block has made."""
        self.tensors[tensor.value] = tensor
        self.size_values.add(tensor)

    def rewrite(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Replay the emitter's own block, in the current context. `finish` then removes what has been replaced."""
        return replay(self.block, inputs, self.rewritten)

    def reach(self, operation: Operation) -> None:
        self.location = operation.location
        if operation.parent is self.block:
            self.before = operation

    def emit(self, call: Call) -> list[Tensor]:
        if isinstance(call.op, Foreign):
            return self._foreign(call.op, call)
        return super().emit(call) if call.op.primitive else self.primitive(call, self.infer(call))

    def primitive(self, call: Call, types: list[Typed]) -> list[Tensor]:
        operands: list[SSAValue] = []
        counts: list[int] = []
        constants: dict[str, object] = {}
        for param in call.op.params:
            value = call.args[param.name]
            if param.kind.stored != "attribute":
                group = self._operands(param, value)
                operands += (tensor.value for tensor in group)
                counts.append(len(group))
                if group:
                    continue
            if value is not None and repr(value) != repr(param.default):
                constants[param.name] = value
        layout = (call.op, *counts, repr(constants))  # by their text, 0 differs from 0.0 and from -0.0
        key = (layout, *operands)
        if key not in self._emitted:
            if layout not in self._properties:
                if self._schemas.setdefault(call.op.name, call.op) is not call.op:
                    raise Error("another op in this program has the same name; give one of them a `name`")
                self._properties[layout] = op_class(call.op).encode_properties(constants, counts)
            operation = self._place(op_class(call.op), operands, self._properties[layout], types)
            self._emitted[key] = [self.define(*pair, call) for pair in zip(types, operation.results, strict=True)]
        return list(self._emitted[key])

    def _operands(self, param: Param, value: object) -> list[Tensor]:
        """None for a parameter that is absent, or that is constant and so becomes an attribute."""
        if type(value) is Tensor:
            return [value]
        if type(value) is list:
            return value
        if value is None or param.kind is SCALAR:
            return []
        dims = cast(Shape, (value,) if param.kind is SIZE else value)
        return [] if is_static(dims) else [self.sizes(dims)]

    def _place(
        self, cls: type[PdOperation], operands: list[SSAValue], properties: dict[str, Attribute], types: list[Typed]
    ) -> Operation:
        result_types = tuple(tensor_type(typed.shape, typed.dtype) for typed in types)
        old = self.before
        # The operation that is being rewritten may come out just as it is.
        is_alike = type(old) is cls and (old.properties, old.result_types) == (properties, result_types)
        if is_alike and self.keeps_unchanged and list(map(self._latest, old.operands)) == operands:
            return old
        new = cls.create(operands=operands, result_types=result_types, properties=properties, location=self.location)
        self.block.insert_op_before(new, self.before)
        return new

    def _latest(self, value: SSAValue) -> SSAValue:
        return self.rewritten[value].value if value in self.rewritten else value

    def _foreign(self, op: Foreign, call: Call) -> list[Tensor]:
        operation = op.operation
        if operation is not self.before:
            operation = operation.clone({old: new.value for old, new in zip(op.uses, call.tensors(), strict=True)})
            self.block.insert_op_before(operation, self.before)
        return [self.define(*pair, call) for pair in zip(self.infer(call), operation.results, strict=True)]

    def elements(self, tensor: Tensor) -> Sequence[Dim]:
        original = self.tensors[tensor.value]
        is_new = original.elements is None
        dims = super().elements(tensor)
        if is_new:
            self.size_values.add(original)
        return dims

    def sizes(self, dims: Shape) -> Tensor:
        return self.size_values.vector(dims)

    def _shape_at_definition(self, tensor: Tensor) -> Tensor:
        """Taken there so that the tensor's buffer need not live until the shape is used."""
        is_ours = isinstance(tensor.value, OpResult) and tensor.value.op.parent is self.block
        following = tensor.value.op.next_op if is_ours else self.block.first_op
        with self._placing_before(cast(Operation, following)):
            return ops.shape(tensor)

    @contextmanager
    def _placing_before(self, operation: Operation) -> Generator[None]:
        usual, self.before = self.before, operation
        try:
            yield
        finally:
            self.before = usual

    def finish(self, outputs: Sequence[Tensor], listener: PatternRewriterListener | None = None) -> None:
        """Give the terminator its operands and drop dead code."""
        self.replaced = {old: new.value for old, new in self.rewritten.items() if new.value is not old}
        for old, new in self.replaced.items():
            old.replace_all_uses_with(new)
        self.terminator.operands = [tensor.value for tensor in outputs]
        for operation in list(reversed(self.block.ops)):
            if is_trivially_dead(operation):
                if listener:
                    listener.handle_operation_removal(operation)
                self.block.erase_op(operation, safe_erase=False)
