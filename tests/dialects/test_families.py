"""Each place that `docs/adding-an-op.md` names for a new primitive has a test here, or is named with its own."""

import pytest

from xdsl_paddle.dialects import pd
from xdsl_paddle.dialects.core import traits
from xdsl_paddle.formats.linalg.state import CONVERSIONS
from xdsl_paddle.interp.adjoints import ADJOINTS
from xdsl_paddle.interp.kernels import KERNELS
from xdsl_paddle.lowering.rules.gradients import RULES

PRIMITIVES = [pd.OPS[name] for name in sorted(pd.PRIMITIVES)]
# Fusion, splitting and the checker's model of rounding each need to know which of these an op is.
SORTS = [traits.Elementwise, traits.MovesData, traits.Accumulates, traits.Generates, traits.Random, traits.Exact]


@pytest.mark.parametrize("op", PRIMITIVES, ids=str)
def test_a_primitive_is_in_every_place(op):
    assert any(map(op.has, SORTS)), "it needs a trait that says what sort of op it is"
    assert op in KERNELS, "it needs a kernel"
    assert op in CONVERSIONS, "it needs a conversion to linalg"
    assert not op.differentiable or op.grad in RULES, "it needs a rule"
    assert not op.differentiable or op.grad in ADJOINTS, "it needs an adjoint"


def test_a_rule_is_in_the_module_named_as_its_ops():
    def family(function):
        return function.__module__.rpartition(".")[2]

    homes = {op: family(getattr(op.forward, "function", type(op.forward))) for op in RULES}
    assert [op for op, rule in RULES.items() if family(rule.function) != homes[op]] == []


def test_the_primitives_are_few():
    assert len(pd.PRIMITIVES) <= 56
    assert len(pd.LIBRARY_OPS) <= 12


@pytest.mark.parametrize("op", [pd.OPS[name] for name in sorted(pd.LIBRARY_OPS)], ids=str)
def test_a_library_op_is_in_every_place(op):
    assert op in KERNELS, "it needs a kernel"
    assert not op.differentiable or (op.grad in RULES and op.grad in ADJOINTS), "it needs a rule and an adjoint"
