"""A user's functions for Paddle ops that we lack, and the error that says how to write one."""

import inspect
import keyword
from collections.abc import Callable, Collection, Mapping
from typing import TypeAlias

from ....dialects.core.op import Op
from ....dialects.core.schema import flatten
from ....dialects.core.tensor import Tensor
from ....dialects.core.user_code import wrap_user_code
from ....dialects.errors import Error, need, printable
from ..records import Record, Result, all_records
from .binding import attributes_of
from .values import Unavailable, Value, Values

SuppliedFunction: TypeAlias = Callable[..., object]
Supplied: TypeAlias = Mapping[str, SuppliedFunction]  # by Paddle's name, such as "lgamma"
Ops: TypeAlias = Collection[SuppliedFunction] | Supplied  # as users give them
MAX_NAMED = 12  # unsupported ops, in one message


def by_paddle_name(ops: Ops) -> dict[str, SuppliedFunction]:
    """A function, or an op from `pdx.op`, stands for the Paddle op of its name. A mapping gives the names itself."""
    need(isinstance(ops, Collection) and not isinstance(ops, str), f"ops must be a list of functions, not {ops!r:.40}")
    if isinstance(ops, Mapping):
        pairs = ops.items()
    else:
        pairs = ((_name_of(each), each) for each in ops)
    supplied: dict[str, SuppliedFunction] = {}
    for name, function in pairs:
        if not callable(function):
            raise Error(f"ops must hold functions, not {function!r:.40}")
        supplied[bare_name(str(name))] = function
    return supplied


def _name_of(function: object) -> str:
    if isinstance(function, Op):
        return function.name
    return getattr(function, "__name__", "")


def bare_name(name: str) -> str:
    """`lgamma` for `pd_op.lgamma_`, and for `custom_op.lgamma`."""
    return name.rpartition(".")[2].removesuffix("_")


def _parameter_name(attribute: str) -> str:
    if not keyword.iskeyword(attribute):
        return attribute
    return f"{attribute}_"


def call_supplied(function: SuppliedFunction, record: Record, values: Values) -> list[Value]:
    """Gives it the operands by position, and the attributes by name."""
    operands = [None if values[id] is Unavailable.RESULT else values[id] for id in record.operands]
    attributes = {_parameter_name(name): value for name, value in attributes_of(record).items()}
    try:
        inspect.signature(function).bind(*operands, **attributes)
    except TypeError as error:
        raise Error(f"the function for it does not fit ({error}); it needs `{_heading(record)}`") from None
    if not isinstance(function, Op):
        function = wrap_user_code(function)
    returned = function(*operands, **attributes)
    is_one_list = isinstance(returned, list) and len(record.results) == 1
    if isinstance(returned, tuple | list) and not is_one_list:
        results = list(returned)
    else:
        results = [returned]
    is_valid = all(each is None or isinstance(each, Tensor) for each in flatten(results))
    need(
        is_valid and results and results[0] is not None,
        f"the function for it must return tensors, not {returned!r:.60}",
    )
    need(len(results) <= len(record.results), f"the function returns {len(results)} results, of {len(record.results)}")
    return results  # pyright: ignore[reportReturnType]


def _heading(record: Record) -> str:
    operands = [f"x{place}" for place in range(len(record.operands))]
    attributes = [f"{_parameter_name(name)}={value!r:.30}" for name, value in attributes_of(record).items()]
    return printable(f"def {bare_name(record.name)}({', '.join([*operands, *attributes])})", 300)


def refuse_unsupported(records: list[Record], is_known: Callable[[Record], bool]) -> None:
    unknown = {record.name: record for record in all_records(records) if not is_known(record)}
    if not unknown:
        return
    names = ", ".join(printable(name, 60) for name in sorted(unknown)[:MAX_NAMED])
    if len(unknown) > MAX_NAMED:
        names += ", ..."
    first = unknown[min(unknown)]
    declared = {result.id: result for record in all_records(records) for result in record.results}
    operands = ", ".join(_described(None if id is None else declared.get(id)) for id in first.operands)
    raise Error(
        f"unsupported {'ops' if len(unknown) > 1 else 'op'}: {names}. To supply one, write "
        f"`{_heading(first)}` with pdx.ops, from ({printable(operands, 120)}) to "
        f"({printable(', '.join(map(_described, first.results)), 120)}), and pass it in `ops=`, "
        "or its file in `--ops`. `xdsl-paddle ops` lists those that load"
    )


def _described(result: Result | None) -> str:
    if result is None or result.omitted:
        return "None"
    if result.shape is None:
        return "a list"
    return f"{result.element}{list(result.shape)}"
