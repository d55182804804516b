"""The emitter that rewrites each call until a target takes it."""

from collections.abc import Sequence
from itertools import groupby

from xdsl.ir import Block, Operation, SSAValue

from ...dialects.core.dtypes import INT64
from ...dialects.core.grad_op import GradOp
from ...dialects.core.handler import Handler, ResultType
from ...dialects.core.schema import Call, Schema
from ...dialects.core.tensor import Tensor
from ...dialects.core.traits import HasBodies
from ...dialects.errors import Error
from ...dialects.ir.emitter import Emitter
from ...dialects.ir.foreign import Foreign
from ...dialects.ir.locations import Origin
from ...dialects.ir.operation import PdOperation
from ...dialects.shapes.facts import Facts
from ..rules.rulebook import Rulebook
from ..simplify.simplify import Simplifier
from .expansions import EXPANSIONS
from .recombine import RECOMBINATIONS
from .target import Target

Chain = tuple[Schema, ...]  # an op of the program, the op that its rewrite called, and so on
# An expansion may need a size, which is computed with the op that is being expanded. It never needs more.
MAX_EXPANSION_DEPTH = 2
WITHOUT_LIBRARY = (
    "write it in primitives with pdx.rule and decompose with that rule, or run the program with pdx.compile"
)


class Legalizer(Emitter):
    """Emits only what a target takes, where it can.

    `softmax_grad` goes to its rule, which calls `multiply`, `sum` and `subtract`. Each of those calls comes back here.
    `multiply` is found legal, and becomes an operation. If the target lacks `subtract`, its expansion calls `add`.

    A primitive for which there is no way is emitted all the same, since it may turn out to be dead. `chains` says how
    each value arose, so that `need_legal` can explain those that are left.
    """

    def __init__(self, block: Block, facts: Facts, target: Target, chains: dict[SSAValue, Chain] | None = None):
        super().__init__(block, facts)
        self.target = target
        self.rulebook = Rulebook(target.rules)
        self.chains = {} if chains is None else chains
        self.chain: list[Schema] = []
        self.expanding: list[Schema] = []
        self.composites: dict[tuple[Schema, SSAValue], Call] = {}  # each call, by its op and first result
        self.reached = 0
        # A rule may call its own op and go on, which the old operation, standing last, cannot serve for.
        self.keeps_unchanged = not target.rules

    def reach(self, operation: Operation) -> None:
        super().reach(operation)
        # The location tells which op each new operation came from.
        if isinstance(operation, PdOperation) and not operation.SCHEMA.primitive:
            self.location = Origin(operation.name, self.reached).location()
        self.reached += 1

    def emit(self, call: Call) -> list[Tensor]:
        self.chain.append(call.op)
        try:
            results = self._rewritten(call)
        finally:
            self.chain.pop()
        if results and not call.op.primitive:
            self.composites[call.op, results[0].value] = call
        return results

    def _recombined(self, call: Call) -> Tensor | None:
        return RECOMBINATIONS[call.op](
            call.args,
            made_by=lambda op, x: self.composites.get((op, x.value)),
            may_emit=lambda op: self.target.allows(op) and op not in self.chain,
        )

    def _rewritten(self, call: Call) -> list[Tensor]:
        op = call.op
        if op in RECOMBINATIONS and (result := self._recombined(call)) is not None:
            return [result]
        if op.primitive or isinstance(op, Foreign):
            return super().emit(call)
        if isinstance(op, GradOp):
            if op in self.rulebook.given or not self.keeps(call):
                return self.rulebook.gradients(op, call)
            return super().emit(call)
        if op in self.rulebook.given and (results := self.rulebook.apply_given(call, self.infer(call))) is not None:
            return results
        if self.keeps(call):
            return super().emit(call)
        self._need_no_circle(op)
        return Handler.emit(self, call)

    def keeps(self, call: Call) -> bool:
        """Tell whether a composite stays whole. One that must give int64 does not, if the target has none."""
        if not self.target.allows(call.op):
            return False
        if self.target.has(INT64) or call.op.has(HasBodies):
            return True
        if "dtype" in call.args or any(x.dtype == INT64 for x in call.tensors()):  # narrowing will see to those
            return True
        return all(typed.dtype != INT64 for typed in self.infer(call))

    def primitive(self, call: Call, types: list[ResultType]) -> list[Tensor]:
        if call.op.primitive and (results := self.rulebook.apply_given(call, types)) is not None:
            return results
        if self.target.allows(call.op):
            return self.legal(call, types)
        self._need_no_circle(call.op)
        if (results := self.expanded(call, types)) is not None:
            return results
        return Legalizer.legal(self, call, types)

    def legal(self, call: Call, types: list[ResultType]) -> list[Tensor]:
        """Make the call an operation, and note how it arose."""
        results = super().primitive(call, types)
        if results:
            self.chains.setdefault(results[0].value, tuple(self.chain))
        return results

    def expanded(self, call: Call, types: list[ResultType]) -> list[Tensor] | None:
        if call.op not in EXPANSIONS or self.expanding.count(call.op) >= MAX_EXPANSION_DEPTH:
            return None
        self.expanding.append(call.op)
        try:
            return EXPANSIONS[call.op].apply(call, types)
        finally:
            self.expanding.pop()

    def _need_no_circle(self, op: Schema) -> None:
        """Refuse a rule that comes back to its op through others. It may call the op itself, which then has no rule."""
        if op in self.rulebook.running:
            circle = self.chain[self.chain.index(op) :]
            if set(circle) != {op}:
                raise Error(f"the rules go in a circle, {_arrows(self.chain)}; add {_choices(circle)} to the target")


class _IllegalFold(Exception):
    """Gives up a fold. It is no `Error`, so that it passes through the calls between the fold and the op."""


class Decomposer(Simplifier, Legalizer):
    """Folds each primitive before it is legalised.

    A fold must not lead away from the target. `x + y * -1` folds to `x - y`, which for a target with no `subtract`
    would undo that op's expansion. Such a fold is given up at the first call that it may not make.
    """

    folding: Schema | None = None

    def primitive(self, call: Call, types: list[ResultType]) -> list[Tensor]:
        if self.folding and call.op is not self.folding and not self._may_fold_to(call.op, self.folding):
            raise _IllegalFold
        outer = self.folding
        self.folding = None
        try:
            return super().primitive(call, types)
        finally:
            self.folding = outer

    def fold(self, call: Call, out: ResultType) -> Tensor | None:
        self.folding = call.op
        try:
            return super().fold(call, out)
        except _IllegalFold:
            return None
        finally:
            self.folding = None

    def _may_fold_to(self, op: Schema, original: Schema) -> bool:
        if op in self.rulebook.running:
            return False
        if self.target.allows(op):
            return True
        can_expand = op in EXPANSIONS and op not in self.expanding
        return can_expand and not self.target.allows(original)


def need_legal(root: Operation, target: Target, chains: dict[SSAValue, Chain]) -> None:
    if missing := missing_ops(root, target, chains):
        reasons = "; ".join(_arrows(chain) for chain in missing.values())
        these = "it" if len(missing) == 1 else "them"
        raise Error(
            f"the target lacks {' and '.join(map(str, missing))}, and nothing that it has can stand for {these}: "
            f"{reasons}. Add the last op of a chain to the target, or one before it, or give one of them a rule"
        )


def missing_ops(root: Operation, target: Target, chains: dict[SSAValue, Chain]) -> dict[Schema, Chain]:
    """The illegal ops within `root`, each with the first chain that led to it."""
    missing: dict[Schema, Chain] = {}
    for op in root.walk():
        if isinstance(op, PdOperation) and not target.allows(op.SCHEMA):
            missing.setdefault(op.SCHEMA, chains.get(op.results[0], (op.SCHEMA,)))
    return missing


def _arrows(chain: Sequence[Schema]) -> str:
    """Write a chain as `a -> b`. An op calls itself to come to its core form, which is not worth showing."""
    return " -> ".join(op.name for op, _ in groupby(chain))


def _choices(ops: Sequence[Schema]) -> str:
    return " or ".join(op.name for op in dict.fromkeys(ops))
