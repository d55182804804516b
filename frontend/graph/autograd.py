"""A compiled program as one node of Paddle's autograd graph."""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false, reportCallIssue=false
# pyright: reportIncompatibleMethodOverride=false, reportOptionalMemberAccess=false

from collections.abc import Callable, Sequence
from ctypes import c_void_p
from dataclasses import dataclass, field
from functools import cache, cached_property, partial, wraps
from typing import Any
from weakref import WeakSet, ref

import numpy as np
import paddle
from paddle.autograd import PyLayer, PyLayerContext

from ...api.program import Program
from ...api.transforms import split, vjp
from ...dialects.core.dtypes import FLOATS, DType, read_type
from ...dialects.errors import need
from ...dialects.ir.operation import PdOperation
from ...dialects.ir.signature import main_function
from ...lowering.analysis.dependence import dependence
from ..tensors import as_tensor, copied, dtype_of, overwrite
from . import retaining
from .backends import Backend, BackendOptions

Replay = Callable[[list[paddle.Tensor]], list[paddle.Tensor]]


def dependencies(program: Program) -> list[int]:
    """Return, for each result, a bit for each argument to which it passes a gradient."""
    block = main_function(program.module).body.block

    def passes(op: Any, result: Any) -> bool:
        return isinstance(op, PdOperation) and op.SCHEMA.differentiable and read_type(result.type)[1] in FLOATS

    bits = dependence(block, {argument: 1 << place for place, argument in enumerate(block.args)}, passes)
    return [bits[result] for result in block.last_op.operands]  # pyright: ignore[reportOptionalMemberAccess]


class Differentiable:
    """Runs a program on Paddle's tensors: one for each input, then one for each weight.

    It is compiled once for each set of arguments that want a gradient.
    """

    def __init__(self, program: Program, options: BackendOptions):
        self.program = program
        self.options = options
        self.signature = program.signature
        self.dependencies = dependencies(program)
        names = [weight.name for weight in self.signature.weights]
        self.updated = {place: names.index(name) for place, name in self.signature.updates.items()}
        reached = 0
        for place, bits in enumerate(self.dependencies):
            if place in self.updated:
                self.dependencies[place] = 0
            else:
                reached |= bits
        self._reached = [place for place in range(reached.bit_length()) if reached >> place & 1]
        self.backend: Backend[Any] | None = None  # chosen at the first call, by where the tensors are
        self._views: dict[str, Callable[[paddle.Tensor], Any]] = {}
        self._halves: dict[tuple[int, ...], ForwardBackward] = {}

    def lower(self, program: Program) -> Program:
        return self.backend.lower(program, self.options.precision)

    def compile(self, program: Program) -> Program:
        if self.options.on_compiling:
            self.options.on_compiling()
        return self.backend.compile(program)

    @cached_property
    def _forward_only(self) -> Program:
        return self.compile(self.lower(self.program))

    def __call__(self, tensors: Sequence[paddle.Tensor], replay: Replay | None = None) -> list[paddle.Tensor]:
        """`replay` computes the same in eager mode."""
        if self.backend is None:
            self.backend = self.options.for_tensors(tensors)
            self._views = {weight.name: self.backend.weight_reader() for weight in self.signature.weights}
        backend = self.backend
        # As in eager mode, a weight that no result depends on gets no gradient, and so an optimizer leaves it alone.
        wrt = tuple([place for place in self._reached if not tensors[place].stop_gradient])
        if not wrt or not paddle.is_grad_enabled():
            return list(map(backend.tensor, backend.run(self._forward_only, *self.values(tensors))))
        if wrt not in self._halves:
            self._halves[wrt] = ForwardBackward(self, wrt)
            retaining.install()
            _watch_writes()
        wanted = [tensors[place] for place in wrt]
        call = _Call(self._halves[wrt], tuple(tensors), replay)
        anchor = _Anchor.apply(address := c_void_p(), *wanted)
        address.value = retaining.node_of(anchor)
        results = list(_Node.apply(call, [anchor, *wanted]))
        for result in results:
            if not result.stop_gradient:
                call.node = retaining.node_of(result)
                result._register_grad_hook(partial(_need_alive, ref(call)))
        _pending.add(call)
        return results

    def values(self, tensors: Sequence[paddle.Tensor]) -> tuple[list[Any], dict[str, Any]]:
        count = len(tensors) - len(self._views)
        weights = {name: view(x) for (name, view), x in zip(self._views.items(), tensors[count:], strict=True)}
        return list(map(self.backend.value, tensors[:count])), weights


class ForwardBackward:
    """The forward and the backward program, for the gradients of the arguments at the places `wrt`."""

    def __init__(self, whole: Differentiable, wrt: tuple[int, ...]):
        self.whole = whole
        self.wrt = wrt
        self.both = vjp(whole.program, [whole.signature.arguments[place].name for place in wrt])
        self.forward, self.backward = map(whole.compile, split(whole.lower(self.both)))
        wanted = sum(1 << place for place in wrt)
        self.is_constant = [not bits & wanted for bits in whole.dependencies]

    @cached_property
    def differentiable_again(self) -> Differentiable:
        return Differentiable(self.both, self.whole.options)


@dataclass(eq=False)
class _Call:
    """What the backward pass of one call needs."""

    halves: ForwardBackward
    tensors: tuple[paddle.Tensor, ...]
    replay: Replay | None
    node: int = 0  # its address
    takes_zeros_as_absent: bool = False
    saved: Sequence[Any] = ()
    weights: dict[str, Any] = field(default_factory=dict)
    versions: dict[int, int] = field(default_factory=dict)  # of the arguments that it may read again, by their places
    seeded: dict[int, tuple[tuple[int, ...], DType]] = field(default_factory=dict)  # the results with a cotangent
    originals: dict[int, paddle.Tensor] = field(default_factory=dict)  # of the arguments that were overwritten since


_pending: WeakSet[_Call] = WeakSet()  # those through which a backward pass may still come


def before_writing(*tensors: paddle.Tensor) -> None:
    """Keep the values that a pending backward pass was computed from."""
    if not _pending:
        return
    ids = set(map(id, tensors))
    for call in _pending:
        for place, x in enumerate(call.tensors):
            if id(x) in ids and place not in call.originals:
                call.originals[place] = x.detach().clone()


@cache
def _watch_writes() -> None:
    """`set_value` and an optimizer change a tensor without counting a new version, so they must tell us."""
    set_value = paddle.Tensor.set_value
    apply = paddle.optimizer.Optimizer._apply_optimize

    @wraps(set_value)
    def setting(self: paddle.Tensor, *args: object, **kwargs: object) -> None:
        before_writing(self)
        return set_value(self, *args, **kwargs)

    @wraps(apply)
    def applying(
        self: object, loss: object, startup_program: object, params_grads: Any, *args: Any, **kwargs: Any
    ) -> Any:
        pairs = params_grads["params"] if isinstance(params_grads, dict) else params_grads
        before_writing(*(weight for weight, _ in pairs))
        return apply(self, loss, startup_program, params_grads, *args, **kwargs)

    paddle.Tensor.set_value = setting
    paddle.optimizer.Optimizer._apply_optimize = applying


def _need_alive(call: "ref[_Call]", _: paddle.Tensor | None) -> None:
    """Paddle would crash on coming to a node whose context it has freed."""
    need(call() is not None, "backward() has passed through this call before; give the first one retain_graph=True")


class _Anchor(PyLayer):
    """Lets `paddle.grad` ask for only some of the gradients.

    A `PyLayer` must then return None for the others, but is not told which they are. Of a list of tensors, only the
    first is held to that. So `_Node` takes one list, headed by this, which is needed whenever any of the rest is.
    """

    @staticmethod
    def forward(ctx: PyLayerContext, address: c_void_p, *tensors: paddle.Tensor) -> paddle.Tensor:
        ctx.count = len(tensors)
        ctx.set_materialize_grads(False)
        ctx.address = address  # of its node, once that exists
        return as_tensor(np.zeros((), np.float32))

    @staticmethod
    def backward(ctx: PyLayerContext, _: None) -> tuple[None, ...]:
        retaining.note_passing(ctx.address.value, ctx)
        return (None,) * ctx.count


class _Node(PyLayer):
    @staticmethod
    def forward(ctx: PyLayerContext, call: _Call, _: list[paddle.Tensor]) -> tuple[paddle.Tensor, ...]:
        halves = call.halves
        whole = halves.whole
        backend = whole.backend
        inputs, call.weights = whole.values(call.tensors)
        updates = whole.signature.updates
        count = len(whole.dependencies)
        for name in updates.values():  # the caller is about to overwrite it
            call.weights[name] = backend.copy(call.weights[name])
        results = backend.run(halves.forward, inputs, call.weights)
        call.saved = results[count:]
        tensors = tuple(map(backend.tensor, backend.apart_from(results[:count], call.saved)))
        kept = backend.shared_with(inputs, call.saved)
        kept += range(len(inputs), len(call.tensors))
        call.versions = {place: call.tensors[place].inplace_version for place in kept}
        types = {place: (tuple(y.shape), dtype_of(y)) for place, y in enumerate(tensors) if place not in updates}
        call.seeded = {place: type for place, type in types.items() if type[1] in FLOATS}
        ctx.call = call
        ctx.mark_non_differentiable(*(y for y, constant in zip(tensors, halves.is_constant, strict=True) if constant))
        ctx.set_materialize_grads(False)
        return tensors

    @staticmethod
    def backward(ctx: PyLayerContext, *given: paddle.Tensor | None) -> tuple[list[paddle.Tensor | None]]:
        call: _Call = ctx.call
        halves = call.halves
        retaining.note_passing(call.node, ctx)
        for place, version in call.versions.items():
            if call.tensors[place].inplace_version != version and place not in call.originals:
                need(False, f"{call.tensors[place].name} was changed in place, and the backward pass needs it")
        if call.takes_zeros_as_absent:
            given = tuple(None if g is None or not copied(g).any() else g for g in given)
        reached = 0
        for place in call.seeded:
            if given[place] is not None:
                reached |= halves.whole.dependencies[place]
        if not reached:
            gradients = [None] * len(halves.wrt)
        elif call.originals and call.replay:
            gradients = _as_eager_mode(call, call.replay, given)
        elif paddle.is_grad_enabled():  # `create_graph=True`
            gradients = _with_graph(call, given)
        else:
            gradients = _compiled(call, given)
        pairs = zip(halves.wrt, gradients, strict=True)
        return ([None, *(g if g is not None and reached >> i & 1 else _absent(call.tensors[i]) for i, g in pairs)],)


def _absent(x: paddle.Tensor) -> paddle.Tensor | None:
    """Return no gradient for `x`. Paddle's own nodes fail on None, so they get zeros, which ours then recognise."""
    if x.is_leaf:
        return None
    for call in _pending:
        call.takes_zeros_as_absent = True
    return paddle.zeros_like(x)


def _compiled(call: _Call, given: Sequence[paddle.Tensor | None]) -> Sequence[paddle.Tensor]:
    """Run the backward program, or its variant that leaves out what only the absent cotangents reach."""
    backend = call.halves.whole.backend
    present = [None if given[i] is None and not call.halves.is_constant[i] else True for i in call.seeded]
    program = call.halves.backward._without([*call.saved, *present])
    cotangents = [as_tensor(np.zeros(*type)) if given[i] is None else given[i] for i, type in call.seeded.items()]
    return list(map(backend.tensor, backend.run(program, [*call.saved, *map(backend.value, cotangents)], call.weights)))


def _with_graph(call: _Call, given: Sequence[paddle.Tensor | None]) -> list[paddle.Tensor]:
    """Return the gradients as the results of another node, whose program is the forward and backward pass together."""
    halves = call.halves
    count = len(call.tensors) - len(call.weights)
    updated = halves.whole.signature.updates.values()
    pairs = zip(call.weights.items(), call.tensors[count:], strict=True)
    weights = [halves.whole.backend.tensor(before) if name in updated else tensor for (name, before), tensor in pairs]
    cotangents = [as_tensor(np.zeros(*type)) if given[i] is None else given[i] for i, type in call.seeded.items()]
    return halves.differentiable_again([*call.tensors[:count], *cotangents, *weights])[-len(halves.wrt) :]


def _as_eager_mode(
    call: _Call, replay: Replay, given: Sequence[paddle.Tensor | None]
) -> Sequence[paddle.Tensor | None]:
    """Return the gradients of a call whose arguments were overwritten after it.

    Eager mode then uses the old values of all that it computed, and the new values of the arguments themselves.
    """
    leaves = [call.originals.get(place, x).detach().clone() for place, x in enumerate(call.tensors)]
    for place in call.halves.wrt:
        leaves[place].stop_gradient = False
    with paddle.enable_grad():
        pairs = [(y, g) for y, g in zip(replay(leaves), given, strict=False) if g is not None and not y.stop_gradient]
    for place in call.originals:
        overwrite(leaves[place], call.tensors[place])
    outputs, cotangents = zip(*pairs, strict=True)
    return paddle.grad(outputs, [leaves[place] for place in call.halves.wrt], cotangents, allow_unused=True)
