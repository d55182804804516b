"""Decomposition: a forward op becomes its body, and a grad op its rule, until the target takes all that is left."""

from functools import partial

from xdsl.dialects.builtin import ModuleOp, NameLoc, NoneAttr, StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from ..dialects.core.context import Context, Typed
from ..dialects.core.grad_op import GradOp
from ..dialects.core.schema import Call
from ..dialects.core.tensor import Tensor
from ..dialects.errors import Error
from ..dialects.ir.emitter import Emitter
from ..dialects.ir.foreign import Foreign
from ..dialects.ir.operation import PdOperation
from ..dialects.shapes.facts import Facts
from .rulebook import Rulebook
from .simplify import Simplifier, pd_blocks, rewrite_block
from .target import PRIMITIVE, Target


class Legalizer(Emitter):
    """Emits only what a target takes.

    `softmax_grad` goes to its rule, which calls `multiply`, `sum` and `subtract`. Each of those calls comes back here,
    is found legal, and becomes an operation.
    """

    def __init__(self, block: Block, facts: Facts, target: Target):
        super().__init__(block, facts)
        self.target, self.rulebook = target, Rulebook(target.rules)
        self.reached = 0
        # A rule may call its own op and go on, which the old operation, standing last, cannot serve for.
        self.keeps_unchanged = not target.rules

    def reach(self, operation: Operation) -> None:
        super().reach(operation)
        # The location tells which op each new operation came from.
        if isinstance(operation, PdOperation) and not operation.SCHEMA.primitive:
            self.location = NameLoc(StringAttr(f"{operation.name}#{self.reached}"), NoneAttr())
        self.reached += 1

    def emit(self, call: Call) -> list[Tensor]:
        op = call.op
        if op.primitive or isinstance(op, Foreign):
            return super().emit(call)
        if isinstance(op, GradOp) and (op in self.rulebook.given or not self.target.allows(op)):
            return self.rulebook.gradients(op, call)
        if op in self.rulebook.given and (results := self.rulebook.apply_given(call, self.infer(call))) is not None:
            return results
        return super().emit(call) if self.target.allows(op) else Context.emit(self, call)

    def primitive(self, call: Call, types: list[Typed]) -> list[Tensor]:
        if call.op.primitive and (results := self.rulebook.apply_given(call, types)) is not None:
            return results
        if not self.target.allows(call.op):
            raise Error(f"it needs {call.op}, which the target lacks and which has no rule")
        return super().primitive(call, types)


class Decomposer(Simplifier, Legalizer):
    """Folds each primitive before it is legalised."""


def decompose(
    op: FuncOp | ModuleOp, target: Target = PRIMITIVE, *, no_broadcast: bool = False
) -> dict[SSAValue, SSAValue]:
    """Rewrite every `pd` op within `op`. Returns the value that stands for each old one."""
    trail: dict[SSAValue, SSAValue] = {}
    for block in pd_blocks(op):
        emitter = rewrite_block(block, partial(Decomposer, target=target), Facts(no_broadcast=no_broadcast))
        trail |= {old: new.value for old, new in emitter.rewritten.items()}
    return trail


def is_legal(op: FuncOp | ModuleOp, target: Target) -> bool:
    return all(target.allows(inner.SCHEMA) for inner in op.walk() if isinstance(inner, PdOperation))
