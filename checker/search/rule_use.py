"""Which of the rules that a user gave were used. A verdict says nothing of the others."""

from collections.abc import Sequence
from warnings import warn

from ...dialects.core.handler import ResultType
from ...dialects.core.schema import Call
from ...dialects.core.tensor import Tensor
from ...lowering.rules.rule import Rule


class _Watched(Rule):
    def __init__(self, rule: Rule):
        super().__init__(rule.op, rule.function)
        self.rule = rule
        self.was_used = False

    def apply(self, call: Call, types: list[ResultType]) -> list[Tensor] | None:
        results = self.rule.apply(call, types)
        self.was_used |= results is not None
        return results


class RuleUse:
    """Pass `rules` on in place of the user's."""

    def __init__(self, rules: Sequence[Rule]):
        self.rules = list(map(_Watched, rules))

    def warn_of_unused(self) -> tuple[str, ...]:
        unused = tuple(f"{rule} (for {rule.op})" for rule in self.rules if not rule.was_used)
        for name in unused:
            warn(f"the rule {name} was never used, so nothing is known about it", stacklevel=4)
        return unused
