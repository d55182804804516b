"""The places where formulas that are right on paper go wrong. Every expected value is worked out in closed form."""

from math import e, inf, log, nan, pi, sqrt

import compare
import numpy as np
import pytest
from case import run

import xdsl_paddle as pdx
from xdsl_paddle import ops

# The grad op, its decomposition, and the gradient of the decomposed forward op.
ROUTES = {
    "grad op": pdx.vjp,
    "rule": lambda program, *wrt: pdx.decompose(pdx.vjp(program, *wrt)),
    "body": lambda program, *wrt: pdx.vjp(pdx.decompose(program), *wrt),
}
every_route = pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
LONG = 2**17
TWICE = np.array([1, 0, 1])


def traced(function, *arrays):
    return pdx.trace(function, [pdx.InputSpec([None] * x.ndim, x.dtype) for x in arrays])


def assert_close(actual, expected):
    """Relative to each element, so that a tiny or a zero answer counts. A number stands for all elements."""
    rtol = {"float16": 2e-3, "bfloat16": 2e-2}.get(actual.dtype.name, 1e-5)
    compare.assert_close(actual.astype(float), np.broadcast_to(expected, actual.shape), rtol, same_dtype=False)


def table(**rows):
    return pytest.mark.parametrize("row", rows.values(), ids=rows)


def check(route, function, x, out, dx, g=1, dtype="float32"):
    x = np.asarray(x, dtype)
    program = traced(function, x)
    result, gradient = route(program)(x, np.broadcast_to(np.asarray(g, dtype), program(x).shape))
    assert gradient.shape == x.shape
    assert_close(result, out)
    assert_close(gradient, dx)


def cumprod(x):
    return ops.cumprod(x, 0)


def norm(order):
    return lambda x: ops.p_norm(x, order)


def put(reduce, include_self=True):
    """Puts the last three elements into the first two, at 1, 0 and 1."""
    return lambda x: ops.put_along_axis(x[:2], TWICE, x[2:], 0, reduce, include_self)


def pool(**options):
    return lambda x: ops.pool2d(x.reshape([1, 1, 1, -1]), [1, 2], **options).reshape([-1])


def layer_norm(x):
    return ops.layer_norm(x, epsilon=1e-20, begin_norm_axis=0)[0]


def batch_norm(x):
    return ops.batch_norm(x.reshape([-1, 1]), [0.0], [1.0], epsilon=1e-20)[0].reshape([-1])


def group_norm(x):
    return ops.group_norm(x.reshape([1, 1, -1]), epsilon=1e-20)[0].reshape([-1])


def cross_entropy(label, **options):
    return lambda x: ops.cross_entropy_with_softmax(x, label, **options)[1]


# Each row: the function, its argument, its result, its gradient, and the cotangent if that is not 1.
@every_route
@table(
    prod_one_zero=(ops.prod, [2, 0, 3], 0, [0, 6, 0]),
    prod_two_zeros=(ops.prod, [0, 5, 0], 0, 0),
    prod_zero_before_huge=(ops.prod, [0, 1e30, 1e30, 1e-30], 0, [1e30, 0, 0, 0]),
    cumprod=(cumprod, [2, 0, 3, 0, 5], [2, 0, 0, 0, 0], [1, 8, 0, 0, 0]),
    cumprod_reversed=(lambda x: ops.cumprod(x, 0, True, True), [2, 3, 0], [0, 0, 1], [0, 0, 4]),
    put_mul=(put("mul"), [0, 2, 0, 3, 5], 0, [3, 0, 10, 0, 0]),
    pow_0=(lambda x: x**0, [0], 1, 0),
    pow_1=(lambda x: x**1, [0], 0, 1),
    pow_of_tensors=(lambda x: x[:3] ** x[3:], [0, 0, 0, 0, 1, 2.5], [1, 0, 0], [0, 1, 0, 0, 0, 0]),
    pow_of_negative=(lambda x: ops.elementwise_pow(x, 3.0), [-2], -8, 12),
    **{f"norm_{p}": (norm(p), [0, 0], 0, 0) for p in (0, 0.5, 1, 2, 3, -1, inf, -inf)},
    **{f"norm_{p}_of_one_zero": (norm(p), [0, -2], 2, [0, -1]) for p in (0.5, 1, 1.5, 2, inf)},
    negative_norm_of_one_zero=(norm(-2), [0, 1e-30, 1], 0, 0),
    frobenius_norm=(ops.frobenius_norm, [[0, 0]], 0, 0),
    dist=(lambda x: ops.dist(x, [1.0, 2.0]), [1, 2], 0, 0),
    atan2=(lambda x: ops.atan2(x[0], x[1]), [0, 0], 0, 0),
    constant_row=(lambda x: ops.layer_norm(x, epsilon=0.25, begin_norm_axis=0)[0], [7, 7], 0, [1, -1], [1, 0]),
    class_of_no_weight=(cross_entropy([0.0, 1.0], soft_label=True, use_softmax=False), [0, 0.5], log(2), [0, -2]),
)
def test_zeros(route, row):
    check(route, *row)


@every_route
@table(
    gather=(lambda x: ops.gather(x, TWICE), [3, 4], [4, 3, 4], [2, 5], [1, 2, 4]),
    gather_nd=(lambda x: ops.gather_nd(x, [[1], [0], [-1]]), [3, 4], [4, 3, 4], [2, 5], [1, 2, 4]),
    take_along_axis=(lambda x: ops.take_along_axis(x, TWICE, 0), [3, 4], [4, 3, 4], [1, 2]),
    embedding=(lambda x: ops.embedding(TWICE, x), [[3], [4]], [[4], [3], [4]], [[1], [2]]),
    put_assign=(put("assign"), [1, 2, 3, 4, 5], [4, 5], [0, 0, 0, 1, 1]),
    put_add=(put("add"), [1, 2, 3, 4, 5], [5, 10], 1),
    put_mean=(put("mean"), [1, 2, 3, 4, 7], [2.5, 4], [1 / 2, 1 / 3, 1 / 3, 1 / 2, 1 / 3]),
    scatter=(lambda x: ops.scatter(x[:2], TWICE, x[2:]), [1, 2, 3, 4, 5], [4, 5], [0, 0, 0, 1, 1]),
    scatter_sum=(lambda x: ops.scatter(x[:2], TWICE, x[2:], False), [1, 2, 3, 4, 5], [4, 8], [0, 0, 1, 1, 1]),
    index_put=(lambda x: ops.index_put(x[:2], [np.array([1, -1])], x[2:]), [1, 2, 3, 4], [1, 4], [1, 0, 0, 1]),
)
def test_repeated_indices(route, row):
    check(route, *row)


@every_route
@table(
    **{name: (getattr(ops, name), [3, 1, 3], 3, [0.5, 0, 0.5]) for name in ("max", "amax")},
    **{name: (getattr(ops, name), [1, 3, 1], 1, [0.5, 0, 0.5]) for name in ("min", "amin")},
    maximum=(lambda x: ops.maximum(x[0], x[1]), [2, 2], 2, 0.5),
    minimum=(lambda x: ops.minimum(x[0], x[1]), [2, 2], 2, 0.5),
    fmax=(lambda x: ops.fmax(x[:2], x[2:]), [2, nan, 2, 1], [2, 1], [1, 0, 0, 1]),
    topk=(lambda x: ops.topk(x, 2)[0], [3, 1, 3, 3], 3, [1, 0, 2, 0], [1, 2]),
    sort=(lambda x: ops.argsort(x, descending=True)[0], [1, 3, 1], [3, 1, 1], [2, 1, 4], [1, 2, 4]),
    max_pool=(pool(), [2, 2, 2], 2, [1, 1, 0]),
    max_pool_beside_padding=(pool(paddings=[0, 1]), [-inf, 2], [-inf, 2, 2], [1, 2]),
    put_amax=(put("amax"), [1, 5, 5, 0, 5], [1, 5], [1, 1 / 3, 1 / 3, 0, 1 / 3]),
    norm=(norm(inf), [2, -2, 1], 2, [1, -1, 0]),
    clip=(lambda x: ops.clip(x, 0, 1), [0, 1], [0, 1], 1),
    hardswish=(ops.hardswish, [-3, 3], [0, 3], [0, 1]),
    put_amax_of_the_lowest=(put("amax", False), [1, 2, -inf, -inf, -inf], -inf, [0, 0, 0.5, 1, 0.5]),
    put_amin_of_the_highest=(put("amin", False), [1, 2, inf, inf, 3], [inf, 3], [0, 0, 0, 1, 1]),
    bce_loss=(lambda x: ops.bce_loss(x, [1.0, 0.0, 0.0, 1.0]), [0, 1, 0, 1], [100, 100, 0, 0], [-1e12, 1e12, 0, 0]),
)
def test_ties(route, row):
    check(route, *row)


@every_route
@table(
    sum=(ops.sum, 0),
    prod=(ops.prod, 1),
    max=(ops.max, -inf),
    min=(ops.min, inf),
    mean=(ops.mean, nan),
    logsumexp=(ops.logsumexp, -inf),
    **{f"norm_{p}": (norm(p), 0) for p in (1, 2, 3, inf)},
    matmul=(lambda x: x @ x, 0),
)
def test_empty_axis(route, row):
    check(route, row[0], [], row[1], 0)


@every_route
@table(
    relu=(ops.relu, [-1, 0], 0, 0, inf),
    relu6=(ops.relu6, [-1, 7], [0, 6], 0, inf),
    hardtanh=(ops.hardtanh, [-2, inf], [-1, 1], 0, inf),
    hardsigmoid=(ops.hardsigmoid, [-4, 4], [0, 1], 0, inf),
    hardswish=(ops.hardswish, [-inf, -4, inf], [0, 0, inf], [0, 0, inf], inf),
    hardshrink=(ops.hardshrink, [0.1], 0, 0, inf),
    softshrink=(ops.softshrink, [0.1], 0, 0, inf),
    thresholded_relu=(ops.thresholded_relu, [0.5], 0, 0, inf),
    prelu=(lambda x: ops.prelu(x[:1], x[1:]), [2, 0.5], 2, [inf, 0], inf),
    clip=(lambda x: ops.clip(x, 0, 1), [-inf, 2], [0, 1], 0, inf),
    logit=(lambda x: ops.logit(x, 0.25), [0, 1], [-log(3), log(3)], 0, inf),
    abs=(ops.abs, [0], 0, 0, inf),
    **{name: (getattr(ops, name), [1], 1, 0, inf) for name in ("floor", "ceil", "round", "trunc", "sign")},
    masked_fill=(lambda x: ops.masked_fill(x, [True, False], 2.0), [nan, 1], [2, 1], [0, inf], inf),
    maximum=(lambda x: ops.maximum(x[0], x[1]), [1, 2], 2, [0, inf], inf),
    fmin=(lambda x: ops.fmin(x[0], x[1]), [1, 2], 1, [inf, 0], inf),
    max=(ops.max, [1, 2], 2, [0, inf], inf),
    norm=(norm(inf), [1, 2], 2, [0, inf], inf),
    topk=(lambda x: ops.topk(x, 1)[0], [1, 2], 2, [0, inf], inf),
    max_pool=(pool(), [1, 2], 2, [0, inf], inf),
    adaptive_pool=(pool(adaptive=True, pooling_type="avg"), [2, 4, 6], [3, 5], [0.5, inf, inf], [1, inf]),
    put_assign=(put("assign"), [1, 2, 3, 4, 5], [4, 5], [0, 0, 0, inf, inf], inf),
    tril=(ops.tril, [[1, inf]], [[1, 0]], [[inf, 0]], inf),
    dropout=(lambda x: ops.dropout(x, 1.0)[0], [inf], 0, 0, inf),
    padding_row=(lambda x: ops.embedding([0], x, 0), [[inf]], 0, 0, inf),
    ignored_label=(cross_entropy(np.array([-100])), [-inf, -inf], 0, 0, inf),
    softmax=(ops.softmax, [0, -inf, 0], [0.5, 0, 0.5], [0.25, 0, -0.25], [1, 1, 0]),
    log_softmax=(ops.log_softmax, [0, -inf, 0], [-log(2), -inf, -log(2)], [0.5, 0, -0.5], [1, 0, 0]),
    soft_label=(cross_entropy([1.0, 0.0, 0.0], soft_label=True), [0, -inf, 0], log(2), [-0.5, 0, 0.5]),
    logsumexp=(ops.logsumexp, [-inf, -inf], -inf, 0),
    logcumsumexp=(ops.logcumsumexp, [-inf, 0, 0], [-inf, 0, log(2)], [0, 1.5, 0.5]),
)
def test_masks_select(route, row):
    check(route, *row)


SPREAD = np.array([-1, 0, 1]) * sqrt(1.5)  # three evenly spaced numbers, standardised
SLOPES = np.array([1, -2, 1]) * sqrt(1.5) / 6  # the gradient of the first, if they are 1 apart
NORMS = {"layer_norm": layer_norm, "batch_norm": batch_norm, "group_norm": group_norm}


@every_route
@table(
    sigmoid=(ops.sigmoid, [-200, 200], [0, 1], 0),
    logsigmoid=(ops.logsigmoid, [-200, 200], [-200, 0], [1, 0]),
    softplus=(lambda x: ops.softplus(x, threshold=inf), [-200, 200], [0, 200], [0, 1]),
    **{name: (getattr(ops, name), [-3e38, 3e38], [0, 3e38], [0, 1]) for name in ("silu", "mish", "gelu", "hardswish")},
    gelu_by_tanh=(lambda x: ops.gelu(x, True), [-1e30, 1e30], [0, 1e30], [0, 1]),
    **{name: (getattr(ops, name), [-1e30, 1e30], [-1, 1e30], [0, 1]) for name in ("elu", "celu")},
    softsign=(ops.softsign, [1e20], 1, 1e-10, 1e30),
    atan=(ops.atan, [1e20, -inf], [pi / 2, -pi / 2], [1e-10, 0], 1e30),
    atan2=(lambda x: ops.atan2(x[0], x[1]), [1e-30, 1e-30], pi / 4, [5e29, -5e29]),
    divide=(lambda x: x[0] / x[1], [1e30, 1e30], 1, [1e-30, -1e-30]),
    reciprocal=(ops.reciprocal, [1e-25], 1e25, -1e30, 1e-20),
    rsqrt=(ops.rsqrt, [1e-30], 1e15, -5e34, 1e-10),
    round=(lambda x: ops.round(x, 3), [3e38], 3e38, 0),
    softmax=(ops.softmax, [3e38, 3e38, -3e38], [0.5, 0.5, 0], [0.25, -0.25, 0], [1, 0, 0]),
    logsumexp=(ops.logsumexp, [1e30, 1e30], 1e30, 0.5),
    cross_entropy=(cross_entropy(np.array([1])), [500, -500], 1000, [1, -1]),
    logcumsumexp=(ops.logcumsumexp, [-500, 500, 500], [-500, 500, 500 + log(2)], [1, 1.5, 0.5]),
    logcumsumexp_far_out=(ops.logcumsumexp, [-1e9, -1e9], -1e9, [1.5, 0.5]),
    logcumsumexp_far_apart=(ops.logcumsumexp, [-3e38, 0, 0, 1e30], [-3e38, 0, log(2), 1e30], [1, 1.5, 0.5, 1]),
    logcumsumexp_tiny_cotangent=(ops.logcumsumexp, [0, 0], [0, log(2)], [1.5e-30, 5e-31], 1e-30),
    prod=(ops.prod, [1e30, 1e30, 1e-30, 1e-30], 1, [1e-30, 1e-30, 1e30, 1e30]),
    cumprod=(cumprod, [1e-30, 1e-30], [1e-30, 0], [1, 1e-30]),
    put_mul=(put("mul"), [1, 1e-30, 1e-30, 1, 1], [1, 0], [1, 1e-30, 1e-30, 1, 0]),
    huge_norm=(norm(2), [3e30, 4e30], 5e30, [0.6, 0.8]),
    tiny_norm=(norm(2), [3e-30, 4e-30], 5e-30, [0.6, 0.8]),
    norm_times_cotangent=(norm(2), [3e15, 4e15], 5e15, [6e24, 8e24], 1e25),
    tiny_norm_times_cotangent=(norm(3), [1e-30, 0], 1e-30, [1e-25, 0], 1e-25),
    dist=(lambda x: ops.dist(x, [0.0, 0.0]), [3e30, 4e30], 5e30, [6e24, 8e24], 1e25),
    modulus=(lambda x: abs(ops.as_complex(x)), [3e30, 4e30], 5e30, [6e24, 8e24], 1e25),
    lp_pool=(lambda x: ops.lp_pool2d(x.reshape([1, 1, 1, 2]), [1, 2]), [3e30, 4e30], 5e30, [6e24, 8e24], 1e25),
    infinite_var=(ops.var, [-1e20, 0, 1e20], inf, [-1e20, 0, 1e20]),
    huge_std=(ops.std, [-1e30, 0, 1e30], 1e30, [-5e19, 0, 5e19], 1e20),
    tiny_std=(ops.std, [-1e-30, 0, 1e-30], 1e-30, [-0.5, 0, 0.5]),
    asinh=(ops.asinh, [1e30, -inf], [log(2e30), -inf], [1e-30, 0]),
    acosh=(ops.acosh, [1e30, inf], [log(2e30), inf], [1e-30, 0]),
    erfinv=(ops.erfinv, [-1, 1], [-inf, inf], inf),
    negative_norm=(norm(-2), [1e-30, 1], 1e-30, [1, 0]),
    var=(lambda x: ops.var(x, unbiased=False), [-1.5e19, 1.5e19], 2.25e38, [-1.5e19, 1.5e19]),
    **{name: (f, [-1e30, 0, 1e30], SPREAD, SLOPES * 1e-30, [1, 0, 0]) for name, f in NORMS.items()},
)
def test_no_overflow_on_the_way(route, row):
    check(route, *row)


@every_route
@table(
    var=(ops.var, [1e6, 1e6 + 1, 1e6 + 2], 1, [-1, 0, 1]),
    **{name: (f, [1e6, 1e6 + 1, 1e6 + 2], SPREAD, SLOPES, [1, 0, 0]) for name, f in NORMS.items()},
    lerp=(lambda x: ops.lerp(x[:2], x[2:], [1.0, 0.0]), [1e9, 1, 1, 1e9], 1, [0, 1, 1, 0]),
    elu=(ops.elu, [-1e-10], -1e-10, 1),
    softplus=(ops.softplus, [-50], e**-50, e**-50),
    logsigmoid=(ops.logsigmoid, [50], -(e**-50), e**-50),
    softsign=(ops.softsign, [-9999], -0.9999, 1e-8),
    tanh_shrink=(ops.tanh_shrink, [1e-3], 1e-9 / 3, 1e-6),
    bce_loss=(lambda x: ops.bce_loss(x, [0.0]), [1e-10], 1e-10, 1),
)
def test_no_cancellation(route, row):
    check(route, *row)


@every_route
@table(
    sum=(ops.sum, [6e4, 6e4, -6e4], 6e4, 1),
    mean=(ops.mean, np.full(2**17, 100), 100, 2**-7, 2**10),
    cumsum=(ops.cumsum, np.ones(5000), np.arange(1, 5001), np.arange(5000, 0, -1)),
    dot=(lambda x: x[:3] @ x[3:], [300, 300, 1, 300, -300, 1], 1, [300, -300, 1, 300, 300, 1]),
    norm=(norm(2), [3e4, 4e4], 5e4, [0.6, 0.8]),
    softmax=(ops.softmax, np.zeros(2**17), 2**-17, 0),
    layer_norm=(layer_norm, [-1e3, 0, 1e3], SPREAD, SLOPES, [1e3, 0, 0]),
    avg_pool=(pool(pooling_type="avg"), [6e4, 6e4], 6e4, 0.5),
    broadcast=(lambda x: x + np.zeros(5000, "float16"), [1], 1, 5000),
    gather=(lambda x: ops.gather(x, np.zeros(5000, int)), [1], 1, 5000),
)
def test_float16_sums(route, row):
    check(route, *row, dtype="float16")


@every_route
@table(
    sum=(lambda x: x.sum(0), np.full((LONG, 2), 0.1), LONG / 10, 1),
    cumsum=(lambda x: ops.cumsum(x)[-1], np.full(LONG, 0.1), LONG / 10, 1),
    expand=(lambda x: ops.expand(x, [LONG, 2]), [1, 1], 1, LONG / 10, 0.1),
    gather=(lambda x: ops.gather(x, ops.full([LONG], 0, "int64")), [1], 1, LONG / 10, 0.1),
    take_along_axis=(lambda x: ops.take_along_axis(x, ops.full([LONG], 0, "int64"), 0), [1], 1, LONG / 10, 0.1),
    log_softmax=(
        lambda x: ops.log_softmax(x, 0),
        np.zeros((LONG, 2)),
        -log(LONG),
        np.tile([[0.1], [-0.1]], (LONG // 2, 1)),
        np.tile([[0.2], [0]], (LONG // 2, 1)),
    ),
)
def test_long_float32_sums(route, row):
    check(route, *row)


# Each row: the function, its argument, and the gradient and the Hessian of the sum of its results.
@every_route
@table(
    sigmoid=(ops.sigmoid, [0], 0.25, 0),
    logsigmoid=(ops.logsigmoid, [0], 0.5, -0.25),
    softplus=(ops.softplus, [0], 0.5, 0.25),
    silu=(ops.silu, [0], 0.5, 0.5),
    mish=(ops.mish, [0], 0.6, 0.64),
    gelu=(ops.gelu, [0], 0.5, sqrt(2 / pi)),
    gelu_by_tanh=(lambda x: ops.gelu(x, True), [0], 0.5, sqrt(2 / pi)),
    atan=(ops.atan, [1], 0.5, -0.5),
    asinh=(ops.asinh, [0], 1, 0),
    cosh=(ops.cosh, [0], 0, 1),
    softsign=(ops.softsign, [1], 0.25, -0.25),
    square=(lambda x: ops.elementwise_pow(x, 2.0), [0], 0, 2),
    identity=(lambda x: ops.elementwise_pow(x, 1.0), [0], 1, 0),
    pow_at_exponent_0=(lambda x: x[0] ** x[1], [e, 0], [0, 1], [[0, 1 / e], [1 / e, 1]]),
    lerp=(lambda x: ops.lerp(x[0], x[1], x[2]), [1, 3, 0.5], [0.5, 0.5, 2], [[0, 0, -1], [0, 0, 1], [-1, 1, 0]]),
    logsumexp=(ops.logsumexp, [1, 1], 0.5, [[0.25, -0.25], [-0.25, 0.25]]),
    log_softmax=(ops.log_softmax, [1, 1], 0, [[-0.5, 0.5], [0.5, -0.5]]),
    logcumsumexp=(lambda x: ops.logcumsumexp(x)[1], [1, 1, 1], [0.5, 0.5, 0], np.outer([0.5, -0.5, 0], [0.5, -0.5, 0])),
    norm=(norm(2), [0, 2], [0, 1], [[0.5, 0], [0, 0]]),
    var=(ops.var, [3, 3], 0, [[1, -1], [-1, 1]]),
    prod=(ops.prod, [0, 0, 3], 0, [[0, 3, 0], [3, 0, 0], [0, 0, 0]]),
    cumprod=(cumprod, [0, 3, 0], [4, 0, 0], [[0, 1, 3], [1, 0, 0], [3, 0, 0]]),
    put_mul=(
        lambda x: ops.put_along_axis(x[:1], [0, 0], x[1:], 0, "mul"),
        [3, 0, 0],
        0,
        [[0, 0, 0], [0, 0, 3], [0, 3, 0]],
    ),
)
def test_no_false_kink(route, row):
    function, x, gradient, hessian = row
    x = np.array(x, float)
    one = np.array(1.0)
    second = route(route(traced(lambda x: function(x).sum(), x)), "x0")
    results = [second(x, one, 0 * one, direction) for direction in np.eye(x.size)]
    np.testing.assert_allclose(results[0][1], gradient, atol=1e-12)
    np.testing.assert_allclose([result[2] for result in results], hessian, atol=1e-12)


@pytest.mark.parametrize("route", [ROUTES["grad op"], ROUTES["rule"]])
def test_the_gradient_of_a_norm_has_all_of_the_range_of_float64(route):
    check(route, norm(3), [1e-150, 0], 1e-150, [1e-250, 0], 1e-250, "float64")


@every_route
def test_the_gradient_of_a_euclidean_norm_has_that_range_after_decomposition_too(route):
    check(route, norm(2), [3e150, 4e150], 5e150, [6e249, 8e249], 1e250, "float64")


def mixed_derivative(function, x, order):
    """By each of the first `order` elements in turn."""
    program = traced(lambda x: function(x).sum(), x)
    for index in range(order):
        gradient = pdx.decompose(pdx.grad(program))
        program = traced(lambda x: gradient(x)[index], x)  # noqa: B023
    return program(x)


def put_all_in_one(x):
    return ops.put_along_axis(ops.full([1], 1, "float64"), ops.full(x.shape, 0, "int64"), x, 0, "mul")


@pytest.mark.slow
@table(cumprod=(cumprod, 3, 1 + 2 + 6), put_mul=(put_all_in_one, 4, 6))
def test_higher_derivatives_of_a_product_of_zeros(row):
    function, zeros, expected = row
    assert_close(mixed_derivative(function, np.array([0.0] * zeros + [2, 3]), zeros), expected)


@every_route
@pytest.mark.parametrize("mask", [-inf, -1e30])
def test_a_transducer_takes_the_path_that_a_mask_leaves(route, mask):
    """Two steps and one label. It cannot come first, so the path is a blank, the label and a blank."""
    scores = np.reshape([-1, mask, -2, -3, -4, -5, -6, -7], [1, 2, 2, 2])
    gradient = np.reshape([-1, 0, 0, 0, 0, -1, -1, 0], scores.shape)
    check(route, lambda x: ops.warprnnt(x, [[1]], [2], [1]), scores, 12, gradient)


def test_a_ctc_label_that_cannot_be_spelt_has_an_infinite_loss():
    logits = np.float32([[[0, -inf]], [[0, -inf]]])
    assert traced(lambda x: ops.warpctc(x, [[1]], [2], [1]), logits)(logits) == inf


@every_route
def test_a_cotangent_of_zero_has_second_derivatives(route):
    x = np.zeros(2)
    second = route(route(traced(ops.logcumsumexp, x)), "out0_grad")
    assert_close(second(x, np.array([0.0, 1.0]), x, np.array([2.0, 4.0]))[-1], [2, 3])


def test_floor_divide_at_the_limits():
    x = np.float32([-1, 1, 3e38, 1, 1])
    y = np.float32([inf, inf, -2e38, 0.1, 0])
    assert_close(traced(ops.floor_divide, x, y)(x, y), [-1, 0, -2, 9, inf])  # the float 0.1 is just over a tenth


@every_route
def test_an_empty_maximum_has_second_derivatives(route):
    x = np.zeros(0)
    one = np.array(1.0)
    assert route(route(traced(ops.max, x)), "out0_grad")(x, one, one, x)[-1] == 0


@every_route
def test_dropout_shares_its_mask_with_the_backward_pass(route):
    x = np.ones(4000, "float32")
    program = route(traced(lambda x: [ops.dropout(x, 0.75)[0], ops.dropout(x, 0.75)[0]], x))
    first, second, dx = program(x, x, 10 * x, seed=1)
    assert set(first) == {0, 4} and first.mean() == pytest.approx(1, abs=0.1)
    assert_close(dx, first + 10 * second)
    assert np.mean(first * second) == pytest.approx(1, abs=0.2)  # the two masks are independent
    assert np.array_equal(program(x, x, x, seed=1)[0], first)
    assert not np.array_equal(program(x, x, x, seed=2)[0], first)


@table(
    uniform=(lambda: ops.uniform([10**5], -1.0, 5.0), 2, sqrt(3)),
    gaussian=(lambda: ops.gaussian([10**5], 1.0, 2.0), 1, 2),
    randint=(lambda: ops.randint([10**5], -1, 2), 0, sqrt(2 / 3)),
    wide_randint=(lambda: ops.randint([10**5], -(2**31), 2**31, "int32"), 0, 2**32 / sqrt(12)),
    bernoulli=(lambda: ops.bernoulli(ops.full([10**5], 0.2)), 0.2, 0.4),
)
def test_distributions(row):
    function, mean, deviation = row
    draws = traced(function)(seed=3)
    assert (draws.mean(), draws.std()) == pytest.approx((mean, deviation), abs=deviation / 50)


@pytest.mark.parametrize(("low", "dtype"), [(0, "float16"), (0, "bfloat16"), (2**22, "float32")])
def test_uniform_never_rounds_up_to_its_bound(low, dtype):
    draws = traced(lambda: ops.uniform([10**5], low, low + 1, dtype))().astype(float)
    assert low <= draws.min() < draws.max() < low + 1


@pytest.mark.parametrize(("x", "mean", "variance"), [([[1], [5]], 8.25, 16), (np.zeros((0, 1)), 10, 20)])
def test_batch_norm_gives_the_new_running_statistics(x, mean, variance):
    """As in Paddle, the variance is the biased one. An empty batch has no statistics, and changes nothing."""
    x = np.asarray(x, "float32")
    program = traced(lambda x: ops.batch_norm(x, [10.0], [20.0], momentum=0.75)[1:3], x)
    for each in (program, pdx.decompose(program)):
        assert_close(np.concatenate(run(each, x)), [mean, variance])


@every_route
def test_unpool_to_an_empty_size_that_is_known_only_at_run_time(route):
    x = np.zeros((0, 1, 2, 2))
    indices = np.zeros(x.shape, "int64")
    size = np.array([0, 0])
    specs = [
        pdx.InputSpec([None, 1, 2, 2], x.dtype),
        pdx.InputSpec([None, 1, 2, 2], "int64"),
        pdx.InputSpec([2], "int64"),
    ]
    program = pdx.trace(lambda x, indices, size: ops.unpool(x, indices, [2, 2], output_size=size), specs)
    out, dx = route(program)(x, indices, size, np.zeros((0, 1, 0, 0)))
    assert (out.shape, dx.shape) == ((0, 1, 0, 0), (0, 1, 2, 2))


@every_route
def test_adaptive_pooling_refuses_an_empty_image(route):
    x = np.zeros((1, 1, 0, 1))
    program = traced(lambda x: ops.pool2d(x, [3, 3], pooling_type="avg", adaptive=True), x)
    with pytest.raises(pdx.Error, match="pool2d needs 1 to be at most"):
        route(program)(x, np.ones((1, 1, 3, 3)))


@every_route
def test_norm_of_large_elements(route):
    check(route, lambda x: ops.norm(x)[0], [3e25, 4e25], [0.6, 0.8], [1.28e-26, -0.96e-26], g=[1, 0])


@every_route
def test_a_scaled_gradient_keeps_an_infinite_value(route):
    def read(table):
        return ops.embedding_with_scaled_gradient(TWICE, table)

    check(route, read, [[2], [-inf]], [[-inf], [2], [-inf]], 1)


@pytest.mark.parametrize(("replacement", "second"), [(True, [0.25, 0, 0.75]), (False, [0.75, 0, 0.25])])
def test_multinomial_draws_in_proportion(replacement, second):
    draw = pdx.trace(lambda x: ops.multinomial(x, 2, replacement), [pdx.InputSpec([None, 3])])
    draws = draw(np.tile(np.float32([1, 0, 3]), (4000, 1)), seed=0)
    shares = [np.bincount(column, minlength=3) / 4000 for column in draws.T]
    np.testing.assert_allclose(shares, [[0.25, 0, 0.75], second], atol=0.025)
    with pytest.raises(pdx.Error):
        draw(np.float32([[1, -1, 3]]))
