"""Partial derivatives of terms. They are the true ones wherever no bracket, floor or choice is about to change."""

from collections.abc import Sequence
from fractions import Fraction

from . import matrix_calculus
from .algebra import alias, atom, cos, exp, odd, power, raised, same_index, substituted, total, variable
from .terms import ONE, ZERO, Atom, Kind, Rational, Term, added
from .world import world


class Derivative:
    """Differentiates by the element `name[index]`: `sum over k of x[k] ** 2` by `x[j]` gives `2 * x[j]`."""

    def __init__(self, name: str, index: Sequence[Term]):
        self.name = name
        self.index = index
        self.done: dict[Atom, Term] = {}

    def __call__(self, term: Term) -> Term:
        summands: list[Term] = []
        for each in term.atoms:
            if each not in self.done:
                self.done[each] = self._of_atom(each)
            if self.done[each] != 0:
                groups = term.by_power(each).items()
                outer = added(factor * _slope(each, exponent) for exponent, factor in groups if exponent)
                summands.append(outer * self.done[each])
        return added(summands)

    def _of_atom(self, x: Atom) -> Term:
        if x.is_integer or x.kind in (Kind.PI, Kind.INFINITY, Kind.DETACHED):
            return ZERO
        if x.kind is Kind.ELEMENT:
            if x.label[0] == self.name:
                return same_index(x.args, self.index)
            return ZERO
        if x.kind is Kind.SUM:
            over = variable(x.bound[0].range)
            return total(over, self(substituted(x.args[0], {x.bound[0]: over.term})))
        if x.kind is Kind.MATRIX:
            return matrix_calculus.derivative(x, self)
        a = x.args[0]
        da = self(x.args[0])
        match x.kind:
            case Kind.GROUP:
                return da
            case Kind.ALIAS:
                return alias(da)
            case Kind.EXP:
                return x.term * da
            case Kind.LOG:
                return power(a, -1) * da
            case Kind.SIN:
                return cos(a) * da
            case Kind.COS:
                return -odd(Kind.SIN, a) * da
            case Kind.ERF:
                return 2 * root_of_pi(-1) * exp(-a * a) * da
            case Kind.ATAN2:
                b = x.args[1]
                return (b * da - a * self(b)) * power(a * a + b * b, -1)
            case Kind.ERFINV:
                return Fraction(1, 2) * root_of_pi(1) * exp(x.term * x.term) * da
            case Kind.POLYGAMMA:
                return atom(Kind.POLYGAMMA, a, x.args[1] + 1) * da
            case Kind.BESSEL:
                order = x.args[1]
                below, above = (atom(Kind.BESSEL, a, each) for each in (ONE if order == 0 else order - 1, order + 1))
                return Fraction(1, 2) * (below + above) * da
        raise NotImplementedError(x.kind)


def _slope(base: Atom, exponent: Rational) -> Term:
    if exponent == 1:
        return ONE
    return exponent * raised(base, exponent - 1)


def root_of_pi(exponent: int) -> Term:
    return raised(world().intern(Kind.PI), Fraction(exponent, 2))
