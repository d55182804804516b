"""What an exported program keeps of its signature, in notes that Paddle ignores and our loader reads."""

from dataclasses import replace
from typing import get_args

from ...dialects.core.dtypes import INT32, INT64, as_dtype
from ...dialects.errors import need
from ...dialects.ir.signature import FORMAT_VERSION, Argument, Role, Signature, as_written, need_version, read_dims
from ...dialects.shapes.dims import Shape
from ...dialects.shapes.facts import Relation, Requirement
from ...dialects.shapes.syntax import parse_dim
from .json_form import Json


def as_notes(signature: Signature) -> Json:
    def plain(dims: Shape | None) -> list[int | str] | None:
        if dims is None:
            return None
        return list(map(as_written, dims))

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
        "dtypes": list(signature.dtypes),
    }


def from_notes(notes: Json, declared: list[Argument], result_count: int) -> Signature:
    """`declared` are the arguments as Paddle sees them, in the same order."""
    need_version(notes["version"])
    arguments: list[Argument] = []
    for entry, seen in zip(notes["arguments"], declared, strict=True):
        sizes = [dim if isinstance(dim, int) else None for dim in seen.shape]
        argument = Argument.declared(entry["name"], sizes, seen.dtype, entry["role"]).with_dims(entry["dims"])
        need(argument.role in get_args(Role) and argument.is_weight == seen.is_weight, f"{seen} has another role")
        if entry["elements"] is not None:
            argument = replace(argument, elements=read_dims(argument.name, entry["elements"]))
            holds_sizes = seen.shape == (len(entry["elements"]),) and seen.dtype in (INT32, INT64)
            need(holds_sizes, f"{seen} cannot hold those sizes")
        arguments.append(argument)
    requirements = {Requirement(parse_dim(a), how, parse_dim(b)): str(why) for a, how, b, why in notes["requires"]}
    need(all(each.relation in get_args(Relation) for each in requirements), "a requirement has an unknown relation")
    updates, gradients = ({index: str(name) for index, name in notes[key]} for key in ("updates", "gradients"))
    marked = [*updates, *gradients, *notes["saved"]]
    need(all(index in range(result_count) for index in marked), "they name a result that the program lacks")
    need(set(updates.values()) <= {a.name for a in arguments if a.is_weight}, "they update what is not a weight")
    dtypes = [as_dtype(name).name for name in notes.get("dtypes", ())]
    return Signature(arguments, requirements, updates, gradients, list(notes["saved"]), dtypes=dtypes)
