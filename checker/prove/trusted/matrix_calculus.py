"""How the inverse, the determinant and the factors of a matrix `A` change with it, to first order.

Each comes from differentiating the equation that defines the function: `A @ X == I` gives `dX = -X @ dA @ X`. They go
forward, from `dA` to `dX`, where the rules that are to be proved go back.
"""

from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple, TypeAlias

from .algebra import at_most, index_of, is_positive, is_zero, of_matrix, power, substituted, total, variable
from .sizes import smaller
from .terms import Atom, Term

Entries: TypeAlias = Callable[[Term, Term], Term]


class Matrix(NamedTuple):
    rows: Term
    columns: Term
    entry: Entries

    def __call__(self, function: str, *index: Term) -> Term:
        """An element of a function of this matrix."""
        variables = [variable(self.rows), variable(self.columns)]
        return of_matrix(function, variables, self.entry(*index_of(variables)), *index)

    def lower_triangle(self) -> "Matrix":
        return self._replace(entry=lambda i, j: at_most(j, i) * self.entry(i, j))

    def between(self, left: Callable[[Term], Term], right: Callable[[Term], Term]) -> Term:
        """`left @ self @ right` for two vectors."""
        return summed(self.rows, lambda i: left(i) * summed(self.columns, lambda j: self.entry(i, j) * right(j)))


def summed(size: Term, body: Callable[[Term], Term]) -> Term:
    over = variable(size)
    return total(over, body(*index_of([over])))


def derivative(x: Atom, of_term: Callable[[Term], Term]) -> Term:
    """Of an element of a function of a matrix, given how to take that of the matrix's entries."""
    row, column = x.bound
    entry, *index = x.args
    a = Matrix(row.range, column.range, lambda i, j: substituted(entry, {row: i, column: j}))
    return _DERIVATIVES[x.label[0]](a, a._replace(entry=lambda i, j: of_term(a.entry(i, j))), *index)


def _inverse(a: Matrix, da: Matrix, r: Term, c: Term) -> Term:
    return -da.between(lambda i: a("inverse", r, i), lambda j: a("inverse", j, c))


def _determinant(a: Matrix, da: Matrix) -> Term:
    """Jacobi's formula, for an invertible matrix."""
    trace = summed(a.rows, lambda i: summed(a.columns, lambda j: a("inverse", j, i) * da.entry(i, j)))
    return a("determinant") * trace


def _cholesky(a: Matrix, da: Matrix, r: Term, c: Term) -> Term:
    """`dL = L @ half(inv(L) @ dA @ inv(L).T)`, where `half` keeps the lower triangle and halves the diagonal."""
    factor = a._replace(entry=lambda i, j: a("cholesky", i, j)).lower_triangle()

    def half(m: Term) -> Term:
        share = is_positive(m - c) + is_zero(m - c) * Fraction(1, 2)
        return share * da.between(lambda i: factor("inverse", m, i), lambda j: factor("inverse", c, j))

    return summed(a.rows, lambda m: a("cholesky", r, m) * half(m))


def _in_eigenbasis(a: Matrix, da: Matrix, m: Term, k: Term) -> Term:
    return da.between(lambda i: a("eigenvectors", i, m), lambda j: a("eigenvectors", j, k))


def _eigenvalues(a: Matrix, da: Matrix, k: Term) -> Term:
    return _in_eigenbasis(a, da, k, k)


def _eigenvectors(a: Matrix, da: Matrix, r: Term, k: Term) -> Term:
    """A vector turns toward each of the others. Its own term drops out, since `1 / 0` is 0."""

    def toward(m: Term) -> Term:
        return _in_eigenbasis(a, da, m, k) * power(a("eigenvalues", k) - a("eigenvalues", m), -1)

    return summed(a.rows, lambda m: a("eigenvectors", r, m) * toward(m))


def _singular_values(a: Matrix, da: Matrix, k: Term) -> Term:
    return da.between(lambda i: a("left vectors", i, k), lambda j: a("right vectors", j, k))


def _singular_vectors(own: str, other: str) -> Callable[[Matrix, Matrix, Term, Term], Term]:
    """A vector turns toward the others on its side, and leaves their span."""

    def change(a: Matrix, da: Matrix, r: Term, k: Term) -> Term:
        if own == "right vectors":
            da = Matrix(da.columns, da.rows, lambda i, j, da=da: da.entry(j, i))

        def coupling(m: Term, n: Term) -> Term:
            return da.between(lambda i: a(own, i, m), lambda j: a(other, j, n))

        def toward(m: Term) -> Term:
            mine = a("singular values", k)
            its = a("singular values", m)
            turning = (mine * coupling(m, k) + its * coupling(k, m)) * power(mine * mine - its * its, -1)
            return turning - coupling(m, k) * power(mine, -1)

        moved = summed(da.columns, lambda j: da.entry(r, j) * a(other, j, k)) * power(a("singular values", k), -1)
        return moved + summed(smaller(a.rows, a.columns), lambda m: a(own, r, m) * toward(m))

    return change


_DERIVATIVES: dict[str, Callable[..., Term]] = {
    "inverse": _inverse,
    "determinant": _determinant,
    "cholesky": _cholesky,
    "eigenvalues": _eigenvalues,
    "eigenvectors": _eigenvectors,
    "singular values": _singular_values,
    "left vectors": _singular_vectors("left vectors", "right vectors"),
    "right vectors": _singular_vectors("right vectors", "left vectors"),
}
