"""The check of a call's sizes as a program, for systems that check none themselves."""

from dataclasses import replace
from typing import get_args

from xdsl.dialects.func import FuncOp

from ...dialects import pd
from ...dialects.core.tensor import Tensor
from ...dialects.ir.functions import Tracer
from ...dialects.ir.signature import Argument, Signature
from ...dialects.shapes.dims import Dim, is_symbol, substitute, symbol
from ...dialects.shapes.facts import Relation, Requirement


def call_check(signature: Signature) -> FuncOp | None:
    """A function of the inputs that returns whether their sizes are allowed, if there is anything to check.

    It assumes nothing about its inputs but their ranks.
    """
    unknown = [_unknown(each, index) for index, each in enumerate(signature.inputs)]
    pairs = [
        pair
        for declared, actual in zip(signature.inputs, unknown, strict=True)
        for pair in zip(declared.elements or declared.shape, actual.elements or actual.shape, strict=True)
    ]
    sizes = {str(dim): size for dim, size in pairs[::-1] if is_symbol(dim)}
    wanted = [Requirement(substitute(dim, sizes), "==", size) for dim, size in pairs]
    wanted += [Requirement(substitute(a, sizes), how, substitute(b, sizes)) for a, how, b in signature.requirements]
    if not (wanted := [each for each in wanted if not each.proven]):
        return None
    with Tracer(Signature(unknown, lacks=signature.lacks)) as builder:
        broken = []
        for relation in get_args(Relation):
            sides: list[tuple[Dim, Dim]] = [(left, right) for left, how, right in wanted if how == relation]
            if sides:
                a, b = (pd.concat([builder.emitter.sizes((dim,)) for dim in side]) for side in zip(*sides, strict=True))
                broken.append(breaks(a, relation, b))
        builder.finish([pd.concat(broken).sum() == 0])
    return builder.func


def _unknown(argument: Argument, index: int) -> Argument:
    if argument.elements is None:
        return Argument.declared(f"x{index}", [None] * len(argument.shape), argument.dtype)
    elements = tuple(symbol(f"e{index}.{position}") for position in range(len(argument.elements)))
    return replace(argument, name=f"x{index}", elements=elements)


def breaks(a: Tensor, relation: Relation, b: Tensor) -> Tensor:
    """Where sizes are not in the relation."""
    if relation == "<=":
        return b < a
    if relation == "==":
        return a != b
    return (a != b) & (a != 1) & (b != 1)
