"""The context that analyses the operations of a function and adds new ones."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from xdsl.dialects.builtin import UNKNOWN_LOC, LocationAttr, ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.pattern_rewriter import PatternRewriterListener

from .context import Context, Typed
from .dims import Dim, Shape, is_static, symbols
from .dtypes import tensor_type
from .errors import Error, OpError
from .facts import Facts
from .irdl import PdOperation, encode
from .params import SCALAR, SIZE
from .schema import Call
from .signature import FORMAT_VERSION, Argument, Signature, returned
from .size_values import SizeValues
from .tape import Step
from .tensor import Tensor, as_objects


class Builder(Context):
    """Gives each value symbolic dims. A call becomes one operation, unless an equal one exists."""

    def __init__(self, func: FuncOp, signature: Signature | None = None, *, no_broadcast: bool = False):
        super().__init__(Facts(no_broadcast=no_broadcast))
        self.func, self.block = func, func.body.block
        self.signature = signature or Signature.read(func)
        self.inference = Context(self.facts)
        self.size_values = SizeValues(self)
        self.tensors: dict[SSAValue, Tensor] = {}
        self.before: Operation = returned(func)  # where new operations go
        self.location: LocationAttr = UNKNOWN_LOC
        self.emitted: dict[tuple[Any, ...], list[Tensor]] = {}
        self._properties: dict[tuple[Any, ...], dict[str, Attribute]] = {}
        self._classes: dict[str, type[PdOperation]] = {}
        self.inputs = [self._declare(*pair) for pair in zip(func.args, self.signature.arguments, strict=True)]
        for requirement, reason in self.signature.requirements.items():
            self.facts.reason = reason
            self.facts.require(*requirement)
        self.facts.reason = ""

    def _declare(self, value: SSAValue, argument: Argument) -> Tensor:
        elements = None if argument.elements is None else as_objects(argument.elements, argument.shape)
        shape = tuple(map(self.facts.resolve, argument.shape))
        self.tensors[value] = tensor = Tensor(shape, argument.dtype, self.facts, value, elements)
        self.size_values.add(tensor, last_resort=argument.role == "cotangent")
        return tensor

    def add_argument(self, index: int, argument: Argument) -> Tensor:
        self.signature.arguments.insert(index, argument)
        value = self.block.insert_arg(tensor_type(argument.shape, argument.dtype), index)
        self.inputs.insert(index, self._declare(value, argument))
        return self.inputs[index]

    def operations(self) -> Iterator[PdOperation]:
        return (op for op in list(self.block.ops) if isinstance(op, PdOperation))

    @property
    def outputs(self) -> list[Tensor]:
        return [self.tensor_of(value) for value in returned(self.func).operands]

    def tensor_of(self, value: SSAValue) -> Tensor:
        if value not in self.tensors:
            raise Error("a value is used before it is defined")
        return self.tensors[value]

    def adopt(self, op: PdOperation, call: Call) -> list[Tensor]:
        """Infer the dims of an operation's results, and leave it as it is."""
        types = self.run(call, self.infer)
        if len(types) != len(op.results):
            raise OpError(str(call), f"it has {len(types)} results, and {len(op.results)} are declared")
        return self._define(op, call, [Typed(t.shape, t.dtype, t.elements) for t in types])

    def analyse(self) -> list[Step]:
        with self:
            return [(call := op.as_call(self.tensor_of), self.adopt(op, call)) for op in self.operations()]

    def infer(self, call: Call) -> list[Tensor]:
        minted = self.facts.minted
        with self.inference:
            results = self.inference.emit(call)
        if self.facts.minted == minted:
            return results
        # Symbols from inside a body have no value out here, so each dim that holds one becomes a symbol itself.
        inner = {f"{sigil}{n}" for n in range(minted + 1, self.facts.minted + 1) for sigil in "?$"}
        names = {dim: self.facts.fresh() for result in results for dim in result.shape if symbols(dim) & inner}
        return [Tensor(tuple(names.get(d, d) for d in r.shape), r.dtype, self.facts) for r in results]

    def emit(self, call: Call) -> list[Tensor]:
        if call.op.primitive:
            return super().emit(call)
        return self.primitive(call, [Typed(t.shape, t.dtype, t.elements) for t in self.infer(call)])

    def primitive(self, call: Call, types: list[Typed]) -> list[Tensor]:
        cls = call.op.ir_class
        operands: list[SSAValue] = []
        counts: list[int] = []
        constants: dict[str, Any] = {}
        for param in call.op.params:
            value, stored = call.args[param.name], param.kind.stored
            if stored == "either" and value is not None and param.kind is not SCALAR:
                dims = (value,) if param.kind is SIZE else value
                value = value if is_static(dims) else self.sizes(dims)
            group = value if type(value) is list else [value] if type(value) is Tensor else []
            operands += (tensor.value for tensor in group)
            if stored != "attribute":
                counts.append(len(group))
            if not group and value is not None and (text := repr(value)) != repr(param.default):
                constants[param.name] = text, value
        layout = (cls, *counts, *((name, text) for name, (text, _) in constants.items()))
        key = (layout, *operands)
        if key not in self.emitted:
            if layout not in self._properties:
                if self._classes.setdefault(cls.name, cls) is not cls:
                    raise Error("another op in this program has the same name; give one of them a `name`")
                self._properties[layout] = cls.encode_properties({n: v for n, (_, v) in constants.items()}, counts)
            result_types = tuple(tensor_type(shape, dtype) for shape, dtype, _ in types)
            self.emitted[key] = self._define(
                self._place(cls, operands, self._properties[layout], result_types), call, types
            )
        return list(self.emitted[key])

    def _place(
        self, cls: type[PdOperation], operands: list[SSAValue], properties: dict[str, Attribute], types: tuple[Any, ...]
    ) -> Operation:
        op = self.before
        # The operation being rewritten may come out just as it is.
        if type(op) is cls and (list(op.operands), op.properties, op.result_types) == (operands, properties, types):
            return op
        op = cls.create(operands=operands, result_types=types, properties=properties, location=self.location)
        self.block.insert_op_before(op, self.before)
        return op

    def _define(self, op: Operation, call: Call, types: list[Typed]) -> list[Tensor]:
        results = [self.tensor(typed, value) for typed, value in zip(types, op.results, strict=True)]
        for result in results:
            result.source = call
            self.tensors[result.value] = result
            self.size_values.add(result)
        return results

    def elements(self, tensor: Tensor) -> list[Dim]:
        original = self.tensors[tensor.value]
        dims = super().elements(original)
        if original.elements is None:
            original.elements = as_objects(dims, tensor.shape)
            self.size_values.add(original)
        return dims

    def sizes(self, dims: Shape) -> Tensor:
        return self.size_values.vector(dims)

    def finish(self, outputs: Sequence[Tensor] | None = None, listener: PatternRewriterListener | None = None) -> None:
        """Set the results, drop dead code, and store on the function what the analysis relied on."""
        if outputs is not None:
            returned(self.func).operands = [tensor.value for tensor in outputs]
        op = returned(self.func).prev_op
        while op is not None:
            op, last = op.prev_op, op
            if all(result.first_use is None for result in last.results):
                if listener:
                    listener.handle_operation_removal(last)
                self.block.detach_op(last).drop_all_references()
        replace(self.signature, requirements=self.facts.requirements).write(self.func)


def empty_module(signature: Signature) -> tuple[ModuleOp, FuncOp]:
    types = [tensor_type(argument.shape, argument.dtype) for argument in signature.arguments]
    func = FuncOp("main", (types, []), Region(Block([ReturnOp()], arg_types=types)))
    return ModuleOp([func], {"pd.version": encode(FORMAT_VERSION)}), func


class Tracer(Builder):
    """Builds a new program from a user's calls."""

    def __init__(self, signature: Signature):
        self.module, func = empty_module(signature)
        super().__init__(func, signature)
        self.unseeded = 0

    def run(self, call: Call, how: Any = None) -> list[Tensor]:
        if call.args.get("seed") == 0:
            # Ops are pure, so each unseeded draw needs a stream of its own. Negative seeds are kept for these.
            self.unseeded += 1
            call.args["seed"] = -self.unseeded
        return super().run(call, how)
