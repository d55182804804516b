"""Prints `native/codegen/polynomials.py`. Run it by hand, with mpmath installed, and format its output with ruff."""

from collections.abc import Callable
from typing import Any

import mpmath as mp
import numpy as np

mp.mp.dps = 100
Function = Callable[[Any], Any]


def fit(function: Function, weight: Function, low: float, high: float, terms: int, dtype: Any) -> list[Any]:
    """Weighted least squares at Chebyshev's nodes, which is close to minimax.

    The coefficients are rounded one at a time, and those that remain are fitted again to make up for it.
    """
    count = 4 * terms
    nodes = [low + (high - low) * mp.sin(mp.pi * (i + 0.5) / (2 * count)) ** 2 for i in range(count)]
    powers = mp.matrix([[weight(x) * x**n for n in range(terms)] for x in nodes])
    gram, moments = powers.T * powers, powers.T * mp.matrix([weight(x) * function(x) for x in nodes])
    coefficients = []
    for n in range(terms):
        coefficients.append(dtype(mp.lu_solve(gram[n:, n:], moments[n:, 0])[0]))
        moments -= gram[:, n] * float(coefficients[-1])
    return coefficients


def table(name: str, meaning: str, function: Function, weight: Function, single: tuple, double: tuple) -> None:
    """`single` and `double` are the ends of the interval and the number of terms."""
    print(f"\n# {meaning}\n{name} = {{")
    for dtype, (low, high, terms) in (np.float32, single), (np.float64, double):
        coefficients = fit(function, weight, low, high, terms, dtype)
        print(f"    {dtype.__name__.upper()}: ({', '.join(map(str, coefficients))}),")
    print("}")


if __name__ == "__main__":
    print('"""Coefficients, from the constant term up. `tools/fit_polynomials.py` prints this file."""\n')
    print("from ...dialects.core.dtypes import FLOAT32, FLOAT64")
    # Each weight turns an error of the polynomial into a relative error of the function that uses it.
    table(
        "EXPM1",
        "expm1(r) = r + r^2 P(r) for |r| <= log(2) / 2",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / mp.expm1(r),
        (-0.347, 0.347, 5),
        (-0.347, 0.347, 11),
    )
    table(
        "EXP2",
        "2^r = 1 + r P(r) for |r| <= 1/2",
        lambda r: (2**r - 1) / r,
        lambda r: r / 2**r,
        (-0.501, 0.501, 6),
        (-0.501, 0.501, 11),
    )
    table(
        "LOG1P",
        "log1p(f) = f + f^2 P(f) for sqrt(1/2) <= 1 + f <= sqrt(2)",
        lambda f: (mp.log1p(f) - f) / f**2,
        lambda f: f**2 / mp.log1p(f),
        (-0.293, 0.4143, 9),
        (-0.293, 0.4143, 21),
    )
    table(
        "LOG2_RATIO",
        "log2((1 + s) / (1 - s)) = 2 s / log(2) + s^3 P(s^2) for |s| <= 3 - sqrt(8)",
        lambda z: 2 / mp.ln2 * (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z,
        (0, 0.02944, 4),
        (0, 0.02944, 9),
    )
    table(
        "LOG2_SLOPE",
        "1 / (log(2) (1 + s)) = P(s), roughly, for the same s",
        lambda s: 1 / (mp.ln2 * (1 + s)),
        lambda s: 1,
        (-0.1716, 0.1716, 3),
        (-0.1716, 0.1716, 5),
    )
    table(
        "LOG_ERFC",
        "-log(erfc(x)) = x + x P(x) from 0 to where erf(x) rounds to 1",
        lambda x: -mp.log(mp.erfc(x)) / x - 1,
        lambda x: x * mp.erfc(x) / mp.erf(x),
        (0, 4, 9),
        (0, 6, 23),
    )
