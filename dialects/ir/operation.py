"""The IRDL class of an op, made from its schema, and the passage between a call and an operation."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, ClassVar, NoReturn, Self

from xdsl import irdl
from xdsl.dialects.builtin import DenseArrayBase, LocationAttr, TensorType, i32
from xdsl.ir import Attribute, Operation, Region, SSAValue
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import ConditionallySpeculatable, NoMemoryEffect
from xdsl.utils.exceptions import VerifyException

from ..core.dtypes import DeclaredType, describe, read_type, tensor_type
from ..core.grad_op import GradOp
from ..core.handler import Handler, ResultType, current
from ..core.params import BODY, SEED, SHAPE_OF, SIZE, SIZES, Body, Param
from ..core.schema import Arguments, Call, Schema, flatten
from ..core.tensor import Tensor
from ..core.traits import MayFail
from ..errors import Diagnostic, Error, NotStatic, OpError
from ..shapes.dims import symbol
from ..shapes.facts import Facts
from .attributes import decode, encode
from .foreign import fresh_dims
from .locations import line_prefix, location_at
from .replay import BlockBody, HasCall
from .syntax import parse_operation, print_operation

SEGMENTS = "operandSegmentSizes"


class _NoFailingOps(Handler):
    def primitive(self, call: Call, types: list[ResultType]) -> list[Tensor]:
        if call.op.has(MayFail) or isinstance(call.op, GradOp):
            raise Error("it may fail")
        return super().primitive(call, types)


class SpeculatableIfSafe(ConditionallySpeculatable):
    """An op may leave the branch that guards it only if no values and no sizes can make it fail."""

    @classmethod
    def is_speculatable(cls, op: Operation) -> bool:
        facts = Facts()

        def operand(value: SSAValue) -> Tensor:
            sizes, dtype = read_type(value.type)
            shape = tuple(symbol(f"v{id(value)}.{i}") if size is None else size for i, size in enumerate(sizes))
            return Tensor(shape, dtype, facts)

        assert isinstance(op, PdOperation)
        try:
            with _NoFailingOps(facts) as handler:
                handler.run(op.as_call(operand))
        except Error:
            return False
        return not facts.requirements and not facts.minted


class PdOperation(irdl.IRDLOperation, HasCall):
    """The base of `MatmulOp` and its kin. Operands, attributes and results have the names that the schema gives them.

    Where a parameter may be either an operand or a constant, as `shape` may, the constant is `static_shape`.
    """

    SCHEMA: ClassVar[Schema]
    SLOTS: ClassVar[dict[str, Param]]  # the parameters that can be operands, by the name of their field
    BODIES: ClassVar[list[str]]
    SEGMENTED: ClassVar[bool]
    traits = irdl.traits_def(NoMemoryEffect(), SpeculatableIfSafe())

    def __init__(self, *positional: object, **named: object):
        """Takes the op's arguments, with SSA values for tensors, and infers the result types."""
        given: Arguments = dict(zip(self.SCHEMA.names, positional, strict=False)) | named
        for name, value in given.items():
            if isinstance(value, list | tuple) and value and isinstance(value[0], SSAValue | Operation):
                given[name] = [SSAValue.get(item) for item in value]
            elif isinstance(value, list):
                given[name] = tuple(value)
            elif isinstance(value, Operation):
                given[name] = SSAValue.get(value)
        with Handler(Facts()) as handler:
            call = self.as_call(lambda value: unknown_tensor(value.type, handler.facts), given)
            types = [tensor_type(result.shape, result.dtype) for result in handler.run(call)]
        operands = {name: value for name, value in given.items() if isinstance(value, SSAValue | list)}
        if lifted := [name for name, value in call.args.items() if type(value) is Tensor and name not in operands]:
            raise OpError(self.name, f"{lifted[0]} must be an SSA value")
        values, properties = self._laid_out(call.given() | operands)
        regions = [given[name] for name in self.BODIES]
        Operation.__init__(self, operands=values, result_types=types, properties=properties, regions=regions)

    @classmethod
    def create(cls, *, properties: Mapping[str, Attribute] = {}, **parts: Any) -> Self:
        """xDSL's parser calls this for the generic form, in which older files have no segments for the seeds."""
        segments = properties.get(SEGMENTS)
        if isinstance(segments, DenseArrayBase) and len(segments) < len(cls.SLOTS):
            counts = [int(count) for count in segments.get_values()]
            seeds = [place for place, param in enumerate(cls.SLOTS.values()) if param.kind is SEED]
            for place in seeds[len(counts) - len(cls.SLOTS) :]:
                counts.insert(place, 0)
            properties = {**properties, SEGMENTS: DenseArrayBase.from_list(i32, counts)}
        return super().create(properties=properties, **parts)

    def __post_init__(self) -> None:
        """No attribute has a default in the IR, so each new operation is spared xDSL's search for one."""

    @classmethod
    def from_arguments(
        cls, given: Arguments, types: Sequence[Attribute], attributes: dict[str, Attribute], location: LocationAttr
    ) -> Self:
        operands, properties = cls._laid_out(given)
        regions = [given[name] for name in cls.BODIES]
        return cls.create(
            operands=operands,
            result_types=types,
            properties=properties,
            attributes=attributes,
            regions=regions,
            location=location,
        )

    @classmethod
    def _laid_out(cls, given: Arguments) -> tuple[list[SSAValue], dict[str, Attribute]]:
        """The reverse of `arguments`."""
        operands = {name: value for name, value in given.items() if isinstance(value, SSAValue | list)}
        groups = [flatten([operands.get(param.name, [])]) for param in cls.SLOTS.values()]
        constants = {name: x for name, x in given.items() if name not in operands and not isinstance(x, Region | Body)}
        return flatten(groups), cls.encode_properties(constants, [len(group) for group in groups])

    @classmethod
    def encode_properties(cls, constants: Arguments, counts: Sequence[int]) -> dict[str, Attribute]:
        properties = {name: encode(value) for name, value in constants.items()}
        if cls.SEGMENTED:
            properties[SEGMENTS] = DenseArrayBase.from_list(i32, counts)
        return properties

    def arguments(self) -> Arguments:
        """What is given for each parameter: an SSA value, a list of them, or an attribute's Python value."""
        given: Arguments = {}
        for field, param in self.SLOTS.items():
            value = getattr(self, field)
            if value is not None and value != ():
                given[param.name] = list(value) if param.kind.stored == "operands" else value
        given.update(zip(self.BODIES, self.regions, strict=False))
        for name, attribute in self.properties.items():
            if name in given:
                raise OpError(self.name, f"{name} is both an operand and an attribute")
            if name != SEGMENTS:
                given[name] = decode(attribute)
        return given

    def as_call(self, tensor_of: Callable[[SSAValue], Tensor], given: Arguments | None = None) -> Call:
        """`given` is what `arguments` returns, for a caller that has kept it."""
        args = dict(given or self.arguments())
        for param in self.SLOTS.values():
            value = args.get(param.name)
            if type(value) is list:
                args[param.name] = [tensor_of(item) for item in value]
            elif isinstance(value, SSAValue):
                args[param.name] = _as_argument(param, tensor_of(value))
        for name in self.BODIES:
            args[name] = BlockBody(name, args[name])
        return self.SCHEMA.bind(**args)

    def verify_(self) -> None:
        """Infer the result types from the operand types alone. A `?` is compatible with any size."""
        try:
            if unknown := [name for name in self.attributes if "." not in name]:
                raise OpError(self.name, f"{unknown[0]} is not written as an attribute of this op")
            with Handler(Facts()) as handler:
                call = self.as_call(lambda value: unknown_tensor(value.type, handler.facts))
                check_results(call, handler.run(call), list(map(read_type, self.result_types)))
        except Error as error:
            # Whether a size is static may follow from other ops, so the analysis of the function decides.
            if not isinstance(error.__cause__, NotStatic):
                raise VerifyException(str(error)) from None

    def emit_error(self, message: str, underlying_error: Exception) -> NoReturn:
        """xDSL would attach the whole module. Our errors name the line, the op and its operands themselves."""
        if isinstance(underlying_error, VerifyException) and not isinstance(underlying_error, Diagnostic):
            text = str(underlying_error)
            if not text.startswith(self.name):
                text = f"{self.name}: {text}"
            raise Diagnostic(line_prefix(self) + text) from None
        raise underlying_error

    def print(self, printer: Printer) -> None:
        print_operation(printer, self, self.SCHEMA, self.arguments())

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        location = location_at(parser, parser.pos)
        given, attributes, result_types = parse_operation(parser, cls.SCHEMA)
        return cls.from_arguments(given, result_types, attributes, location)


def _as_argument(param: Param, operand: Tensor) -> object:
    """An operand that stands for sizes becomes the dims that it holds."""
    if param.kind is SHAPE_OF:
        return current().facts.sizes(tuple(current().elements(operand)))
    if param.kind is SIZE or param.kind is SIZES:
        return current().elements(operand)
    return operand


def unknown_tensor(type: Attribute, facts: Facts) -> Tensor:
    sizes, dtype = read_type(type)
    return Tensor(fresh_dims(sizes, facts), dtype, facts)


def check_results(call: Call, results: Sequence[Tensor], types: Sequence[DeclaredType]) -> None:
    if len(results) != len(types):
        raise OpError(str(call), f"it has {len(results)} results, and {len(types)} are declared")
    for result, (sizes, dtype) in zip(results, types, strict=True):
        pairs = zip(result.shape, sizes, strict=False)
        clash = any(size is not None and isinstance(dim, int) and dim != size for dim, size in pairs)
        if clash or (dtype, len(sizes)) != (result.dtype, result.ndim):
            raise OpError(str(call), f"the result is {result}, but is declared as {describe(sizes, dtype)}")


def class_name(schema: Schema) -> str:
    return schema.name.partition(".")[2].title().replace("_", "") + "Op"


@cache
def op_class(schema: Schema) -> type[PdOperation]:
    fields: dict[str, object] = {
        "name": schema.name,
        "__doc__": schema.__doc__,
        "__module__": __name__.replace("ir.operation", "pd"),
    }

    def add_field(name: str, definition: object) -> str:
        while name in fields or hasattr(PdOperation, name) or name in Operation.__annotations__:
            name += "_"
        fields[name] = definition
        return name

    slots: dict[str, Param] = {}
    for param in schema.params:
        if param.kind.stored == "operands":
            slots[add_field(param.name, irdl.var_operand_def(TensorType))] = param
        elif param.kind is BODY:
            add_field(param.name, irdl.region_def("single_block"))
        elif param.can_be_operand:
            if param.is_single_operand:
                define = irdl.operand_def
            else:
                define = irdl.opt_operand_def
            slots[add_field(param.name, define(TensorType))] = param
    for param in schema.params:
        if not param.is_tensor and param.kind is not BODY:
            if param.kind.stored == "either":
                name = f"static_{param.name}"
            else:
                name = param.name
            add_field(name, irdl.opt_prop_def(Attribute, prop_name=param.name))
    for name in schema.results:
        add_field(name, irdl.var_result_def(TensorType) if schema.returns_list else irdl.result_def(TensorType))
    segmented = sum(not param.is_single_operand for param in slots.values()) > 1
    if segmented:
        fields["irdl_options"] = (irdl.AttrSizedOperandSegments(as_property=True),)
    cls = irdl.irdl_op_definition(type(class_name(schema), (PdOperation,), fields))
    cls.traits = irdl.lazy_traits_def(lambda: (*PdOperation.traits, *(trait() for trait in schema.traits)))
    cls.BODIES = [param.name for param in schema.params if param.kind is BODY]
    cls.SCHEMA = schema
    cls.SLOTS = slots
    cls.SEGMENTED = segmented
    return cls
