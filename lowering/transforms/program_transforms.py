"""`jvp`, `jacobian` and `vmap` of a whole function, each as a new module with its own signature."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from ...dialects.core.dtypes import FLOATS
from ...dialects.core.tensor import Tensor
from ...dialects.errors import need, printable, suggest
from ...dialects.ir.functions import Tracer
from ...dialects.ir.replay import replay
from ...dialects.ir.signature import Argument, Signature, unique, unnamed_dim
from ...dialects.shapes.dims import substitute, symbol, symbols
from . import derivatives
from . import vmap as batching
from .autodiff import targets_of
from .calls import call_function


def _plain(signature: Signature) -> Signature:
    """To another transformation, cotangents and gradients are inputs and outputs like any other."""
    arguments = [argument.for_next_transformation() for argument in signature.arguments]
    return replace(signature, arguments=arguments, gradients={}, saved=())


def _positions(signature: Signature, wrt: Sequence[str] | None) -> list[int]:
    names = [argument.name for argument in signature.arguments]
    return [names.index(name) for name in targets_of(signature.arguments, wrt)]


def jvp(func: FuncOp, wrt: Sequence[str] | None) -> ModuleOp:
    """`(*inputs, *tangents) -> (*outputs, *tangents of the outputs)`."""
    signature = _plain(Signature.read(func))
    signature.need_slopes()
    positions = _positions(signature, wrt)
    arguments = list(signature.arguments)
    with Tracer(signature) as tracer:
        inputs = list(tracer.inputs)
        tangents = list[Tensor]()
        for position in positions:
            name = unique(f"{arguments[position].name}_tangent", (each.name for each in signature.arguments))
            tangent = Argument(name, arguments[position].shape, arguments[position].dtype)
            tangent = replace(tangent, is_complex=arguments[position].is_complex)
            tangents.append(tracer.add_argument(len(signature.inputs), tangent))
        body = partial(replay, func.body.block)
        outputs, pushed = derivatives.jvp(body, inputs, positions, tangents, passed=signature.updates)
        moving = [place for place, x in enumerate(outputs) if x.dtype in FLOATS and place not in signature.updates]
        of_complex = [new for new, place in enumerate(moving, len(outputs)) if place in signature.complex]
        signature.complex = [*signature.complex, *of_complex]
        tracer.finish([*outputs, *pushed])
    return tracer.module


def jacobian(func: FuncOp, wrt: Sequence[str] | None) -> ModuleOp:
    """`(*inputs) -> (the derivative of each output by each of wrt)`."""
    signature = _plain(Signature.read(func))
    signature.need_slopes()
    with Tracer(replace(signature, updates={}, complex=())) as tracer:
        body = partial(replay, func.body.block)
        rows = derivatives.jacobians(body, tracer.inputs, _positions(signature, wrt), passed=signature.updates)
        tracer.finish([block for row in rows for block in row])
    return tracer.module


def vmap(func: FuncOp, over: Sequence[str] | None) -> ModuleOp:
    """The inputs `over`, and all results, gain a leading axis. Updates become plain results, one for each example."""
    signature = _plain(Signature.read(func))
    names = [argument.name for argument in signature.inputs]
    if over is None:
        over = names
    need(over and len(set(over)) == len(over), "over must name one or more inputs, each once")
    for name in over:
        need(name in names, f"over: there is no input named {printable(name)!r}; {suggest(name, names)}")
    positions = [names.index(name) for name in over]
    batched = [signature.arguments[position] for position in positions]
    batch = symbol(unique("batch", symbols(*(dim for argument in signature.arguments for dim in argument.shape))))
    # An unnamed dim is known by its axis, which moves.
    moved = {
        str(unnamed_dim(a.name, axis)): unnamed_dim(a.name, axis + 1) for a in batched for axis in range(len(a.shape))
    }
    arguments: list[Argument] = []
    for argument in signature.arguments:
        shape = tuple(substitute(dim, moved) for dim in argument.shape)
        if argument in batched:
            arguments.append(replace(argument, shape=(batch, *shape), elements=None))
        else:
            arguments.append(replace(argument, shape=shape))
    with Tracer(Signature(arguments, inexact=signature.inexact, complex=signature.complex)) as tracer:
        tracer.finish(batching.vmap(partial(call_function, func), tracer.inputs, positions))
    return tracer.module
