"""What ops with bodies have in common, and their grad ops."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property

from xdsl.traits import IsolatedFromAbove, RecursiveMemoryEffect

from ..errors import Error, need
from ..shapes.dims import Dim, Shape, symbols
from .dtypes import FLOATS, DType, describe
from .grad_op import GradOp, require_type
from .handler import Handler, ResultType, current
from .params import BODY, INTS, OPERANDS, BodyFunction, Param
from .schema import Arguments, Call, Schema, Step
from .tape import Tape, pull_back
from .tensor import Tensor
from .traits import HasBodies, KeepsHalves, MayFail

_TRAITS = (HasBodies, MayFail, KeepsHalves, IsolatedFromAbove, RecursiveMemoryEffect)


class ControlOp(Schema):
    """An op with bodies. Each takes its own arguments, then the op's `captured` operands, and no other outer value."""

    def __init__(self, name: str, params: Sequence[Param]):
        super().__init__(name, params, ["out"], _TRAITS, returns_list=True)

    @abstractmethod
    def own_arguments(self, call: Call) -> list[ResultType]:
        """The types of what a body takes before the captured operands, which hold on every trip."""

    @cached_property
    def grad(self) -> "ControlGradOp":
        return ControlGradOp(self)

    def pull_back(
        self, step: Step, cotangents: Sequence[Tensor | None], active: Collection[Tensor]
    ) -> Iterable[tuple[Tensor, Tensor]]:
        return self.grad.reverse(step, cotangents, active)


class ControlGradOp(GradOp):
    """Takes the whole forward call, bodies included, and the cotangents `g` of the results at the positions `of`.

    It returns the gradients of the operands at the positions `wrt`, counted through all the lists of operands.
    """

    def __init__(self, forward: ControlOp):
        self.forward = forward
        self.operands = ["wanted"]
        self.cotangents = ["g"]
        self.needs = []
        self.takes_list = True
        params = [*forward.params, Param("g", OPERANDS), Param("of", INTS), Param("wrt", INTS)]
        Schema.__init__(self, f"{forward.name}_grad", params, ["grads"], _TRAITS, returns_list=True)

    def leading_tensor(self, given: Arguments) -> Tensor | None:
        return None

    def reverse(
        self, step: Step, cotangents: Sequence[Tensor | None], active: Collection[Tensor]
    ) -> Iterable[tuple[Tensor, Tensor]]:
        wanted = {position: x for position, x in enumerate(step.call.tensors()) if x in active}
        given = {position: g for position, g in enumerate(cotangents) if g is not None}
        args = step.call.args | {"g": list(given.values()), "of": tuple(given), "wrt": tuple(wanted)}
        return zip(wanted.values(), current().run(Call(self, args)), strict=True)

    def forward_call(self, call: Call) -> Call:
        return Call(self.forward, {name: call.args[name] for name in self.forward.names})

    def primals(self, call: Call, stand_in: Callable[[Shape, DType], Tensor] | None = None) -> Arguments:
        operands = list(self.forward_call(call).tensors())
        wrt = call.args["wrt"]
        floating = [position for position, x in enumerate(operands) if x.dtype in FLOATS]
        need(
            wrt and set(wrt) <= set(floating), f"wrt must hold positions of floating-point operands, out of {floating}"
        )
        return {"wanted": [operands[position] for position in wrt]}

    def wanted(self, call: Call, primals: Arguments) -> list[str]:
        return self.operands

    def check(self, call: Call, primals: Arguments) -> bool:
        with Handler(current().facts):
            results = self.forward.expand(self.forward_call(call))
        given = call.args["g"]
        of = call.args["of"]
        need(len(given) == len(set(of)) and set(of) <= set(range(len(results))), "`of` must name a result for each g")
        for position, g in zip(of, given, strict=True):
            require_type(g, results[position])
        return True

    def derive(self, call: Call, tape: Callable[[Handler], Tape] = Tape) -> list[Tensor]:
        """Differentiate on arrays, by recording every trip, so that the result owes nothing to the rule."""
        forward = self.forward_call(call).mapped(current().alias)
        with tape(current()) as recording:
            results = self.forward.unroll(forward)
        seeds = [(results[position], g) for position, g in zip(call.args["of"], call.args["g"], strict=True)]
        for result, g in seeds:
            require_type(g, result)
        operands = list(forward.tensors())
        return pull_back(recording.steps, seeds, [operands[position] for position in call.args["wrt"]])


def bodies_of(call: Call) -> dict[str, BodyFunction]:
    return {param.name: call.args[param.name] for param in call.op.params if param.kind is BODY}


def own_arguments(call: Call) -> list[ResultType]:
    """Give the types of a body's own arguments, for a call of an op with bodies or of its grad op."""
    if isinstance(call.op, ControlGradOp):
        call = call.op.forward_call(call)
    assert isinstance(call.op, ControlOp)
    return call.op.own_arguments(call)


def infer_body(body: BodyFunction, types: Sequence[ResultType]) -> list[ResultType]:
    """What a body returns for arguments of these types. Nothing is learnt from it, since it may never run."""
    with Handler(current().facts.scope()) as inference:
        return [ResultType(x.shape, x.dtype) for x in body([inference.tensor(typed) for typed in types])]


def with_captured(body: BodyFunction, captured: Sequence[Tensor]) -> BodyFunction:
    return lambda own: body([*own, *captured])


class SymbolScope:
    """The size symbols that exist now. Later ones belong to a body, and have no value outside it."""

    def __init__(self) -> None:
        self.facts = current().facts
        self.count = len(self.facts.minted)

    def knows(self, *dims: Dim) -> bool:
        return symbols(*dims).isdisjoint(symbols(*self.facts.minted[self.count :]))

    def visible(self, types: Sequence[ResultType]) -> list[ResultType]:
        """The types as they are seen from here: each dim that arose inside is a new symbol."""
        if len(self.facts.minted) == self.count:
            return list(types)
        hidden = {dim: None for typed in types for dim in typed.shape if not self.knows(dim)}
        names = {dim: self.facts.fresh() for dim in hidden}
        return [ResultType(tuple(names.get(dim, dim) for dim in typed.shape), typed.dtype) for typed in types]


def need_alike(what: str, first: Sequence[ResultType], second: Sequence[ResultType]) -> None:
    """Require that two lists of types agree in number, rank and dtype. Their sizes may differ."""
    if [(len(t.shape), t.dtype) for t in first] != [(len(t.shape), t.dtype) for t in second]:
        one, other = (", ".join(describe(t.shape, t.dtype) for t in types) for types in (first, second))
        raise Error(f"{what} must agree in number, rank and dtype, but are ({one}) and ({other})")


def carried_types(step: BodyFunction, initial: Sequence[Tensor]) -> list[ResultType]:
    """Types that a loop's carried values have on every trip. `step` gives the next values.

    Each dim is assumed fixed, and one that a trip changes becomes a new symbol, until no trip changes any other.
    Dims that start equal and change alike share their symbol. A cache `[n, 0]` and a mask `[n, 0]` that both gain a
    column become `[n, ?1]`, which a trip takes to `[n, ?1 + 1]`; `?1` was allowed to change, so that is the answer.
    """
    facts = current().facts
    types = [ResultType(x.shape, x.dtype) for x in initial]
    varying: set[Dim] = set()
    while True:
        after = infer_body(step, types)
        need_alike("the carried values before and after a trip", types, after)
        moves = dict.fromkeys(
            pair for old, new in zip(types, after, strict=True) for pair in zip(old.shape, new.shape, strict=True)
        )
        changes = [(old, new) for old, new in moves if old != new or old in varying]
        if len(changes) == len(varying) and all(old in varying for old, _ in changes):
            return types
        names: dict[tuple[Dim, Dim], Dim] = {change: facts.fresh() for change in changes}
        varying = set(names.values())
        types = [
            ResultType(tuple(names.get(pair, pair[0]) for pair in zip(old.shape, new.shape, strict=True)), old.dtype)
            for old, new in zip(types, after, strict=True)
        ]
