"""Calls our op for each of Paddle's, in order, and follows what it writes in place and where it stops gradients."""

from collections.abc import Generator, Iterable, Mapping
from contextlib import contextmanager

from ....dialects import pd
from ....dialects.core.complex import Complex
from ....dialects.core.dtypes import BOOL
from ....dialects.core.schema import Schema
from ....dialects.core.tensor import Tensor
from ....dialects.errors import Error, error_prefix, need
from ..op_forms import ECHOES, OVERWRITES, REWRITTEN
from ..records import Record, Region, Result, all_records
from .binding import attributes_of, call, named_operands, rewritten, schemas, state_of
from .declared_types import as_declared, placeholder
from .higher_order import HIGHER_ORDER, derived
from .regions import REGION_OPS, Site
from .supplied import Supplied, bare_name, call_supplied
from .tensor_arrays import ARRAY_OPS
from .values import Unavailable, Value, Values, detached

ARGUMENTS = frozenset({"pd_op.data", "builtin.parameter"})
OUTPUTS = frozenset({"pd_op.fetch", "builtin.shadow_output"})
LISTS = frozenset({"builtin.combine", "builtin.split", "builtin.slice"})
STRUCTURAL = ARGUMENTS | OUTPUTS | LISTS | {"pd_op.assert", "cf.yield"}
CONSTANTS = frozenset({"pd_op.full", "pd_op.full_int_array"})
# Unused ops are dropped, so each assertion writes to a variable of this id, on which the outputs depend.
ASSERTIONS = -(2**63)
# What Python raises on a record whose operands or attributes are not of the kind that its op has.
_DAMAGE = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError)


@contextmanager
def _blaming(index: int, record: Record) -> Generator[None]:
    place = f"op {index} ({record.name})"
    try:
        with error_prefix(place):
            yield
    except _DAMAGE as error:
        raise Error(f"{place} is damaged ({type(error).__name__}: {error!s:.80})") from error


def is_scratch(record: Record) -> bool:
    """Whether it is a weight that is not saved, such as the state of an RNN's dropout."""
    return record.name == "builtin.parameter" and record.attributes.get("persistable") is False


class Walk:
    """One pass over a program's records, in the current handler."""

    def __init__(self, records: list[Record], arguments: Mapping[str, Tensor], supplied: Supplied):
        self.arguments = arguments
        self.supplied = supplied
        self.outputs: list[tuple[int, Tensor]] = []  # each with its column
        self._used = {id for record in all_records(records) for id in record.operands}
        self._argument_ids: dict[str, int] = {}
        self._trainable: set[int] = set()
        self._values = Values()
        self._values.define(Result(ASSERTIONS), pd.full((), True, BOOL))
        self._run(records, self._values)

    def written_arguments(self) -> dict[str, Tensor]:
        """The new values of the arguments that have been overwritten, in the order of the first writes."""
        names = {id: name for name, id in self._argument_ids.items()}
        return {names[id]: self._values.tensor(id) for id in self._values.written if id in names}

    def _run(self, records: Iterable[Record], values: Values) -> None:
        for index, record in enumerate(records):
            with _blaming(index, record):
                if bare_name(record.name) in self.supplied:
                    op = None
                else:
                    op = _schema_of(record)
                self._define(record, op, self._results(record, op, values), values)
                _note_numbers(record, values)

    def _run_region(self, region: Region, values: Values) -> list[Value]:
        need(region.records and region.records[-1].name == "cf.yield", "a region must end in cf.yield")
        self._run(region.records[:-1], values)
        return [values[id] for id in region.records[-1].operands]

    def _results(self, record: Record, op: Schema | None, values: Values) -> list[Value]:
        name = record.base_name
        operands = [values[id] for id in record.operands]
        if op:
            return call(op, record, values)
        if record.name in LISTS:
            return _list_results(record, operands, values)
        if record.name in STRUCTURAL:
            return self._structural(record, values)
        if function := self.supplied.get(bare_name(record.name)):
            return call_supplied(function, record, values)
        if name in REGION_OPS:
            return REGION_OPS[name](Site(record, values, self._run_region, _written_within(record, values), self._used))
        if name in HIGHER_ORDER:
            return derived(record, values)
        if name in ARRAY_OPS:
            return ARRAY_OPS[name](*operands, **attributes_of(record))
        return rewritten(record, values)

    def _structural(self, record: Record, values: Values) -> list[Value]:
        if record.name == "pd_op.assert":
            values.write(ASSERTIONS, pd.asserted(values.tensor(ASSERTIONS), values.tensor(record.operands[0])))
            return []
        need(values is self._values and record.name != "cf.yield", "it cannot stand here")
        if record.name in OUTPUTS:
            column = int(record.attributes.get("col", len(self.outputs)))
            self.outputs.append((column, _output(record, values)))
            return [values[record.operands[0]]]
        if is_scratch(record):
            return []
        name = record.attributes["name"]
        id = record.results[0].id
        self._argument_ids.setdefault(name, id)
        if record.attributes.get("trainable"):
            self._trainable.add(id)
        return [self.arguments[name]]

    def _define(self, record: Record, op: Schema | None, results: list[Value], values: Values) -> None:
        by_place = dict(enumerate(results))
        if record.base_name in ECHOES:
            by_place[ECHOES[record.base_name]] = values[record.operands[0]]
        # Paddle spreads `stop_gradient` to all that depends on flagged values alone. It detaches only where it starts.
        # A loop's result has the flag of its initial value, which says nothing.
        has_own_flags = record.name not in OUTPUTS and not record.regions
        may_detach = has_own_flags and any(map(values.passes_gradient, record.operands))
        overwritten = _overwritten(record, op)
        state = state_of(op).values() if op else ()
        main = op.results.index("out") if op and "out" in op.results else 0
        settled: list[Value] = []
        for place, result in enumerate(record.results):
            value = by_place.get(place)
            if place == main and isinstance(value, Tensor) and record.name not in ARGUMENTS:
                value = as_declared(record, op, result, value, values)
            if place in state and place in overwritten and isinstance(value, Tensor):
                value = value.astype(values.tensor(overwritten[place]).dtype)
            if result.stop_gradient and may_detach and place not in state:
                value = detached(value)
                if isinstance(value, Tensor) and place in overwritten:
                    value = self._still_trainable(overwritten[place], value, values)
            settled.append(Unavailable.RESULT if value is None else value)
        for place, (result, value) in enumerate(zip(record.results, settled, strict=True)):
            values.define(result, value, overwritten.get(place))

    def _still_trainable(self, id: int, new: Tensor, values: Values) -> Tensor:
        """A parameter that is changed under `no_grad` goes on receiving the gradient of its new value."""
        if values.variable(id) not in self._trainable:
            return new
        old = values.tensor(id)
        return new + (old - pd.share_data(old))


def _schema_of(record: Record) -> Schema | None:
    if record.base_name in REWRITTEN or record.name in STRUCTURAL:
        return None
    return schemas().get(record.base_name)


def _output(record: Record, values: Values) -> Tensor:
    (id,) = record.operands
    output = values[id]
    if id is not None and output is Unavailable.RESULT and record.name == "builtin.shadow_output":
        return placeholder(values.declared[id])  # for a backward program, which will not read it
    if not isinstance(output, Tensor):
        raise Error(f"an output must be a tensor, and this is {output}")
    if ASSERTIONS not in values.written:
        return output
    if isinstance(output, Complex):
        return Complex(pd.asserted(output.real, values.tensor(ASSERTIONS)), output.imag)
    return pd.asserted(output, values.tensor(ASSERTIONS))


def _list_results(record: Record, operands: list[Value], values: Values) -> list[Value]:
    if any(operand is Unavailable.RESULT for operand in operands):
        return []
    if record.name == "builtin.combine":
        return [[values.tensor(id) for id in record.operands]]
    (parts,) = operands
    if not isinstance(parts, list):
        raise Error(f"it needs a list of tensors, and this is {parts}")
    if record.name == "builtin.slice":
        return [parts[record.attributes["index"]]]
    return list(parts)


def _overwritten(record: Record, op: Schema | None) -> dict[int, int]:
    """The id that each result takes the place of, by the place of the result."""
    if op and (state := state_of(op)):
        if record.attributes.get("is_test") or record.attributes.get("use_global_stats"):
            return {}  # batch norm only reads its statistics
        operands = named_operands(op, record)
        return {place: id for name, place in state.items() if (id := operands.get(name)) is not None}
    target = OVERWRITES.get(record.base_name, 0 if record.is_in_place else None)
    if target is not None and (id := record.operands[target]) is not None:
        return {0: id}
    return {}


def _written_within(outer: Record, values: Values) -> list[int]:
    ids: list[int] = []
    for record in all_records([outer]):
        if record.name == "pd_op.assert":
            ids.append(ASSERTIONS)
        else:
            ids += _overwritten(record, _schema_of(record)).values()
    return list(dict.fromkeys(values.variable(id) for id in ids if id in values.declared))


def _note_numbers(record: Record, values: Values) -> None:
    if record.name in CONSTANTS:
        id = record.results[0].id
        value = record.attributes["value"]
        if values.tensor(id).size == (len(value) if isinstance(value, list) else 1):
            values.constants[id] = value
    elif record.name == "pd_op.less_than":
        left, right = (values.tensor(id).elements for id in record.operands)
        if left is not None and right is not None and left.size == right.size == 1:
            values.comparisons[values.tensor(record.results[0].id)] = left.item(), right.item()
