"""The `dims` that a user gives for the inputs of a model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from ..dialects.ir.signature import Argument, Signature, read_dims, unnamed_dim

Dims: TypeAlias = Mapping[str, Sequence[int | str | None]]


def with_user_dims(signature: Signature, dims: Dims | None) -> Signature:
    """Name or fix dynamic dims, and loosen fixed ones. The ops are yet to be called, and will say what they need.

    For a file's `x: [1, 3, 224]`, the dims `["batch", None, 320]` give `x: [batch, 3, 320]`.
    """
    if dims is None:
        return signature
    if isinstance(dims, Mapping):
        dims = dict(dims)
        for each in signature.inputs:
            if each.is_complex and isinstance(given := dims.get(each.name), list | tuple):
                dims[each.name] = [*given, 2]
        arguments = [_loosened(each, dims) for each in signature.inputs]
        signature = replace(signature, arguments=[*arguments, *signature.weights])
    return signature.with_dims(dims)


def _loosened(argument: Argument, dims: Dims) -> Argument:
    """The argument without the fixed sizes that `dims` replaces."""
    if argument.name not in dims:
        return argument
    shape = list(argument.shape)
    given = read_dims(argument.name, dims[argument.name])
    if len(given) != len(shape):
        return argument
    for axis, new in enumerate(given):
        unnamed = unnamed_dim(argument.name, axis)
        if isinstance(shape[axis], int) and new != unnamed:
            shape[axis] = unnamed
    return replace(argument, shape=tuple(shape))
