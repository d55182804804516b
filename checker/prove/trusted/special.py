"""Composite ops that mean the mathematical function, and not the series by which they approximate it."""

from ....dialects import pd
from .algebra import atom, either, floor, is_positive, is_zero
from .elementwise import each
from .meaning import Result, meaning
from .terms import ZERO, Kind, as_term
from .values import Role, SymbolicTensor, Value, computed


def _log_gamma_derivative(x: Value, order: int) -> Value:
    off_the_poles = either(is_positive(x.term), 1 - is_zero(x.term - floor(x.term)))
    value = computed(atom(Kind.POLYGAMMA, x.term, as_term(order)), x)
    return value.needing(Role.DOMAIN, off_the_poles, says="is neither 0 nor a negative integer")


@meaning(pd.lgamma)
def lgamma(x: SymbolicTensor) -> Result:
    return each(lambda x: _log_gamma_derivative(x, 0), x)


@meaning(pd.polygamma)
def polygamma(x: SymbolicTensor, n: int) -> Result:
    return each(lambda x: _log_gamma_derivative(x, n + 1), x)


@meaning(pd.i0)
def i0(x: SymbolicTensor) -> Result:
    return each(lambda x: computed(atom(Kind.BESSEL, x.term, ZERO), x), x)


@meaning(pd.i1)
def i1(x: SymbolicTensor) -> Result:
    return each(lambda x: computed(atom(Kind.BESSEL, x.term, as_term(1)), x), x)


@meaning(pd.erfinv)
def erfinv(x: SymbolicTensor) -> Result:
    def element(x: Value) -> Value:
        value = computed(atom(Kind.ERFINV, x.term), x)
        return value.needing(Role.DOMAIN, is_positive(1 + x.term)).needing(Role.DOMAIN, is_positive(1 - x.term))

    return each(element, x)
