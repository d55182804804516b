"""A user's own rules and ops, through the public names alone. Every annotation in this file is a string."""

from __future__ import annotations

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import numpy as np
import pytest
from numpy.testing import assert_allclose

import xdsl_paddle as pdx
from xdsl_paddle import Axis, Tensor, ops

X = np.array([[-1.5, 0.0, 0.5], [2.0, 1.0, -0.25]])
G = np.array([[1.0, 2.0, 3.0], [-1.0, 0.5, 4.0]])
SLOPE = 1 / np.cosh(X) ** 2


def traced(function, count=1, dtype="float64"):
    return pdx.trace(function, [pdx.InputSpec(["n", 3], dtype)] * count)


def lowered(function, *rules, count=1, keep=()):
    return pdx.decompose(pdx.vjp(traced(function, count)), keep, rules=rules)


def times(factor):
    return pdx.rule(ops.tanh.grad)(lambda g: g * factor)


@pdx.op
def bell(x: Tensor, *, width: float = 1.0) -> Tensor:
    return ops.exp(-x * x / width)


@pdx.rule(bell.grad)
def bell_grad(x, out, g, width):
    return g * out * x * (-2 / width)


def test_a_rule_holds_for_one_call():
    gradient = pdx.vjp(traced(ops.tanh))
    assert_allclose(pdx.decompose(gradient, rules=[times(7)])(X, G)[1], 7 * G)
    assert_allclose(pdx.decompose(gradient)(X, G)[1], G * SLOPE)
    assert_allclose(gradient(X, G)[1], G * SLOPE)


def test_threads_keep_their_own_rules():
    gradient, inside = pdx.vjp(traced(ops.tanh)), threading.Barrier(3, timeout=60)

    def work(factor):
        @pdx.rule(ops.tanh.grad)
        def waits(g):
            inside.wait()
            return g * factor if factor else NotImplemented

        return pdx.decompose(gradient, rules=[waits])(X, G)[1]

    with ThreadPoolExecutor(3) as pool:
        assert_allclose(list(pool.map(work, [2, 3, 0])), [2 * G, 3 * G, G * SLOPE])


def test_a_rule_reaches_into_composites():
    @pdx.op
    def shrink(x: Tensor):
        return x - ops.tanh(x)

    assert_allclose(lowered(shrink, times(7))(X, G)[1], G - 7 * G)


def test_inside_a_rule_its_own_grad_op_is_the_built_in_one():
    @pdx.rule(ops.tanh.grad)
    def clipped(out, g):
        return ops.tanh.grad(out, ops.clip(g, -1, 1))

    low = lowered(lambda x: ops.tanh(x) + ops.tanh(2 * x), clipped)
    assert_allclose(low(X, G)[1], G.clip(-1, 1) * (SLOPE + 2 / np.cosh(2 * X) ** 2))


def test_two_rules_for_one_op_are_refused():
    with pytest.raises(pdx.Error, match=r"two rules for pd\.tanh_grad"):
        lowered(ops.tanh, times(2), times(3))


def test_a_kept_op_needs_no_rule():
    low = lowered(ops.tanh, times(7), keep=["tanh"])
    assert "pd.tanh_grad" in str(low)
    assert_allclose(low(X, G)[1], G * SLOPE)


def test_vjp_applies_rules_to_the_grad_ops_that_it_is_given():
    second = pdx.vjp(pdx.vjp(traced(ops.tanh)), rules=[times(7)])
    assert_allclose(second(X, G, 0 * G, X)[3], 7 * X)


def test_a_gradient_is_cast_to_its_operand_and_none_is_zeros():
    rule = pdx.rule(ops.multiply.grad)(lambda g: (g.astype("float32"), None))
    _, dx, dy = lowered(ops.multiply, rule, count=2)(X, X, G)
    assert dx.dtype == dy.dtype == np.float64
    assert_allclose([dx, dy], [G, 0 * G])


def joined(x):
    return ops.concat([x, x * x], 1)


@pytest.mark.parametrize(
    ("op", "function", "message"),
    [
        (ops.tanh, lambda g: g.sum(1), r"tanh_grad.*its rule returns .* for x, which is"),
        (ops.tanh, lambda g: g[:, :2], r"its rule returns .* for x, which is"),
        (ops.tanh, lambda g: g > 0, "a floating-point tensor or None for x"),
        (ops.tanh, lambda g: 1.0, "a floating-point tensor or None for x, not 1.0"),
        (ops.tanh, lambda g: (g, g), "a gradient for each of x, not 2"),
        (ops.multiply, lambda g: g, "a gradient for each of x, y, not 1"),
        (ops.multiply, lambda g: (g, g[:, :2]), "for y, which cannot be summed to"),
        (ops.concat, lambda g: [g], "a list of 2 gradients for x"),
        (ops.tanh, lambda g: g if g > 0 else -g, "no truth value"),
        (ops.tanh, lambda g: {}["slope"], r"tanh_grad.*its rule, <lambda>, raised KeyError\('slope'\)"),
    ],
)
def test_a_faulty_rule_is_named(op, function, message):
    with pytest.raises(pdx.Error, match=message):
        lowered(lambda x: joined(ops.tanh(x)), pdx.rule(op.grad)(function))


def test_a_rule_that_keeps_a_tensor_is_refused():
    seen = []
    rule = pdx.rule(ops.tanh.grad)(lambda g: seen.append(g) or seen[0])
    lowered(ops.tanh, rule)
    with pytest.raises(pdx.Error, match="another trace"):
        lowered(ops.tanh, rule)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: pdx.rule("tanh"), "a rule is for an op"),
        (lambda: pdx.rule(ops.tanh.grad)(lambda x, g: g), "no parameter 'x'; it has out, g"),
        (lambda: pdx.rule(ops.exp.grad)(times(2)), "not a plain function"),
        (lambda: lowered(ops.tanh, lambda g: g), "decorated with pdx.rule"),
        (lambda: pdx.op("mylib.bell"), "options go by keyword"),
        (lambda: pdx.op(name="pd.tanh")(bell.function), "use another prefix"),
        (lambda: pdx.op(name="bell")(bell.function), "two ASCII words"),
        (lambda: pdx.op(name="user.bell_grad")(bell.function), "kept for grad ops"),
        (lambda: pdx.op(results="x")(bell.function), "the name x is taken"),
        (lambda: pdx.op(name="a.b")(lambda x: x), "op a.b: the parameter x needs an annotation"),
        (lambda: pdx.op(name="a.b")(lambda g: g), "the name g is taken"),
        (lambda: pdx.op(name="a.b")(lambda *xs: xs), r"list\[Tensor\]"),
        (lambda: traced(lambda x: bell(x, width="wide")), "width: a number is needed"),
        (lambda: traced(pdx.op(results="a, b")(bell.function)), "returns 1 tensors, and `results` names 2"),
        (lambda: traced(lambda x: bell(pdx.op(bell.function)(x))), "has the same name"),
        (lambda: pdx.parse(str(traced(bell))), r"user\.bell"),
        (lambda: pdx.parse(str(traced(bell)), ops=[bell, pdx.op(bell.function)]), "two ops named user.bell"),
        (lambda: pdx.parse(str(traced(bell)), ops=[bell.function]), "decorated with pdx.op"),
    ],
)
def test_misuse_is_explained(misuse, message):
    with pytest.raises(pdx.Error, match=message):
        misuse()


def test_none_is_never_read_back_as_a_default():
    def shifted(x: Tensor, by: float | None = 1.0):
        return x if by is None else x + by

    with pytest.raises(pdx.Error, match="None must be its default"):
        pdx.op(shifted)


def test_an_annotation_that_cannot_be_found():
    from xdsl_paddle import Tensor as Local

    def twice(x: Local):
        return x * 2

    with pytest.raises(pdx.Error, match=r"op user\.twice: its annotations.*Local"):
        pdx.op(twice)


@pytest.mark.parametrize("rules", [[], [bell_grad]], ids=["derived", "rule"])
def test_an_op_has_two_derivatives(rules):
    y = np.exp(-X * X / 2)
    first = pdx.vjp(traced(lambda x: bell(x, width=2)))
    second = pdx.vjp(first, "x0", rules=rules)
    for form in (first, pdx.decompose(first, rules=rules)):
        assert_allclose(form(X, G), [y, -G * X * y])
    for form in (second, pdx.decompose(second, rules=rules)):
        assert_allclose(form(X, G, 0 * G, np.ones_like(G))[2], G * (X * X - 1) * y, atol=1e-15)


def test_a_rule_that_uses_the_result_alone_frees_the_operand():
    @pdx.op
    def grow(x: Tensor):
        return ops.exp(3 * x)

    rule = pdx.rule(grow.grad)(lambda out, g: 3 * g * out)
    assert_allclose(pdx.vjp(traced(grow))(X, G)[1], 3 * G * np.exp(3 * X))
    _, backward = pdx.split(lowered(grow, rule), save_all=True)
    assert_allclose(backward(np.exp(3 * X), G), 3 * G * np.exp(3 * X))


def test_an_op_named_like_a_built_in_one_is_apart_from_it():
    @pdx.op
    def tanh(x: Tensor):
        return 5 * x

    text = str(pdx.vjp(traced(lambda x: tanh(x) + ops.tanh(x))))
    assert_allclose(pdx.parse(text, ops=[tanh])(X, G), [5 * X + np.tanh(X), G * (5 + SLOPE)])
    assert_allclose(lowered(ops.tanh)(X, G)[1], G * SLOPE)


def test_an_op_is_kept_saved_and_loaded(tmp_path):
    low = lowered(lambda x: bell(x, width=2), keep=["user.bell"])
    assert "user.bell_grad" in str(low)
    pdx.save(low, tmp_path / "bell.mlir")
    again = pdx.load(tmp_path / "bell.mlir", ops=[bell])
    assert str(again) == str(low)
    assert_allclose(pdx.decompose(again, rules=[bell_grad])(X, G)[1], -G * X * np.exp(-X * X / 2))


def test_every_kind_of_parameter():
    @pdx.op(name="mylib.mix")
    def mix(
        xs: list[Tensor],
        axis: Axis,
        picks: tuple[int, ...],
        sign: Literal["+", "-"],
        twice: bool,
        bias: Tensor | None = None,
    ) -> list[Tensor]:
        assert (bias, axis) == (None, 1)
        return [ops.cumsum(xs[pick], axis) * int(f"{sign}{1 + twice}") for pick in picks]

    gradient = pdx.vjp(traced(lambda x, y: mix([x, y], -1, [1, 1], "-", True), count=2))
    back = -4 * G[:, ::-1].cumsum(1)[:, ::-1]
    for form in (pdx.parse(str(gradient), ops=[mix]), pdx.decompose(gradient)):
        assert_allclose(form(G, X, G, G), [-2 * X.cumsum(1), -2 * X.cumsum(1), 0 * G, back])


def test_two_results_and_broadcasting():
    @pdx.op(results="total, product", broadcasts=True)
    def both(x: Tensor, y: Tensor):
        return x + y, x * y

    @pdx.rule(both.grad)
    def both_grad(x, y, total_grad, product_grad):
        assert total_grad is None
        return product_grad * y, product_grad * x

    gradient = pdx.vjp(pdx.trace(lambda x, y: both(x, y)[1], [pdx.InputSpec([None, 3], "float64")] * 2))
    for form in (gradient, pdx.decompose(gradient, rules=[both_grad])):
        _, dx, dy = form(X, X[:1], G)
        assert_allclose(dx, G * X[:1])
        assert_allclose(dy, (G * X).sum(0, keepdims=True))


def test_half_precision_is_computed_in_float32():
    x = np.full((1, 3), 300, "float16")  # its square is not a float16
    gradient = pdx.vjp(traced(lambda x: bell(x, width=90_000), dtype="float16"))
    for form in (gradient, pdx.decompose(gradient, rules=[bell_grad])):
        out, dx = form(x, np.ones_like(x))
        assert out.dtype == dx.dtype == np.float16
        assert_allclose([out[0, 0], dx[0, 0]], [np.exp(-1), -np.exp(-1) / 150], rtol=2e-3)
