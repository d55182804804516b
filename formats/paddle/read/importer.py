"""Builds a `pd` module from Paddle's ops: finds its signature, has `Walk` call the ops, and collects the results."""

import warnings
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp

from ....dialects.core.schema import Arguments, Schema
from ....dialects.errors import Error, need, printable
from ....dialects.ir.functions import Tracer
from ....dialects.ir.signature import Argument, Role, Signature
from ....dialects.shapes.facts import Facts
from ....lowering.transforms.complex_ends import as_declared, declared_input, marked_results
from ...dims import Dims, with_user_dims
from ..notes import from_notes
from ..op_forms import REWRITTEN
from ..records import COMPLEX_NAMES, NOTES, Record, Region, all_records
from .binding import schemas
from .export_artefacts import unfrozen, untranslated
from .higher_order import HIGHER_ORDER
from .keyword_arguments import with_keyword_inputs
from .regions import REGION_OPS
from .supplied import Supplied, bare_name, refuse_unsupported
from .tensor_arrays import ARRAY_OPS
from .walk import ARGUMENTS, STRUCTURAL, Walk, is_scratch


def loadable() -> dict[str, Schema | None]:
    """Every Paddle name that loads, with the op that it becomes."""
    return dict.fromkeys([*REWRITTEN, *REGION_OPS, *ARRAY_OPS, *HIGHER_ORDER]) | schemas()


def build_module(
    records: list[Record],
    dims: Dims | None = None,
    *,
    training: bool = False,
    supplied: Supplied | None = None,
    allows_complex: bool = False,
    example: dict[str, int] | None = None,
) -> ModuleOp:
    """`training` undoes what Paddle's saver does to put a program in eval mode.

    `allows_complex` is for callers that can take complex inputs and outputs as pairs of real numbers. `example`
    has a size for each dim name, and the program then takes only calls that are like it; see `Facts`.
    """
    notes = next((record.attributes for record in records if record.name == NOTES), None)
    if notes is not None:  # we exported it, and the notes hold what its assertion checks
        records = [record for record in records if record.name not in (NOTES, "pd_op.assert")]
    records = with_keyword_inputs(untranslated(records))
    if training:
        records = unfrozen(records)
        records = with_flags(records, is_test=False, use_global_stats=False)
    supplied = supplied or {}
    known = loadable()
    refuse_unsupported(records, lambda r: r.name in STRUCTURAL or r.base_name in known or bare_name(r.name) in supplied)
    if any(record.name == "pd_op.pylayer" for record in all_records(records)):
        warnings.warn("a PyLayer's own backward is not saved, so its forward is what is differentiated", stacklevel=2)
    declared = declared_arguments(records, sort_weights=notes is None)
    if notes is None:
        signature = Signature(declared)
    else:
        signature = _noted(notes, declared, records)
    with Tracer(with_user_dims(signature, dims or {}), facts=Facts(example=example)) as tracer:
        tensors = as_declared(tracer.signature.arguments, tracer.inputs)
        walk = Walk(records, dict(zip((argument.name for argument in declared), tensors, strict=True)), supplied)
        results = [tensor for _, tensor in sorted(walk.outputs, key=lambda output: output[0])]
        names = {old.name: new.name for old, new in zip(declared, signature.arguments, strict=True) if old.is_weight}
        for name, value in walk.written_arguments().items():
            if name in names:
                tracer.signature.updates[len(results)] = names[name]
                results.append(value)
        need(results, "the program has no outputs")
        is_real = all(x.dtype.kind != "c" for x in (*tensors, *results))
        need(allows_complex or is_real, "its inputs and outputs cannot be complex here; use as_complex and as_real")
        tracer.finish(marked_results(tracer.signature, results))
    return tracer.module


def with_flags(records: list[Record], **flags: bool) -> list[Record]:
    """The records, with these attributes set on each forward op that has them."""

    def changed(record: Record) -> Record:
        present = {name: flag for name, flag in flags.items() if name in record.attributes}
        if record.base_name.endswith("_grad"):
            attributes = record.attributes
        else:
            attributes = record.attributes | present
        regions = [Region(region.arguments, with_flags(region.records, **flags)) for region in record.regions]
        return replace(record, attributes=attributes, regions=regions)

    return list(map(changed, records))


def warn_of_stale_weights(records: list[Record]) -> None:
    """`paddle.jit.save` drops the ops of a hook that computes a weight, and keeps the tensor that it last gave."""
    for record in records:
        is_trainable = record.name == "builtin.parameter" and record.attributes["trainable"]
        if is_trainable and str(name := record.attributes["name"]).startswith("eager_tmp_"):
            warnings.warn(
                f"the weight {printable(name)} is not a layer's parameter, but a saved result, as of weight_norm or "
                "spectral_norm; to train the parameters behind it, convert the layer with pdx.from_paddle",
                stacklevel=2,
            )
            return


def _role(record: Record) -> Role:
    if record.name == "pd_op.data":
        if record.attributes.get("persistable") is True:
            return "buffer"
        return "input"
    if record.attributes["trainable"]:
        return "parameter"
    return "buffer"


def declared_arguments(records: list[Record], *, sort_weights: bool = True) -> list[Argument]:
    """The inputs, then the weights."""
    inputs: list[Argument] = []
    weights: dict[str, Argument] = {}
    for record in records:
        if record.name not in ARGUMENTS or is_scratch(record):
            continue
        need(len(record.results) == 1, f"{record.name} must have one result")
        (result,) = record.results
        name = record.attributes.get("name")
        if _role(record) == "input" and result.element in COMPLEX_NAMES:
            argument = declared_input(name, result.shape, COMPLEX_NAMES[result.element])
        else:
            argument = Argument.declared(name, result.shape, result.dtype, _role(record))
        if argument.is_weight:
            need(weights.setdefault(argument.name, argument) == argument, f"two parameters are named {argument.name!r}")
        else:
            inputs.append(argument)
    if sort_weights:
        weights = dict(sorted(weights.items()))
    return [*inputs, *weights.values()]


def _noted(notes: Arguments, declared: list[Argument], records: list[Record]) -> Signature:
    try:
        return from_notes(notes, Signature(declared).arguments, sum(r.name == "pd_op.fetch" for r in records))
    except (Error, LookupError, TypeError, ValueError, AttributeError) as error:
        raise Error(f"the notes under {NOTES!r} do not fit the program: {error!s:.200}") from error
