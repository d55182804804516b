"""Read a dim back from its text, such as `2*batch + floordiv(x0.1, 4)`."""

import ast
import operator
import re
from collections.abc import Callable
from functools import lru_cache

from ..errors import Error
from .dims import FUNCTIONS, Dim, Expr, depends_on_data, symbol, terms

MAX_TEXT_LENGTH = 2000
MAX_ARGUMENTS = 256
_SYMBOL = re.compile(r"(?<![\w.])(?>[^\W\d]\w*(?:\.\d+)?)(?!\()")
_OPERATORS: dict[type, Callable[..., Dim]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: FUNCTIONS["floordiv"],
}


def is_writable(*dims: Dim) -> bool:
    """Tell whether the dims can stand in a signature, which `parse_dim` must be able to read back."""
    return all(_reads_back(dim) for dim in dims if not isinstance(dim, int))


@lru_cache(maxsize=4096)
def _reads_back(dim: Expr) -> bool:
    if depends_on_data(dim) or len(dim.text) > MAX_TEXT_LENGTH:
        return False
    too_many_arguments = any(len(atom.args) > MAX_ARGUMENTS for atom in dim.atoms)
    polynomials = [dim, *(arg for atom in dim.atoms for arg in atom.args)]
    return not too_many_arguments and all(abs(n) < 2**63 for each in polynomials for n in terms(each).values())


@lru_cache(maxsize=4096)
def parse_dim(text: str) -> Dim:
    def read(node: ast.expr) -> Dim:
        # A long sum nests to the left, deeper than recursion could follow.
        chain: list[ast.BinOp] = []
        while isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
            chain.append(node)
            node = node.left
        dim = _short(operand(node))
        for link in reversed(chain):
            dim = _short(_OPERATORS[type(link.op)](dim, read(link.right)))
        return dim

    def operand(node: ast.expr) -> Dim:
        match node:
            case ast.Constant(str(name)):
                return symbol(name)
            case ast.Constant(int(value)) if value < 2**63:
                return value
            case ast.UnaryOp(ast.USub(), negated):
                return -read(negated)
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


def _short(dim: Dim) -> Dim:
    if len(str(dim)) > MAX_TEXT_LENGTH:
        raise ValueError
    return dim
