"""The meanings of the library ops: linear systems, factorisations, and the Fourier transform."""

from collections.abc import Callable, Sequence

from ....dialects import pd
from . import algebra
from .algebra import at_most, either, is_positive, is_zero, power
from .calculus import root_of_pi
from .elementwise import stretched
from .matrix_calculus import Matrix
from .meaning import Result, meaning
from .movement import replaced
from .sizes import broadcast_shapes, equal, require, require_shape, smaller
from .terms import ONE, ZERO, Kind, Term, Undecided
from .values import (
    Index,
    Need,
    Role,
    Shape,
    SymbolicTensor,
    Value,
    computed,
    exact,
    masked,
    needs_everywhere,
    select,
    total,
)


def _matrix(x: SymbolicTensor, batch: Index) -> Matrix:
    return Matrix(x.shape[-2], x.shape[-1], lambda i, j: stretched(x, (*batch, i, j)).term)


def _is_finite(x: SymbolicTensor) -> tuple[Need, ...]:
    """Require that every element is finite, since a function of a matrix reads all of it."""
    return needs_everywhere(x.shape, lambda index: computed(ZERO, x[index]))


def _provided(shape: Shape, claim: Callable[[Index], Term], says: str) -> tuple[Need, ...]:
    return needs_everywhere(shape, lambda index: exact(0).needing(Role.DOMAIN, claim(index), says=says))


def _side(x: SymbolicTensor) -> Term:
    require(equal(x.shape[-2], x.shape[-1]))
    return x.shape[-1]


def _with_entries(x: SymbolicTensor, entry: Callable[[Index, Term, Term], Value]) -> SymbolicTensor:
    return SymbolicTensor(x.shape, x.dtype, lambda index: entry(index[:-2], *index[-2:]))


def _symmetric(x: SymbolicTensor) -> SymbolicTensor:
    """The matrices that have the lower triangles of `x`."""
    return _with_entries(x, lambda b, i, j: select(at_most(j, i), lambda: x[*b, i, j], lambda: x[*b, j, i]))


def _is_invertible(x: SymbolicTensor) -> tuple[Need, ...]:
    return _provided(x.shape[:-2], lambda batch: 1 - is_zero(_matrix(x, batch)("determinant")), "is invertible")


def _are_distinct(batch: Shape, count: Term, value: Callable[[Index, Term], Term], what: str) -> tuple[Need, ...]:
    """Require that the values differ, since otherwise their vectors are not determined."""

    def differ(index: Index) -> Term:
        *rest, k, m = index
        return either(is_zero(k - m), 1 - is_zero(value(tuple(rest), k) - value(tuple(rest), m)))

    return _provided((*batch, count, count), differ, f"has distinct {what}")


def _solution(x: SymbolicTensor, y: SymbolicTensor, checks: Sequence[Need]) -> Result:
    require(equal(_side(x), y.shape[-2]))

    def element(index: Index) -> Value:
        batch = index[:-2]
        row, column = index[-2:]
        a = _matrix(x, batch)
        return total((a.rows,), lambda k: Value(a("inverse", row, *k)) * stretched(y, (*batch, *k, column)))

    return Result((*broadcast_shapes(x.shape[:-2], y.shape[:-2]), *y.shape[-2:]), element, (*_is_finite(x), *checks))


@meaning(pd.solve, linear=[["y"]])
def solve(x: SymbolicTensor, y: SymbolicTensor) -> Result:
    _side(x)
    return _solution(x, y, _is_invertible(x))


@meaning(pd.triangular_solve, linear=[["y"]])
def triangular_solve(x: SymbolicTensor, y: SymbolicTensor, upper: bool, unitriangular: bool) -> Result:
    def entry(batch: Index, i: Term, j: Term) -> Value:
        beyond = j - i if upper else i - j
        if unitriangular:
            return masked(is_positive(beyond), lambda: x[*batch, i, j]) + exact(is_zero(beyond))
        return masked(at_most(ZERO, beyond), lambda: x[*batch, i, j])

    triangle = _with_entries(x, entry)
    diagonal = (*x.shape[:-2], _side(x))
    checks = _provided(diagonal, lambda i: 1 - is_zero(triangle[*i, i[-1]].term), "has no 0 on its diagonal")
    return _solution(triangle, y, checks)


@meaning(pd.slogdet_v2)
def slogdet(x: SymbolicTensor) -> list[Result]:
    _side(x)

    def sign(batch: Index) -> Value:
        return Value(2 * is_positive(_matrix(x, batch)("determinant")) - 1)

    def logarithm(batch: Index) -> Value:
        return Value(algebra.log(_matrix(x, batch)("determinant")))

    checks = (*_is_finite(x), *_is_invertible(x))
    return [Result(x.shape[:-2], sign, checks), Result(x.shape[:-2], logarithm)]


def _elements_of(function: str, x: SymbolicTensor, *shape: Term) -> Result:
    """A function of each matrix, with results of a shape."""
    batch = x.rank - 2
    return Result((*x.shape[:batch], *shape), lambda i: Value(_matrix(x, i[:batch])(function, *i[batch:])))


@meaning(pd.cholesky)
def cholesky(x: SymbolicTensor) -> Result:
    side = _side(x)
    x = _symmetric(x)
    factor = _elements_of("cholesky", x, side, side)
    values = _elements_of("eigenvalues", x, side)
    is_definite = _provided(values.shape, lambda i: is_positive(values.element(i).term), "is positive definite")

    def has_positive_diagonal(index: Index) -> Value:
        return exact(0).needing(Role.LEMMA, is_positive(factor.element((*index, index[-1])).term))

    return factor._replace(
        checks=(*_is_finite(x), *is_definite, *needs_everywhere(values.shape, has_positive_diagonal))
    )


@meaning(pd.eigh)
def eigh(x: SymbolicTensor, UPLO: str) -> list[Result]:
    if UPLO == "U":
        raise Undecided("the vectors from the upper triangle have signs of their own")
    side = _side(x)
    x = _symmetric(x)
    distinct = _are_distinct(x.shape[:-2], side, lambda batch, k: _matrix(x, batch)("eigenvalues", k), "eigenvalues")
    values = _elements_of("eigenvalues", x, side)._replace(checks=(*_is_finite(x), *distinct))
    return [values, _elements_of("eigenvectors", x, side, side)]


@meaning(pd.svd)
def svd(x: SymbolicTensor, full_matrices: bool) -> list[Result]:
    batch = x.shape[:-2]
    rows, columns = x.shape[-2:]
    if full_matrices and not equal(rows, columns):
        raise Undecided("the vectors that full_matrices adds are not determined")
    count = smaller(rows, columns)
    values = _elements_of("singular values", x, count)
    right = _elements_of("right vectors", x, columns, count)
    checks = (
        *_is_finite(x),
        *_provided(values.shape, lambda index: is_positive(values.element(index).term), "has full rank"),
        *_are_distinct(batch, count, lambda rest, k: values.element((*rest, k)).term, "singular values"),
    )
    return [
        _elements_of("left vectors", x, rows, count),
        values._replace(checks=checks),
        Result((*batch, count, columns), lambda index: right.element((*index[:-2], index[-1], index[-2]))),
    ]


@meaning(pd.fft)
def fft(real: SymbolicTensor, imag: SymbolicTensor, axis: int) -> list[Result]:
    require_shape(imag.shape, real.shape)
    count = real.shape[axis]

    def turned(by_cosine: SymbolicTensor, by_sine: SymbolicTensor, direction: Term) -> Result:
        def summand(index: Index, k: Term) -> Value:
            angle = 2 * root_of_pi(2) * index[axis] * k * power(count, -1)
            place = replaced(index, axis, k)
            cosine = Value(algebra.cos(angle))
            sine = Value(direction * algebra.odd(Kind.SIN, angle))
            return cosine * by_cosine[place] + sine * by_sine[place]

        return Result(real.shape, lambda index: total((count,), lambda k: summand(index, *k)))

    return [turned(real, imag, ONE), turned(imag, real, -ONE)]
