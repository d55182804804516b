"""Read a dim back from its text, such as `2*batch + floordiv(x0.1, 4)`."""

import ast
import operator
import re
from collections.abc import Callable
from functools import lru_cache

from ..errors import Error
from .dims import FUNCTIONS, Dim, symbol

MAX_TEXT_LENGTH = 2000
MAX_ARGUMENTS = 256
_SYMBOL = re.compile(r"(?<![\w.])(?>[^\W\d]\w*(?:\.\d+)?)(?!\()")
_OPERATORS: dict[type, Callable[..., Dim]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: FUNCTIONS["floordiv"],
}


@lru_cache(maxsize=4096)
def parse_dim(text: str) -> Dim:
    def read(node: ast.expr) -> Dim:
        dim = combine(node)
        if len(str(dim)) > MAX_TEXT_LENGTH:
            raise ValueError
        return dim

    def combine(node: ast.expr) -> Dim:
        match node:
            case ast.Constant(str(name)):
                return symbol(name)
            case ast.Constant(int(value)) if value < 2**63:
                return value
            case ast.UnaryOp(ast.USub(), operand):
                return -read(operand)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](read(left), read(right))
            case ast.Call(ast.Name(name), [_, _, *_] as args, []) if name in FUNCTIONS and len(args) <= MAX_ARGUMENTS:
                return FUNCTIONS[name](*map(read, args))
            case _:
                raise ValueError

    try:
        if len(text) > MAX_TEXT_LENGTH or re.search(r"[^\w\s.,()*/+-]", text):
            raise ValueError
        # Symbols become strings, so that Python's parser takes `x0.1` and `in` for names.
        return read(ast.parse(_SYMBOL.sub(lambda name: repr(name[0]), text.strip()), mode="eval").body)
    except (SyntaxError, ValueError, TypeError, OverflowError, RecursionError, MemoryError):
        advice = (
            f"use a name such as 'batch', or arithmetic on names that expands to {MAX_TEXT_LENGTH} characters at most"
        )
        raise Error(f"{text[:60]!r} is not a dim: {advice}") from None
