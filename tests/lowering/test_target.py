"""Lowering to a target: its ops, its rules, its dtypes and its file."""

import numpy as np
import pytest
from click.testing import CliRunner
from compare import assert_close
from support import MLP, op_names, random_arrays, traced

import xdsl_paddle as pdx
from xdsl_paddle import InputSpec, Target, ops
from xdsl_paddle.api.cli import main
from xdsl_paddle.lowering.reports.needs import needs

MINIMAL = Target.MINIMAL.ops
NARROW = ["float32", "int32", "bool"]
(X,) = random_arrays((3, 4))


def cross_entropy():
    return traced(lambda x, y: ops.cross_entropy_with_softmax(x, y)[1].mean(), ["n", 4], InputSpec(["n", 1], "int64"))


def test_listed_ops_stay_whole_wherever_they_arise():
    low = pdx.decompose(pdx.grad(cross_entropy()), target=Target(MINIMAL | {"softmax"}))
    assert "pd.softmax" in op_names(low)
    labels = np.array([[0], [3], [1]])
    assert_close(
        low(X, labels), (np.exp(X) / np.exp(X).sum(1, keepdims=True) - np.eye(4)[labels[:, 0]]) / 3, rtol=1e-12
    )


def test_a_grad_op_is_listed_apart_from_its_op():
    both = pdx.vjp(traced(ops.gelu, [None]))
    assert {"pd.gelu", "pd.gelu_grad"} & set(op_names(pdx.decompose(both, target=Target([*MINIMAL, "gelu"])))) == {
        "pd.gelu"
    }
    assert op_names(pdx.decompose(both, target=Target([ops.gelu, ops.gelu.grad]))) == ["pd.gelu", "pd.gelu_grad"]


def test_rules_for_a_primitive_and_for_a_composite():
    @pdx.rule(ops.exp)
    def by_tanh(x):
        half = ops.tanh(x / 2)
        return (1 + half) / (1 - half)

    @pdx.rule(ops.sigmoid)
    def plainly(x):
        return 1 / (1 + ops.exp(-x))

    target = Target(["full", "add", "subtract", "multiply", "divide", "tanh"], rules=[by_tanh, plainly])
    low = pdx.decompose(traced(ops.sigmoid, [None, 4]), target=target)
    assert set(op_names(low)) <= target.ops
    assert_close(low(X), 1 / (1 + np.exp(-X)), rtol=1e-12)


def test_a_fold_neither_leaves_the_target_nor_undoes_a_rule():
    program = traced(lambda x, y: x + y * -1.0 - x * x, [4], [4])
    assert "pd.subtract" not in op_names(pdx.decompose(program, target=Target(["full", "add", "multiply"])))
    by_subtracting = pdx.rule(ops.add)(lambda x, y: x - y * -1.0)
    assert "pd.add" not in op_names(pdx.decompose(traced(ops.add, [4], [4]), rules=[by_subtracting]))


def test_a_missing_op_is_explained_by_its_chain():
    with pytest.raises(pdx.Error, match=r"lacks pd\.exp.* pd\.gelu -> pd\.erf -> pd\.exp\. Add"):
        pdx.decompose(traced(ops.gelu, [None]), target=Target(MINIMAL - {"pd.exp"}))


def test_an_op_that_turns_out_dead_is_not_missed():
    only_gradient = pdx.grad(traced(lambda x: ops.sin(x).sum(), [3]))
    assert_close(pdx.decompose(only_gradient, target=Target(["cos", "full", "multiply"]))(X[:, 0]), np.cos(X[:, 0]))


def test_rules_in_a_circle():
    rules = [
        pdx.rule(ops.tanh)(lambda x: 2 * ops.sigmoid(2 * x) - 1),
        pdx.rule(ops.sigmoid)(lambda x: ops.tanh(x / 2) / 2 + 0.5),
    ]
    with pytest.raises(pdx.Error, match=r"circle, pd\.tanh -> pd\.sigmoid -> pd\.tanh; add pd\.tanh or pd\.sigmoid"):
        pdx.decompose(traced(ops.tanh, [3]), target=Target(MINIMAL, rules=rules))


def test_bodies_are_lowered_too():
    program = pdx.grad(
        traced(lambda xs: ops.scan(lambda h, x: (ops.tanh(h + x), None), xs[0], xs)[0].sum(), ["t", 4], dtype="float32")
    )
    low = pdx.decompose(program, target=Target(MINIMAL, NARROW))
    assert set(op_names(low)) <= MINIMAL | {"pd.scan", "pd.yield"} and "i64>" not in str(low)
    assert_close(low(X.astype("float32")), program(X.astype("float32")), rtol=1e-4)


def test_dropout_in_a_loop_needs_no_int64():
    program = traced(
        lambda xs: ops.scan(lambda _, x: (None, ops.dropout(x)[0]), None, xs)[1], ["t", 64], dtype="float32"
    )
    low = pdx.decompose(program, target=Target(MINIMAL, NARROW))
    first, second = low(np.ones((2, 64), "float32"))
    assert "i64>" not in str(low) and set(first) == {0, 2} and (first != second).any()


def test_without_int64_a_call_still_takes_it_and_refuses_an_overflow():
    program = traced(
        lambda x, i: (ops.index_select(x, i), ops.argsort(x, 1)[1], ops.cumsum(i), ops.nonzero(x > 1)),
        [None, 4],
        InputSpec([None], "int64"),
    )
    low = pdx.decompose(program, target=Target(pdx.PRIMITIVES, NARROW))
    assert "i64>" not in str(low) and "f64" not in str(low)
    index = np.array([2, -1, 0])
    expected = [
        X[index].astype("float32"),
        *(each.astype("int32") for each in (X.argsort(1), index.cumsum(), np.argwhere(X > 1))),
    ]
    for runner in (low, pdx.parse(str(low)), pdx.compile(low)):
        assert_close(runner(X, index), expected)
        with pytest.raises(pdx.Error, match=f"given {2**31}, which overflows int32"):
            runner(X, np.array([2**31]))
        with pytest.raises(pdx.Error, match="overflows float32"):
            runner(X * 1e300, index)
    with pytest.raises(pdx.Error, match="constant 1099511627776 does not fit int32"):
        pdx.decompose(traced(lambda i: i + 2**40, [2], dtype="int64"), target=Target(MINIMAL, NARROW))


def test_short_integers_still_wrap_around():
    low = pdx.decompose(traced(lambda x: x * x + x, [None], dtype="int8"), target=Target(MINIMAL, NARROW))
    x = np.arange(-128, 128).astype("int8")
    assert_close(low(x), (x * x + x).astype("int32"))


def test_the_halves_of_a_split_hold_to_the_target():
    target = Target(MINIMAL, NARROW)
    program = pdx.vjp(traced(lambda x, y: ops.tanh(x + y), [None], [None], dtype="float32"))
    forward, backward = pdx.split(pdx.decompose(program, target=target))
    assert all(set(op_names(half)) <= MINIMAL and "i64>" not in str(half) for half in (forward, backward))
    x, y, g = random_arrays((3,), (1,), (3,), dtype="float32")
    out, *saved = forward(x, y)
    assert_close([out, *backward(*saved, g)], program(x, y, g), rtol=1e-4)


def test_half_products_with_float32_sums_and_weights():
    program = pdx.vjp(pdx.load(MLP))
    low = pdx.decompose(program, target=Target(MINIMAL, {"default": NARROW, "matmul": ["bfloat16"]}))
    with_halves = {op.name for op in low.module.walk() if any("bf16" in str(x.type) for x in op.operands)}
    assert with_halves == {"pd.matmul", "pd.cast"}
    assert all("bf16" in str(op.results[0].type) for op in low.module.walk() if op.name == "pd.matmul")
    arrays = random_arrays((5, 4), (5, 2), dtype="float32")
    assert_close(low(*arrays), program(*arrays), rtol=0.03, atol=0.03)


@pytest.mark.slow
def test_check_takes_a_target():
    assert pdx.check(cross_entropy(), target=Target(MINIMAL, NARROW), budget=3)
    wrong = pdx.rule(ops.tanh)(lambda x: x)
    assert "pd.tanh" in pdx.check(traced(ops.tanh, [None]), target=Target(MINIMAL, rules=[wrong])).counterexample.op


@pytest.fixture
def chip(tmp_path):
    path = tmp_path / "chip.toml"
    path.write_text(
        'base = "minimal"\nops = ["tanh"]\nwithout = ["sum"]\n[dtypes]\ndefault = ["float32", "int32", "bool"]\n'
    )
    return str(path)


def test_a_file_on_the_command_line(chip, tmp_path):
    assert Target.load(chip).ops == MINIMAL - {"pd.sum"} | {"pd.tanh"}
    result = CliRunner().invoke(main, ["grad", str(MLP), "--target", chip, "-o", str(tmp_path / "low.mlir")])
    low = pdx.load(tmp_path / "low.mlir")
    assert result.exit_code == 0 and "pd.tanh" in op_names(low) and "pd.sum" not in op_names(low)
    arrays = random_arrays((5, 4), (5, 2), dtype="float32")
    assert_close(low(*arrays), pdx.vjp(pdx.load(MLP))(*arrays), rtol=1e-5, atol=1e-6)


def test_needs_are_weighed_even_if_typical_sizes_would_not_broadcast():
    program = traced(lambda x, y: ops.tanh(ops.concat([x, x * 2])[1:] + y), ["a"], ["b"])
    assert needs(program.module, Target.MINIMAL).savings[0].op == "pd.tanh"


def test_the_needs_of_a_model(tmp_path):
    result = CliRunner().invoke(main, ["ops", str(MLP), "--target", "minimal"])
    lines = result.stdout.splitlines()
    assert result.exit_code == 0 and lines[2] == "needs     nothing more" and lines[4].split()[0] == "tanh"
    (tmp_path / "t.toml").write_text('base = "minimal"\nwithout = ["exp"]')
    result = CliRunner().invoke(main, ["ops", str(MLP), "--target", str(tmp_path / "t.toml")])
    assert result.exit_code == 1 and "needs     exp, for tanh -> expm1 -> exp" in result.stdout


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ops = [", "not valid TOML"),
        ("", "lists no ops"),
        ('op = ["add"]', "no key 'op'"),
        ('ops = ["matmull"]', "no op 'matmull'; did you mean matmul"),
        ('ops = "add"', "ops must be a list"),
        ("ops = [1]", "an op or its name"),
        ('base = "all"', "no base 'all'"),
        ('ops = ["add"]\ndtypes = ["float32", "bool"]', "must hold int32 or int64"),
        ('ops = ["add"]\ndtypes = ["float8"]', "float8 is not supported"),
        ('ops = ["add"]\ndtypes = {matmul = ["float16"]}', "pd.matmul, which is not in ops"),
        ('ops = ["add"]\ndtypes = {add = ["int8"]}', "floating-point"),
    ],
)
def test_a_bad_file(tmp_path, text, cause):
    (tmp_path / "t.toml").write_text(text)
    with pytest.raises(pdx.Error, match=rf"t\.toml: .*{cause}"):
        Target.load(tmp_path / "t.toml")


def test_a_kept_dropout_has_an_int32_mask_where_the_target_has_no_uint8():
    gradient = pdx.vjp(traced(lambda x: ops.dropout(x)[0], [None], dtype="float32"))
    low = pdx.decompose(gradient, keep=["dropout"], target=pdx.Target(pdx.PRIMITIVES, ["float32", "int32", "bool"]))
    assert "pd.dropout_grad" in str(low) and "ui8" not in str(low)
    ones = np.ones(20, "float32")
    assert_close(low(ones, ones, seed=1), gradient(ones, ones, seed=1))
