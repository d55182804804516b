"""`prove`."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec

from xdsl.dialects.builtin import ModuleOp

from ..checker.prove.proof import Proof
from ..checker.search.check import need_same_signature
from ..checker.search.rule_use import RuleUse
from ..checker.search.runner import Runner
from ..dialects.core.grad_op import GradOp
from ..dialects.core.user_code import entry_point
from ..dialects.errors import need
from ..dialects.pd import OPS
from ..lowering.decompose.target import PRIMITIVE, Target
from ..lowering.rules.rule import Rule
from .checking import holds_gradients
from .program import Program
from .progress import progress_bar
from .transforms import Names, decompose, rule_list, vjp

DEFAULT_TIMEOUT = 60


@entry_point
def prove(
    program: Program,
    against: Program | None = None,
    wrt: Names | None = None,
    rules: Sequence[Rule] = (),
    timeout: float = DEFAULT_TIMEOUT,
) -> Proof:
    """Prove that the gradient of `program`, decomposed with `rules`, is its derivative at every size. Needs z3.

    A program that already holds gradients is not differentiated again, unless `wrt` is given. With `against`, the
    claim is that the two programs are equal. The result's `status` is "proved", "refuted" or, within about `timeout`
    seconds, "unknown".
    """
    for each in (program, program if against is None else against):
        need(isinstance(each, Program), f"prove takes a Program, not {type(each).__name__}")
    need(isinstance(timeout, int | float) and timeout > 0, "timeout must be a positive number of seconds")
    need(against is None or (wrt is None and not rules), "against compares two programs as they are: no wrt or rules")
    need(find_spec("z3"), 'prove needs z3: pip install "xdsl-paddle[prove]"')
    from ..checker.prove.attempts import Attempts
    from ..checker.prove.trusted.composition import Detaching
    from ..checker.prove.trusted.meaning import MEANINGS
    from ..checker.prove.trusted.programs import is_core

    use = RuleUse(rule_list(rules))
    forward_rules = any(not isinstance(rule.op, GradOp) for rule in use.rules)

    def lowered(module: ModuleOp) -> ModuleOp:
        """Decompose with the rules. A program of primitives is taken exactly as it stands."""
        if is_core(module) and not use.rules:
            return module
        # A special function stays whole, unless a rule might rewrite an op in its series.
        if forward_rules:
            target = PRIMITIVE
        else:
            target = Target(MEANINGS.keys() | PRIMITIVE.ops)
        return decompose(Program(module), target=target, rules=use.rules).module

    def defined(module: ModuleOp) -> ModuleOp:
        """Give what a program means. An op that has no gradient keeps none, though its body may have one."""
        if is_core(module):
            return module
        stopping = [Detaching(op) for op in OPS.values() if not op.differentiable and not op.primitive]
        return decompose(Program(module), target=Target(MEANINGS.keys() | PRIMITIVE.ops), rules=stopping).module

    with progress_bar("prove", None, "case") as bar:
        attempts = Attempts(timeout, defined, lowered, bar.update)
        if against is not None:
            pair = _runner("program", program), _runner("against", against)
            need_same_signature(*pair)
            return attempts.equality(*pair)
        if wrt is None and holds_gradients(program):
            proof = attempts.given_gradient(_runner("grad ops", program))
        else:
            gradient = _runner("grad ops", vjp(program, wrt, rules=use.rules))
            proof = attempts.gradient(program.module, gradient, forward_rules=forward_rules)
    return replace(proof, unused_rules=use.warn_of_unused())


def _runner(name: str, program: Program) -> Runner:
    return Runner(name, program.module, program.parameters)
