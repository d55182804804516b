"""The custom syntax of every op, which reads like a call:

    %1 = pd.matmul %x, %w, transpose_y = true : tensor<?x8xf32>
    %2 = pd.concat [%0, %1], axis = 1 : tensor<?x16xf32>

Leading tensors go by position, the rest by name. Defaults are left out, and only the result types are written.
"""

import math

import numpy as np
from xdsl.ir import Attribute, Operation, Region, SSAValue
from xdsl.parser import Parser
from xdsl.printer import Printer

from ..core.dtypes import DTYPES, ELEMENT_TYPES
from ..core.params import BODY
from ..core.schema import Arguments, Schema
from ..errors import suggest
from .attributes import as_text
from .bodies import parse_body, parse_optional_value, print_body

_WORDS: dict[str, object] = {"true": True, "false": False, "inf": math.inf, "nan": math.nan}
_WORDS |= {str(element): dtype for element, dtype in DTYPES.items()}


def print_operation(printer: Printer, operation: Operation, schema: Schema, given: Arguments) -> None:
    positional = True
    separator = " "
    for param in schema.params:
        positional = positional and param.is_tensor and param.name in given
        if param.name in given and param.kind is not BODY:
            printer.print_string(separator)
            if not positional:
                printer.print_string(f"{param.name} = ")
            _print_value(printer, given[param.name])
            separator = ", "
    printer.print_op_attributes(operation.attributes)
    printer.print_string(" : " if operation.results else " :")
    printer.print_list(operation.result_types, printer.print_attribute)
    for name, value in given.items():
        if isinstance(value, Region):
            print_body(printer, name, value)


def _print_value(printer: Printer, value: object) -> None:
    if isinstance(value, SSAValue):
        printer.print_ssa_value(value)
    elif isinstance(value, list | tuple):
        with printer.in_square_brackets():
            printer.print_list(value, lambda item: _print_value(printer, item))
    elif isinstance(value, str):
        printer.print_bytes_literal(value.encode(errors="surrogatepass"))
    elif isinstance(value, np.dtype):
        printer.print_attribute(ELEMENT_TYPES[value])
    else:
        # Python's shortest form is exact, and MLIR's lexer wants a point before an exponent.
        text = repr(value).lower()
        if isinstance(value, float) and "." not in text:
            text = text.replace("e", ".0e")
        printer.print_string(text)


def parse_operation(parser: Parser, schema: Schema) -> tuple[Arguments, dict[str, Attribute], list[Attribute]]:
    given: Arguments = {}
    positions = iter(schema.names)

    def parse_argument() -> None:
        start = parser.pos
        name = parser.parse_optional_identifier()
        if name is None:
            name = next(positions, "")
        else:
            parser.parse_punctuation("=")
        if name not in schema.names or name in given:
            if name in given:
                problem = f"gets {name} twice"
            else:
                problem = f"has no parameter {name!r}"
            parser.raise_error(f"{schema.name} {problem}; {suggest(name, schema.names)}", start)
        given[name] = value = _parse_value(parser)
        if schema.names[name].kind.stored not in _ways_to_store(value):
            parser.raise_error(f"{name} of {schema.name} must be: {schema.names[name].kind.name}", start)

    attributes: dict[str, Attribute] = {}
    if not parser.parse_optional_punctuation(":"):
        parser.parse_comma_separated_list(Parser.Delimiter.NONE, parse_argument)
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
    types = parser.parse_optional_undelimited_comma_separated_list(parser.parse_optional_type, parser.parse_type)
    given |= {param.name: parse_body(parser, param.name) for param in schema.params if param.kind is BODY}
    return given, attributes, list(types or ())


def _ways_to_store(value: object) -> tuple[str, ...]:
    if type(value) is list:
        return ("operands",)
    if isinstance(value, SSAValue):
        return ("operand", "either")
    return ("attribute", "either")


def _parse_value(parser: Parser) -> object:
    if (value := parse_optional_value(parser)) is not None:
        return value
    items = parser.parse_optional_comma_separated_list(Parser.Delimiter.SQUARE, lambda: _parse_value(parser))
    if items is not None:
        if any(isinstance(item, SSAValue | list) for item in items):
            if not all(isinstance(item, SSAValue) for item in items):
                parser.raise_error("a list holds either values or constants")
            return items
        return tuple(items)
    if (text := parser.parse_optional_str_literal()) is not None:
        return text
    if (literal := parser.parse_optional_bytes_literal()) is not None:
        return as_text(literal)
    sign = -1 if parser.parse_optional_punctuation("-") else 1
    if (word := parser.parse_optional_keyword_in(["inf"] if sign < 0 else _WORDS)) is not None:
        if sign < 0:
            return -math.inf
        return _WORDS[word]
    number = sign * parser.parse_number(context_msg=" or another attribute value")
    if isinstance(number, int) and not -(2**63) <= number < 2**63:
        parser.raise_error(f"{number} does not fit in 64 bits")
    return number
