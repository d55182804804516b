"""Changes which random numbers a function draws. Each draw is a function of two seeds: the op's and the call's."""

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from ...dialects import pd
from ...dialects.core.grad_op import GradOp
from ...dialects.core.handler import ForwardingHandler, Handler, current
from ...dialects.core.params import Seed
from ...dialects.core.schema import Call
from ...dialects.core.streams import BODY_SEED, is_chosen_by_user, is_random, is_unseeded, seed_parameter
from ...dialects.core.tensor import Tensor
from ...dialects.core.traits import HasBodies, Random
from ...dialects.ir.emitter import map_bodies
from ...dialects.ir.functions import FunctionEditor
from ...dialects.ir.operation import PdOperation
from ...dialects.pd.sources import scalar
from ..rules.gradients import RULES
from ..rules.rulebook import Rulebook


def draws_numbers(op: Operation) -> bool:
    """Whether `op`, or an op inside it, is random."""
    return any(map(_is_random, op.walk()))


def _is_random(op: Operation) -> bool:
    return isinstance(op, PdOperation) and (op.SCHEMA.has(Random) or BODY_SEED in op.properties)


class Reseeding(ForwardingHandler):
    """Moves the seeds that were handed out to ops, so that two calls of one function draw different numbers."""

    def __init__(self, inner: Handler, offset: Seed):
        super().__init__(inner)
        self.offset = offset

    def emit(self, call: Call) -> list[Tensor]:
        with self.inner:
            if call.op is pd.seed_of_call:
                return [pd.seed_of_call(**call.args) + scalar(self.offset, call.args["dtype"])]
            if call.op.has(HasBodies):
                call = map_bodies(call, lambda: Reseeding(current(), self.offset))
            elif (name := seed_parameter(call)) and not is_unseeded(self.offset):
                seed = call.args[name]
                if not is_chosen_by_user(seed) and call.args.get("call_seed") is None:
                    call = Call(call.op, call.args | {name: seed + self.offset})
        return super().emit(call)


class WithCallSeed(ForwardingHandler):
    """Makes every draw use `seed` in place of the call's. Only `uniform` takes one, so other ops are expanded."""

    def __init__(self, inner: Handler, seed: Seed):
        super().__init__(inner)
        self.seed = seed

    def emit(self, call: Call) -> list[Tensor]:
        if call.op is pd.seed_of_call:
            return [scalar(self.seed, call.args["dtype"])]
        if call.op is pd.uniform:
            if call.args["call_seed"] is None:
                call = Call(call.op, call.args | {"call_seed": self.seed})
        elif call.op.has(HasBodies):
            with self.inner:
                call = map_bodies(call, lambda: WithCallSeed(current(), self.seed))
        elif isinstance(call.op, GradOp) and is_random(call):
            return Rulebook().gradients(call.op, call)
        elif is_random(call):
            return Handler.emit(self, call)
        return super().emit(call)


def pin_seed(func: FuncOp) -> None:
    """Make the call's seed a value of `func`, if its backward pass may draw the forward pass's numbers again.

    That happens in the gradient of a loop or a branch, and in a grad op that runs its forward op's body. `split` then
    saves the seed like any other value, so the backward half does not depend on the seed of its own call.
    """

    def may_draw_again(op: Operation) -> bool:
        if op.regions:
            return draws_numbers(op)
        return (
            isinstance(op, PdOperation) and isinstance(op.SCHEMA, GradOp) and _is_random(op) and op.SCHEMA not in RULES
        )

    if any(map(may_draw_again, func.body.ops)):
        with FunctionEditor(func) as editor:
            editor.emitter.reach(func.body.block.first_op or func)
            with WithCallSeed(editor.emitter, pd.seed_of_call()):
                outputs = editor.emitter.rewrite(editor.inputs)
            editor.finish(outputs)
