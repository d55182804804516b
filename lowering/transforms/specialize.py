"""Fixes or bounds the dims of a function, and folds the arithmetic on them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from ...dialects.errors import Error, need, printable, suggest
from ...dialects.ir.functions import Tracer
from ...dialects.ir.replay import replay
from ...dialects.ir.signature import Signature
from ...dialects.shapes.dims import Shape, substitute, symbol, symbols
from ...dialects.shapes.facts import Requirement
from ..simplify.simplify import Simplifier

Bounds: TypeAlias = tuple[int, int | None]  # both included; None for no upper bound
DimBounds: TypeAlias = Mapping[str, int | Bounds | range]


def specialize(func: FuncOp, sizes: DimBounds) -> ModuleOp:
    """A copy of the function in which each named dim has its size, or is required to lie within its bounds."""
    need(isinstance(sizes, Mapping), 'sizes must map the names of dims to sizes, as in {"batch": 4}')
    signature = Signature.read(func)
    names = dim_names(signature)
    fixed: dict[str, int] = {}
    requirements: dict[Requirement, str] = {}  # the bounds come first, so that the proofs of the others can use them
    for name, given in sizes.items():
        need(name in names, f"the program has no dim named {printable(repr(name))}; {suggest(name, names)}")
        low, high = _bounds(name, given)
        if low == high:
            fixed[name] = low
            continue
        requirements[Requirement(low, "<=", symbol(name))] = "a bound"
        if high is not None:
            requirements[Requirement(symbol(name), "<=", high)] = "a bound"

    def known(shape: Shape) -> Shape:
        return tuple(substitute(dim, fixed) for dim in shape)

    for requirement, reason in signature.requirements.items():
        need(requirement.holds(fixed), f"{reason} needs {requirement}, which these sizes break")
        left, right = known((requirement.left, requirement.right))
        requirements[Requirement(left, requirement.relation, right)] = reason
    arguments = [
        replace(each, shape=known(each.shape), elements=each.elements and known(each.elements))
        for each in signature.arguments
    ]
    with Tracer(replace(signature, arguments=arguments, requirements=requirements), Simplifier) as tracer:
        tracer.finish(replay(func.body.block, tracer.inputs))
    return tracer.module


def dim_names(signature: Signature) -> list[str]:
    return sorted(symbols(*(dim for each in signature.arguments for dim in each.all_dims)))


def _bounds(name: str, given: object) -> Bounds:
    if isinstance(given, range) and given.step == 1:
        given = given.start, given.stop - 1
    match given if isinstance(given, tuple | list) else (given, given):
        case (int() | np.integer() as low, None) if low >= 0:
            return int(low), None
        case (int() | np.integer() as low, int() | np.integer() as high) if 0 <= low <= high < 2**63:
            return int(low), int(high)
        case _:
            raise Error(f"{printable(name)} must be a size, or bounds such as (1, 512), not {given!r:.40}")
