"""`prove` as its users meet it. `test_proof_soundness.py` tries to make it prove what is false."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from compare import assert_close, listed
from support import CONFORMANCE, MLP, lowered, traced

import xdsl_paddle as pdx
from xdsl_paddle import ops
from xdsl_paddle.api.cli import main
from xdsl_paddle.checker.prove import attempts
from xdsl_paddle.checker.prove.trusted.composition import decomposed_into_parts
from xdsl_paddle.checker.search import validity
from xdsl_paddle.dialects.ir.signature import main_function

VECTOR, MATRIX = [None], [None, None]


def indices(*shape):
    return pdx.InputSpec(shape, "int64")


def assert_proved(program, **options):
    proof = pdx.prove(program, timeout=600, **options)  # a busy machine must not decide
    assert proof.status == "proved", str(proof)
    return proof


def assert_refuted(program, rules=()):
    """The counterexample must show in the interpreter, between the grad ops and their decomposition."""
    proof = pdx.prove(program, rules=rules, timeout=600)
    assert proof.status == "refuted", str(proof)
    inputs = list(proof.counterexample.inputs.values())
    with pytest.raises((AssertionError, pdx.Error)):
        assert_close(lowered(program, rules=rules)(*inputs), pdx.vjp(program)(*inputs), 1e-6, 1e-9)
    return proof.counterexample


def every_rank():
    for rank in range(5):
        shape, marks = [None] * rank, [pytest.mark.slow] if rank > 2 else []
        programs = {
            "add": (ops.add, shape, shape),
            "pow": (lambda x: x**2.5, shape),
            "elementwise_pow": (ops.elementwise_pow, shape, shape),
            "reduce_as": (lambda x, target: ops.reduce_as(x, target), shape, shape),
            "take_along_axis": (lambda x, at: ops.take_along_axis(x, at, -1), shape, indices(*shape)),
        }
        if rank == 4:  # its 81 ways to broadcast take a quarter of a minute
            del programs["elementwise_pow"]
        if rank:
            programs["matmul"] = (ops.matmul, shape, shape)
        for name, program in programs.items():
            yield pytest.param(program, marks=marks, id=f"{name}-{rank}")


@pytest.mark.parametrize("program", list(every_rank()))
def test_the_core_rules_with_every_dim_dynamic(program):
    assert_proved(traced(*program))


@pytest.mark.parametrize(
    ("function", "conditions", "kinks"),
    [
        (lambda x, y: ops.exp(x) * y, [], []),
        (lambda x, y: ops.log(x) / y, ["x0 > 0 (pd.log)", "x1 != 0 (pd.divide)"], []),
        (lambda x, y: ops.relu(x - 2) + y, [], ["x0 == 2 (pd.relu)"]),
        (lambda x, y: ops.log(1 + x * x) * ops.softmax(y).sum(), [], ["ties and thresholds within pd.softmax"]),
        (lambda x, y: x.mean() + y, ["x0.0 != 0 (pd.mean)"], []),
    ],
)
def test_side_conditions(function, conditions, kinks):
    proof = assert_proved(traced(function, VECTOR, VECTOR))
    assert (sorted(proof.conditions), list(proof.kinks)) == (conditions, kinks)
    assert all(text in str(proof) for text in (*conditions, *kinks, "rounding"))


@pytest.mark.usefixtures("careless_fold")
def test_a_pass_through_when_shapes_are_merely_compatible():
    found = assert_refuted(traced(ops.add, VECTOR, VECTOR))
    assert 1 in (len(found.inputs["x0"]), len(found.inputs["x1"]))


def test_a_scatter_that_overwrites():
    @pdx.rule(ops.take_along_axis.grad)
    def overwriting(arr, indices, g):
        return ops.put_along_axis(ops.full(arr, 0, g.dtype), indices, g, 0)

    found = assert_refuted(traced(lambda x, at: ops.take_along_axis(x, at, 0), VECTOR, indices(None)), [overwriting])
    places = found.inputs["x1"] % len(found.inputs["x0"])
    assert len(set(places)) < len(places)


def test_fmax_reducing_to_the_wrong_operand():
    @pdx.rule(ops.fmax.grad)
    def wrong(x, y, g):
        return ops.reduce_as(ops.where(x >= y, g, 0), x), ops.reduce_as(ops.where(x >= y, 0, g), x)

    found = assert_refuted(traced(ops.fmax, VECTOR, VECTOR), [wrong])
    assert found.inputs["x0"].shape != found.inputs["x1"].shape


@pytest.mark.slow
def test_a_rule_that_is_wrong_at_one_large_index():
    rule = pdx.rule(ops.exp.grad)(lambda out, g: ops.where(ops.arange(0, g.shape[0]) == 12345, 0, g * out))
    assert pdx.check(traced(ops.exp, VECTOR), rules=[rule]).ok
    assert assert_refuted(traced(ops.exp, VECTOR), [rule]).index == (12345,)


def test_a_rule_that_is_wrong_at_one_value():
    rule = pdx.rule(ops.sin.grad)(lambda x, g: ops.where(x * 4 == 777, 0, g * ops.cos(x)))
    assert assert_refuted(traced(ops.sin, VECTOR), [rule]).inputs["x0"].tolist() == [194.25]


def test_a_nan_where_the_function_is_smooth():
    assert_refuted(traced(lambda x: x**3, VECTOR), [pdx.rule(ops.pow.grad)(lambda x, g: g * 3 * x**3 / x)])
    proof = pdx.prove(traced(lambda x: ops.where(x > 0, ops.sqrt(x), 0), VECTOR))
    assert (proof.status, proof.counterexample.inputs["x0"].tolist()) == ("refuted", [-1])


def test_a_convention_at_a_kink_is_outside_the_claim():
    program, rule = traced(ops.abs, VECTOR), pdx.rule(ops.abs.grad)(lambda x, g: ops.where(x >= 0, g, -g))
    assert assert_proved(program, rules=[rule]).kinks == ("x0 == 0 (pd.abs)",)
    assert not pdx.check(program, rules=[rule])


def test_a_condition_that_holds_for_some_sizes_says_which():
    conditions = assert_proved(traced(lambda x, y: ops.log(x + y), VECTOR, VECTOR)).conditions
    assert "x0[i] + x1[i] > 0 (pd.log) when x1.0 == x0.0" in conditions
    assert all(" when " in text for text in conditions)


def test_ties_may_be_shared_in_any_way():
    program = traced(lambda x: ops.max(x, 0), VECTOR)
    shared = pdx.rule(ops.max.grad)(lambda x, out, g: ops.where(x == out, g / (x == out).astype(g.dtype).sum(), 0))
    assert_proved(program, rules=[shared])
    assert_proved(program, rules=[pdx.rule(ops.max.grad)(lambda x, out, g: ops.where(x == out, g, 0))])


def test_a_program_that_holds_its_gradients():
    loss = traced(lambda x, w: ops.tanh(x @ w).sum(), [None, 3], [3, 2])
    assert_proved(lowered(loss))
    assert_proved(pdx.decompose(pdx.value_and_grad(loss)))
    wrong = pdx.rule(ops.tanh.grad)(lambda out, g: g * (1 - out))
    assert pdx.prove(lowered(loss, rules=[wrong])).status == "refuted"


def test_a_rule_for_a_forward_op():
    program = traced(ops.silu, VECTOR)
    assert_proved(program, rules=[pdx.rule(ops.silu)(lambda x: x / (1 + ops.exp(-x)))])
    assert_refuted(program, [pdx.rule(ops.silu)(lambda x: x * ops.sigmoid(1.702 * x))])


@pytest.mark.parametrize(
    "name",
    ["mlp_classifier", *(pytest.param(name, marks=pytest.mark.slow) for name in ("lenet", "transformer_encoder"))],
)
def test_models_by_composition(name):
    proof = assert_proved(pdx.load(CONFORMANCE / "models" / f"{name}.json"))
    assert proof.parts > 5
    assert "the reverse walk" in str(proof)


@pytest.mark.slow
def test_a_wrong_rule_in_a_model():
    rule = pdx.rule(ops.relu.grad)(lambda g: g)
    assert_refuted(pdx.load(CONFORMANCE / "models" / "mlp_classifier.json"), [rule])


def test_a_detached_value_is_a_stated_condition():
    proof = assert_proved(traced(lambda x: ops.exp(x) * ops.share_data(x), VECTOR))
    assert "the result of pd.share_data counts as a constant" in proof.conditions


@pdx.op
def straight_through(x: pdx.Tensor) -> pdx.Tensor:
    return x + ops.share_data(ops.floor(x) - x)


def test_a_detached_value_has_no_derivative():
    program = traced(straight_through, VECTOR)
    assert not assert_proved(program, rules=[pdx.rule(straight_through.grad)(lambda g: g)]).trusted
    assert_refuted(program, [pdx.rule(straight_through.grad)(lambda g: g * 0)])


def test_an_op_with_no_gradient_does_not_gain_that_of_its_body():
    program = traced(lambda x, rate: x * ops.sgd(x, rate, x)[0], VECTOR, [1])
    assert not assert_proved(program).trusted


def test_an_opened_op_whose_ops_were_proved_already_is_no_part(monkeypatch):
    monkeypatch.setattr(attempts, "SHARE_OF_A_PART", 0)

    @pdx.op
    def twice(x: pdx.Tensor) -> pdx.Tensor:
        return ops.sin(ops.sin(x))

    assert assert_proved(traced(lambda x: deep(twice(x)), ["n"])).parts == 1


IDENTITIES = {
    "tanh": (ops.tanh, lambda x: 2 * ops.sigmoid(2 * x) - 1),
    "softmax": (ops.softmax, lambda x: ops.exp(x) / ops.exp(x).sum(-1, keepdim=True)),
    "a flipped sum": (lambda x: x.sum(1), lambda x: ops.flip(x, 1).sum(1)),
    "the order of sums": (lambda x: x.sum(0).sum(0), lambda x: x.sum(1).sum(0)),
    "a transposed product": (lambda x: (x @ x.T).T, lambda x: x @ x.T),
    "abs": (ops.abs, lambda x: ops.maximum(x, -x)),
    "a circle": (lambda x: ops.sin(x) ** 2, lambda x: 1 - ops.cos(x) ** 2),
}


@pytest.mark.parametrize(("first", "second"), IDENTITIES.values(), ids=IDENTITIES)
def test_identities(first, second):
    assert assert_proved(traced(first, MATRIX), against=traced(second, MATRIX)).conditions == ()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (lambda x: x * x, lambda x: x * x * x / x),
        (lambda x: x * 1, lambda x: ops.exp(ops.log(x))),
        (lambda x: x.sum(), lambda x: x[:3000].sum()),
        (lambda x: ops.where(x > 0, 1, x), lambda x: ops.where(x >= 0, 1, x)),  # equality has no kinks
    ],
)
def test_programs_that_differ(first, second):
    first, second = traced(first, VECTOR), traced(second, VECTOR)
    proof = pdx.prove(first, second)
    assert proof.status == "refuted", str(proof)
    inputs = list(proof.counterexample.inputs.values())
    assert not np.array_equal(*(listed(program(*inputs))[0] for program in (first, second)))


def test_equal_programs_with_other_weights_differ():
    model, retrained = pdx.load(MLP), pdx.load(MLP)
    assert_proved(model, against=retrained)
    retrained.parameters = {name: array * 2 for name, array in model.parameters.items()}
    assert pdx.prove(model, retrained).status == "refuted"


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: ops.logcumsumexp(x, 0), "pd.logcumsumexp"),
        (lambda x: ops.cond(x.sum() > 0, lambda: x * x, lambda: x * 3), "pd.if"),
    ],
)
def test_an_op_without_a_meaning_is_named(function, name):
    proof = pdx.prove(traced(function, VECTOR), timeout=1)
    assert (proof.status, bool(proof), name in proof.reason) == ("unknown", False, True)


def test_the_time_out():
    proof = pdx.prove(traced(ops.add, [None] * 6, [None] * 6), timeout=1e-3)
    assert (proof.status, "the time ran out" in proof.reason) == ("unknown", True)


def test_a_rule_that_is_never_used_is_named():
    @pdx.rule(ops.cos.grad)
    def idle(g):
        return g

    with pytest.warns(UserWarning, match="idle.*never used"):
        proof = assert_proved(traced(ops.sin, VECTOR), rules=[idle])
    assert "never used: the rule idle (for pd.cos_grad)" in str(proof)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"timeout": 0}, "timeout must be"),
        ({"against": "other.json"}, "takes a Program"),
        ({"against": traced(ops.exp, MATRIX)}, "signatures differ"),
        ({"against": traced(ops.exp, VECTOR), "wrt": "x0"}, "no wrt or rules"),
        ({"wrt": "y"}, "no input or parameter named 'y'"),
    ],
)
def test_bad_options(options, complaint):
    with pytest.raises(pdx.Error, match=complaint):
        pdx.prove(traced(ops.exp, VECTOR), **options)


def test_the_command(tmp_path):
    functions = {"square": lambda x: x * x, "holed": lambda x: x * x * x / x, "hard": lambda x: ops.logcumsumexp(x, 0)}
    for name, function in functions.items():
        pdx.save(traced(function, VECTOR), tmp_path / f"{name}.mlir")

    def prove(name, *words):
        result = CliRunner().invoke(main, ["prove", str(tmp_path / f"{name}.mlir"), *map(str, words)])
        return result.exit_code, result.stdout

    assert prove("square")[0] == 0
    assert prove("absent")[0] == 2
    status, text = prove("hard", "--timeout", 1)
    assert (status, text.startswith("unknown: ")) == (3, True)
    status, text = prove("square", "--against", tmp_path / "holed.mlir", "--json", "-o", tmp_path / "case.npz")
    assert (status, json.loads(text)["status"], np.load(tmp_path / "case.npz")["x0"].tolist()) == (1, "refuted", [0])


def deep(x):
    """Enough ops that the program is proved by composition."""
    for _ in range(7):
        x = ops.sin(x)
    return x


def test_operands_that_are_one_tensor_stay_so_in_a_part():
    @pdx.rule(ops.multiply.grad)
    def forgets_the_two(x, y, g):
        return (g * x, None) if x is y else (g * y, g * x)

    program = traced(lambda x: deep(x * x), VECTOR)
    (square,) = (
        part
        for part in decomposed_into_parts(main_function(pdx.vjp(program).module), forward_too=False).parts
        if part.op == "pd.multiply"
    )
    assert square.wrt == ["x"]
    assert_refuted(program, [forgets_the_two])


def test_a_composition_whose_kinks_no_input_avoids_is_refuted():
    strict = pdx.rule(ops.maximum.grad)(lambda x, y, g: (ops.where(x > y, g, 0.0), ops.where(y > x, g, 0.0)))
    assert_refuted(traced(lambda x: deep(ops.maximum(x, ops.relu(x))), VECTOR), [strict])


def test_a_condition_that_nothing_meets_proves_nothing():
    proof = pdx.prove(traced(lambda x: ops.log(-x * x - 1), VECTOR), traced(lambda x: x, VECTOR))
    assert proof.status == "refuted"


@pytest.mark.parametrize(
    "program",
    [
        (lambda x: ops.log(-ops.exp(deep(x))), VECTOR),
        (lambda x: ops.log(-ops.exp(deep(x[1:]))), VECTOR),  # which is defined where it is empty
        (lambda x: ops.log(x - 1) + ops.log(-x), [3]),
        (lambda a, b: ops.solve(a * 0, b), [2, 2], [2, 1]),
    ],
)
def test_a_proof_needs_one_valid_input(program, monkeypatch):
    monkeypatch.setattr(validity, "MAX_TRIALS", 30)
    proof = pdx.prove(traced(*program), timeout=600)
    assert (proof.status, "no input was found" in proof.reason) == ("unknown", True)


def test_a_division_by_zero_is_outside_the_domain_even_if_the_result_is_finite(monkeypatch):
    monkeypatch.setattr(validity, "MAX_TRIALS", 30)
    program = traced(lambda x: ops.exp(-1 / (ops.relu(x) * ops.relu(-x))), [2])
    assert not validity.has_valid_input(program.module, {}, for_every_op=False)


def test_a_domain_that_random_values_miss():
    assert_proved(traced(lambda x: ops.log(x - 1000), [20]))


@pytest.mark.slow
def test_an_op_is_not_opened_if_it_has_a_rule(monkeypatch):
    """The rule is wrong only past element 1,000, where no random trial looks."""
    monkeypatch.setattr(attempts, "SHARE_OF_A_PART", 0)
    wrong = pdx.rule(ops.square.grad)(lambda x, g: ops.where(ops.arange(0, x.shape[0]) > 1000, 0.0, 2 * x * g))
    assert_refuted(traced(lambda x: deep(ops.square(x)), VECTOR), [wrong])


def test_arithmetic_on_an_infinity_is_not_proved_by_composition():
    proof = pdx.prove(traced(lambda x: deep(ops.exp(ops.pad(x, [1, 0], -np.inf))), VECTOR), timeout=2)
    assert proof.status == "unknown" and "pd.exp takes a value that is not finite" in proof.reason


def test_a_linear_system():
    program = traced(ops.solve, MATRIX, MATRIX)
    assert assert_proved(program).conditions == ("what pd.solve gets from x0 is invertible",)

    @pdx.rule(ops.solve.grad)
    def untransposed(x, out, g):
        return -(ops.solve(x, g) @ out.T), ops.solve(x, g)

    assert_refuted(program, [untransposed])


def wraps_around(x, g):
    count = ops.shape(ops.full(x, 0.0, "float64")).astype("int32") * 65536 // 65536
    return ops.expand(g / count.astype("int64").reshape([]).astype("float64"), x)


def refuses_long_vectors(x, g):
    ops.full([1000 - x.shape[0]], 0.0, "float64")
    return g * x + g * x


@pytest.mark.slow
@pytest.mark.parametrize(("op", "function"), [(ops.mean, wraps_around), (ops.square, refuses_long_vectors)])
def test_a_rule_that_only_looks_like_the_body_is_not_passed_over(op, function):
    rule = pdx.rule(op.grad)(function)
    assert_refuted(traced(lambda x: op(deep(x)), VECTOR), [rule])


@pytest.mark.slow
def test_a_rule_reaches_the_series_of_a_special_function():
    wrong_in_float64 = pdx.rule(ops.subtract)(lambda x, y: x + y if x.dtype == "float64" else x + -y)
    program = traced(lambda x, y: ops.lgamma(x - y), VECTOR, VECTOR, dtype="float32")
    assert_refuted(program, [wrong_in_float64])


def test_a_special_function_in_a_condition():
    assert "lgamma(x0) > 0 (pd.log)" in assert_proved(traced(lambda x: ops.log(ops.lgamma(x)), VECTOR)).conditions


def test_a_composition_lists_the_kinks_of_its_comparisons():
    proof = assert_proved(traced(lambda x: deep(ops.where(x == 0, 0.0, x)), VECTOR))
    assert "ties and thresholds within pd.equal" in proof.kinks


def test_a_gathered_infinity_is_still_one():
    def masked(x):
        return deep(x) + ops.index_select(ops.assign_value([2], "float64", [0, -np.inf]), ops.arange(0, 3) % 2)

    assert "takes a value that is not finite" in pdx.prove(traced(masked, [3]), timeout=2).reason
