"""Each expansion against the primitive that it replaces."""

import numpy as np
import pytest
from support import op_names, traced

import xdsl_paddle as pdx
from xdsl_paddle import ops
from xdsl_paddle.checker.kit.samples import SAMPLES
from xdsl_paddle.lowering.decompose.expansions import EXPANSIONS

MINIMAL = pdx.Target.MINIMAL.ops
# What stands in for an op that MINIMAL has.
INSTEAD = {
    "pd.less_than": {"pd.less_equal"},
    "pd.equal": {"pd.less_equal"},
    "pd.arange": {"pd.cumsum"},
    "pd.index_select": {"pd.take_along_axis"},
    "pd.index_add": {"pd.put_along_axis"},
}
DTYPES = {
    "pd.remainder": ["float32"],
    "pd.nonzero": ["bool"],
    # In float64 a product has no wider type, and can overflow in one order of its factors and not in another.
    **{name: ["float32", "int64"] for name in ("pd.put_along_axis", "pd.cumprod")},
    **{name: ["float32", "int64"] for name in ("pd.cumsum", "pd.logcumsumexp", "pd.argsort")},  # which are slow
}
NO_GATHERS = MINIMAL - {"pd.index_select", "pd.index_add"}
WITHOUT_GATHERS = ["index_select", "index_add", "take_along_axis", "put_along_axis", "unfold", "fold"]
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 2.5, 1e-30, -1e-30, 1e30, -1e30]


def without(name):
    return pdx.Target((MINIMAL - {name}) | INSTEAD.get(name, set()))


def programs(name, dtype):
    return [sample.program(dtype) for sample in SAMPLES[name] if sample.takes(dtype)]


def assert_agrees(name, target, dtypes):
    checked = 0
    for dtype in dtypes:
        for module in programs(name, np.dtype(dtype)):
            program = pdx.Program(module)
            low = pdx.decompose(program, target=target)
            assert name not in op_names(low)
            report = pdx.check(program, low, budget=4)
            assert report, report
            checked += 1
    assert checked


def test_minimal_is_small_and_every_other_primitive_expands():
    assert len(MINIMAL) <= 32
    assert {op.name for op in EXPANSIONS} >= pdx.PRIMITIVES - MINIMAL


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(op.name for op in EXPANSIONS if op is not ops.seed_of_call))
def test_an_expansion_passes_check(name):
    """That of `seed_of_call` gives another number, and test_seeds.py shows that it serves."""
    assert_agrees(name, without(name), DTYPES.get(name, ["float32", "int64"]))


@pytest.mark.slow
@pytest.mark.parametrize("name", WITHOUT_GATHERS)
def test_a_target_with_no_gather_and_no_scatter(name):
    assert_agrees(f"pd.{name}", pdx.Target(NO_GATHERS), ["float32"])


def assert_same_specials(got, want):
    """Zeros keep their sign, and other numbers are within 4 units in the last place."""
    np.testing.assert_allclose(got, want, rtol=4 * np.finfo(want.dtype).eps, strict=True)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["abs", "floor", "sqrt", "expm1", "log1p", "tanh", "erf"])
def test_functions_of_one_number(name, dtype):
    sweep = np.concatenate([np.geomspace(1e-12, 30, 2000), np.linspace(0, 7, 2001)])
    x = np.concatenate([SPECIAL, sweep, -sweep]).astype(dtype)
    program = traced(getattr(ops, name), [None], dtype=dtype)
    assert_same_specials(pdx.decompose(program, target=without(f"pd.{name}"))(x), program(x))


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("atan2", "float32"), ("atan2", "float64"), ("elementwise_pow", "float32"), ("remainder", "float32")],
)
def test_functions_of_two_numbers(name, dtype):
    values = np.concatenate([SPECIAL, np.random.default_rng(0).uniform(-9, 9, 80)]).astype(dtype)
    program = traced(getattr(ops, name), [None, 1], [None], dtype=dtype)
    low = pdx.decompose(program, target=without(f"pd.{name}"))
    assert_same_specials(low(values[:, None], values), program(values[:, None], values))


def test_sorting_keeps_ties_in_order_and_nan_last():
    x = np.array([2, np.nan, np.inf, 2, -np.inf, np.nan, 0])
    for descending, expected in [(False, [4, 6, 0, 3, 2, 1, 5]), (True, [1, 5, 2, 0, 3, 6, 4])]:
        program = traced(lambda x, descending=descending: ops.argsort(x, 0, descending)[1], [None])
        assert pdx.decompose(program, target=pdx.Target.MINIMAL)(x).tolist() == expected


def test_an_index_out_of_range_is_still_an_error():
    program = traced(lambda x, i: ops.take_along_axis(x, i, 1), [2, 3], pdx.InputSpec([2, 1], "int64"))
    with pytest.raises(pdx.Error, match="index 3 is out of range"):
        pdx.decompose(program, target=pdx.Target.MINIMAL)(np.ones((2, 3)), np.array([[3], [0]]))


def test_a_scan_takes_as_many_passes_as_its_bound_asks():
    program = traced(lambda x: ops.cumsum(x, 0), ["n"])
    for sizes, passes in [({}, 31), ({"n": (0, 1000)}, 10), ({"n": 8}, 3)]:
        low = pdx.decompose(pdx.specialize(program, sizes), target=pdx.Target.MINIMAL)
        assert op_names(low).count("pd.add") == passes
        assert low(np.ones(8)).tolist() == [1, 2, 3, 4, 5, 6, 7, 8]


@pytest.mark.parametrize("name", ["floor", "share_data", "sqrt"])
def test_an_expansion_with_other_slopes_is_not_differentiated(name):
    low = pdx.decompose(traced(lambda x: getattr(ops, name)(x) * x, [None]), target=without(f"pd.{name}"))
    in_a_trace = traced(lambda x: low(x), [None])
    for attempt in (pdx.vjp, pdx.jvp, lambda low: pdx.vjp(pdx.parse(str(low))), lambda _: pdx.vjp(in_a_trace)):
        with pytest.raises(pdx.Error, match=f"pd.{name} was expanded"):
            attempt(low)
