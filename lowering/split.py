"""Splits a gradient program into a forward and a backward function, choosing what to save by a minimum cut."""

from collections.abc import Callable
from dataclasses import replace
from math import prod
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from ..dialects import pd
from ..dialects.builder import Builder, empty_module
from ..dialects.dims import Dim, Expr, largest, substitute, symbol, symbols
from ..dialects.dtypes import INT64
from ..dialects.errors import Error, need
from ..dialects.facts import Requirement, depends_on_data
from ..dialects.schema import Call
from ..dialects.signature import Argument, Signature, unique
from ..dialects.tape import Step
from ..dialects.tensor import Tensor
from .dataflow import downstream, needed, operands, with_role
from .min_cut import cheapest_to_save
from .simplify import Simplifier

# What a dynamic dim is taken to be when the sizes of tensors are weighed against each other.
TYPICAL_SIZE = 64
_CHEAP_MOVES = {pd.reshape, pd.transpose, pd.expand, pd.strided_slice, pd.concat, pd.unfold}
_CHEAP_MOVES |= {pd.take_along_axis, pd.index_select}
_CONSTANTS = {pd.full, pd.assign_value, pd.arange, pd.shape}


def _dims_of(call: Call) -> list[Dim]:
    """The dims that a call needs, beside its tensors."""
    if call.op is pd.shape:
        return list(call.args["input"].shape)
    values = (item for value in call.args.values() for item in (value if type(value) is tuple else (value,)))
    return [dim for dim in values if type(dim) is Expr]


def saved_tensors(builder: Builder, steps: list[Step], *, save_all: bool = False) -> list[Tensor]:
    signature, results = builder.signature, builder.outputs
    need(signature.gradients, "it has no gradients to split off: split takes the result of vjp or value_and_grad")
    outputs = {tensor for index, tensor in enumerate(results) if index not in signature.gradients}
    inputs = with_role(builder, "input")
    late = downstream(steps, with_role(builder, "cotangent"))
    in_forward = {tensor for _, made in needed(steps, outputs) for tensor in made}
    need(late.isdisjoint(in_forward), "an output needs a cotangent")
    wanted = [results[index] for index in signature.gradients]
    recipes: dict[Tensor, list[Tensor] | None] = dict.fromkeys(inputs)
    for call, made in needed(steps, wanted):
        if made[0] in late:
            wanted += operands(call)
            continue
        cheap = call.op.elementwise or call.op in _CHEAP_MOVES
        repeatable = call.op in _CONSTANTS or made[0] not in in_forward or (cheap and not save_all)
        # Random numbers are drawn once, and a size that depends on data is found once.
        once = "seed" in call.args or call.op is pd.nonzero or any(name[0] == "$" for name in symbols(*_dims_of(call)))
        recipes |= dict.fromkeys(made, operands(call) if repeatable and not once else None)

    def cost(tensor: Tensor) -> int:
        if tensor in outputs or tensor.source is None:  # these are alive anyway
            return 1
        return 2 + prod(map(_typical, tensor.shape)) * tensor.dtype.itemsize

    return cheapest_to_save(recipes, [tensor for tensor in wanted if tensor in recipes], cost)


def _typical(dim: Dim) -> int:
    try:
        size: Any = substitute(dim, dict.fromkeys(symbols(dim), TYPICAL_SIZE))
    except Error:  # such as sizes that would not broadcast
        return TYPICAL_SIZE
    return size if size == dim else max(size, 1)


def split(func: FuncOp, *, save_all: bool = False) -> ModuleOp:
    """Make `func` into `(*inputs) -> (*outputs, *saved)`, and return `(*saved, *cotangents) -> (*gradients)`."""
    builder = Builder(func)
    steps = builder.analyse()
    signature, results = builder.signature, builder.outputs
    saved = saved_tensors(builder, steps, save_all=save_all)
    gradients = [results[index] for index in signature.gradients]
    discovered = _discoveries(steps)
    builder.size_values.forget(downstream(steps, with_role(builder, "cotangent")))
    steps = needed(steps, gradients, saved)
    passed = {t: a for a, t in zip(signature.arguments, builder.inputs, strict=True) if a.role != "input"}
    taken = [argument.name for argument in signature.arguments]
    arguments = {t: Argument(unique(f"saved{i}", taken), t.shape, t.dtype) for i, t in enumerate(saved)}
    arguments |= {tensor: replace(argument, shape=tensor.shape) for tensor, argument in passed.items()}

    # Sizes cross over as one vector, which holds those that no other argument shows.
    shapes = [dim for argument in arguments.values() for dim in argument.shape]
    found_late = {name for _, made in steps for tensor in made for name in discovered.get(tensor, {}).values()}
    used = sorted(symbols(*shapes) | symbols(*(dim for call, _ in steps for dim in _dims_of(call))) - found_late)
    renamed, sizes = _name_sizes(used, {str(dim) for dim in shapes})

    def rename(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(rename, value))
        return substitute(value, renamed) if type(value) is Expr else value

    declared = [replace(argument, shape=rename(argument.shape)) for argument in arguments.values()]
    if sizes:
        declared.insert(len(saved), Argument(unique("sizes", taken), (len(sizes),), INT64, elements=tuple(sizes)))
    requirements = {
        Requirement(sides[0], relation, sides[1]): reason
        for (left, relation, right), reason in builder.facts.requirements.items()
        if symbols(*(sides := (builder.facts.resolve(left), builder.facts.resolve(right)))) <= set(used)
    }
    module, backward = empty_module(Signature(declared))
    names = dict(enumerate(signature.gradients.values()))
    with Simplifier(backward, Signature(declared, requirements, gradients=names)) as second:
        given = [tensor for index, tensor in enumerate(second.inputs) if not sizes or index != len(saved)]
        values = _replay(second, steps, dict(zip(arguments, given, strict=True)), rename, renamed, discovered)
        second.finish([values[gradient] for gradient in gradients])

    with builder:
        outputs = [tensor for index, tensor in enumerate(results) if index not in signature.gradients]
        saved += [builder.sizes(tuple(sizes.values()))] if sizes else []
        signature.gradients, signature.saved = {}, range(len(outputs), len(outputs) + len(saved))
        builder.finish([*outputs, *saved])
    drop_cotangents(func)
    return module


def _discoveries(steps: list[Step]) -> dict[Tensor, dict[int, str]]:
    """The tensors in which a size that depends on data first appears: `{axis: symbol}` for each."""
    found: dict[Tensor, dict[int, str]] = {}
    seen: set[Dim] = set()
    for tensor in (tensor for _, made in steps for tensor in made):
        for axis, dim in enumerate(tensor.shape):
            if dim not in seen and symbols(dim) == {str(dim)} and str(dim)[0] == "?":
                seen.add(dim)
                found.setdefault(tensor, {})[axis] = str(dim)
    return found


def _name_sizes(used: list[str], shown: set[str]) -> tuple[dict[str, Dim], dict[Dim, Dim]]:
    """Names for the symbols that depend on data, and the sizes to save: `{backward dim: forward dim}`."""
    renamed: dict[str, Dim] = {}
    sizes: dict[Dim, Dim] = {}
    for name in used:
        old = symbol(name, float("-inf") if name[0] == "$" else 0)
        new = symbol(unique(f"size{name[1:]}", used)) if depends_on_data(old) else old
        renamed[name] = new
        if name[0] == "$":  # any integer is a difference of two sizes
            below = symbol(unique(f"{new}_below", used))
            renamed[name] = new - below
            sizes |= {new: largest(old, 0), below: largest(-old, 0)}
        elif name not in shown:
            sizes[new] = old
    return renamed, sizes


def _replay(
    builder: Builder,
    steps: list[Step],
    values: dict[Tensor, Tensor],
    rename: Callable[[Any], Any],
    renamed: dict[str, Dim],
    discovered: dict[Tensor, dict[int, str]],
) -> dict[Tensor, Tensor]:
    for call, made in steps:
        if call.op is pd.shape:
            results = [builder.sizes(rename(call.args["input"].shape))]
        else:
            args = call.mapped(values.__getitem__).args
            results = builder.run(Call(call.op, {name: rename(value) for name, value in args.items()}))
        for old, new in zip(made, results, strict=True):
            values.setdefault(old, new)
            for axis, name in discovered.get(old, {}).items():
                renamed.setdefault(name, new.shape[axis])
    return values


def drop_cotangents(func: FuncOp) -> None:
    signature = Signature.read(func)
    for value, argument in zip(list(func.args), signature.arguments, strict=True):
        if argument.role == "cotangent":
            func.body.block.erase_arg(value)
    arguments = [argument for argument in signature.arguments if argument.role != "cotangent"]
    known = symbols(*(dim for argument in arguments for dim in (*argument.shape, *(argument.elements or ()))))
    requirements = {
        each: why for each, why in signature.requirements.items() if symbols(each.left, each.right) <= known
    }
    replace(signature, arguments=arguments, requirements=requirements).write(func)
