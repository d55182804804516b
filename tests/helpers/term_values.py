"""What the prover's terms come to at given inputs, by the definitions of their atoms alone."""

import math
from fractions import Fraction
from functools import cache
from itertools import product

import numpy as np
import scipy.special

from xdsl_paddle.checker.prove.trusted.algebra import infinite_part
from xdsl_paddle.checker.prove.trusted.terms import Kind

FUNCTIONS = {
    Kind.IS_ZERO: lambda a: int(abs(a) < 1e-25),  # 0, but for how the roots and exponentials in it are rounded
    Kind.IS_POSITIVE: lambda a: int(a > 1e-25),
    Kind.QUOTIENT: lambda a, b: a // b if b else 0,
    Kind.FLOOR: math.floor,
    Kind.GROUP: lambda a: a,
    Kind.ALIAS: lambda a: a,
    Kind.EXP: math.exp,
    Kind.LOG: lambda a: math.log(abs(a)) if a else 0,
    Kind.SIN: math.sin,
    Kind.COS: math.cos,
    Kind.ERF: math.erf,
    Kind.ATAN2: math.atan2,
    Kind.ERFINV: lambda a: scipy.special.erfinv(float(a)),
    Kind.POLYGAMMA: lambda a, n: float(scipy.special.polygamma(int(n) - 1, float(a))) if n else math.lgamma(a),
    Kind.BESSEL: lambda a, order: scipy.special.iv(int(order), float(a)),
    Kind.PI: lambda: math.pi,
    Kind.INFINITY: lambda: 3,  # inside a function it must cancel
}

OF_MATRICES = {
    "inverse": np.linalg.inv,
    "determinant": np.linalg.det,
    "cholesky": np.linalg.cholesky,
    "eigenvalues": np.linalg.eigvalsh,
    "eigenvectors": lambda a: np.linalg.eigh(a).eigenvectors,
    "singular values": np.linalg.svdvals,
    "left vectors": lambda a: np.linalg.svd(a, full_matrices=False).U,
    "right vectors": lambda a: np.linalg.svd(a, full_matrices=False).Vh.T,
}


class Point:
    def __init__(self, sizes, arrays):
        self.sizes, self.arrays = sizes, arrays
        self.atom = cache(self._atom)

    def __call__(self, term, places=None):
        places = places or {}
        large, finite = (self._polynomial(part, places) for part in infinite_part(term))
        return math.copysign(math.inf, large) if large else finite

    def _polynomial(self, term, places):
        total = 0
        for monomial, factor in term:
            for atom, power in sorted(monomial, key=lambda pair: not pair[0].is_bracket):
                if factor:
                    value = self.atom(atom, tuple((each, places[each]) for each in sorted(atom.variables)))
                    factor *= Fraction(Fraction(value) ** power) if value else 0
            total += factor
        return total

    def _atom(self, atom, places):
        places = dict(places)
        if atom.kind is Kind.INDEX:
            return places[atom]
        if atom.kind is Kind.SIZE:  # such as "x0.1", or "(x0.1 / 2)"
            name, *divisors = atom.label[0].replace("(", "").replace(")", "").split(" / ")
            return self.sizes[name] // math.prod(map(int, divisors))
        if atom.bound:
            return self._binder(atom, places)
        args = [(self if atom.is_bracket else self._polynomial)(argument, places) for argument in atom.args]
        if atom.kind is Kind.ELEMENT:
            array = self.arrays[atom.label[0]]
            in_range = all(0 <= at < size for at, size in zip(args, array.shape, strict=True))
            return Fraction(array[tuple(map(int, args))].item()) if in_range else 77  # anything
        return FUNCTIONS[atom.kind](*args)

    def _binder(self, atom, places):
        everywhere = list(product(*(range(int(self(each.range))) for each in atom.bound)))
        values = [self(atom.args[0], places | dict(zip(atom.bound, at, strict=True))) for at in everywhere]
        if atom.kind is Kind.SUM:
            return sum(values)
        if atom.kind is Kind.MATRIX:
            matrix = np.array(values, float).reshape([int(self(each.range, places)) for each in atom.bound])
            return float(OF_MATRICES[atom.label[0]](matrix)[tuple(int(self(at, places)) for at in atom.args[1:])])
        purpose, axis = atom.label
        if purpose == "nonzero":
            order = np.flatnonzero(values)
        else:
            order = sorted(range(len(values)), key=values.__getitem__, reverse=purpose != "argsort False")
        rank = int(self(atom.args[1], places)) if atom.args[1:] else 0
        return everywhere[order[rank]][int(axis)] if 0 <= rank < len(order) else 0
