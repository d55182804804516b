"""What an export for inference leaves in a program, that the model never asked for.

docs/paddle-programs.md has the reasons by which each is told from the model's own choice.
"""

from collections.abc import Callable, Collection
from dataclasses import replace

from ..records import Record, Region, all_records
from .walk import OUTPUTS

_BATCH_NORMS = frozenset({"batch_norm", "sync_batch_norm"})


def untranslated(records: list[Record]) -> list[Record]:
    """Undo what Paddle's translator of `.pdmodel` files adds. Any other program comes back as it is.

    It makes each weight trainable, and flags `stop_gradient` on the ops of its own, such as the `reshape` that lines a
    bias up with the channels. The model's ops have the flags of its variables, and so also say `persistable: false`.
    """
    if not _is_translated(records):
        return records
    feeds = sorted((r for r in records if r.name == "pd_op.feed"), key=lambda r: str(r.attributes.get("col")).zfill(20))
    inputs = [Record("pd_op.data", [], feed.results, {"name": feed.attributes.get("name")}) for feed in feeds]
    records = [*inputs, *(record for record in records if record.name != "pd_op.feed")]
    records = _unflagged(records, lambda record: not any(result.is_marked for result in record.results))
    return with_frozen(records, _names_of(records, _state(records)))


def _is_translated(records: list[Record]) -> bool:
    """Paddle 3 may have saved it again, with `data` for `feed`. The marks on what it outputs still show."""
    if any(record.name == "pd_op.feed" for record in records):
        return True
    outputs = {id for record in records if record.name in OUTPUTS for id in record.operands}
    makers = [r for r in records if r.operands and any(result.id in outputs for result in r.results)]
    return bool(makers) and all(record.results[0].is_marked for record in makers)


def unfrozen(records: list[Record]) -> list[Record]:
    """Undo an export under `no_grad`, or with every weight frozen. No model that was ever trained is like that."""
    weights = [record for record in records if record.name == "builtin.parameter"]
    is_frozen = not any(weight.attributes["trainable"] for weight in weights)
    outputs = {id for record in records if record.name in OUTPUTS for id in record.operands}
    is_cut_off = all(result.stop_gradient for record in records for result in record.results if result.id in outputs)
    is_step = any(record.base_name.endswith("_grad") for record in all_records(records))
    if not weights or is_step or not (is_frozen or is_cut_off):
        return records
    if is_frozen:
        records = [_with_trainable(record, True) for record in records]
        records = with_frozen(records, _names_of(records, _state(records)))
    return _unflagged(records, lambda record: record.name != "builtin.parameter" or record.attributes["trainable"])


def with_frozen(records: list[Record], names: Collection[str]) -> list[Record]:
    """The records, with the weights of these names made buffers."""
    return [
        _with_trainable(record, False) if str(record.attributes.get("name")) in names else record for record in records
    ]


def _with_trainable(record: Record, trainable: bool) -> Record:
    if record.name != "builtin.parameter":
        return record
    return replace(record, attributes=record.attributes | {"trainable": trainable})


def _state(records: list[Record]) -> set[int | None]:
    """The values that no optimizer should touch: running statistics, and weights that are not floats."""
    ids = {id for record in all_records(records) if record.base_name in _BATCH_NORMS for id in record.operands[1:3]}
    return ids | {result.id for record in records for result in record.results if "f" not in result.element}


def _names_of(records: list[Record], ids: Collection[int | None]) -> set[str]:
    weights = (record for record in records if record.name == "builtin.parameter")
    return {str(weight.attributes["name"]) for weight in weights if any(each.id in ids for each in weight.results)}


def _unflagged(records: list[Record], is_artefact: Callable[[Record], bool]) -> list[Record]:
    """The records, without `stop_gradient` on the results of those for which `is_artefact` holds."""

    def changed(record: Record) -> Record:
        results = record.results
        if is_artefact(record):
            results = [replace(result, stop_gradient=False) for result in results]
        regions = [Region(region.arguments, _unflagged(region.records, is_artefact)) for region in record.regions]
        return replace(record, results=results, regions=regions)

    return list(map(changed, records))
