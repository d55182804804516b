"""Each place that `docs/adding-an-op.md` names for a new primitive has a test here, or is named with its own."""

import pytest

import xdsl_paddle as pdx
from xdsl_paddle.dialects import pd
from xdsl_paddle.dialects.core import traits
from xdsl_paddle.formats.linalg.function import CONVERSIONS
from xdsl_paddle.interp.adjoints import ADJOINTS
from xdsl_paddle.interp.kernels import KERNELS
from xdsl_paddle.lowering.decompose.expansions import EXPANSIONS
from xdsl_paddle.lowering.rules.gradients import RULES
from xdsl_paddle.native.graph.build import LOWERINGS

PRIMITIVES = [pd.OPS[name] for name in sorted(pd.PRIMITIVES)]
# Fusion, splitting and the checker's model of rounding each need to know which of these an op is.
SORTS = [traits.Elementwise, traits.MovesData, traits.Accumulates, traits.Generates, traits.Random, traits.Exact]


def tables_that_lack(op, tables):
    lacking = [name for name, table in tables.items() if op not in table]
    if op.differentiable:
        lacking += [name for name, table in {"RULES": RULES, "ADJOINTS": ADJOINTS}.items() if op.grad not in table]
    return lacking


@pytest.mark.parametrize("op", PRIMITIVES, ids=str)
def test_a_primitive_is_in_every_table(op):
    assert any(map(op.has, SORTS)), "it needs a trait that says what sort of op it is"
    tables = {"KERNELS": KERNELS}
    if op is not pd.seed_of_call:  # which becomes an argument there
        tables["linalg's CONVERSIONS"] = CONVERSIONS
    if op.name not in pdx.Target.MINIMAL.ops:
        tables["EXPANSIONS"] = EXPANSIONS
    if not op.has(traits.Elementwise) and op is not pd.shape:
        tables["native LOWERINGS"] = LOWERINGS
    assert tables_that_lack(op, tables) == []


def test_a_rule_is_in_the_module_named_as_its_ops():
    def family(function):
        return function.__module__.rpartition(".")[2]

    homes = {op: family(getattr(op.forward, "function", type(op.forward))) for op in RULES}
    assert [op for op, rule in RULES.items() if family(rule.function) != homes[op]] == []


def test_the_primitives_are_few():
    assert len(pd.PRIMITIVES) <= 56
    assert len(pd.LIBRARY_OPS) <= 12


@pytest.mark.parametrize("op", [pd.OPS[name] for name in sorted(pd.LIBRARY_OPS)], ids=str)
def test_a_library_op_is_in_every_table(op):
    assert tables_that_lack(op, {"KERNELS": KERNELS}) == []
