"""A compiled program as one node of Paddle's autograd graph."""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false, reportCallIssue=false
# pyright: reportIncompatibleMethodOverride=false

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple
from weakref import ref

import numpy as np
import paddle
from paddle.autograd import PyLayer, PyLayerContext

from ..api.compiling import compile
from ..api.program import Program
from ..api.transforms import decompose, split, vjp
from ..dialects.core.dtypes import FLOATS, Array, DType
from ..dialects.core.schema import flatten
from ..dialects.core.tensor import Tensor
from ..dialects.errors import need
from ..dialects.ir.analysis import Analysis
from ..dialects.ir.signature import main_function
from ..interp.arguments import detached
from .tensors import View, as_array, as_tensor


def _run(program: Program, inputs: Sequence[Array], weights: dict[str, Array], seed: int) -> Sequence[Array]:
    """A call that is given its weights, so that two threads, or two calls that await a backward pass, share nothing."""
    return program.run(*program.checker(inputs, weights), seed)


def dependencies(program: Program) -> list[frozenset[int]]:
    """For each result, the places of the arguments to which it passes a gradient."""
    analysis = Analysis(main_function(program.module))
    reached: dict[Tensor, frozenset[int]] = {x: frozenset({place}) for place, x in enumerate(analysis.inputs)}
    for call, results in analysis.steps:
        if call.op.differentiable:
            operands = flatten(call.args[param.name] for param in call.op.params if param.kind.differentiable)
            sources = frozenset().union(*(reached.get(x, ()) for x in operands if type(x) is Tensor))
            reached.update((result, sources) for result in results if call.op.carries_gradient(result))
    return [reached.get(output, frozenset()) for output in analysis.outputs]


class Differentiable:
    """Runs a program on Paddle's tensors: one for each input, then one for each weight.

    It is compiled once for each set of arguments that want a gradient.
    """

    def __init__(self, program: Program):
        self.program, self.signature = program, program.signature
        self.dependencies = dependencies(program)
        for place in self.signature.updates:
            self.dependencies[place] = frozenset()
        self._reached = sorted(frozenset().union(*self.dependencies))
        self._views = {weight.name: View() for weight in self.signature.weights}
        self._halves: dict[tuple[int, ...], ForwardBackward] = {}

    @cached_property
    def _forward_only(self) -> Program:
        return compile(self.program)

    def __call__(self, tensors: Sequence[paddle.Tensor], seed: int) -> list[paddle.Tensor]:
        # As in eager mode, a weight that no result depends on gets no gradient, and so an optimizer leaves it alone.
        wrt = tuple(place for place in self._reached if not tensors[place].stop_gradient)
        if not wrt or not paddle.is_grad_enabled():
            return list(map(as_tensor, _run(self._forward_only, *self.arrays(tensors), seed)))
        if wrt not in self._halves:
            self._halves[wrt] = ForwardBackward(self, wrt)
        wanted = [tensors[place] for place in wrt]
        call = _Call(self._halves[wrt], tuple(tensors), seed)
        results, guard = list(_Node.apply(call, [_Anchor.apply(*wanted), *wanted])), partial(_need_alive, ref(call))
        for result in results:
            if not result.stop_gradient:
                result._register_grad_hook(guard)
        return results

    def arrays(self, tensors: Sequence[paddle.Tensor]) -> tuple[list[Array], dict[str, Array]]:
        count = len(tensors) - len(self._views)
        weights = {name: view(x) for (name, view), x in zip(self._views.items(), tensors[count:], strict=True)}
        return list(map(as_array, tensors[:count])), weights


class ForwardBackward:
    """The forward and the backward program, for the gradients of the arguments at the places `wrt`."""

    def __init__(self, whole: Differentiable, wrt: tuple[int, ...]):
        self.whole, self.wrt = whole, wrt
        self.both = vjp(whole.program, [whole.signature.arguments[place].name for place in wrt])
        self.forward, self.backward = map(compile, split(decompose(self.both)))
        self.is_constant = [sources.isdisjoint(wrt) for sources in whole.dependencies]

    @cached_property
    def differentiable_again(self) -> Differentiable:
        return Differentiable(self.both)


@dataclass
class _Call:
    halves: ForwardBackward
    tensors: tuple[paddle.Tensor, ...]
    seed: int


def _need_alive(call: "ref[_Call]", _: paddle.Tensor | None) -> None:
    """`backward()` frees a `PyLayer`'s context even with `retain_graph`, and Paddle crashes if it comes there again."""
    need(
        call() is not None,
        "backward() can pass through a converted layer once for each call; add up the losses, or use paddle.grad",
    )


class _Saved(NamedTuple):
    """What the backward pass of one call needs."""

    call: _Call
    arrays: Sequence[Array]
    weights: dict[str, Array]
    versions: dict[int, int]  # of the arguments that it reads again, by their places
    seeded: dict[int, tuple[tuple[int, ...], DType]]  # the types of the results that take a cotangent, by their places


class _Anchor(PyLayer):
    """Lets `paddle.grad` ask for only some of the gradients.

    A `PyLayer` must then return None for the others, but is not told which they are. Of a list of tensors, only the
    first is held to that. So `_Node` takes one list, headed by this, which is needed whenever any of the rest is.
    """

    @staticmethod
    def forward(ctx: PyLayerContext, *tensors: paddle.Tensor) -> paddle.Tensor:
        ctx.count = len(tensors)
        ctx.set_materialize_grads(False)
        return as_tensor(np.zeros((), np.float32))

    @staticmethod
    def backward(ctx: PyLayerContext, _: None) -> tuple[None, ...]:
        return (None,) * ctx.count


class _Node(PyLayer):
    @staticmethod
    def forward(ctx: PyLayerContext, call: _Call, _: list[paddle.Tensor]) -> tuple[paddle.Tensor, ...]:
        halves, whole = call.halves, call.halves.whole
        inputs, weights = whole.arrays(call.tensors)
        updates, count = whole.signature.updates, len(whole.dependencies)
        for name in updates.values():  # the caller is about to overwrite it
            weights[name] = weights[name].copy()
        results = _run(halves.forward, inputs, weights, call.seed)
        saved = results[count:]
        outputs = detached(results[:count], saved)  # the caller may change an output in place
        kept = (place for place, x in enumerate(inputs) if any(np.may_share_memory(x, each) for each in saved))
        versions = {place: call.tensors[place].inplace_version for place in kept}
        seeded = {i: (y.shape, y.dtype) for i, y in enumerate(outputs) if y.dtype in FLOATS and i not in updates}
        ctx.saved = _Saved(call, saved, weights, versions, seeded)
        tensors = tuple(map(as_tensor, outputs))
        ctx.mark_non_differentiable(*(y for y, constant in zip(tensors, halves.is_constant, strict=True) if constant))
        ctx.set_materialize_grads(False)
        return tensors

    @staticmethod
    def backward(ctx: PyLayerContext, *given: paddle.Tensor | None) -> tuple[list[paddle.Tensor | None]]:
        saved: _Saved = ctx.saved
        halves, tensors, seed = saved.call.halves, saved.call.tensors, saved.call.seed
        for place, version in saved.versions.items():
            is_intact = tensors[place].inplace_version == version
            need(is_intact, f"the tensor argument {place} was changed in place, and the backward pass needs it")
        cotangents = [as_tensor(np.zeros(*type)) if given[i] is None else given[i] for i, type in saved.seeded.items()]
        if paddle.is_grad_enabled():  # `create_graph=True`
            gradients = _with_graph(saved, cotangents)
        else:
            results = _run(halves.backward, [*saved.arrays, *map(as_array, cotangents)], saved.weights, seed)
            gradients = list(map(as_tensor, results))
        reached = frozenset().union(*(halves.whole.dependencies[i] for i in saved.seeded if given[i] is not None))
        return ([None, *(g if place in reached else None for place, g in zip(halves.wrt, gradients, strict=True))],)


def _with_graph(saved: _Saved, cotangents: list[paddle.Tensor]) -> list[paddle.Tensor]:
    """The gradients as the results of another node, whose program is the forward and backward pass together."""
    halves, tensors, seed = saved.call.halves, saved.call.tensors, saved.call.seed
    count, updated = len(tensors) - len(saved.weights), halves.whole.signature.updates.values()
    pairs = zip(saved.weights.items(), tensors[count:], strict=True)
    weights = [as_tensor(before) if name in updated else tensor for (name, before), tensor in pairs]
    return halves.differentiable_again([*tensors[:count], *cotangents, *weights], seed)[-len(halves.wrt) :]
