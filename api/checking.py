"""`check`."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from xdsl.ir import SSAValue

from ..checker.kit.outside import Outside, Widened, first_wrong_op, first_wrong_result
from ..checker.search.check import Trail, check_runners
from ..checker.search.report import Report
from ..checker.search.rule_use import RuleUse
from ..checker.search.runner import Runner
from ..checker.search.trials import Run
from ..checker.search.values import drawn_weights
from ..dialects.core.dtypes import FLOATS, read_type
from ..dialects.core.grad_op import GradOp
from ..dialects.core.user_code import entry_point
from ..dialects.errors import need
from ..dialects.ir.operation import PdOperation
from ..dialects.ir.signature import main_function
from ..lowering.decompose.decompose import decompose
from ..lowering.decompose.target import Target, TargetLike, as_target
from ..lowering.rules.rule import Rule
from . import transforms
from .program import Program
from .progress import progress_bar
from .transforms import Names, rule_list, target_for, vjp

DEFAULT_BUDGET = 200


@entry_point
def check(
    program: Program,
    against: Program | Callable[..., object] | None = None,
    *,
    backend: Callable[..., object] | None = None,
    wrt: Names | None = None,
    rules: Sequence[Rule] = (),
    keep: Names = (),
    target: TargetLike | None = None,
    budget: int = DEFAULT_BUDGET,
    seed: int = 0,
) -> Report:
    """Search for shapes and values at which a decomposition is wrong. The report is true if there are none.

    It compares the grad ops of `vjp(program, wrt)`, their decomposition with `rules`, `keep` and `target`, and finite
    differences. A program that already holds gradients is not differentiated again, unless `wrt` is given. At most
    `budget` classes of shapes run.

    With `against`, a program or a function of the same arrays, it compares that with `program` instead. Between two
    programs, a weight that one lacks is the other's, or else is drawn at random.

    With `backend`, it compares `backend(program, *inputs)` with `program`, and then finds the first op that the back
    end gets wrong. A function for `against` whose first parameter is named `program` is taken for a back end too.
    """
    need(backend is None or callable(backend), f"backend takes a function, not {type(backend).__name__}")
    need(backend is None or against is None, "give against or backend, not both")
    is_backend = backend is not None or _takes_a_program(against)
    if backend is not None:
        against = backend
    need(against is None or callable(against), f"against takes a Program or a function, not {type(against).__name__}")
    need(isinstance(program, Program), f"check takes a Program, not {type(program).__name__}")
    need(isinstance(budget, int) and budget > 0, "budget must be a positive integer")
    need(isinstance(seed, int) and seed >= 0, "seed must be an integer that is not negative")

    def progress(runs: list[Run]) -> Iterator[Run]:
        with progress_bar("check", len(runs), "input") as bar:
            for run in runs:
                yield run
                bar.update()

    def search(reference: Runner, other: Runner, trail: Trail | None = None) -> Report:
        return check_runners(reference, other, trail, budget, seed, progress)

    if against is not None:
        need(wrt is None and not rules and not keep, "against compares two programs as they are: no wrt, rules or keep")
        if target is not None:
            program = transforms.decompose(program, target=target)
        if isinstance(against, Program):
            given = against.parameters | program.parameters
            shared = drawn_weights([*program.signature.weights, *against.signature.weights], given, seed) | given
            reference = Runner("program", program.module, shared)
            return search(reference, Runner("against", against.module, shared | against.parameters))
        program.need_weights()
        return _against_function(program, against, search, is_backend=is_backend)
    program.need_weights()
    use = RuleUse(rule_list(rules))
    program = with_gradients(program, wrt, use.rules)
    target = as_target(target)
    use_in_target = RuleUse(target.rules)
    chosen = _without_rounding(target_for(program, keep, use.rules, target.changed(rules=use_in_target.rules)), program)
    copies: dict[SSAValue, SSAValue] = {}
    low = program.module.clone(copies)
    lowered = decompose(low, chosen)
    trail = {value: lowered[copy] for value, copy in copies.items() if copy in lowered}
    reference = Runner("grad ops", program.module, program.parameters)
    unused = use.warn_of_unused() + use_in_target.warn_of_unused()
    return replace(search(reference, Widened("decomposition", low, reference), trail), unused_rules=unused)


def _takes_a_program(function: object) -> bool:
    with suppress(ValueError, TypeError):  # a built-in function may have no signature
        return callable(function) and list(inspect.signature(function).parameters)[:1] == ["program"]
    return False


def _against_function(
    program: Program, function: Callable[..., object], search: Callable[[Runner, Runner], Report], *, is_backend: bool
) -> Report:
    reference = Runner("program", program.module, program.parameters)
    other = Outside(reference, partial(function, program) if is_backend else function)
    report = search(reference, other)
    if report.counterexample is None:
        return report
    inputs = list(report.counterexample.inputs.values())
    if is_backend:
        op = first_wrong_op(reference, lambda module, arrays: function(Program(module), *arrays), inputs)
    else:
        op = first_wrong_result(reference, other, inputs)
    return replace(report, counterexample=replace(report.counterexample, op=op))


def _without_rounding(target: Target, program: Program) -> Target:
    """Rounding that a target asks for is no fault, so it is checked with the floating-point types of the program."""
    if target.dtypes is None and not target.op_dtypes:
        return target
    types = (read_type(value.type)[1] for op in program.module.walk() for value in op.operands)
    floats = {dtype.name for dtype in types if dtype in FLOATS}
    return Target(target.ops, target.dtypes and target.dtypes | floats, target.rules)


def with_gradients(program: Program, wrt: Names | None, rules: Sequence[Rule] = ()) -> Program:
    if wrt is not None or _is_forward(program):
        return vjp(program, wrt, rules=rules)
    return program


def holds_gradients(program: Program) -> bool:
    """Tell whether a program has results that are marked as gradients, or has grad ops."""
    ops = (op.SCHEMA for op in program.module.walk() if isinstance(op, PdOperation))
    return bool(program.signature.gradients) or any(isinstance(op, GradOp) for op in ops)


def _is_forward(program: Program) -> bool:
    """Tell whether it has something to differentiate, and no gradients yet."""
    takes = any(argument.dtype in FLOATS and argument.role != "buffer" for argument in program.signature.arguments)
    gives = any(read_type(type)[1] in FLOATS for type in main_function(program.module).function_type.outputs)
    return takes and gives and not holds_gradients(program)
