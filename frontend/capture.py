"""Has Paddle trace a layer or a function, and gives the program as records, with the tensors that it reads.

`paddle.jit.save` would not do: it drops a last `scale`, the ops of hooks, and writes to buffers.
"""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false
import inspect
import re
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from types import MethodType
from typing import NamedTuple

import paddle
from paddle.jit.dy2static.program_translator import convert_to_static
from paddle.nn import Layer
from paddle.pir import Value
from paddle.static import InputSpec

from ..dialects.errors import Error
from ..dialects.ir.signature import unique
from ..formats.files import read_text
from ..formats.paddle.json_form import read_json
from ..formats.paddle.records import ELEMENTS, Record, Result, all_records
from .workarounds import guarding_paddle

# What `Layer.__setattr__` and Paddle's tracing change, besides the layer's own `__dict__`.
REGISTRIES = ("_buffers", "_parameters", "_sub_layers", "_original_funcs", "_non_persistable_buffer_names_set")


class Wrapper:
    """What `to_static` puts in place of a function. Within `restored`, it steps aside."""

    bypassed = ContextVar("bypassed", default=False)
    function: Callable[..., object]


class Assignment(NamedTuple):
    """`layer.name = tensor`, in `forward`."""

    layer: Layer
    name: str
    value: int  # its id
    old: paddle.Tensor | None  # the buffer that it replaces


@dataclass
class Captured:
    records: list[Record]
    tensors: dict[str, paddle.Tensor]  # by the names of the `builtin.parameter` records
    outputs: list[int]  # ids
    assignments: list[Assignment]

    def id_of(self, tensor: paddle.Tensor | None) -> int | None:
        names = [name for name, each in self.tensors.items() if each is tensor]
        weights = (record for record in self.records if record.name == "builtin.parameter")
        return next((record.results[0].id for record in weights if record.attributes["name"] in names), None)


def layers_of(function: object) -> list[Layer]:
    """The layers that a callable is or refers to, with their sublayers."""
    if isinstance(function, Wrapper):
        function = function.function
    reached = [function]
    if inspect.isfunction(function) or inspect.ismethod(function):
        names = inspect.getclosurevars(function)
        reached = [getattr(function, "__self__", None), *names.nonlocals.values(), *names.globals.values()]
    roots = (each for each in reached if isinstance(each, Layer))
    return list(dict.fromkeys(layer for root in roots for layer in root.sublayers(include_self=True)))


@contextmanager
def restored(layers: Sequence[Layer]) -> Generator[None]:
    """Tracing turns each layer's `forward` into a static function, and leaves symbolic values in its attributes."""
    states = [dict(vars(layer)) for layer in layers]
    for layer, state in zip(layers, states, strict=True):
        vars(layer).update({name: copy(state[name]) for name in REGISTRIES if name in state})
        if isinstance(forward := state.get("forward"), Wrapper):
            vars(layer)["forward"] = forward.function
    token = Wrapper.bypassed.set(True)
    try:
        yield
    finally:
        Wrapper.bypassed.reset(token)
        for layer, state in zip(layers, states, strict=True):
            vars(layer).clear()
            vars(layer).update(state)


@paddle.jit.not_to_static
def converted(function: Callable[..., object]) -> Callable[..., object]:
    """During a trace: the function, with its `if` and `while` on tensors turned into Paddle's ops."""
    is_nested = inspect.isfunction(function) and "<locals>" in function.__qualname__
    if is_nested and function.__name__ != "<lambda>":  # which Paddle would take to be converted already
        with suppress(OSError):  # it has no source
            return convert_to_static(function)
    return paddle.jit.dy2static.Call(function)


def _convert_forward(layer: Layer) -> None:
    """Paddle converts a layer only if its caller is converted, which a lambda or a nested function is not."""
    method = layer.forward
    if not inspect.ismethod(method) or method.__module__.startswith("paddle."):
        return
    with suppress(OSError):  # it has no source
        static = convert_to_static(method.__func__)

        def forward(self: Layer, *args: object, **kwargs: object) -> object:
            """Paddle may convert this one, whereas it would bind `static` to the layer twice."""
            return static(self, *args, **kwargs)

        vars(layer)["forward"] = MethodType(forward, layer)


def capture(run: Callable[[list[Value]], list[Value]], specs: Sequence[InputSpec], layers: Sequence[Layer]) -> Captured:
    """Trace `run`, which is given a value for each spec. Call this within `restored(layers)`."""
    buffers = {(layer, name): old for layer in layers for name, old in layer._buffers.items() if old is not None}
    outputs: list[Value] = []
    refusals: list[Error] = []  # Paddle catches them, and raises its own
    assigned: dict[tuple[Layer, str], Value] = {}

    @paddle.jit.not_to_static
    def whole(inputs: list[Value]) -> list[Value]:
        # Paddle would turn `self.buffer = y` into a write in place, which earlier readers of the buffer then see.
        # As a plain attribute it is bound anew, as in eager mode.
        before = {place: paddle.pir.core._convert_into_value(tensor) for place, tensor in buffers.items()}
        for layer in layers:
            layer._buffers.clear()
            _convert_forward(layer)
        for (layer, name), value in before.items():
            vars(layer)[name] = value
            value.stop_gradient = not buffers[layer, name].is_floating_point()  # a later value may want a gradient
        try:
            outputs.extend(run(inputs))
        except Error as error:
            refusals.append(error)
            raise
        for layer in layers:
            for name in dict.fromkeys([*vars(layer), *(name for owner, name in before if owner is layer)]):
                if isinstance(value := getattr(layer, name, None), Value) and value is not before.get((layer, name)):
                    assigned[layer, name] = value
        return [*outputs, *assigned.values()]

    for layer in layers:  # a buffer that is None stays readable
        vars(layer).update({name: None for name, old in layer._buffers.items() if old is None})
    try:
        with paddle.enable_grad(), guarding_paddle():
            traced = paddle.jit.to_static(whole, input_spec=[list(specs)], full_graph=True).concrete_program
    except Exception as error:  # Paddle raises many kinds
        if refusals:
            raise refusals[0] from None
        cause = re.split(r"\n\n\s*(?=\w+Error: )", str(error))[-1]  # what follows Paddle's own traceback
        raise Error(f"Paddle could not trace it: {cause.strip()}") from error
    program = Serialized(traced.main_program)
    tensors = program.name_weights(zip(*traced.parameters, strict=True))
    assignments = [Assignment(*place, program.id_of(value), buffers.get(place)) for place, value in assigned.items()]
    return Captured(program.records, tensors, list(map(program.id_of, outputs)), assignments)


def _uses_stack(op: paddle.pir.Operation) -> bool:
    if op.name() in ("cf.tuple_pop", "cf.has_elements"):
        return not all(result.use_empty() for result in op.results())
    return any(_uses_stack(inner) for block in op.blocks() for inner in block.ops)


class Serialized:
    """The records of a live program, in which its values can be found."""

    def __init__(self, program: paddle.static.Program):
        if any(map(_uses_stack, program.global_block().ops)):  # on which Paddle's writer aborts the process
            raise Error(
                "Paddle's backward pass through a branch or loop cannot be read; use vjp on the forward program"
            )
        with tempfile.TemporaryDirectory() as folder:
            paddle.base.core.serialize_pir_program(program, f"{folder}/program.json")
            self.records = read_json(read_text(Path(folder, "program.json")))
        self._places = {op.id(): place for place, op in enumerate(_written_ops(program.global_block()))}

    def _place(self, value: Value) -> int:
        place = self._places.get(value.get_defining_op().id())
        if place is None:
            raise Error("a tensor from inside a branch or a loop is used after it")
        return place

    def keyword_inputs(self, block: paddle.pir.Block) -> list[Record]:
        """The keyword arguments that are used, as `data` ops. Paddle's JSON has their ids, and nothing else."""
        keywords, found = block.kwargs(), {}
        for op, record in _with_records(block, self.records):
            for value, id in zip(op.operands_source(), record.operands, strict=True):
                if id is not None and id < 0:
                    found.update((name, id) for name, keyword in keywords.items() if keyword.is_same(value))
        inputs: list[Record] = []
        for name, x in keywords.items():
            if name in found:
                result = Result(found[name], tuple(x.shape), ELEMENTS[x.dtype.name.lower()])
                inputs.append(Record("pd_op.data", [], [result], {"name": name}))
        return inputs

    def id_of(self, value: Value) -> int:
        return self.records[self._place(value)].results[value.index()].id

    def name_weights(self, pairs: Iterable[tuple[paddle.Tensor, Value]]) -> dict[str, paddle.Tensor]:
        """Two tensors can have one name in Paddle, as after `unique_name.guard`. Here each gets its own."""
        tensors: dict[str, paddle.Tensor] = {}
        for tensor, value in sorted(pairs, key=lambda pair: -self._place(pair[1])):
            name = unique(tensor.name, tensors) if tensor.name in tensors else tensor.name
            tensors[name] = tensor
            record = self.records[self._place(value)]
            attributes = record.attributes | {"name": name, "trainable": not tensor.stop_gradient}
            self.records[self._place(value)] = replace(record, attributes=attributes)
        return tensors


def _written_ops(block: paddle.pir.Block) -> list[paddle.pir.Operation]:
    """Paddle's writer leaves out the stacks on which its backward pass saves values."""
    return [op for op in block.ops if op.name() not in ("cf.stack_create", "cf.tuple_push", "cf.tuple_pop")]


def _with_records(block: paddle.pir.Block, records: list[Record]) -> Iterator[tuple[paddle.pir.Operation, Record]]:
    for op, record in zip(_written_ops(block), records, strict=True):
        yield op, record
        for inner, region in zip(op.blocks(), record.regions, strict=False):
            yield from _with_records(inner, region.records)


def finished(records: list[Record], outputs: Sequence[int], writes: Sequence[tuple[int, int]] = ()) -> list[Record]:
    """The records that the outputs need, then their fetches. Each write is (new value, weight), by id."""
    ids = count(1 + max((result.id for record in all_records(records) for result in record.results), default=0))
    fetches = [Record("pd_op.fetch", [id], []) for id in outputs]
    # All are copied before any is written, for one weight's new value may be another's old one.
    copies = [Record("pd_op.assign", [value], [Result(next(ids))]) for value, _ in writes]
    stores = [
        Record("pd_op.assign_out_", [each.results[0].id, weight], [Result(next(ids))])
        for each, (_, weight) in zip(copies, writes, strict=True)
    ]
    return without_dead([*records, *fetches, *copies, *stores])


def without_dead(records: list[Record]) -> list[Record]:
    needed: set[int | None] = set()
    kept: list[Record] = []
    for record in reversed(records):
        within = list(all_records([record]))
        acts = record.name in ("pd_op.data", "pd_op.fetch") or any(map(_has_effect, within))
        if acts or any(result.id in needed for result in record.results):
            kept.append(record)
            needed.update(id for each in within for id in each.operands)
    return kept[::-1]


def _has_effect(record: Record) -> bool:
    return record.is_in_place or record.name in ("pd_op.assert", "pd_op.array_pop", "pd_op.batch_norm")
