"""What an exported program keeps of its signature: notes for our loader, and a check of each call for Paddle."""

from dataclasses import replace
from typing import Any, get_args

from xdsl.dialects.func import FuncOp

from ...dialects import pd
from ...dialects.core.dtypes import INT64
from ...dialects.errors import need
from ...dialects.ir.functions import Tracer
from ...dialects.ir.signature import FORMAT_VERSION, Argument, Role, Signature, need_version, read_dims
from ...dialects.shapes.dims import Dim, Expr, substitute, symbol
from ...dialects.shapes.facts import Relation, Requirement
from ...dialects.shapes.syntax import parse_dim
from ...lowering.to_paddle import PaddleEmitter


def as_notes(signature: Signature) -> dict[str, Any]:
    def plain(dims: Any) -> Any:
        return dims and [dim if isinstance(dim, int) else str(dim) for dim in dims]

    return {
        "version": FORMAT_VERSION,
        "arguments": [
            {"name": each.name, "role": each.role, "dims": plain(each.shape), "elements": plain(each.elements)}
            for each in signature.arguments
        ],
        "requires": [[*map(str, requirement), reason] for requirement, reason in signature.requirements.items()],
        "updates": list(signature.updates.items()),
        "gradients": list(signature.gradients.items()),
        "saved": list(signature.saved),
    }


def from_notes(notes: Any, declared: list[Argument], result_count: int) -> Signature:
    """`declared` are the arguments as Paddle sees them, in the same order."""
    need_version(notes["version"])
    arguments: list[Argument] = []
    for entry, seen in zip(notes["arguments"], declared, strict=True):
        sizes = [dim if isinstance(dim, int) else None for dim in seen.shape]
        argument = Argument.declared(entry["name"], sizes, seen.dtype, entry["role"]).with_dims(entry["dims"])
        need(argument.role in get_args(Role) and argument.is_weight == seen.is_weight, f"{seen} has another role")
        if entry["elements"] is not None:
            argument = replace(argument, elements=read_dims(argument.name, entry["elements"]))
            need((seen.shape, seen.dtype) == ((len(entry["elements"]),), INT64), f"{seen} cannot hold those sizes")
        arguments.append(argument)
    requirements = {Requirement(parse_dim(a), how, parse_dim(b)): str(why) for a, how, b, why in notes["requires"]}
    need(all(each.relation in get_args(Relation) for each in requirements), "a requirement has an unknown relation")
    updates, gradients = ({index: str(name) for index, name in notes[key]} for key in ("updates", "gradients"))
    marked = [*updates, *gradients, *notes["saved"]]
    need(all(index in range(result_count) for index in marked), "they name a result that the program lacks")
    need(set(updates.values()) <= {a.name for a in arguments if a.is_weight}, "they update what is not a weight")
    return Signature(arguments, requirements, updates, gradients, list(notes["saved"]))


def call_check(signature: Signature) -> FuncOp | None:
    """A function of the inputs that returns whether their sizes are allowed, if there is anything to check.

    Paddle checks no declared size. The function assumes nothing about its inputs but their ranks.
    """
    unknown = [
        Argument.declared(f"x{index}", [None] * len(each.shape), each.dtype)
        if each.elements is None
        else replace(each, name=f"x{index}", elements=tuple(symbol(f"e{index}.{i}") for i in range(len(each.elements))))
        for index, each in enumerate(signature.inputs)
    ]
    pairs = [
        pair
        for declared, actual in zip(signature.inputs, unknown, strict=True)
        for pair in zip(declared.elements or declared.shape, actual.elements or actual.shape, strict=True)
    ]
    sizes = {dim.text: size for dim, size in pairs[::-1] if isinstance(dim, Expr) and dim.symbols == {dim.text}}
    wanted = [Requirement(substitute(dim, sizes), "==", size) for dim, size in pairs]
    wanted += [Requirement(substitute(a, sizes), how, substitute(b, sizes)) for a, how, b in signature.requirements]
    if not (wanted := [each for each in wanted if not each.proven]):
        return None
    with Tracer(Signature(unknown), PaddleEmitter) as builder:
        broken = []
        for relation in get_args(Relation):
            sides: list[tuple[Dim, Dim]] = [(left, right) for left, how, right in wanted if how == relation]
            if sides:
                a, b = (pd.concat([builder.emitter.sizes((dim,)) for dim in side]) for side in zip(*sides, strict=True))
                broken.append(
                    b < a if relation == "<=" else a != b if relation == "==" else (a != b) & (a != 1) & (b != 1)
                )
        builder.finish([pd.concat(broken).sum() == 0])
    return builder.func
