"""Why each `reduce_as` stayed, in words."""

from xdsl.dialects.func import FuncOp

from ...dialects import pd
from ...dialects.ir.analysis import Analysis
from ...dialects.ir.locations import origin
from ...dialects.ir.signature import Signature, unique, unnamed_dim
from ...dialects.shapes.dims import Dim, Shape, depends_on_data, members, symbols
from ..simplify.folds import undecided_axes


def explain_reductions(func: FuncOp) -> list[str]:
    """Why each `reduce_as` stayed, and which names would remove it."""
    analysis = Analysis(func)
    lines: list[str] = []
    for op, (call, _) in zip(analysis.operations, analysis.steps, strict=True):
        if call.op is pd.reduce_as:
            shape: Shape = call.args["x"].shape
            target: Shape = tuple(map(analysis.facts.resolve, call.args["target"]))
            source = found.name if (found := origin(op)) else "the program"
            lines.append(f"reduce_as of {list(shape)} to {list(target)}, from {source}")
            pairs = [(shape[axis - len(target)], target[axis]) for axis in undecided_axes(shape, target)]
            lines += [f"  {small} may be 1 where {large} is not" for large, small in pairs]
            groups = [members(large, "bcast") + members(small, "bcast") for large, small in pairs]
            lines.append(f"  {_remedy(analysis.signature, groups)}")
    return lines or ["no reduce_as is left"]


def _remedy(signature: Signature, groups: list[tuple[Dim, ...]]) -> str:
    """Each group of dims should be equal."""
    dims = [dim for group in groups for dim in group]
    if depends_on_data(*dims):
        return "a size depends on data, so no name removes it"
    taken = set(symbols(*(dim for argument in signature.arguments for dim in argument.shape)))
    renamed: dict[Dim, Dim | str] = {}
    for group in groups:
        # All take the one that cannot be renamed, or else a name that one has, or else a new name.
        fixed = {dim for dim in group if str(dim) not in taken}
        if len(fixed) > 1:
            return f"if {' and '.join(sorted(map(str, fixed)))} are always equal, use --assume-no-broadcast"
        known = [*fixed, *(renamed[dim] for dim in group if dim in renamed), *(d for d in group if "." not in str(d))]
        if known:
            name = known[0]
        else:
            name = unique("n", [*taken, *map(str, renamed.values())])
        renamed |= {dim: name for dim in group if dim != name}
    flags: list[str] = []
    for argument in signature.inputs:
        if argument.role == "input" and not renamed.keys().isdisjoint(argument.shape):
            shape = (
                renamed.get(d, "?" if d == unnamed_dim(argument.name, i) else d) for i, d in enumerate(argument.shape)
            )
            name = argument.name.replace("'", r"'\''")  # the flag gets pasted into a shell
            flags.append(f"--dim '{name}={','.join(map(str, shape))}'")
    return f"if they are always equal, this removes it: {' '.join(flags)}"
