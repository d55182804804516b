"""The blocks of `pd.if`, `pd.while` and `pd.scan`: their terminators, and how they are written."""

from collections.abc import Sequence
from typing import Self

from xdsl import irdl
from xdsl.dialects.builtin import TensorType
from xdsl.ir import Region, SSAValue
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator, Pure


def parse_optional_value(parser: Parser) -> SSAValue | None:
    """Our syntax gives no operand types, so a value must be defined before it is used."""
    if (operand := parser.parse_optional_unresolved_operand()) is None:
        return None
    values = parser.ssa_values.get(operand.operand_name, ())
    if operand.index >= len(values):
        parser.raise_error(f"%{operand.operand_name} is used before it is defined", operand.span)
    return values[operand.index]


class Terminator(irdl.IRDLOperation):
    values = irdl.var_operand_def(TensorType)
    traits = irdl.traits_def(IsTerminator(), Pure())

    def __init__(self, *values: SSAValue):
        super().__init__(operands=[values])

    def print(self, printer: Printer) -> None:
        printer.print_string(" " if self.values else "")
        printer.print_list(self.values, printer.print_ssa_value)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        values = parser.parse_optional_undelimited_comma_separated_list(
            lambda: parse_optional_value(parser), lambda: parser.expect(lambda: parse_optional_value(parser), "a value")
        )
        return cls(*values or ())


@irdl.irdl_op_definition
class YieldOp(Terminator):
    """Ends a body with its results."""

    name = "pd.yield"


@irdl.irdl_op_definition
class ConditionOp(Terminator):
    """Ends the `test` of a `pd.while` with whether the loop goes on."""

    name = "pd.condition"


def terminator_for(body: str) -> type[Terminator]:
    if body == "test":
        return ConditionOp
    return YieldOp


def print_body(printer: Printer, name: str, region: Region) -> None:
    """As `body(%h: tensor<?xf32>) { ... }`."""
    printer.print_string(f" {name}")
    with printer.in_parens():
        printer.print_list(region.block.args, printer.print_block_argument)
    printer.print_string(" ")
    printer.print_region(region, print_entry_block_args=False)


def parse_body(parser: Parser, name: str) -> Region:
    parser.parse_keyword(name)
    return parser.parse_region(parser.parse_comma_separated_list(Parser.Delimiter.PAREN, parser.parse_argument))


def are_same(first: Sequence[Region], second: Sequence[Region]) -> bool:
    return all(a.is_structurally_equivalent(b) for a, b in zip(first, second, strict=True))
