"""The checker itself. `test_mutations.py` shows that it catches wrong rules."""

import json

import numpy as np
import pytest
from case import all_cases
from click.testing import CliRunner
from support import CONFORMANCE, traced

import xdsl_paddle as pdx
from xdsl_paddle import ops
from xdsl_paddle.api.cli import main
from xdsl_paddle.checker.search import branches
from xdsl_paddle.lowering.rules.gradients import RULES

VECTOR, MATRIX = [None], [None, None]


def command(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


@pdx.rule(ops.prod.grad)
def divided(x, g):
    return g * ops.prod(x, 0) / x


def product():
    return traced(lambda x: ops.prod(x, 0), VECTOR)


# With k of n free dims larger than 1, the rest are 0 or 1, and the k are partitioned into equal sizes.
CLASSES = {
    "static": (ops.exp, [[2, 3]], 1),
    "one dim": (ops.exp, [VECTOR], 2 + 1),
    "two dims": (ops.exp, [MATRIX], 4 + 2 * 2 + 2),
    "one name twice": (ops.exp, [["n", "n"]], 2 + 1),
    "matmul ties two of four dims": (ops.matmul, [MATRIX, MATRIX], 8 + 3 * 4 + 3 * 2 * 2 + 5),
    "broadcasting": (ops.add, [VECTOR, VECTOR], len(["00", "01", "10", "11", "1n", "n1", "nn"])),
    "broadcasting with a static size": (ops.add, [VECTOR, [5]], len([1, 5])),
    "a size that a reshape fixes": (lambda x: x.reshape([37]), [VECTOR], 1),
}


@pytest.mark.parametrize(("function", "shapes", "count"), CLASSES.values(), ids=CLASSES)
def test_classes_of_shapes(function, shapes, count):
    program = traced(function, *shapes)
    report = pdx.check(program, program)
    assert (report.ok, report.exhaustive, report.shapes) == (True, True, count)


@pytest.mark.parametrize(("budget", "exhaustive"), [(1, False), (9, False), (10, True)])
def test_the_budget(budget, exhaustive):
    program = traced(ops.exp, MATRIX)
    report = pdx.check(program, program, budget=budget)
    assert (report.shapes, report.exhaustive) == (budget, exhaustive)
    assert ("exhaustive" if exhaustive else f"a budget of {budget} classes") in str(report)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"budget": 0}, "budget must be"),
        ({"seed": -1}, "seed must be"),
        ({"against": "other.json"}, "takes a Program"),
        ({"against": traced(ops.exp, MATRIX)}, "signatures differ"),
        ({"against": traced(ops.exp, VECTOR), "keep": ["exp"]}, "no wrt, rules or keep"),
    ],
)
def test_bad_options(options, complaint):
    with pytest.raises(pdx.Error, match=complaint):
        pdx.check(traced(ops.exp, VECTOR), **options)


def out_of_range():
    return traced(lambda x, index: ops.index_select(x, index * 0 + 9, 0), [3], pdx.InputSpec([2], "int64"))


def test_no_valid_input_is_an_error():
    with pytest.raises(pdx.Error, match=r"no valid input was found.*out of range"):
        pdx.check(out_of_range())


def test_a_program_that_gives_only_nan_is_an_error():
    with pytest.raises(pdx.Error, match=r"no valid input was found.*NaN"):
        pdx.check(traced(lambda x: ops.sqrt(-1 - x * x), VECTOR))


def test_what_the_reference_refuses_is_not_a_case():
    report = pdx.check(traced(lambda x, index: ops.index_select(x, index, 0), VECTOR, pdx.InputSpec([2], "int64")))
    assert (report.ok, report.shapes, report.rejected) == (True, 2, 1)  # nothing can be taken from an empty axis


@pytest.mark.parametrize("seed", range(3))
def test_a_counterexample_is_shrunk(seed):
    found = pdx.check(product(), rules=[divided], seed=seed).counterexample
    assert [array.tolist() for array in found.inputs.values()] == [[0], 1]
    assert (found.expected.tolist(), np.isnan(found.actual).tolist(), found.index) == ([1], [True], (0,))
    assert found.op.startswith("pd.prod_grad(")


def test_shrinking_keeps_the_size_that_a_fault_needs():
    def first_two(x):
        return x[:2].sum()

    found = pdx.check(traced(ops.sum, VECTOR), traced(first_two, VECTOR)).counterexample
    assert [array.tolist() for array in found.inputs.values()] == [[1, 1, 1]]
    assert (found.expected, found.actual) == (3, 2)


def test_a_seed_repeats_a_run():
    # The two agree on round numbers, so shrinking leaves a value as it was drawn.
    rounded = traced(lambda x: ops.where(abs(x - ops.round(x * 100) / 100) < 1e-9, x, 9), [3])
    first, again, other = (pdx.check(traced(lambda x: x * 1, [3]), rounded, seed=seed).to_json() for seed in (1, 1, 2))
    assert first == again
    assert first["counterexample"]["inputs"] != other["counterexample"]["inputs"]


def test_finite_differences_catch_a_fault_that_the_other_witnesses_share():
    wrong = pdx.rule(ops.sin.grad)(lambda x, g: -g * ops.cos(x))
    found = pdx.check(pdx.decompose(pdx.vjp(traced(ops.sin, VECTOR)), rules=[wrong])).counterexample
    assert found.witnesses[0] == "finite differences"
    np.testing.assert_allclose([found.expected, found.actual], [np.cos(1), -np.cos(1)], 1e-6)


def test_a_nan_from_a_branch_that_is_not_taken():
    found = pdx.check(traced(lambda x: ops.where(x > 0, ops.sqrt(x), 0), VECTOR)).counterexample
    assert (found.inputs["x0"].tolist(), found.expected, np.isnan(found.actual)) == ([-1], 0, True)


def test_an_empty_output_that_hides_a_bad_value_raises_no_alarm():
    report = pdx.check(traced(lambda x, variance: x * ops.rsqrt(variance), [None, 8], [8]))
    assert report.ok, str(report)


def add_backward(reduce):
    return traced(lambda x, y, g: (x + y, reduce(g + 0 * (x + y), x)), VECTOR, VECTOR, VECTOR)


def test_a_pass_through_is_caught_through_against():
    """Paddle's decomposition once took two `?` for equal, and so handed the cotangent on unsummed."""
    report = pdx.check(add_backward(lambda g, x: ops.reduce_as(g, x)), add_backward(lambda g, x: g))
    found = report.counterexample
    assert (found.witnesses, found.result, found.index) == (("program", "against"), "out1", None)
    assert (found.inputs["x0"].shape, found.expected.shape, found.actual.shape) == ((1,), (1,), (2,))


@pytest.fixture
def files(tmp_path):
    """Two ways to compute x * x, of which the second is NaN at 0."""
    paths = tmp_path / "right.mlir", tmp_path / "wrong.mlir"
    for path, function in zip(paths, (lambda x: x * x, lambda x: x * x * x / x), strict=True):
        pdx.save(traced(function, VECTOR), path)
    return paths


def test_run_replays_a_counterexample(files, tmp_path):
    case, out = tmp_path / "case.npz", tmp_path / "out.npz"
    result = command("check", files[0], "--against", files[1], "-o", case)
    assert (result.exit_code, "[nan]" in result.stdout, str(case) in result.stdout) == (1, True, True)
    for path, expected in zip(files, ([0], [np.nan]), strict=True):
        assert command("run", path, case, "-o", out).exit_code == 0
        np.testing.assert_array_equal(np.load(out)["out0"], expected)


def test_json(files, tmp_path):
    def report(*words):
        result = command("check", files[0], "--json", "-o", tmp_path / "case.npz", *words)
        return result.exit_code, json.loads(result.stdout, parse_constant=pytest.fail)

    status, passed = report("--seed", 5, "--budget", 7)
    expected = {"ok": True, "exhaustive": True, "shapes": 3, "seed": 5, "budget": 7, "counterexample": None}
    assert (status, passed | expected, list(tmp_path.glob("*.npz"))) == (0, passed, [])
    assert passed["witnesses"] == ["grad ops", "decomposition", "finite differences"]
    status, failed = report("--against", files[1])
    assert (status, failed["ok"], failed["saved"]) == (1, False, str(tmp_path / "case.npz"))
    assert failed["counterexample"]["actual"] == {"dtype": "float64", "shape": [1], "values": ["nan"]}


def test_what_cannot_be_checked_exits_with_2(files, tmp_path):
    pdx.save(out_of_range(), refusing := tmp_path / "refusing.mlir")
    for words, complaint in (([refusing], "no valid input"), ([files[0], "--against", refusing], "signatures differ")):
        result = command("check", *words)
        assert (result.exit_code, complaint in result.stderr) == (2, True)


@pytest.mark.parametrize(
    "name", ["elementwise_pow", "add", "matmul", "reduce_as", "multiply_one_grad", "take_along_axis"]
)
def test_paddles_own_decompositions(name):
    report = pdx.check(*(pdx.load(CONFORMANCE / "paddle_backward" / f"{name}{end}.json") for end in ("", "_prim")))
    assert report.ok == (name != "elementwise_pow"), str(report)
    assert report.ok or np.isnan(report.counterexample.actual[report.counterexample.index])


WITH_RULES = sorted({case.op for case in all_cases() if f"pd.{case.op}_grad" in map(str, RULES)})


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_RULES[::2])
def test_the_rules_pass(name):
    """A sample, for false alarms. test_ops.py holds every rule against finite differences."""
    case = next(case for case in all_cases() if case.op == name)
    report = pdx.check(case.program(), budget=3)
    assert report.ok, str(report)


WRONG_SINE = pdx.rule(ops.sin.grad)(lambda x, g: g * ops.cos(x) * 1.5)


def sine_if(condition):
    return lambda x: ops.cond(condition(x), lambda: ops.sin(x), lambda: x * 2)


SELDOM = {
    "a large sum": sine_if(lambda x: x.sum() > 1e3),
    "one value": sine_if(lambda x: x[0] * 3 == 21),
    "two values": sine_if(lambda x: (x[0] + 1 == 7.5) & (x[1] - x[0] == 30)),
    "a narrow range": sine_if(lambda x: abs((x * x).sum() - 500) < 0.01),
    "all large": sine_if(lambda x: ops.all(x * 2 > 300)),
    "a size": sine_if(lambda x: x.shape[0] * 2 == 154),
    "a remainder": sine_if(lambda x: x.shape[0] % 17 == 13),
    "nested": lambda x: ops.cond(x[0] > 50, lambda: sine_if(lambda x: x[1] + x[0] < -70)(x), lambda: x),
    "a loop": lambda x: ops.while_loop(lambda x: x.sum() - 400 > 1e3, lambda x: [ops.sin(x)], [x])[0],
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] if place > 1 else []) for place, name in enumerate(SELDOM)]
)
def test_a_wrong_rule_in_a_body_that_random_inputs_do_not_enter(name):
    report = pdx.check(traced(SELDOM[name], VECTOR, dtype="float32"), rules=[WRONG_SINE])
    assert report.counterexample.result == "out1 (the gradient of x0)"


def test_a_branch_of_the_second_program_is_sought_too():
    assert not pdx.check(traced(lambda x: x * 2, VECTOR), against=traced(SELDOM["two values"], VECTOR))


def test_a_body_that_is_never_reached_is_named(monkeypatch):
    monkeypatch.setattr(branches, "MAX_RUNS", 100)
    report = pdx.check(traced(sine_if(lambda x: (x * x).sum() < -1), [3]), rules=[WRONG_SINE])
    assert (report.ok, report.unreached) == (True, ("if_true of pd.if number 1 in the program",))
    assert "never reached" in str(report)
    assert pdx.check(traced(SELDOM["one value"], [3])).unreached == ()


@pytest.mark.slow
def test_a_loop_that_would_not_end_at_large_values():
    assert pdx.check(traced(lambda x: ops.while_loop(lambda x: x > 0, lambda x: [x - 1], [x])[0], []))


def test_a_back_end_by_its_keyword():
    def wrong_tanh(given, *inputs):
        return pdx.parse(str(given).replace("pd.tanh", "pd.sin"))(*inputs)

    report = pdx.check(traced(lambda x: ops.exp(ops.tanh(x)), [2]), backend=wrong_tanh)
    assert report.counterexample.op.startswith("pd.tanh")
