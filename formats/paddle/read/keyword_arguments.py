"""The arguments of a backward program in Paddle's JSON, which has their ids, but neither their names nor their types.

A gradient has the type of its primal, and the forward op gives the rest. For `%1: f32[?, 4] = tanh_grad(%-1, %-2)`,
`tanh` took an `f32[?, 4]`, so its result `%-1` and the cotangent `%-2` are of that type too.
"""

from contextlib import suppress
from dataclasses import replace

from ....dialects.core.grad_op import GradOp
from ....dialects.core.handler import Handler, ResultType
from ....dialects.core.op import Op
from ....dialects.core.schema import as_list
from ....dialects.core.tensor import Tensor
from ....dialects.errors import Error, need
from ....dialects.shapes.facts import Facts
from ..records import ELEMENTS, Record, Result, all_records, paddle_shape
from .argument_forms import adapt
from .binding import attributes_of, named_operands, schemas, state_of

_INTEGERS = {"axis", "kernel_size", "shape", "starts", "ends", "index", "indices", "label"}


def with_keyword_inputs(records: list[Record]) -> list[Record]:
    """The records, after a `data` op for each block argument that they read and that nothing declares."""
    everything = list(all_records(records))
    types = {result.id: result for record in everything for result in record.results}
    inner = {each.id for record in everything for region in record.regions for each in region.arguments}
    unknown = {id for record in everything for id in record.operands if id and id < 0} - types.keys() - inner
    if not unknown:
        return records
    read: set[int | None] = set()
    for record in everything:
        op = schemas().get(record.base_name)
        read.update(named_operands(op, record).values() if op else record.operands)
        if isinstance(op, GradOp):
            types = _implied_types(op, record, types) | types
    inputs: list[Record] = []
    for id in sorted(unknown & read, reverse=True):
        need(
            id in types,
            f"Paddle's JSON leaves out the types of a backward program's arguments, and no gradient shows that of "
            f"argument {-id - 1}; load the text of print(program), or give the program to from_paddle",
        )
        result = replace(types[id], id=id, stop_gradient=False)
        inputs.append(Record("pd_op.data", [], [result], {"name": f"kwarg{-id - 1}"}))
    unread = unknown - read
    return inputs + [replace(r, operands=[None if id in unread else id for id in r.operands]) for r in records]


def _implied_types(op: GradOp, record: Record, types: dict[int, Result]) -> dict[int, Result]:
    forward = op.forward
    ids = named_operands(op, record)
    slots = [name for name in op.operands if name not in state_of(forward) and forward.names[name].is_tensor]
    known = {name: result for name, result in zip(slots, record.results, strict=False) if result.shape is not None}
    known |= {name: types[id] for name, id in ids.items() if id in types}
    if "scale" in known:  # the running statistics of batch norm
        known = dict.fromkeys(state_of(forward), known["scale"]) | known
    if (g := known.get("g")) and g.shape is not None:
        # An operand that wants no gradient, such as the first layer's input, is taken to have the cotangent's rank.
        known = dict.fromkeys(slots[:1], replace(g, shape=(-1,) * len(g.shape))) | {"out": g} | known
    with suppress(Error), Handler(facts := Facts()) as inference:
        args = attributes_of(record)
        adapt(forward, args)
        for name, each in known.items():
            shape = tuple(facts.fresh() if size < 0 else size for size in each.shape or ())
            args[name] = inference.tensor(ResultType(shape, each.dtype))
        # With an axis or a size that is known only at run time, the forward op cannot be called.
        if isinstance(forward, Op) and _INTEGERS.isdisjoint(ids.keys() - known.keys()):
            returned = forward(**{name: value for name, value in args.items() if name in forward.names})
            results = as_list(returned)
            found = dict(zip(forward.results, map(_declared, results), strict=False))
            known = found | {"g": found.get("out", found[forward.results[0]])} | known
    return {id: known[name] for name, id in ids.items() if id is not None and name in known}


def _declared(tensor: Tensor) -> Result:
    shape = paddle_shape(tensor.shape)
    return Result(0, shape, ELEMENTS[tensor.dtype.name])
