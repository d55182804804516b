"""Where an operation came from: a line of a text, or the op that was decomposed into it."""

import re
from bisect import bisect_right
from functools import lru_cache
from typing import NamedTuple

from xdsl.dialects.builtin import FileLineColLoc, IntAttr, NameLoc, NoneAttr, StringAttr
from xdsl.ir import Operation
from xdsl.parser import Parser

_NO_CHILD = NoneAttr()


@lru_cache(maxsize=1)
def _line_starts(text: str) -> list[int]:
    return [0, *(newline.end() for newline in re.finditer("\n", text))]


def location_at(parser: Parser, position: int) -> FileLineColLoc:
    """xDSL's parser records no positions itself."""
    source = parser.lexer.input
    starts = _line_starts(source.content)
    line = bisect_right(starts, position)
    return FileLineColLoc(StringAttr(source.name), IntAttr(line), IntAttr(position - starts[line - 1] + 1))


def line_prefix(operation: Operation) -> str:
    """Such as "line 3: ", to start a message. It is empty if the operation was not parsed."""
    if not isinstance(operation.location, FileLineColLoc):
        return ""
    return f"line {operation.location.line.data}: "


class Origin(NamedTuple):
    """The operation that a primitive was decomposed from: its op's name, and a number that tells it from others."""

    name: str
    number: int

    def location(self) -> NameLoc:
        return NameLoc(StringAttr(f"{self.name}#{self.number}"), _NO_CHILD)


def origin(operation: Operation) -> Origin | None:
    """Return where a primitive came from, if it was decomposed in this process."""
    if not isinstance(operation.location, NameLoc):
        return None
    name, _, number = operation.location.desc.data.partition("#")
    return Origin(name, int(number) if number.isdecimal() else 0)


def source_name(operation: Operation) -> str:
    """Return the name of the op that the user wrote: the origin's, or else the operation's own."""
    return (origin(operation) or operation).name
