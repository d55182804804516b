"""The handler in which a call becomes an operation."""

from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from typing import cast

from xdsl.dialects.builtin import UNKNOWN_LOC, LocationAttr
from xdsl.ir import Attribute, Block, Operation, OpResult, Region, SSAValue
from xdsl.pattern_rewriter import PatternRewriterListener
from xdsl.transforms.dead_code_elimination import is_trivially_dead

from ..core.control import bodies_of, own_arguments, with_captured
from ..core.dtypes import tensor_type
from ..core.grad_op import GradOp
from ..core.handler import Handler, ResultType, current
from ..core.params import BODY, SCALAR, SEED, SIZE, BodyFunction, Param
from ..core.registry import ops
from ..core.schema import Arguments, Call, Schema
from ..core.tensor import Tensor
from ..core.traits import HasBodies, ReadsShapeOnly
from ..errors import Error, need
from ..shapes.dims import Dim, Shape, is_static
from ..shapes.facts import Facts
from .analysis import Symbolic
from .bodies import are_same, terminator_for
from .foreign import Foreign
from .operation import PdOperation, op_class
from .replay import BlockBody, replay
from .signature import Argument
from .size_values import SizeValues


class Emitter(Symbolic):
    """Adds operations to a block, before its terminator. A call equal to an earlier one gives the earlier results."""

    def __init__(self, block: Block, facts: Facts):
        super().__init__(facts)
        self.block = block
        self.terminator = cast(Operation, block.last_op)
        self.before = self.terminator  # where new operations go
        self.location: LocationAttr = UNKNOWN_LOC
        self.size_values = SizeValues(facts, self._shape_at_definition, self._outer_size)
        self.outer: Handler | None = None  # for a body, the handler of the op that it belongs to
        self.in_loop = False
        self.captures: dict[Tensor, Tensor] = {}  # outer tensors, with the arguments that stand for them here
        self.rewritten: dict[SSAValue, Tensor] = {}  # for the block's old values, what takes their place
        self.keeps_unchanged = True
        self.changed = False  # whether `finish` found the block rewritten
        self._emitted: dict[Hashable, list[Tensor]] = {}
        self._properties: dict[Hashable, dict[str, Attribute]] = {}
        self._schemas: dict[str, Schema] = {}

    def declare_argument(self, argument: Argument, value: SSAValue) -> Tensor:
        tensor = super().declare_argument(argument, value)
        self.size_values.add(tensor, last_resort=argument.role == "cotangent")
        return tensor

    def define(self, typed: ResultType, value: SSAValue, source: Call | None = None) -> Tensor:
        tensor = super().define(typed, value, source)
        self.size_values.add(tensor)
        return tensor

    def adopt(self, tensor: Tensor) -> None:
        """Take on a tensor that an analysis of this block has made."""
        self.tensors[tensor.value] = tensor
        self.size_values.add(tensor)

    def rewrite(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Replay the emitter's own block, in the current handler. `finish` then removes what has been replaced."""
        return replay(self.block, inputs, self.rewritten)

    def reach(self, operation: Operation) -> None:
        self.location = operation.location
        if operation.parent is self.block:
            self.before = operation

    def emit(self, call: Call) -> list[Tensor]:
        if isinstance(call.op, Foreign):
            return self._foreign(call.op, call)
        if call.op.primitive or call.op.has(HasBodies):
            return super().emit(call)
        return self.primitive(call, self.infer(call))

    def primitive(self, call: Call, types: list[ResultType]) -> list[Tensor]:
        regions: list[Region] = []
        if call.op.has(HasBodies):
            call = self._with_own_bodies(call)
            regions = [cast(BlockBody, body).region for body in bodies_of(call).values()]
        elif self.outer and call.op.has(ReadsShapeOnly) and self.is_outer(source := next(call.tensors())):
            return [self.sizes(source.shape)]  # which spares the body the tensor itself
        operands: list[SSAValue] = []
        counts: list[int] = []
        constants: dict[str, object] = {}
        for param in call.op.params:
            value = call.args[param.name]
            if param.kind is BODY:
                continue
            if param.kind.stored != "attribute":
                group = self._operands(param, value)
                for tensor in group:
                    operands.append(self.local(tensor).value)
                counts.append(len(group))
                if group:
                    continue
            if not param.is_default(value):
                constants[param.name] = value
        layout = (call.op, *counts, repr(constants))  # by their text, 0 differs from 0.0 and from -0.0
        key = (layout, *operands, *regions)
        if key not in self._emitted:
            if layout not in self._properties:
                if self._schemas.setdefault(call.op.name, call.op) is not call.op:
                    raise Error("another op in this program has the same name; give one of them a `name`")
                self._properties[layout] = op_class(call.op).encode_properties(constants, counts)
            operation = self._place(op_class(call.op), operands, self._properties[layout], regions, types)
            self._emitted[key] = [self.define(*pair, call) for pair in zip(types, operation.results, strict=True)]
        return list(self._emitted[key])

    def _operands(self, param: Param, value: object) -> list[Tensor]:
        """None for a parameter that is absent, or that is constant and so becomes an attribute."""
        if type(value) is Tensor:
            return [value]
        if type(value) is list:
            return value
        if value is None or param.kind is SCALAR or param.kind is SEED:
            return []
        dims = cast(Shape, (value,) if param.kind is SIZE else value)
        if is_static(dims):
            return []
        return [self.sizes(dims)]

    def _place(
        self,
        cls: type[PdOperation],
        operands: list[SSAValue],
        properties: dict[str, Attribute],
        regions: list[Region],
        types: list[ResultType],
    ) -> Operation:
        result_types = tuple(tensor_type(typed.shape, typed.dtype) for typed in types)
        old = self.before
        if type(old) is cls and self.keeps_unchanged:  # the operation that is being rewritten may come out as it is
            is_alike = (old.properties, old.result_types) == (properties, result_types)
            if is_alike and list(map(self._latest, old.operands)) == operands and are_same(old.regions, regions):
                return old
        new = cls.create(
            operands=operands, result_types=result_types, properties=properties, regions=regions, location=self.location
        )
        self.block.insert_op_before(new, self.before)
        return new

    def _with_own_bodies(self, call: Call) -> Call:
        """Each body is replayed by an emitter like this one, so that it is decomposed and folded alike."""

        def emitter_for(block: Block, facts: Facts) -> Emitter:
            inner = copy(self)
            Emitter.__init__(inner, block, facts)
            inner.in_loop = "carried" in call.args
            return inner

        return _with_bodies(call, bodies_of(call), emitter_for)

    def is_outer(self, tensor: Tensor) -> bool:
        return self.outer is not None and tensor.facts is not self.facts

    def local(self, tensor: Tensor) -> Tensor:
        """A tensor from outside a body becomes an argument of it."""
        if not self.is_outer(tensor):
            return tensor
        if tensor not in self.captures:
            need(self.facts.is_within(tensor.facts), "a tensor from another trace, branch or loop is used here")
            value = self.block.insert_arg(tensor_type(tensor.shape, tensor.dtype), len(self.block.args))
            self.captures[tensor] = self.define(ResultType.of(tensor), value)
        return self.captures[tensor]

    def alias(self, tensor: Tensor) -> Tensor:
        return super().alias(self.local(tensor))

    def _outer_size(self, dim: Dim) -> Tensor:
        if self.outer is None:
            raise Error(f"no value holds the size {dim}")
        with self.outer:
            return self.outer.sizes((dim,))

    def _latest(self, value: SSAValue) -> SSAValue:
        if value not in self.rewritten:
            return value
        return self.rewritten[value].value

    def _foreign(self, op: Foreign, call: Call) -> list[Tensor]:
        operation = op.operation
        if operation is not self.before:
            operation = operation.clone(
                {old: self.local(new).value for old, new in zip(op.uses, call.tensors(), strict=True)}
            )
            self.block.insert_op_before(operation, self.before)
        return [self.define(*pair, call) for pair in zip(self.infer(call), operation.results, strict=True)]

    def elements(self, tensor: Tensor) -> Sequence[Dim]:
        if tensor.elements is not None:
            return list(tensor.elements.flat)
        if self.outer and self.is_outer(tensor):
            return self.outer.elements(tensor)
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
        usual = self.before
        self.before = operation
        try:
            yield
        finally:
            self.before = usual

    def finish(self, outputs: Sequence[Tensor], listener: PatternRewriterListener | None = None) -> None:
        """Give the terminator its operands and drop dead code."""
        replaced = {old: new.value for old, new in self.rewritten.items() if new.value is not old}
        for old, new in replaced.items():
            old.replace_all_uses_with(new)
        self.terminator.operands = [self.local(tensor).value for tensor in outputs]
        self.changed = bool(replaced)
        remove_dead_code(self.block, listener)


def close_over(
    functions: Mapping[str, BodyFunction],
    own: Sequence[ResultType],
    emitter_for: Callable[[Block, Facts], Emitter] = Emitter,
) -> Arguments:
    """Blocks for functions that take tensors of the types `own`, by name, and as "captured" the outer tensors they use.

    `lambda h: h @ w` becomes the block `(h, w): h @ w`, with `w` captured. Every block takes all that any one uses.
    """
    outer = current()
    emitters = dict[str, Emitter]()
    for name, function in functions.items():
        block = Block([terminator_for(name)()], arg_types=[tensor_type(typed.shape, typed.dtype) for typed in own])
        with emitter_for(block, outer.facts.scope()) as emitter:
            emitter.outer = outer
            emitters[name] = emitter
            emitter.finish(function([emitter.define(*pair) for pair in zip(own, block.args, strict=True)]))
    used = (x for emitter in emitters.values() for x, inner in emitter.captures.items() if inner.value.first_use)
    captured = list(dict.fromkeys(used))
    for emitter in emitters.values():
        block = emitter.block
        provisional = block.args[len(own) :]
        for x in captured:
            argument = block.insert_arg(tensor_type(x.shape, x.dtype), len(block.args))
            if x in emitter.captures:
                emitter.captures[x].value.replace_all_uses_with(argument)
        for argument in provisional:
            block.erase_arg(argument)
    return {"captured": captured} | {name: BlockBody(name, Region(emitter.block)) for name, emitter in emitters.items()}


def map_bodies(call: Call, handler: Callable[[], Handler]) -> Call:
    """The call, with each body replayed through a handler that `handler` makes around the current one."""

    def through(body: BodyFunction) -> BodyFunction:
        def run(inputs: Sequence[Tensor]) -> list[Tensor]:
            with handler():
                return body(inputs)

        return run

    return _with_bodies(call, {name: through(body) for name, body in bodies_of(call).items()})


def _with_bodies(
    call: Call, bodies: Mapping[str, BodyFunction], emitter_for: Callable[[Block, Facts], Emitter] = Emitter
) -> Call:
    """Give a call new blocks, made of functions that take their own arguments and then the captured operands."""
    captured = call.args["captured"]
    own = own_arguments(call)
    if not isinstance(call.op, GradOp):
        functions = {name: with_captured(body, captured) for name, body in bodies.items()}
        return Call(call.op, call.args | close_over(functions, own, emitter_for))
    # A grad op differentiates by its captured operands, so its bodies must go on reading them as arguments. If a fold
    # looked through one, or an op on one moved out of the loop, that gradient would be lost.
    closed = close_over(bodies, [*own, *map(ResultType.of, captured)], emitter_for)
    return Call(call.op, call.args | closed | {"captured": [*captured, *closed["captured"]]})


def _is_dead(operation: Operation) -> bool:
    for result in operation.results:
        if result.first_use is not None:
            return False
    has_no_effects = isinstance(operation, PdOperation) and not operation.regions
    return has_no_effects or is_trivially_dead(operation)


def remove_dead_code(block: Block, listener: PatternRewriterListener | None = None) -> None:
    """One pass from the end, which is all that a block needs."""
    for operation in list(reversed(block.ops)):
        if _is_dead(operation):
            if listener:
                listener.handle_operation_removal(operation)
            block.erase_op(operation, safe_erase=False)
