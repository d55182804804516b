"""The elementary functions of compiled programs, against the C library's in `long double`."""

import platform

import numpy as np
import pytest
from support import traced

import xdsl_paddle as pdx
from xdsl_paddle import ops
from xdsl_paddle.native import cpu as cpus

pytestmark = [
    pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="long double is no more precise than float64"),
    pytest.mark.parametrize("dtype", ["float32", "float64"]),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),  # the references overflow, and so on, on purpose
]
COUNT = 10_000
POW_ULPS = 2


def erf(x):
    """NumPy has none. Every term of this series is positive, so nothing cancels."""
    x = np.clip(x, -7, 7)
    term = total = x
    for n in range(1, 170):
        term = term * 2 * x * x / (2 * n + 1)
        total = total + term
    return total * np.exp(-x * x) / np.sqrt(np.arctan(np.longdouble(1)))


@pytest.fixture(params=["this CPU", "no FMA"])
def cpu(request, monkeypatch):
    if request.param == "no FMA":
        if platform.machine() != "x86_64":
            pytest.skip("only x86 has CPUs without FMA")
        cpus.host()  # which starts LLVM
        monkeypatch.setattr(cpus, "host", lambda: cpus.x86.describe("x86-64-v2", ""))


def compiled(function, dtype, *shapes):
    return pdx.compile(traced(function, *shapes, dtype=dtype))


def special_values(dtype):
    """Where a result or a method changes, with the neighbours on each side, and with both signs."""
    info = np.finfo(dtype)
    limits = np.array([info.smallest_subnormal, info.smallest_normal, info.max], dtype)
    last_fraction, last_odd = 2.0**info.nmant, 2.0 ** (info.nmant + 1)
    integer_ends = [0.875 * 2.0 ** (info.bits - 1), 2.0**info.bits]  # not 2^63: powl(-inf, -2^63) is wrong in glibc
    exponents = [info.maxexp, info.nmant - info.minexp, last_fraction, last_odd, *integer_ends]
    thresholds = [*np.log(limits), np.log(limits[0]) - np.log(2), *np.sqrt(limits)]
    x = np.array([0, 0.5, 1, 2, 2.5, 3, 2**0.5, np.inf, np.nan, *limits, *exponents, *thresholds], dtype)
    x = np.concatenate([x, np.nextafter(x, -np.inf), np.nextafter(x, np.inf)])
    return np.concatenate([x, -x])


def any_floats(rng, dtype):
    """Random bits, so that every binade is as likely."""
    return np.frombuffer(rng.bytes(COUNT * np.dtype(dtype).itemsize), dtype)


def samples(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    spans = [info.smallest_normal, 4 * info.eps, 1e-3, 1, 6, 40, 1.2 * np.log(info.max)]
    uniform = [rng.uniform(-span, span, COUNT) for span in spans]
    near_one = 1 + rng.uniform(-1e-3, 1e-3, COUNT)
    return np.concatenate([special_values(dtype), any_floats(rng, dtype), near_one, *uniform], dtype=dtype)


def assert_within(ulps, actual, reference, *operands):
    """NaN, infinities and signs, those of zeros too, must be the reference's."""
    exact = reference(*(operand.astype(np.longdouble) for operand in operands))
    info, rounded = np.finfo(actual.dtype), exact.astype(actual.dtype)
    exponent = np.frexp(np.maximum(abs(exact), info.smallest_normal))[1]
    error = abs(actual - exact) / np.ldexp(np.longdouble(1), exponent - 1 - info.nmant)
    is_close = np.where(np.isinf(rounded) | (exact == 0), actual == rounded, error <= ulps)
    is_right = np.where(np.isnan(exact), np.isnan(actual), is_close & (np.signbit(actual) == np.signbit(exact)))
    columns = np.stack(np.broadcast_arrays(*operands, actual, rounded, error), axis=-1)
    assert is_right.all(), f"operands, result, expected result and ulps:\n{columns[~is_right][:10]}"


@pytest.mark.parametrize(
    ("name", "ulps"),
    [("exp", 1.5), ("expm1", 2.5), ("log", 1.5), ("log1p", 2), ("tanh", 3), ("erf", 3), ("sin", 1), ("cos", 1)],
)
def test_a_function_keeps_its_bound(name, ulps, dtype, cpu):
    x = samples(dtype)
    actual = compiled(getattr(ops, name), dtype, [None])(x)
    assert_within(ulps, actual, erf if name == "erf" else getattr(np, name), x)


def test_pow_keeps_its_bound(dtype, cpu):
    rng = np.random.default_rng(0)
    # The log's error counts most at sqrt(2) and sqrt(1/2), when the result is about to leave the range.
    near = [centre + rng.uniform(-span, span, COUNT) for centre, span in [(2**0.5, 0.02), (0.5**0.5, 0.01), (1, 1e-5)]]
    bases = np.concatenate([abs(any_floats(rng, dtype)), rng.uniform(0, 4, COUNT), *near], dtype=dtype)
    pairs = [
        (bases, rng.uniform(-1.2, 1.2, bases.size) * np.finfo(dtype).maxexp / np.log2(bases)),
        (any_floats(rng, dtype), any_floats(rng, dtype)),
        (rng.uniform(-4, 4, COUNT), rng.uniform(-4, 4, COUNT)),
        (rng.uniform(-4, 4, COUNT), rng.integers(-200, 200, COUNT)),
    ]
    x, y = np.concatenate(pairs, axis=1, dtype=dtype)
    assert_within(POW_ULPS, compiled(ops.elementwise_pow, dtype, [None], [None])(x, y), np.power, x, y)


@pytest.mark.parametrize("shapes", [([None, 1], [1, None]), ([1, None], [None, 1])], ids=["one base", "one exponent"])
def test_pow_at_every_pair_of_special_values(shapes, dtype, cpu):
    x, y = (special_values(dtype).reshape([size or -1 for size in shape]) for shape in shapes)
    assert_within(POW_ULPS, compiled(ops.elementwise_pow, dtype, *shapes)(x, y), np.power, x, y)


@pytest.mark.parametrize("exponent", [-3, -2, -1, -0.5, 0, 0.5, 1, 1.5, 2, 2.5, 3, 4])
def test_pow_with_a_constant_exponent(exponent, dtype):
    x = samples(dtype)
    actual = compiled(lambda x: ops.elementwise_pow(x, exponent), dtype, [None])(x)
    # A whole array of exponents, because NumPy takes sqrt for a single 0.5, and is then wrong at -0 and -inf.
    assert_within(POW_ULPS, actual, np.power, x, np.full_like(x, exponent))


def test_every_power_of_two_is_exact(dtype):
    info = np.finfo(dtype)
    n = np.arange(info.minexp - info.nmant, info.maxexp)
    actual = compiled(ops.elementwise_pow, dtype, [None], [None])(np.full(n.shape, 2, dtype), n.astype(dtype))
    np.testing.assert_array_equal(actual, np.ldexp(np.ones(n.shape, dtype), n))
