"""Which real number a floating-point constant stands for.

`gelu` multiplies by 0.7071067811865476, and its rule is exact only if that is the root of a half. So a constant is
read as the plainest number within rounding of it. How that is found does not matter, only that it is so near.
"""

import math
from collections.abc import Iterator
from fractions import Fraction
from itertools import combinations_with_replacement

import ml_dtypes
import numpy as np

from ....dialects.core.dtypes import FLOATS, DType
from .algebra import exp, infinity, log, power
from .calculus import root_of_pi
from .terms import ZERO, Term, as_term
from .values import Role, Sign, Value, exact

ULPS = 2
MAX_COMBINED = 24  # earlier constants


class Constants:
    """Reads each constant the same way every time."""

    def __init__(self) -> None:
        self.read: dict[tuple[float, DType], Term] = {}

    def __call__(self, number: float, dtype: DType) -> Value:
        if dtype not in FLOATS:
            return exact(int(number))
        with np.errstate(over="ignore"):
            stored = float(np.asarray(number).astype(dtype))
        if math.isnan(stored):
            return exact(ZERO).needing(Role.DOMAIN, ZERO)
        if math.isinf(stored):
            return Value(infinity() if stored > 0 else -infinity())
        if stored.is_integer():
            return exact(int(stored))
        if (stored, dtype) not in self.read:
            within = ULPS * float(ml_dtypes.finfo(dtype).eps) * abs(stored)
            near = (term for value, term in self._candidates(stored, dtype) if abs(value - stored) <= within)
            self.read[stored, dtype] = next(near, as_term(Fraction(stored)))
        return Value(self.read[stored, dtype], sign=Sign.POSITIVE if stored > 0 else Sign.ANY)

    def _candidates(self, stored: float, dtype: DType) -> Iterator[tuple[float, Term]]:
        digits = (ml_dtypes.finfo(dtype).precision + 3) // 2
        for simple in (Fraction(f"{stored:.{digits}g}"), Fraction(stored).limit_denominator(10 ** (digits // 2))):
            if simple.denominator != 1:  # what is not whole must not become so
                yield float(simple), as_term(simple)
        for size, unit in _irrationals():
            if abs(stored) < 400:
                multiple = Fraction(stored / size).limit_denominator(4 if abs(stored) > 0.1 else 180)
                yield float(multiple) * size, unit * multiple
        earlier = [(value, term) for (value, _), term in self.read.items()][:MAX_COMBINED]
        for a, first in earlier:
            yield from ((-a, -first), (a - 1, first - 1), (1 - a, 1 - first), (1 / a, power(first, -1)))
        for (a, first), (b, second) in combinations_with_replacement(earlier, 2):
            yield a * b, first * second


def _irrationals() -> Iterator[tuple[float, Term]]:
    root_of_two = exp(log(as_term(2)) * Fraction(1, 2))
    yield math.sqrt(2), root_of_two
    yield math.sqrt(2 / math.pi), root_of_two * root_of_pi(-1)
    for halves in (-2, -1, 1, 2):
        yield math.pi ** (halves / 2), root_of_pi(halves)
    for base in (2, 10):
        yield math.log(base), log(as_term(base))
        yield 1 / math.log(base), power(log(as_term(base)), -1)
