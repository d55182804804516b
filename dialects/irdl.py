"""The IRDL class of an op, made from its schema, and the passage between a call and an operation."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
from xdsl import irdl
from xdsl.dialects.builtin import (
    ArrayAttr,
    BoolAttr,
    BytesAttr,
    DenseArrayBase,
    FloatAttr,
    IntegerAttr,
    StringAttr,
    TensorType,
    f64,
    i1,
    i32,
    i64,
)
from xdsl.ir import Attribute, SSAValue
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from .context import Context, current
from .dtypes import DTYPES, ELEMENT_TYPES, DType, describe, read_type
from .errors import Diagnostic, Error, NotStatic, OpError
from .facts import Facts
from .params import SHAPE_OF, SIZE, SIZES, Param
from .schema import Call, Op
from .syntax import as_text, parse_operation, print_operation
from .tensor import Tensor

SEGMENTS = "operandSegmentSizes"


def encode(value: Any) -> Attribute:
    """Numbers are scalar attributes, because xDSL's dense ones do not survive printing when they hold inf or NaN."""
    if isinstance(value, bool):
        return BoolAttr.from_bool(value)
    if isinstance(value, int):
        return IntegerAttr(value, i64)
    if isinstance(value, float):
        return FloatAttr(value, f64)
    if isinstance(value, str):
        # xDSL reads whatever is not ASCII back as bytes.
        return StringAttr(value) if value.isascii() else BytesAttr(value.encode(errors="surrogatepass"))
    return ELEMENT_TYPES[value] if isinstance(value, np.dtype) else ArrayAttr(map(encode, value))


def decode(attribute: Attribute) -> Any:
    if isinstance(attribute, IntegerAttr):
        return bool(attribute.value.data) if attribute.type == i1 else attribute.value.data
    if isinstance(attribute, FloatAttr):
        return attribute.value.data
    if isinstance(attribute, StringAttr):
        return attribute.data
    if isinstance(attribute, BytesAttr):
        return as_text(attribute.data)
    if isinstance(attribute, ArrayAttr):
        return tuple(map(decode, attribute.data))
    if attribute in DTYPES:
        return DTYPES[attribute]
    raise Error(f"{attribute} is not an attribute value that pd ops take")


class PdOperation(irdl.IRDLOperation):
    SCHEMA: ClassVar[Op[Any]]
    SLOTS: ClassVar[list[Param]]  # the parameters that can be operands
    SEGMENTED: ClassVar[bool]
    traits = irdl.traits_def(Pure())

    @classmethod
    def encode_properties(cls, attributes: dict[str, Any], counts: Sequence[int]) -> dict[str, Attribute]:
        properties = {name: encode(value) for name, value in attributes.items()}
        if cls.SEGMENTED:
            properties[SEGMENTS] = DenseArrayBase.from_list(i32, counts)
        return properties

    def arguments(self) -> dict[str, Any]:
        """What is given for each parameter: an SSA value, a list of them, or an attribute's Python value."""
        given: dict[str, Any] = {}
        for param in self.SLOTS:
            value = getattr(self, f"{param.name}_operand")
            if value is not None and value != ():
                given[param.name] = list(value) if param.kind.stored == "operands" else value
        for name, attribute in self.properties.items():
            if name in given:
                raise OpError(self.name, f"{name} is both an operand and an attribute")
            if name != SEGMENTS:
                given[name] = decode(attribute)
        return given

    def as_call(self, tensor_of: Callable[[SSAValue], Tensor], given: dict[str, Any] | None = None) -> Call:
        args = dict(given or self.arguments())
        for param in self.SLOTS:
            value = args.get(param.name)
            if type(value) is list:
                args[param.name] = [tensor_of(item) for item in value]
            elif isinstance(value, SSAValue):
                tensor = tensor_of(value)
                holds_sizes = param.kind in (SIZE, SIZES, SHAPE_OF)
                args[param.name] = current().elements(tensor) if holds_sizes else tensor
                if param.kind is SHAPE_OF:
                    args[param.name] = current().facts.sizes(args[param.name])
        return self.SCHEMA.bind(**args)

    def verify_(self) -> None:
        """Infer the result types from the operand types alone. A `?` is compatible with any size."""
        try:
            if unknown := [name for name in self.attributes if "." not in name]:
                raise OpError(self.name, f"{unknown[0]} is not written as an attribute of this op")
            with Context(Facts()) as context:
                call = self.as_call(lambda value: unknown_tensor(value.type, context.facts))
                check_results(call, context.run(call), list(map(read_type, self.result_types)))
        except Error as error:
            # Whether a size is static may follow from other ops, so the analysis of the function decides.
            if not isinstance(error.__cause__, NotStatic):
                raise VerifyException(str(error)) from None

    def emit_error(self, message: str, underlying_error: Exception) -> NoReturn:
        """xDSL would attach the whole module. Our errors name the op and its operands themselves."""
        if isinstance(underlying_error, VerifyException):
            text = str(underlying_error)
            raise Diagnostic(text if text.startswith(self.name) else f"{self.name}: {text}") from None
        raise underlying_error

    def print(self, printer: Printer) -> None:
        print_operation(printer, self, self.SCHEMA, self.arguments())

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        given, attributes, result_types = parse_operation(parser, cls.SCHEMA)
        groups = [
            value if type(value) is list else [value] if isinstance(value, SSAValue) else []
            for value in (given.get(param.name) for param in cls.SLOTS)
        ]
        constants = {name: value for name, value in given.items() if not isinstance(value, SSAValue | list)}
        return cls.create(
            operands=[value for group in groups for value in group],
            result_types=result_types,
            properties=cls.encode_properties(constants, [len(group) for group in groups]),
            attributes=attributes,
        )


def unknown_tensor(type: Attribute, facts: Facts) -> Tensor:
    sizes, dtype = read_type(type)
    return Tensor(tuple(facts.fresh() if size is None else size for size in sizes), dtype, facts)


def check_results(call: Call, results: Sequence[Tensor], types: Sequence[tuple[tuple[int | None, ...], DType]]) -> None:
    if len(results) != len(types):
        raise OpError(str(call), f"it has {len(results)} results, and {len(types)} are declared")
    for result, (sizes, dtype) in zip(results, types, strict=True):
        pairs = zip(result.shape, sizes, strict=False)
        clash = any(size is not None and isinstance(dim, int) and dim != size for dim, size in pairs)
        if clash or (dtype, len(sizes)) != (result.dtype, result.ndim):
            raise OpError(str(call), f"the result is {result}, but is declared as {describe(sizes, dtype)}")


def define_class(schema: Op[Any]) -> type[PdOperation]:
    slots = [param for param in schema.params if param.kind.stored != "attribute"]
    fields: dict[str, Any] = {"name": schema.name, "__doc__": schema.__doc__}
    variable = 0
    for param in slots:
        fixed = param.kind.stored == "operand" and not param.optional
        optional = irdl.var_operand_def if param.kind.stored == "operands" else irdl.opt_operand_def
        fields[f"{param.name}_operand"] = (irdl.operand_def if fixed else optional)(TensorType)
        variable += not fixed
    for param in schema.params:
        if not param.is_tensor:
            fields[f"{param.name}_attribute"] = irdl.opt_prop_def(Attribute, prop_name=param.name)
    for name in schema.results:
        fields[f"{name}_result"] = (irdl.var_result_def if schema.returns_list else irdl.result_def)(TensorType)
    if variable > 1:
        fields["irdl_options"] = (irdl.AttrSizedOperandSegments(as_property=True),)
    title = schema.name.partition(".")[2].title().replace("_", "")
    cls = irdl.irdl_op_definition(type(f"{title}Op", (PdOperation,), fields))
    cls.SCHEMA, cls.SLOTS, cls.SEGMENTED = schema, slots, variable > 1
    return cls
