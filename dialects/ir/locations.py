"""Where an operation came from: a line of a text, or the op that was decomposed into it."""

import re
from bisect import bisect_right
from functools import lru_cache

from xdsl.dialects.builtin import FileLineColLoc, IntAttr, NameLoc, StringAttr
from xdsl.ir import Operation
from xdsl.parser import Parser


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


def origin(operation: Operation) -> str | None:
    """The op that a primitive came from, as `name#number`, if it was decomposed in this process."""
    if not isinstance(operation.location, NameLoc):
        return None
    return operation.location.desc.data
