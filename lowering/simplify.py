"""The sweep that decomposition and canonicalization share: each op in turn is emitted again, through the folds."""

from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, PatternRewriterListener, PatternRewriteWalker, RewritePattern
from xdsl.traits import HasCanonicalizationPatternsTrait

from ..dialects.builder import Builder
from ..dialects.context import Typed
from ..dialects.errors import diagnostics, need
from ..dialects.irdl import PdOperation
from ..dialects.schema import Call
from ..dialects.tensor import Tensor
from .folds import folded


class Simplifier(Builder, RewritePattern):
    """One pattern for every op. It must meet them in order, since an op's dims follow from those before it."""

    def primitive(self, call: Call, types: list[Typed]) -> list[Tensor]:
        simpler = folded(self, call, types[0]) if call.op.primitive and len(types) == 1 else None
        return super().primitive(call, types) if simpler is None else [simpler]

    def visit(self, op: PdOperation) -> list[Tensor]:
        self.before = op
        return self.run(op.as_call(self.tensor_of))

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if isinstance(op, PdOperation):
            values = [result.value for result in self.visit(op)]
            need(len(values) == len(op.results), f"{op.name} has {len(values)} results, not {len(op.results)}")
            if values != list(op.results):
                rewriter.replace(op, (), values)

    def sweep(self, listener: PatternRewriterListener | None = None) -> bool:
        walker = PatternRewriteWalker(self, apply_recursively=False, listener=listener or PatternRewriterListener())
        with self:
            changed = walker.rewrite_region(self.func.body)
        self.finish(listener=listener)
        return changed


class SimplifyFunction(RewritePattern):
    """Proofs about shapes need the whole function, so it is swept once, from its last op."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        func = op.parent_op()
        last = isinstance(op.next_op, ReturnOp)
        if (
            last
            and isinstance(func, FuncOp)
            and all(isinstance(each, PdOperation | ReturnOp) for each in func.body.ops)
        ):
            with diagnostics():
                rewriter.has_done_action |= Simplifier(func).sweep(rewriter)


class Simplifies(HasCanonicalizationPatternsTrait):
    @classmethod
    def get_canonicalization_patterns(cls) -> tuple[RewritePattern, ...]:
        return (SimplifyFunction(),)


# Added from here, so that the dialect need not import its lowering.
PdOperation.traits.add_trait(Simplifies())
