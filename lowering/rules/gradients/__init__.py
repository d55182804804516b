"""The rules, in modules named as their ops' are. A grad op with no rule is derived from its forward op's body."""

from importlib import import_module
from pkgutil import iter_modules

from ..rule import GradientRule

RULES = {
    value.op: value
    for family in iter_modules(__path__)
    for value in vars(import_module(f".{family.name}", __name__)).values()
    if isinstance(value, GradientRule)
}
