"""Symbolic dims as `index` values, each computed once."""

from functools import reduce
from operator import add, mul

from ...dialects.shapes.dims import Atom, Dim, Expr, bounds, of_atom, symbol, symbols
from .scalars import INDEX, Scalar, constant, floor_divide, select
from .state import conversion


def size(dim: Dim) -> Scalar:
    if not isinstance(dim, Expr):
        return constant(dim)
    return conversion().once(dim, lambda: _computed(dim))


def _computed(dim: Expr) -> Scalar:
    if dim in conversion().sources:
        return Scalar(conversion().sources[dim](), INDEX)
    if dim.atom:
        return _atom(dim.atom)
    return _sum(dim)


def as_dim(value: Scalar) -> Dim:
    """A new symbol for a size that was computed at the top level of the function."""
    dim = conversion().facts.fresh()
    conversion().sources[dim] = lambda: value.value
    return dim


def _sum(dim: Expr) -> Scalar:
    products = (
        reduce(mul, [size(of_atom(atom)) for atom in monomial]) * factor if monomial else constant(factor)
        for monomial, factor in dim.terms.items()
    )
    return reduce(add, products)


def _atom(atom: Atom) -> Scalar:
    values = [size(arg) for arg in atom.args]
    if atom.function == "floordiv" and bounds(atom.args[0])[0] >= 0 and bounds(atom.args[1])[0] > 0:
        return values[0] / values[1]
    combine = {
        "floordiv": floor_divide,
        "max": Scalar.maximum,
        "min": Scalar.minimum,
        "product": mul,
        "bcast": lambda a, b: select(a == 1, b, a),
    }
    return reduce(combine[atom.function], values)


def is_known(dim: Dim) -> bool:
    return all(symbol(name) in conversion().sources for name in symbols(dim))
