"""A compiled program as one node of Paddle's autograd graph."""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false, reportCallIssue=false
# pyright: reportIncompatibleMethodOverride=false, reportOptionalMemberAccess=false

from collections.abc import Callable, Sequence
from ctypes import c_void_p
from dataclasses import dataclass, field
from functools import cache, cached_property, partial, wraps
from typing import Any, NamedTuple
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


class Statistic(NamedTuple):
    """The new value of a buffer, such as a running mean. It seldom needs to be a tensor, which is slow to make."""

    value: Any
    backend: Backend[Any]
    read: Callable[[paddle.Tensor], Any]

    def tensor(self) -> paddle.Tensor:
        return self.backend.tensor(self.value)

    def write_over(self, buffer: paddle.Tensor) -> None:
        """Paddle's own kernel also changes it without a trace."""
        self.backend.overwrite(buffer, self.read, self.value)


class Differentiable:
    """Runs a program on Paddle's tensors: one for each input, then one for each weight.

    It is compiled once for each set of arguments that want a gradient. The script may hold the first `visible` inputs.
    """

    def __init__(self, program: Program, options: BackendOptions, visible: int):
        self.program = program
        self.visible = visible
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
        self.returned = [place for place in range(len(self.dependencies)) if place not in self.updated]
        self.backend: Backend[Any] | None = None  # chosen at the first call, by where the tensors are
        self._views: dict[str, Callable[[paddle.Tensor], Any]] = {}
        self._gradients: dict[tuple[int, ...], Differentiable] = {}
        self._halves: dict[tuple[int, ...], ForwardBackward] = {}

    def gradient(self, wrt: Sequence[int]) -> Program:
        return vjp(self.program, [self.signature.arguments[place].name for place in wrt])

    def differentiable_gradient(self, wrt: tuple[int, ...]) -> "Differentiable":
        if wrt not in self._gradients:
            self._gradients[wrt] = Differentiable(self.gradient(wrt), self.options, self.visible)
        return self._gradients[wrt]

    def lower(self, program: Program) -> Program:
        return self.backend.lower(program, self.options.precision)

    def halves(self, wrt: Sequence[int]) -> tuple[Program, Program]:
        self.options.on_compiling()
        return self.backend.compile_halves(*split(self.lower(self.gradient(wrt))))

    @cached_property
    def _forward_only(self) -> Program:
        self.options.on_compiling()
        return self.backend.compile(self.lower(self.program))

    def __call__(
        self, tensors: Sequence[paddle.Tensor], replay: Replay | None = None
    ) -> tuple[list[paddle.Tensor], dict[int, Statistic]]:
        """Return the results, and the updates by their weights' places. `replay` computes the same in eager mode."""
        if self.backend is None:
            self.backend = self.options.for_tensors(tensors)
            self._views = {weight.name: self.backend.weight_reader() for weight in self.signature.weights}
        backend = self.backend
        # As in eager mode, a weight that no result depends on gets no gradient, and so an optimizer leaves it alone.
        wrt = tuple([place for place in self._reached if not tensors[place].stop_gradient])
        if not wrt or not paddle.is_grad_enabled():
            values = backend.run(self._forward_only, *self.values(tensors))
            return [backend.tensor(values[place]) for place in self.returned], self.statistics(values)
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
        return results, call.statistics

    def statistics(self, results: Sequence[Any]) -> dict[int, Statistic]:
        readers = list(self._views.values())
        return {
            weight: Statistic(results[place], self.backend, readers[weight]) for place, weight in self.updated.items()
        }

    def values(self, tensors: Sequence[paddle.Tensor]) -> tuple[list[Any], dict[str, Any]]:
        count = len(tensors) - len(self._views)
        weights = {name: view(x) for (name, view), x in zip(self._views.items(), tensors[count:], strict=True)}
        return list(map(self.backend.value, tensors[:count])), weights


class ForwardBackward:
    """The forward and the backward program, for the gradients of the arguments at the places `wrt`."""

    def __init__(self, whole: Differentiable, wrt: tuple[int, ...]):
        self.whole = whole
        self.wrt = wrt
        self.forward, self.backward = whole.halves(wrt)
        wanted = sum(1 << place for place in wrt)
        self.is_constant = [not bits & wanted for bits in whole.dependencies]


@dataclass(eq=False)
class _Call:
    """What the backward pass of one call needs."""

    halves: ForwardBackward
    tensors: tuple[paddle.Tensor, ...]
    replay: Replay | None
    node: int = 0  # its address
    takes_zeros_as_absent: bool = False
    saved: Sequence[Any] = ()
    statistics: dict[int, Statistic] = field(default_factory=dict)
    weights: dict[str, Any] = field(default_factory=dict)
    versions: Sequence[int] = ()  # of the arguments
    seeded: dict[int, tuple[tuple[int, ...], DType]] = field(default_factory=dict)  # the results with a cotangent
    originals: dict[int, paddle.Tensor] = field(default_factory=dict)  # of the arguments that were overwritten since

    def need_unchanged(self, first: int = 0) -> None:
        """Require that no op has changed an argument in place, from that one on."""
        for place in range(first, len(self.tensors)):
            if self.tensors[place].inplace_version != self.versions[place] and place not in self.originals:
                need(False, f"{self.tensors[place].name} was changed in place, and the backward pass needs it")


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
        # Eager mode may not need an input that we do, and the script is then free to change it.
        call.saved = backend.apart_from(results[count:], inputs[: whole.visible])
        call.statistics = whole.statistics(results)
        tensors = tuple(
            map(backend.tensor, backend.apart_from([results[place] for place in whole.returned], call.saved))
        )
        call.versions = [x.inplace_version for x in call.tensors]
        types = {place: (tuple(y.shape), dtype_of(y)) for place, y in zip(whole.returned, tensors, strict=True)}
        call.seeded = {place: type for place, type in types.items() if type[1] in FLOATS}
        ctx.call = call
        ctx.mark_non_differentiable(
            *(y for place, y in zip(whole.returned, tensors, strict=True) if halves.is_constant[place])
        )
        ctx.set_materialize_grads(False)
        return tensors

    @staticmethod
    def backward(ctx: PyLayerContext, *cotangents: paddle.Tensor | None) -> tuple[list[paddle.Tensor | None]]:
        call: _Call = ctx.call
        halves = call.halves
        retaining.note_passing(call.node, ctx)
        given: list[paddle.Tensor | None] = [None] * len(halves.is_constant)
        for place, g in zip(halves.whole.returned, cotangents, strict=True):
            if g is not None and not (call.takes_zeros_as_absent and not copied(g).any()):
                given[place] = g
        reached = 0
        for place in call.seeded:
            if given[place] is not None:
                reached |= halves.whole.dependencies[place]
        if not reached:
            gradients = [None] * len(halves.wrt)
        elif paddle.is_grad_enabled():  # `create_graph=True`
            gradients = _with_graph(call, given)
        elif call.originals and call.replay:
            gradients = _as_eager_mode(call, call.replay, given)
        else:
            gradients = _compiled(call, given)
        pairs = zip(halves.wrt, gradients, strict=True)
        return ([None, *(g if g is not None and reached >> i & 1 else _absent(call.tensors[i]) for i, g in pairs)],)


def _absent(x: paddle.Tensor) -> paddle.Tensor | None:
    """Return no gradient for `x`. Paddle's own nodes fail on None, so they get zeros, which ours then recognise."""
    if x.is_leaf:
        return None
    upstream = _nodes_behind(x)
    for call in _pending:
        call.takes_zeros_as_absent |= call.node in upstream
    return paddle.zeros_like(x)


def _nodes_behind(x: paddle.Tensor) -> set[int]:
    """Return the addresses of the nodes that a gradient of `x` comes to."""
    found: set[int] = set()
    waiting = [retaining.grad_fn_of(x)]
    while waiting:
        node = waiting.pop()
        if node is not None and node.node_ptr() not in found:
            found.add(node.node_ptr())
            waiting += node.next_functions
    return found


def _compiled(call: _Call, given: Sequence[paddle.Tensor | None]) -> Sequence[paddle.Tensor]:
    """Run the backward program, or its variant that leaves out what only the absent cotangents reach."""
    call.need_unchanged(first=len(call.tensors) - len(call.weights))
    backend = call.halves.whole.backend
    present = [None if given[i] is None and not call.halves.is_constant[i] else True for i in call.seeded]
    program = call.halves.backward._without([*call.saved, *present])
    cotangents = [as_tensor(np.zeros(*type)) if given[i] is None else given[i] for i, type in call.seeded.items()]
    return list(map(backend.tensor, backend.run(program, [*call.saved, *map(backend.value, cotangents)], call.weights)))


def _with_graph(call: _Call, given: Sequence[paddle.Tensor | None]) -> list[paddle.Tensor | None]:
    """Return the gradients as the results of another node, whose program is the forward and backward pass together."""
    call.need_unchanged()
    need(not call.originals, "create_graph=True needs the weights of the forward pass, and they were updated since")
    halves = call.halves
    count = len(call.tensors) - len(call.weights)
    updated = halves.whole.signature.updates.values()
    pairs = zip(call.weights.items(), call.tensors[count:], strict=True)
    weights = [halves.whole.backend.tensor(before) if name in updated else tensor for (name, before), tensor in pairs]
    cotangents = [as_tensor(np.zeros(*type)) if given[i] is None else given[i] for i, type in call.seeded.items()]
    wrt = tuple(place for place in halves.wrt if retaining.may_be_wanted(call.tensors[place])) or halves.wrt
    results, _ = halves.whole.differentiable_gradient(wrt)([*call.tensors[:count], *cotangents, *weights])
    return list(map(dict(zip(wrt, results[-len(wrt) :], strict=True)).get, halves.wrt))


def _as_eager_mode(
    call: _Call, replay: Replay, given: Sequence[paddle.Tensor | None]
) -> Sequence[paddle.Tensor | None]:
    """Return the gradients of a call whose arguments were overwritten after it.

    Eager mode then uses the old values of all that it computed, and the new values of the arguments themselves.
    """
    call.need_unchanged()
    leaves = [call.originals.get(place, x).detach().clone() for place, x in enumerate(call.tensors)]
    for place in call.halves.wrt:
        leaves[place].stop_gradient = False
    with paddle.enable_grad():
        pairs = [(y, g) for y, g in zip(replay(leaves), given, strict=False) if g is not None and not y.stop_gradient]
    for place in call.originals:
        overwrite(leaves[place], call.tensors[place])
    outputs, cotangents = zip(*pairs, strict=True)
    paddle.autograd.backward(list(outputs), list(cotangents))  # `paddle.grad` crashes within another
    return [leaves[place].grad for place in call.halves.wrt]
