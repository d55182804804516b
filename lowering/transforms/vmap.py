"""Runs a function of one example on a batch: each primitive is called once, on tensors with a leading batch axis."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ...dialects.core.control import own_arguments
from ...dialects.core.grad_op import GradOp
from ...dialects.core.handler import ForwardingHandler, Handler, ResultType, current
from ...dialects.core.params import BodyFunction
from ...dialects.core.schema import Call
from ...dialects.core.streams import is_random
from ...dialects.core.tensor import Tensor
from ...dialects.core.traits import HasBodies, ReadsShapeOnly, ShapeFromData
from ...dialects.errors import need
from ...dialects.pd.constraints import require_equal
from ...dialects.pd.control import IF, SCAN, WHILE, emit_if, emit_scan, emit_while
from ...dialects.pd.movement import move_axis
from ...dialects.shapes.dims import Dim
from ..rules.batching import Operand, batched_call
from ..rules.rulebook import Rulebook


class _NeedsLoop(BaseException):
    """The examples differ in a size or in the path that they take, so no one call serves them all.

    It is no `Exception`, since it must reach `vmap` through rules and users' functions, which may catch those.
    """


@dataclass(frozen=True)
class _Batch:
    """One use of `vmap`. Nested ones tell their own batched tensors by it."""

    size: Dim
    draws_apart: bool


@dataclass(frozen=True)
class _Examples:
    """The value of a tensor that stands for each example in turn."""

    batch: _Batch
    stacked: Tensor


def vmap(
    function: BodyFunction, inputs: Sequence[Tensor], over: Collection[int], *, draws_apart: bool = True
) -> list[Tensor]:
    """Call a function of one example on a batch; in a loop, if the examples differ in their sizes or paths.

    The inputs at the positions `over`, and all results, have a leading axis that `function` does not see.
    With `draws_apart`, each example gets random numbers of its own.
    """
    for position in over:
        need(inputs[position].ndim, "a 0-d tensor has no axis to map over")
    batch = _Batch(require_equal(*(inputs[position].shape[0] for position in over)), draws_apart)
    try:
        with Batching(current(), batch) as batching:
            results = function(batching.wrapped(inputs, [position in over for position in range(len(inputs))]))
        return list(map(batching.stacked, results))
    except _NeedsLoop as error:
        if error.args[0] is not batch:
            raise
    return _one_at_a_time(function, inputs, over)


def _one_at_a_time(function: BodyFunction, inputs: Sequence[Tensor], over: Collection[int]) -> list[Tensor]:
    def example(rows: Sequence[Tensor]) -> list[Tensor]:
        given = dict(zip(over, rows, strict=True))
        return function([given.get(position, x) for position, x in enumerate(inputs)])

    return emit_scan(example, [], [inputs[position] for position in over])


class Batching(ForwardingHandler):
    """Runs each call for a batch. A tensor has the shape of one example, and holds them all if they differ."""

    def __init__(self, inner: Handler, batch: _Batch):
        super().__init__(inner)
        self.batch = batch
        self.unrolls = False
        self.rulebook = Rulebook()

    def wrap(self, stacked: Tensor) -> Tensor:
        return Tensor(stacked.shape[1:], stacked.dtype, stacked.facts, _Examples(self.batch, stacked))

    def is_batched(self, x: Tensor) -> bool:
        return isinstance(x.value, _Examples) and x.value.batch is self.batch

    def operand(self, x: Tensor) -> Operand:
        if self.is_batched(x):
            return Operand(x.value.stacked, True, self.batch.size)
        return Operand(x, False, self.batch.size)

    def stacked(self, x: Tensor) -> Tensor:
        with self.inner:
            return self.operand(x).stacked

    def alias(self, tensor: Tensor) -> Tensor:
        if self.is_batched(tensor):
            return self.wrap(self.inner.alias(tensor.value.stacked))
        return super().alias(tensor)

    def elements(self, tensor: Tensor) -> Sequence[Dim]:
        if self.is_batched(tensor):
            raise _NeedsLoop(self.batch)
        return super().elements(tensor)

    def emit(self, call: Call) -> list[Tensor]:
        may_draw = self.batch.draws_apart and (is_random(call) or call.op.has(HasBodies))
        if not may_draw and not any(map(self.is_batched, call.tensors())):
            return super().emit(call)
        if isinstance(call.op, GradOp):
            return self.rulebook.gradients(call.op, call)
        return Handler.emit(self, call)

    def primitive(self, call: Call, types: list[ResultType]) -> list[Tensor]:
        if call.op.has(ReadsShapeOnly):
            return [self.sizes(next(call.tensors()).shape)]
        if call.op.has(ShapeFromData):
            raise _NeedsLoop(self.batch)
        with self.inner:
            if call.op.has(HasBodies):
                return {IF: self._if, WHILE: self._while, SCAN: self._scan}[call.op](call)
            return list(map(self.wrap, self._batched_primitive(call, types)))

    def _batched_primitive(self, call: Call, types: list[ResultType]) -> list[Tensor]:
        if (results := batched_call(call.mapped(self.operand), types[0], self.batch.size)) is not None:
            return results
        operands = list(call.tensors())

        def one_call(tensors: Sequence[Tensor]) -> list[Tensor]:
            return current().run(call.mapped(dict(zip(operands, tensors, strict=True)).__getitem__))

        over = [position for position, x in enumerate(operands) if self.is_batched(x)]
        return _one_at_a_time(one_call, [self.operand(x).tensor for x in operands], over)

    def _run(self, body: BodyFunction, own: Sequence[Tensor], batched: Sequence[bool], call: Call) -> list[Operand]:
        """Run a body in the handler that is current, on its own arguments and the call's captured ones."""
        with Batching(current(), self.batch) as inside:
            arguments = inside.wrapped(own, batched)
            return list(map(inside.operand, body([*arguments, *call.args["captured"]])))

    def _trial(
        self, body: BodyFunction, types: Sequence[ResultType], batched: Sequence[bool], call: Call
    ) -> list[bool]:
        """Which of a body's results differ between examples."""
        with Handler(self.facts.scope()) as inference:
            shapes = [(self.batch.size, *t.shape) if flag else t.shape for t, flag in zip(types, batched, strict=True)]
            own = [inference.tensor(ResultType(shape, typed.dtype)) for shape, typed in zip(shapes, types, strict=True)]
            return [result.is_batched for result in self._run(body, own, batched, call)]

    def _settled(self, call: Call, rows: Sequence[bool] = ()) -> list[bool]:
        """Which results of a loop's body differ between examples. A carried value that does on any trip always does."""
        types = own_arguments(call)
        carried = list(map(self.is_batched, call.args["carried"]))
        while True:
            after = self._trial(call.args["body"], types, [*carried, *rows], call)
            either = [a or b for a, b in zip(carried, after, strict=False)]
            if either == carried:
                return [*carried, *after[len(carried) :]]
            carried = either

    def wrapped(self, results: Sequence[Tensor], batched: Sequence[bool]) -> list[Tensor]:
        return [self.wrap(x) if flag else x for x, flag in zip(results, batched, strict=True)]

    def _if(self, call: Call) -> list[Tensor]:
        if self.is_batched(call.args["condition"]):  # selecting from both would run the branch that is not taken
            raise _NeedsLoop(self.batch)
        yes = call.args["if_true"]
        no = call.args["if_false"]
        batched = [a or b for a, b in zip(self._trial(yes, [], [], call), self._trial(no, [], [], call), strict=True)]
        results = emit_if(
            call.args["condition"],
            lambda _: _laid_out(self._run(yes, [], [], call), batched),
            lambda _: _laid_out(self._run(no, [], [], call), batched),
        )
        return self.wrapped(results, batched)

    def _while(self, call: Call) -> list[Tensor]:
        test = call.args["test"]
        body = call.args["body"]
        batched = self._settled(call)
        if self._trial(test, own_arguments(call), batched, call)[0]:
            raise _NeedsLoop(self.batch)
        results = emit_while(
            lambda values: _laid_out(self._run(test, values, batched, call), [False]),
            lambda values: _laid_out(self._run(body, values, batched, call), batched),
            _laid_out(list(map(self.operand, call.args["carried"])), batched),
        )
        return self.wrapped(results, batched)

    def _scan(self, call: Call) -> list[Tensor]:
        count = len(call.args["carried"])
        xs = list(map(self.operand, call.args["xs"]))
        rows = [x.is_batched for x in xs]
        batched = self._settled(call, rows)
        results = emit_scan(
            lambda values: _laid_out(self._run(call.args["body"], values, [*batched[:count], *rows], call), batched),
            _laid_out(list(map(self.operand, call.args["carried"])), batched[:count]),
            [move_axis(x.tensor, 0, 1) if x.is_batched else x.tensor for x in xs],
            reverse=call.args["reverse"],
        )
        ys = [move_axis(y, 1, 0) if flag else y for y, flag in zip(results[count:], batched[count:], strict=True)]
        return self.wrapped([*results[:count], *ys], batched)


def _laid_out(operands: Sequence[Operand], batched: Sequence[bool]) -> list[Tensor]:
    return [x.stacked if flag else x.tensor for x, flag in zip(operands, batched, strict=True)]
