"""`check`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from ..checker.search.check import check_witnesses
from ..checker.search.report import Report
from ..checker.search.witness import Witness
from ..dialects.core.dtypes import FLOATS, Array, read_type
from ..dialects.core.user_code import ours
from ..dialects.errors import need
from ..dialects.ir.signature import main_function
from ..dialects.shapes.dims import static
from ..lowering.decompose import decompose
from ..lowering.rule import Rule
from .program import Program
from .progress import progress_bar
from .transforms import Names, target_for, vjp

DEFAULT_BUDGET = 200


@ours
def check(
    program: Program,
    against: Program | None = None,
    *,
    wrt: Names | None = None,
    rules: Sequence[Rule] = (),
    keep: Names = (),
    budget: int = DEFAULT_BUDGET,
    seed: int = 0,
) -> Report:
    """Search for shapes and values at which a decomposition is wrong. The report is true if there are none.

    It compares the grad ops of `vjp(program, wrt)`, their decomposition with `rules` and `keep`, and finite
    differences. A program that already holds gradients is not differentiated again, unless `wrt` is given. With
    `against`, it compares that program with `program` instead, and a weight that one lacks is the other's, or else is
    drawn at random. At most `budget` classes of shapes run.
    """
    for each in (program, program if against is None else against):
        need(isinstance(each, Program), f"check takes a Program, not {type(each).__name__}")
    need(isinstance(budget, int) and budget > 0, "budget must be a positive integer")
    need(isinstance(seed, int) and seed >= 0, "seed must be an integer that is not negative")

    def progress(runs: list[Any]) -> Any:
        with progress_bar("check", len(runs), "input") as bar:
            for run in runs:
                yield run
                bar.update()

    if against is not None:
        need(wrt is None and not rules and not keep, "against compares two programs as they are: no wrt, rules or keep")
        shared = _drawn_weights([program, against], seed) | against.parameters | program.parameters
        first, second = (
            Witness(name, p.module, shared | p.parameters) for name, p in (("program", program), ("against", against))
        )
        return check_witnesses(first, second, None, budget, seed, progress)
    program._need_weights()
    if wrt is not None or _is_forward(program):
        program = vjp(program, wrt, rules=rules)
    copies: dict[SSAValue, SSAValue] = {}
    low = program.module.clone(copies)
    lowered = decompose(low, target_for(program, keep, rules))
    trail = {value: lowered[copy] for value, copy in copies.items() if copy in lowered}
    reference = Witness("grad ops", program.module, program.parameters)
    return check_witnesses(reference, Witness("decomposition", low, program.parameters), trail, budget, seed, progress)


def _drawn_weights(programs: Sequence[Program], seed: int) -> dict[str, Array]:
    """For the weights that no program has. Buffers are positive, since they may be variances."""
    rng, given = np.random.default_rng(seed), {name for program in programs for name in program.parameters}
    drawn: dict[str, Array] = {}
    for weight in (weight for program in programs for weight in program._signature.weights):
        if weight.name not in given:
            low, high = (-1, 1) if weight.role == "parameter" else (0.1, 0.9)
            drawn[weight.name] = rng.uniform(low, high, static(*weight.shape)).astype(weight.dtype)
    return drawn


def _is_forward(program: Program) -> bool:
    """Whether it has something to differentiate, and no gradients yet."""
    func, signature = main_function(program.module), program._signature
    has_gradients = signature.gradients or any(op.name.endswith("_grad") for op in func.body.ops)
    takes = any(argument.dtype in FLOATS and argument.role != "buffer" for argument in signature.arguments)
    return not has_gradients and takes and any(read_type(type)[1] in FLOATS for type in func.function_type.outputs)
