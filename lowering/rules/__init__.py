"""The rules, by family. A grad op with no rule here is derived from the body of its forward op."""

from ..rule import Rule
from . import activation, arithmetic, indexing, linalg, movement, normalization, reduction, special, unary

RULES = {
    value.op: value
    for family in (activation, arithmetic, indexing, linalg, movement, normalization, reduction, special, unary)
    for value in vars(family).values()
    if isinstance(value, Rule)
}
