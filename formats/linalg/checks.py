"""Assertions on sizes. Each comes before the operations that would leave a buffer if it did not hold."""

from collections.abc import Sequence

from xdsl.dialects import cf, tensor
from xdsl.ir import SSAValue

from ...dialects.core.dtypes import DType
from ...dialects.ir.signature import Signature
from ...dialects.shapes.dims import Dim
from ...dialects.shapes.facts import Requirement
from ...lowering.transforms.call_check import call_requirements
from .scalars import INDEX, Scalar, constant, element_type
from .sizes import as_dim, is_known, size
from .state import conversion


def dim_of(value: SSAValue, axis: int) -> Scalar:
    return Scalar(tensor.DimOp(value, constant(axis).value), INDEX)


def _element_of(value: SSAValue, place: int, dtype: DType) -> Scalar:
    return Scalar(tensor.ExtractOp(value, [constant(place).value], element_type(dtype)), dtype).astype(INDEX)


def check(requirement: Requirement, reason: str) -> None:
    left = size(requirement.left)
    right = size(requirement.right)
    if requirement.relation == "<=":
        holds = left <= right
    elif requirement.relation == "==":
        holds = left == right
    else:
        holds = (left == right) | (left == 1) | (right == 1)
    cf.AssertOp(holds.value, f"the sizes do not fit {reason.removeprefix('pd.')}")


def check_arguments(signature: Signature, values: Sequence[SSAValue]) -> None:
    """Check the dims that share a name, the sizes that a saved shape holds, and the requirements."""
    places: list[tuple[Dim, Dim, str]] = []
    for argument, value in zip(signature.arguments, values, strict=True):
        for axis, dim in enumerate(argument.shape):
            if not isinstance(dim, int):  # the type vouches for the others
                places.append((dim, as_dim(dim_of(value, axis)), str(argument)))
        for place, dim in enumerate(argument.elements or ()):
            held = _element_of(value, place, argument.dtype)
            cf.AssertOp((held >= 0).value, f"{argument} holds a negative size")
            places.append((dim, as_dim(held), str(argument)))
    for requirement, reason in call_requirements(signature, places).items():
        if not requirement.proven:
            check(requirement, reason)


def check_pending(reason: str) -> None:
    """Check what ops have required that the entry could not: sizes from data, and those in a branch or a loop."""
    pending = conversion().facts.left_to_run_time
    for requirement in dict.fromkeys(pending):
        if is_known(requirement.left) and is_known(requirement.right):
            conversion().once(requirement, lambda requirement=requirement: check(requirement, reason))
    pending[:] = [each for each in pending if not (is_known(each.left) and is_known(each.right))]
