"""The check of a call's sizes as a program, for systems that check none themselves."""

from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

from xdsl.dialects.func import FuncOp

from ...dialects import pd
from ...dialects.core.handler import current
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
        (dim, size, declared.name)
        for declared, actual in zip(signature.inputs, unknown, strict=True)
        for dim, size in zip(declared.elements or declared.shape, actual.elements or actual.shape, strict=True)
    ]
    wanted = [each for each in call_requirements(signature, pairs) if not each.proven]
    if not wanted:
        return None
    with Tracer(Signature(unknown, lacks=signature.lacks)) as builder:
        builder.finish([count_broken(wanted) == 0])
    return builder.func


def _unknown(argument: Argument, index: int) -> Argument:
    if argument.elements is None:
        return Argument.declared(f"x{index}", [None] * len(argument.shape), argument.dtype)
    elements = tuple(symbol(f"e{index}.{position}") for position in range(len(argument.elements)))
    return replace(argument, name=f"x{index}", elements=elements)


def call_requirements(signature: Signature, places: Sequence[tuple[Dim, Dim, str]]) -> dict[Requirement, str]:
    """Return what a call must satisfy, in terms of the caller's sizes, each with its reason.

    `places` has the declared dim, the caller's size, and a description, for each size of the arguments.
    """
    bound = {str(dim): size for dim, size, _ in reversed(places) if is_symbol(dim)}
    wanted = {Requirement(substitute(dim, bound), "==", size): place for dim, size, place in places}
    for (left, relation, right), reason in signature.requirements.items():
        wanted[Requirement(substitute(left, bound), relation, substitute(right, bound))] = reason
    return wanted


def count_broken(requirements: Sequence[Requirement]) -> Tensor:
    """Return a 0-d tensor of how many requirements fail at run time."""
    broken: list[Tensor] = []
    for relation in get_args(Relation):
        chosen = [each for each in requirements if each.relation == relation]
        if chosen:
            left = pd.concat([current().sizes((each.left,)) for each in chosen])
            right = pd.concat([current().sizes((each.right,)) for each in chosen])
            broken.append(_breaks(left, relation, right))
    return pd.concat(broken).sum()


def _breaks(a: Tensor, relation: Relation, b: Tensor) -> Tensor:
    if relation == "<=":
        return b < a
    if relation == "==":
        return a != b
    return (a != b) & (a != 1) & (b != 1)
