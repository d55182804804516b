"""Simplification: each op of a block is emitted again, through the folds. It also serves xDSL's `canonicalize`."""

from collections.abc import Sequence

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation
from xdsl.pattern_rewriter import PatternRewriter, PatternRewriterListener, RewritePattern
from xdsl.traits import HasCanonicalizationPatternsTrait, IsTerminator

from ...dialects.core.handler import Handler, ResultType
from ...dialects.core.schema import Call
from ...dialects.core.tensor import Tensor
from ...dialects.core.traits import Generates, MayFail, Random, ShapeFromData
from ...dialects.errors import diagnostics, need
from ...dialects.ir.emitter import Emitter
from ...dialects.ir.foreign import outer_values, unknown_type
from ...dialects.ir.functions import FunctionEditor, MakeEmitter
from ...dialects.ir.operation import PdOperation
from ...dialects.ir.signature import has_signature
from ...dialects.shapes.dims import is_static
from ...dialects.shapes.facts import Facts
from ..analysis.dataflow import dims_of
from .folds import folded
from .loops import tidy


class Simplifier(Emitter):
    def primitive(self, call: Call, types: list[ResultType]) -> list[Tensor]:
        if call.op.primitive and len(types) == 1 and (simpler := self.fold(call, types[0])) is not None:
            return [simpler]
        if self.outer and self.is_same_on_every_trip(call):
            with self.outer:
                return self.outer.run(call)
        return super().primitive(call, types)

    def fold(self, call: Call, out: ResultType) -> Tensor | None:
        return folded(self, call, out)

    def is_same_on_every_trip(self, call: Call) -> bool:
        """Whether it can move out of a loop: it needs nothing from inside, and cannot fail if the loop never runs."""
        needs_only_outer = all(map(self.is_outer, call.tensors()))
        if not (self.in_loop and call.op.primitive and needs_only_outer and is_static(dims_of(call))):
            return False
        if call.op.has(MayFail) or call.op.has(Generates) or call.op.has(Random) or call.op.has(ShapeFromData):
            return False
        with Handler(self.facts.scope()) as trial:
            trial.emit(call)
        return not trial.facts.left_to_run_time

    def finish(self, outputs: Sequence[Tensor], listener: PatternRewriterListener | None = None) -> None:
        super().finish(outputs, listener)
        if self.outer is None:  # which takes in the bodies
            self.changed |= tidy(self.block, listener)


def pd_blocks(op: Operation) -> list[Block]:
    """The blocks within `op` that hold `pd` ops, outer ones first. The bodies of our own ops go with those."""
    blocks = (
        block
        for inner in op.walk()
        if not isinstance(inner, PdOperation)
        for region in inner.regions
        for block in region.blocks
    )
    return [block for block in blocks if any(isinstance(inner, PdOperation) for inner in block.ops)]


def rewrite_block(
    block: Block, make_emitter: MakeEmitter, facts: Facts, listener: PatternRewriterListener | None = None
) -> Emitter:
    """Replay a block in its own place.

    The body of a function has dims and requirements. Of any other block, such as one in a foreign op, nothing is
    known but the types of the values that it uses.
    """
    tidy(block, listener)  # so that what a loop merely hands on is seen to be the same on every trip
    if isinstance(func := block.parent_op(), FuncOp) and has_signature(func):
        with FunctionEditor(func, make_emitter, facts) as editor:
            editor.finish(editor.emitter.rewrite(editor.inputs), listener)
        return editor.emitter
    ends = block.last_op is not None and block.last_op.has_trait(IsTerminator)
    need(ends, "pd ops must be in a function, or in another block that ends in a terminator")
    with make_emitter(block, facts.scope()) as emitter:
        used = dict.fromkeys(value for op in block.ops for value in outer_values(op))
        outer = [value for value in used if not block.is_ancestor(value.owner)]
        for value in (*block.args, *outer):
            emitter.rewritten[value] = emitter.define(unknown_type(value.type, facts), value)
        emitter.finish(emitter.rewrite([emitter.rewritten[value] for value in block.args]), listener)
    return emitter


class SimplifyBlock(RewritePattern):
    """Simplifies a whole block at its last `pd` op, since an op's dims follow from the ops before it."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if isinstance(op.parent_op(), PdOperation):  # a body goes with the block around it
            return
        later = op.next_op
        while later is not None and not isinstance(later, PdOperation):
            if later.next_op is None and later.has_trait(IsTerminator) and op.parent is not None:
                with diagnostics():
                    rewriter.has_done_action |= rewrite_block(op.parent, Simplifier, Facts(), rewriter).changed
                return
            later = later.next_op


class Simplifies(HasCanonicalizationPatternsTrait):
    @classmethod
    def get_canonicalization_patterns(cls) -> tuple[RewritePattern, ...]:
        return (SimplifyBlock(),)


# As with MLIR's dialect extensions: the folds run kernels, which the dialect itself must not import.
PdOperation.traits.add_trait(Simplifies())
