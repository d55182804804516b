"""What a program asks of a target, and which further op would spare the target the most work."""

from collections import Counter
from dataclasses import dataclass
from itertools import groupby

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ...dialects.core.schema import Schema
from ...dialects.ir.analysis import Analysis
from ...dialects.ir.operation import PdOperation
from ...dialects.ir.signature import main_function
from ...dialects.shapes.dims import typical
from ..decompose.decompose import decompose_as_far_as_possible
from ..decompose.legalize import Chain, missing_ops
from ..decompose.target import Target

MAX_CANDIDATES = 8  # each takes one more decomposition


@dataclass(frozen=True)
class Saving:
    op: str
    ops: int  # how many fewer the program would hold
    elements: int  # how many fewer those would write


@dataclass(frozen=True)
class Needs:
    uses: dict[str, int]  # the target's ops that the program comes to, with their counts
    missing: dict[str, list[str]]  # the ops for which there is no way, each with the chain that leads to it
    expanded: list[str]  # the primitives that the target lacks, and that other ops stand in for
    savings: list[Saving]  # the largest first


class _Trial:
    """A copy of a program, decomposed as far as a target allows, with the elements that each op writes."""

    def __init__(self, module: ModuleOp, target: Target):
        self.module = module.clone()
        self.chains = dict[SSAValue, Chain]()
        decompose_as_far_as_possible(self.module, target, self.chains)
        analysis = Analysis(main_function(self.module))
        self.work = {made[0].value: sum(max(typical(x.size), 0) for x in made) for _, made in analysis.steps}
        self.counts = Counter(op.name for op in self.module.walk() if isinstance(op, PdOperation))


def needs(module: ModuleOp, target: Target) -> Needs:
    """The candidates are the ops under which the most work arises. Each is then tried, since results are shared."""
    now = _Trial(module, target)
    missing = missing_ops(now.module, target, now.chains)
    work_under = Counter[Schema]()
    for value, elements in now.work.items():
        work_under.update({op: elements for op in now.chains.get(value, ())[:-1] if not target.allows(op)})
    savings: list[Saving] = []
    for op, _ in work_under.most_common(MAX_CANDIDATES):
        then = _Trial(module, target.changed(target.ops | {op.name}))
        saving = Saving(
            op.name, now.counts.total() - then.counts.total(), sum(now.work.values()) - sum(then.work.values())
        )
        if saving.elements > 0:
            savings.append(saving)
    return Needs(
        {name: count for name, count in now.counts.most_common() if name not in map(str, missing)},
        {op.name: [step.name for step, _ in groupby(chain)] for op, chain in missing.items()},
        sorted(op.name for op in work_under if op.primitive and op not in missing),
        sorted(savings, key=lambda saving: -saving.elements),
    )
