"""Calls our op for each of Paddle's, in order, and follows what it writes in place and where it stops gradients."""

from collections.abc import Generator, Iterable, Mapping
from contextlib import contextmanager

from ...dialects import pd
from ...dialects.core.dtypes import BOOL
from ...dialects.core.schema import Schema
from ...dialects.core.tensor import Tensor
from ...dialects.errors import Error, need
from .binding import call, named_operands, rewritten, schemas, state_of
from .declared_types import as_declared
from .op_forms import ECHOES, OVERWRITES, REWRITTEN
from .records import Record, Result
from .supplied import Supplied, bare_name, call_supplied
from .values import Unavailable, Value, Values, detached

ARGUMENTS = frozenset({"pd_op.data", "builtin.parameter"})
OUTPUTS = frozenset({"pd_op.fetch", "builtin.shadow_output"})
STRUCTURAL = ARGUMENTS | OUTPUTS | {"builtin.combine", "builtin.split", "builtin.slice", "pd_op.assert"}
CONSTANTS = frozenset({"pd_op.full", "pd_op.full_int_array"})
# Unused ops are dropped, so each assertion writes to a variable of this id, on which the outputs depend.
ASSERTIONS = -(2**63)
# What Python raises on a record whose operands or attributes are not of the kind that its op has.
_DAMAGE = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError)


@contextmanager
def _blaming(index: int, record: Record) -> Generator[None]:
    try:
        yield
    except Error as error:
        raise Error(f"op {index} ({record.name}): {error}") from error
    except _DAMAGE as error:
        raise Error(f"op {index} ({record.name}) is damaged ({type(error).__name__}: {error!s:.80})") from error


class Walk:
    """One pass over a program's records, in the current context."""

    def __init__(self, arguments: Mapping[str, Tensor], supplied: Supplied):
        self.arguments, self.supplied = arguments, supplied
        self.values = Values()
        self.values.define(Result(ASSERTIONS), pd.full((), True, BOOL))
        self._argument_ids: dict[str, int] = {}
        self.outputs: list[tuple[int, Tensor]] = []  # each with its column
        self._trainable: set[int] = set()

    def run(self, records: Iterable[Record]) -> None:
        for index, record in enumerate(records):
            with _blaming(index, record):
                self._add(record)

    def written_arguments(self) -> dict[str, Tensor]:
        """The new values of the arguments that have been overwritten, in the order of the first writes."""
        names = {id: name for name, id in self._argument_ids.items()}
        return {names[id]: self.values.tensor(id) for id in self.values.written if id in names}

    def _add(self, record: Record) -> None:
        operands = [self.values[id] for id in record.operands]
        op = None if record.base_name in REWRITTEN else schemas().get(record.base_name)
        if record.name in STRUCTURAL:
            results = self._structural(record, operands)
        elif function := self.supplied.get(bare_name(record.name)):
            op, results = None, call_supplied(function, record, self.values)
        elif op is None:
            results = rewritten(record, self.values)
        else:
            results = call(op, record, self.values)
        by_place = dict(enumerate(results))
        if record.base_name in ECHOES:
            by_place[ECHOES[record.base_name]] = operands[0]
        self._define_results(record, op, by_place)
        if record.name in CONSTANTS and _spells_out(record, self.values.tensor(record.results[0].id)):
            self.values.constants[record.results[0].id] = record.attributes["value"]

    def _structural(self, record: Record, operands: list[Value]) -> list[Value]:
        if record.name in ARGUMENTS:
            name, id = record.attributes["name"], record.results[0].id
            self._argument_ids.setdefault(name, id)
            if record.attributes.get("trainable"):
                self._trainable.add(id)
            return [self.arguments[name]]
        if record.name in OUTPUTS:
            need(type(operands[0]) is Tensor, f"an output must be a tensor, and this is {operands[0]}")
            column, output = (
                int(record.attributes.get("col", len(self.outputs))),
                self.values.tensor(record.operands[0]),
            )
            if ASSERTIONS in self.values.written:
                output = pd.asserted(output, self.values.tensor(ASSERTIONS))
            self.outputs.append((column, output))
            return operands
        if record.name == "pd_op.assert":
            passed = pd.asserted(self.values.tensor(ASSERTIONS), self.values.tensor(record.operands[0]))
            self.values.write(ASSERTIONS, passed)
            return []
        if record.name == "builtin.combine":
            if any(operand is Unavailable.RESULT for operand in operands):
                return []
            return [[self.values.tensor(id) for id in record.operands]]
        (parts,) = operands
        if parts is Unavailable.RESULT:
            return []
        if not isinstance(parts, list):
            raise Error(f"it needs a list of tensors, and this is {parts}")
        return [parts[record.attributes["index"]]] if record.name == "builtin.slice" else list(parts)

    def _define_results(self, record: Record, op: Schema | None, results: Mapping[int, Value]) -> None:
        # Paddle spreads `stop_gradient` to all that depends on flagged values alone. It detaches only where it starts.
        may_detach = record.name not in OUTPUTS and any(map(self.values.passes_gradient, record.operands))
        overwritten = overwritten_operands(record, op)
        main = op.results.index("out") if op and "out" in op.results else 0
        settled: list[Value] = []
        for place, result in enumerate(record.results):
            value = results.get(place)
            if place == main and isinstance(value, Tensor) and record.name not in ARGUMENTS:
                value = as_declared(record, op, result, value, self.values)
            is_state = bool(op and place in state_of(op).values())
            if result.stop_gradient and may_detach and not is_state:
                value = detached(value)
                if isinstance(value, Tensor) and place in overwritten:
                    value = self._still_trainable(overwritten[place], value)
            settled.append(Unavailable.RESULT if value is None else value)
        for place, (result, value) in enumerate(zip(record.results, settled, strict=True)):
            self.values.define(result, value, overwritten.get(place))

    def _still_trainable(self, id: int, new: Tensor) -> Tensor:
        """A parameter that is changed under `no_grad` goes on receiving the gradient of its new value."""
        if self.values.variable(id) not in self._trainable:
            return new
        old = self.values.tensor(id)
        return new + (old - pd.share_data(old))


def overwritten_operands(record: Record, op: Schema | None) -> dict[int, int]:
    """The id that each result takes the place of, by the place of the result."""
    if op and (state := state_of(op)):
        if record.attributes.get("is_test") or record.attributes.get("use_global_stats"):
            return {}  # batch norm only reads its statistics
        operands = named_operands(op, record)
        return {place: id for name, place in state.items() if (id := operands.get(name)) is not None}
    target = OVERWRITES.get(record.base_name, 0)
    if record.is_in_place and target is not None and (id := record.operands[target]) is not None:
        return {0: id}
    return {}


def _spells_out(record: Record, constant: Tensor) -> bool:
    """Whether the attribute `value` holds each element."""
    value = record.attributes["value"]
    return constant.size == (len(value) if isinstance(value, list) else 1)
