"""Faults planted in the rules. With its default settings, `check` must catch each, and pass the program without it."""

import math

import pytest

import xdsl_paddle as pdx
from xdsl_paddle import ops
from xdsl_paddle.lowering.rules.rule import GradientRule

VECTOR, MATRIX = pdx.InputSpec([None]), pdx.InputSpec([None, None])
SQUARE, CUBE = pdx.InputSpec(["n", "n"]), pdx.InputSpec(["n", "n", "n"])
ROWS, INDEX = pdx.InputSpec(["n", None]), pdx.InputSpec([None], "int64")
INDICES = pdx.InputSpec(["n", None], "int64")

PROGRAMS = {
    **{name: (getattr(ops, name), VECTOR) for name in ("abs", "erf", "relu", "relu6", "silu", "softplus", "tanh")},
    **{
        name: (getattr(ops, name), VECTOR, VECTOR)
        for name in ("subtract", "multiply", "divide", "maximum", "elementwise_pow", "remainder", "atan2")
    },
    **{name: (lambda x, name=name: getattr(ops, name)(x, 0), VECTOR) for name in ("max", "prod", "cumsum", "cumprod")},
    "add": (ops.add, MATRIX, MATRIX),
    "matmul": (ops.matmul, SQUARE, SQUARE),
    "pow": (lambda x: x**3, VECTOR),
    "where": (lambda x, y: ops.where(x > y, x, y), VECTOR, VECTOR),
    "transpose": (lambda x: x.transpose([1, 2, 0]), CUBE),
    "sum": (lambda x: x.sum(1), SQUARE),
    "softmax": (lambda x: ops.softmax(x, 0), MATRIX),
    "concat": (lambda x, y: ops.concat([x, y], 0), VECTOR, VECTOR),
    "take_along_axis": (lambda x, i: ops.take_along_axis(x, i, 1), ROWS, INDICES),
    "index_select": (lambda x, i: ops.index_select(x, i, 0), VECTOR, INDEX),
}


def zeros(shape, like):
    return ops.full(shape, 0, like.dtype)


# By the op whose rule each one replaces.
FAULTS = {
    "abs: slope 1 at the kink": lambda x, g: ops.where(x >= 0, g, -g),
    "abs: NaN at the kink": lambda x, g: g * x / abs(x),
    "erf: a constant to three digits": lambda x, g: g * 1.13 * ops.exp(-x * x),
    "relu: passes at 0": lambda out, g: ops.where(out >= 0, g, 0),
    "relu6: no upper bound": lambda out, g: ops.where(out > 0, g, 0),
    "silu: a dropped term": lambda x, g: g * ops.sigmoid(x),
    "softplus: overflow": lambda x, g: g * (ops.exp(x) / (1 + ops.exp(x))),
    "tanh: the cotangent is ignored": lambda out: 1 - out * out,
    "tanh: right only for positive values": lambda out, g: g * (1 - out * abs(out)),
    "subtract: a dropped sign": lambda g: (g, g),
    "multiply: swapped operands": lambda x, y, g: (g * x, g * y),
    "multiply: one gradient is missing": lambda y, g: (g * y, None),
    "multiply: a factor is divided out": lambda x, y, g: (g * (x * y) / x, g * x),
    "divide: one division too few": lambda y, out, g: (g / y, -g * out),
    "maximum: a tie goes to one side": lambda x, y, g: (ops.where(x >= y, g, 0), ops.where(x >= y, 0, g)),
    "maximum: a tie goes to both": lambda x, y, g: (ops.where(x >= y, g, 0), ops.where(y >= x, g, 0)),
    "elementwise_pow: NaN at 0": lambda x, y, g: (g * y * x ** (y - 1), g * x**y * ops.log(x)),
    "pow: NaN at 0": lambda x, g, y: g * y * x**y / x,
    "remainder: rounds towards 0": lambda x, y, g: (g, -g * ops.trunc(x / y)),
    "atan2: NaN at the origin": lambda x, y, g: (g * y / (x * x + y * y), -g * x / (x * x + y * y)),
    "max: ties are not shared": lambda x, out, g: ops.where(x == out, g, 0),
    "prod: a zero is divided out": lambda x, g: g * ops.prod(x, 0) / x,
    "cumsum: not reversed": lambda g: ops.cumsum(g, 0),
    "cumprod: a zero is divided out": lambda x, g: ops.cumsum(g * ops.cumprod(x, 0), 0, reverse=True) / x,
    "matmul: a swapped transpose": lambda x, y, g: (g @ y.T, g.T @ x),
    "matmul: a dropped transpose": lambda x, y, g: (g @ y, x.T @ g),
    "where: swapped branches": lambda condition, g: (ops.where(condition, 0, g), ops.where(condition, g, 0)),
    "transpose: not inverted": lambda g, perm: g.transpose(perm),
    "sum: expanded along the wrong axis": lambda x, g: ops.expand(g, x),
    "softmax: always the last axis": lambda out, g: out * (g - (g * out).sum(-1, keepdim=True)),
    "softmax: a dropped reduction": lambda out, g: out * (g - g * out),
    "concat: split from the wrong end": lambda x, g: ops.split(g, [x[1].shape[0], x[0].shape[0]], 0)[::-1],
    "take_along_axis: the scatter overwrites": lambda arr, indices, g: ops.put_along_axis(
        zeros(arr, g), indices, g, 1, reduce="assign"
    ),
    "index_select: negative indices are clamped": lambda x, index, g: ops.index_add(
        zeros(x, g), ops.maximum(index, 0), g, 0
    ),
}


def program(name):
    function, *inputs = PROGRAMS[name]
    return pdx.trace(function, inputs)


def assert_caught(name, rules=()):
    report = pdx.check(program(name), rules=rules)
    assert not report.ok, report
    assert sum(math.prod(x.shape) for x in report.counterexample.inputs.values()) <= 32, "it is not shrunk"


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_no_false_alarm(name):
    report = pdx.check(program(name))
    assert report.ok, report


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_rule(fault):
    name = fault.partition(":")[0]
    assert_caught(name, [pdx.rule(getattr(ops, name).grad)(FAULTS[fault])])


@pytest.mark.usefixtures("careless_fold")
def test_a_pass_through_when_shapes_are_merely_compatible():
    assert_caught("add")


def test_a_dropped_reduction(monkeypatch):
    monkeypatch.setattr(GradientRule, "_fit", lambda self, name, grad, primal: grad)
    assert_caught("multiply")


def test_a_reduction_to_the_wrong_operand(monkeypatch):
    right, first = GradientRule._fit, {}
    monkeypatch.setattr(
        GradientRule,
        "_fit",
        lambda self, name, grad, primal: right(self, name, grad, first.setdefault(primal.facts, primal)),
    )
    assert_caught("maximum")


def test_a_mean_in_place_of_the_reduction(monkeypatch):
    right = GradientRule._fit

    def wrong(self, name, grad, primal):
        return right(self, name, grad, primal) / ops.maximum(
            right(self, name, ops.full(grad.shape, 1, grad.dtype), primal), 1
        )

    monkeypatch.setattr(GradientRule, "_fit", wrong)
    assert_caught("add")


def test_a_slice_in_place_of_the_reduction(monkeypatch):
    monkeypatch.setattr(GradientRule, "_fit", lambda self, name, grad, primal: grad[: primal.shape[0]])
    assert_caught("subtract")


def masked_log_softmax(x, mask):
    return ops.log_softmax(x + mask, -1)


# Each is right at ordinary values and small sizes: (the op, the program, its inputs, the rule).
SUBTLE_FAULTS = {
    "an epsilon in a divisor": ("log", ops.log, [VECTOR], lambda x, g: g / (x + 1e-9)),
    "a clamped divisor": ("sqrt", ops.sqrt, [VECTOR], lambda out, g: g / ops.maximum(2 * out, 1e-4)),
    "a clip's bound is left out": (
        "clip",
        lambda x: ops.clip(x, -0.37, 11.3),
        [VECTOR],
        lambda x, g: (ops.where((x >= -0.37) & (x < 11.3), g, 0), None, None),
    ),
    "padding_idx is ignored": (
        "embedding",
        lambda ids, table: ops.embedding(ids, table, padding_idx=777),
        [INDEX, pdx.InputSpec([1000, 2])],
        lambda x, weight, g: ops.index_add(zeros(weight, g), x, g, 0),
    ),
    "padding_idx is ignored in a table of any size": (
        "embedding",
        lambda ids, table: ops.embedding(ids, table, padding_idx=50),
        [INDEX, pdx.InputSpec([None, 2])],
        lambda x, weight, g: ops.index_add(zeros(weight, g), x, g, 0),
    ),
    "ignore_index is ignored": (
        "sigmoid_cross_entropy_with_logits",
        ops.sigmoid_cross_entropy_with_logits,
        [pdx.InputSpec(["n"]), pdx.InputSpec(["n"])],
        lambda x, label, g: (g * (ops.sigmoid(x) - label), -g * x, None),
    ),
    "a cotangent is divided out": ("exp", ops.exp, [VECTOR], lambda out, g: g * g * out / g),
    "a cotangent is clipped": ("exp", ops.exp, [VECTOR], lambda out, g: ops.clip(g, -1e3, 1e3) * out),
    "a small cotangent is dropped": ("exp", ops.exp, [VECTOR], lambda out, g: ops.where(abs(g) < 1e-6, 0, g * out)),
    "wrong past element 100": (
        "exp",
        ops.exp,
        [VECTOR],
        lambda out, g: ops.where(ops.arange(0, g.shape[0]) < 100, g * out, 0),
    ),
    "a masked score gives NaN": (
        "log_softmax",
        masked_log_softmax,
        [ROWS, ROWS],
        lambda out, g: g - ops.exp(out) * g.sum(-1, keepdim=True) + 0 * out,
    ),
}


@pytest.mark.parametrize(("name", "function", "inputs", "rule"), SUBTLE_FAULTS.values(), ids=SUBTLE_FAULTS)
def test_a_subtle_fault(name, function, inputs, rule):
    program = pdx.trace(function, inputs)
    assert not pdx.check(program, rules=[pdx.rule(getattr(ops, name).grad)(rule)]).ok


@pytest.mark.slow
@pytest.mark.parametrize("row", SUBTLE_FAULTS.values(), ids=SUBTLE_FAULTS)
def test_no_false_alarm_without_the_subtle_fault(row):
    report = pdx.check(pdx.trace(row[1], row[2]), budget=4)
    assert report.ok, report


@pytest.mark.parametrize("in_a_target", [False, True])
def test_a_rule_that_is_never_used_is_named(in_a_target):
    @pdx.rule(ops.cos.grad)
    def idle(g):
        return g

    options = {"target": pdx.Target(pdx.PRIMITIVES, rules=[idle])} if in_a_target else {"rules": [idle]}
    with pytest.warns(UserWarning, match="idle.*never used"):
        report = pdx.check(program("tanh"), budget=1, **options)
    assert report.unused_rules == ("idle (for pd.cos_grad)",)
    assert "never used: the rule idle" in str(report)
