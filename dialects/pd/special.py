"""Gamma, Bessel and inverse error functions, from series. They compute in float64, whatever they are given."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate

from numpy.polynomial import Polynomial

from ..core.dtypes import FLOAT64, INT64
from ..core.op import op
from ..core.tape import zeros_like
from ..core.tensor import Tensor
from ..errors import need
from . import reduction, unary
from .arithmetic import add_n, fmax, fmin, multiply
from .casts import share_data
from .constraints import as_float
from .control import emit_scan
from .logic import where
from .movement import broadcast_tensors
from .ranges import arange
from .sources import full
from .trigonometry import cos, sin
from .unary import erf, exp, log, log1p, sign, sqrt

BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B2, B4, ...
STIRLING_FROM = 10  # from here on, those terms give all of float64's digits
BESSEL_SERIES_UP_TO = 25
BESSEL_SERIES_TERMS = 42
BESSEL_ASYMPTOTIC_TERMS = 20


def _polynomial(coefficients: Sequence[float], x: Tensor) -> Tensor:
    """The polynomial in `x`, by Horner's rule. The coefficients run from the constant term up."""
    *others, highest = map(float, coefficients)
    return reduce(lambda total, coefficient: total * x + coefficient, reversed(others), full((), highest, x.dtype))


def _in_float64(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return function(x.astype(FLOAT64)).astype(as_float(x).dtype)


def _log_gamma_derivative(x: Tensor, order: int) -> Tensor:
    """A derivative of `log(abs(gamma(x)))`, by Stirling's series. Reflection and recurrence take `x` into its range."""
    reflects = x < 0
    steps = STIRLING_FROM + order
    z = where(reflects, 1 - x, x)
    is_small = z < steps
    near = where(is_small, z, 1)
    z = where(is_small, z + steps, z)
    factors = [near + step for step in range(steps)]
    series = [b * math.factorial(2 * k + order - 2) / math.factorial(2 * k) for k, b in enumerate(BERNOULLI, 1)]
    tail = _polynomial(series, 1 / (z * z)) * z ** -(order + 1)
    turn = where(reflects, x - unary.round(x), 0.5) * math.pi
    if order == 0:
        total = (z - 0.5) * (log(z) - 1) + (math.log(2 * math.pi) - 1) / 2 + tail
        total = total - where(is_small, log(reduce(multiply, factors)), 0)
        return where(reflects, math.log(math.pi) - log(abs(sin(turn))) - total, total)
    if order == 1:
        leading = -log(z)
    else:
        leading = math.factorial(order - 2) * z ** (1 - order)
    skipped = where(is_small, add_n([factor**-order for factor in factors]), 0)
    total = (-1) ** order * (leading + math.factorial(order - 1) * (0.5 * z**-order + skipped) + tail)
    # The derivatives of pi * cot(pi * x) are polynomials in the cotangent.
    mirror = Polynomial([0, math.pi])
    for _ in range(order - 1):
        mirror = mirror.deriv() * Polynomial([-math.pi, 0, -math.pi])
    reflected = (-1) ** (order + 1) * total - _polynomial(mirror.coef.tolist(), cos(turn) / sin(turn))
    return where(reflects, reflected, total)


@op
def lgamma(x: Tensor) -> Tensor:
    """The logarithm of the magnitude of the gamma function."""
    return _in_float64(lambda x: _log_gamma_derivative(x, 0), x)


@op
def gammaln(x: Tensor) -> Tensor:
    """The same as `lgamma`."""
    return lgamma(x)


@op
def polygamma(x: Tensor, n: int) -> Tensor:
    """The `n`-th derivative of `digamma`."""
    need(0 <= n <= 100, "n must be between 0 and 100")
    return _in_float64(lambda x: _log_gamma_derivative(x, n + 1), x)


@op
def digamma(x: Tensor) -> Tensor:
    """The derivative of `lgamma`."""
    return polygamma(x, 0)


@op
def gammaincc(x: Tensor, y: Tensor) -> Tensor:
    """The regularised upper incomplete gamma function, of the shape `x` at the point `y`.

    Below `x + 1` it is 1 less a power series, and otherwise a continued fraction. Both are summed from the far end.
    """
    a, z = broadcast_tensors([x.astype(FLOAT64), y.astype(FLOAT64)])
    is_edge = (z == 0) | (z == math.inf)
    is_near = z < a + 1
    inner = where(is_edge, 1, z)
    near = where(is_near, inner, 1)
    far = where(is_near, a + 1, inner)

    def term(values: Sequence[Tensor]) -> list[Tensor]:
        series, fraction, index = values
        k = index.astype(FLOAT64) + 1
        return [1 + series * near / (a + k), k * (a - k) / (far + 2 * k + 1 - a + fraction)]

    terms = 100 + 10 * sqrt(fmin(fmax(reduction.max(share_data(a)), 0), 1e8))
    series, fraction = emit_scan(term, [zeros_like(a), zeros_like(a)], [arange(0, terms.astype(INT64))], reverse=True)
    factor = exp(a * log(inner) - inner - lgamma(a))
    result = where(is_near, 1 - factor * series / a, factor / (far + 1 - a + fraction))
    return where(is_edge, (z == 0).astype(FLOAT64), result).astype(as_float(x).dtype)


def _bessel(x: Tensor, order: int, *, scaled: bool) -> Tensor:
    """The modified Bessel function of the first kind: a power series near 0, and Hankel's expansion beyond."""
    is_near = abs(x) <= BESSEL_SERIES_UP_TO
    near = where(is_near, x, 0)
    far = where(is_near, BESSEL_SERIES_UP_TO, abs(x))
    powers = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(BESSEL_SERIES_TERMS)]
    series = _polynomial(powers, near * near / 4)
    ratios = (((2 * k - 1) ** 2 - 4 * order**2) / (8 * k) for k in range(1, BESSEL_ASYMPTOTIC_TERMS))
    hankel = _polynomial(list(accumulate(ratios, operator.mul, initial=1.0)), 1 / far) / sqrt(2 * math.pi * far)
    if order:
        series = series * (near / 2)
        hankel = hankel * sign(x)
    if scaled:
        return where(is_near, series * exp(-abs(near)), hankel)
    return where(is_near, series, hankel * exp(far / 2) * exp(far / 2))


@op
def i0(x: Tensor) -> Tensor:
    """The modified Bessel function of the first kind, of order 0."""
    return _in_float64(lambda x: _bessel(x, 0, scaled=False), x)


@op
def i1(x: Tensor) -> Tensor:
    """The modified Bessel function of the first kind, of order 1."""
    return _in_float64(lambda x: _bessel(x, 1, scaled=False), x)


@op
def i0e(x: Tensor) -> Tensor:
    """`exp(-abs(x)) * i0(x)`."""
    return _in_float64(lambda x: _bessel(x, 0, scaled=True), x)


@op
def i1e(x: Tensor) -> Tensor:
    """`exp(-abs(x)) * i1(x)`."""
    return _in_float64(lambda x: _bessel(x, 1, scaled=True), x)


@op(saves=["x", "out"])
def erfinv(x: Tensor) -> Tensor:
    """The inverse of `erf`, by three steps of Halley's method from Winitzki's approximation."""
    is_end = abs(x) == 1
    target = where(is_end, 0, x).astype(FLOAT64)
    logarithm = log1p(-target * target)
    middle = 2 / (math.pi * 0.147) + logarithm / 2
    y = share_data(sign(target) * sqrt(sqrt(middle * middle - logarithm / 0.147) - middle))
    for _ in range(3):
        step = (erf(y) - target) * exp(y * y) * (math.sqrt(math.pi) / 2)
        y = y - step / (1 + y * step)
    end = where(is_end, x, 0).astype(FLOAT64)
    pole = end / (1 - end * end)  # infinite at both ends, and so is its slope
    return where(is_end, pole, y).astype(as_float(x).dtype)
