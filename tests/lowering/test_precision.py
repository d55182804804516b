"""Mixed precision as a pass."""

import ml_dtypes
import numpy as np
import pytest
from support import random_arrays, traced

import xdsl_paddle as pdx
from xdsl_paddle import ops


def rounded(x):
    return x.astype(ml_dtypes.bfloat16).astype("float64")


def test_only_the_operands_of_products_are_rounded():
    program = traced(lambda x, w, b: ops.tanh(x @ w + b), [None, 8], [8, 4], [4], dtype="float32")
    x, w, b, g = random_arrays((5, 8), (8, 4), (4,), (5, 4), dtype="float32")
    w = w / 10
    out = np.tanh(rounded(x) @ rounded(w) + b)
    slope = g * (1 - out**2)
    expected = out, rounded(slope) @ rounded(w).T, rounded(x).T @ rounded(slope), slope.sum(0)
    for ours, theirs in zip(pdx.decompose(pdx.vjp(program), precision="bfloat16")(x, w, b, g), expected, strict=True):
        assert ours.dtype == "float32"
        np.testing.assert_allclose(ours, theirs, rtol=2e-5)


def test_a_convolution_that_is_kept_whole_is_rounded_as_its_products_would_be():
    gradient = pdx.vjp(
        traced(lambda x, w: ops.conv2d(x, w, paddings=[1, 1]), [2, 3, 5, 5], [4, 3, 3, 3], dtype="float32")
    )
    arrays = random_arrays((2, 3, 5, 5), (4, 3, 3, 3), (2, 4, 5, 5), dtype="float32")
    expected = gradient(*(rounded(x).astype("float32") for x in arrays))
    for keep in ([], ["pd.conv2d"]):
        for ours, theirs in zip(pdx.decompose(gradient, keep, precision="bfloat16")(*arrays), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=2e-6)


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda x: ops.affine_grid(x[:, :2], [2, 1, 50, 50]), "float32"),
        (ops.inverse, "float32"),
        (lambda x: x @ x, "float64"),
    ],
)
def test_coordinates_factors_and_float64_keep_their_precision(function, dtype):
    text = str(pdx.decompose(pdx.vjp(traced(function, [2, 3, 3], dtype=dtype)), precision="bfloat16"))
    assert "pd.matmul" in text and "bf16" not in text


def test_the_backward_pass_is_given_bfloat16_where_only_a_product_reads():
    program = traced(lambda x, w: ops.cumsum(x, 0) @ w, [None, 8], [8, 8], dtype="float32")
    forward, _ = pdx.split(pdx.decompose(pdx.vjp(program, "x1"), precision="bfloat16"))
    _, *saved = forward(*random_arrays((5, 8), (8, 8), dtype="float32"))
    assert [x.dtype.name for x in saved if x.shape == (5, 8)] == ["bfloat16"]


def test_another_precision_is_refused():
    program = traced(ops.matmul, [2, 2], [2, 2])
    for transform in (pdx.decompose, pdx.compile):
        with pytest.raises(pdx.Error, match=r"precision must be .* not 'float16'"):
            transform(program, precision="float16")
    with pytest.raises(pdx.Error, match="needs a target that has that dtype"):
        pdx.decompose(program, target=pdx.Target(pdx.PRIMITIVES, ["float32", "int64", "bool"]), precision="bfloat16")


@pytest.mark.slow
def test_a_small_transformer_trains_to_the_same_loss():
    shapes = {"table": (11, 32), "places": (8, 32), "up": (32, 64), "down": (64, 32), "out": (32, 11)}
    shapes |= dict.fromkeys("qkv", (32, 32))

    def loss(ids, *arrays):
        w = dict(zip(shapes, arrays, strict=True))
        x = ops.embedding(ids, w["table"]) + w["places"]
        h = ops.layer_norm(x, begin_norm_axis=2)[0]
        x = x + ops.softmax(ops.matmul(h @ w["q"], h @ w["k"], transpose_y=True) / 6) @ (h @ w["v"])
        x = x + ops.gelu(ops.layer_norm(x, begin_norm_axis=2)[0] @ w["up"]) @ w["down"]
        return ops.cross_entropy_with_softmax(x @ w["out"], ids[:, ::-1].reshape([-1, 8, 1]))[1].mean()

    program = traced(loss, pdx.InputSpec([None, 8], "int64"), *map(list, shapes.values()), dtype="float32")

    def losses(precision):
        fast = pdx.compile(pdx.value_and_grad(program), precision=precision)
        rng = np.random.default_rng(0)
        weights = [rng.normal(0, 0.2, shape).astype("float32") for shape in shapes.values()]
        for _ in range(300):
            value, *gradients = fast(rng.integers(0, 11, (32, 8)), *weights)
            weights = [w - np.float32(0.2) * g for w, g in zip(weights, gradients, strict=True)]
            yield value

    wide, narrow = (np.array(list(losses(each))) for each in ("float32", "bfloat16"))
    assert wide[-20:].mean() < wide[0] / 10 and (wide != narrow).any()
    np.testing.assert_allclose(narrow[-20:].mean(), wide[-20:].mean(), rtol=0.05)
