"""Turn symbolic dims back into IR values, from the earliest tensors that have them."""

from collections.abc import Callable
from functools import reduce
from itertools import groupby
from math import prod
from typing import NamedTuple

from ..core.dtypes import INT64
from ..core.registry import ops
from ..core.tensor import Tensor
from ..shapes.dims import Atom, Dim, Expr, Shape, is_static, is_symbol, of_atom
from ..shapes.facts import Facts


class DimSource(NamedTuple):
    """Where a dim can be read: an axis of a tensor, or one of its elements."""

    tensor: Tensor
    position: int
    is_axis: bool


class SizeValues:
    """Knows which tensors of a block have which dims, and emits the ops that compute any other dim from those.

    With `x` of shape `[n, 4]`, the vector `[2*n, 4]` becomes `concat([shape(x)[0:1] * 2, [4]])`.
    """

    def __init__(self, facts: Facts, shape_of: Callable[[Tensor], Tensor], from_outside: Callable[[Dim], Tensor]):
        self.facts = facts
        self.shape_of = shape_of
        self.from_outside = from_outside
        self.seen: list[tuple[Tensor, bool]] = []
        self.version = 0  # of the equalities by which these are indexed
        self.holding: dict[Shape, Tensor] = {}  # int64 vectors, by their elements
        self.shaped: dict[Shape, Tensor] = {}  # tensors, by their shape
        self.places: dict[Dim, DimSource] = {}

    def add(self, tensor: Tensor, *, last_resort: bool = False) -> None:
        """A cotangent is a last resort, since a forward op must not come to depend on one."""
        shape = tensor.shape
        elements = tensor.elements
        if elements is None and shape in self.shaped:
            return
        self.seen.append((tensor, last_resort))
        if not last_resort:
            self.shaped.setdefault(shape, tensor)
        for axis, dim in enumerate(shape):
            if not last_resort or is_symbol(dim):
                self.places.setdefault(dim, DimSource(tensor, axis, True))
        if elements is not None:
            for index, dim in enumerate(elements.flat):
                # Only what cannot be computed is looked up, so that equal sizes are always built the same way.
                if is_symbol(dim):
                    self.places.setdefault(dim, DimSource(tensor, index, False))
            if tensor.ndim == 1 and tensor.dtype == INT64:
                self.holding.setdefault(tuple(elements), tensor)

    def _reindex(self) -> None:
        """A new equality has changed the dims that the tensors go by."""
        self.version = self.facts.equalities.version
        seen = self.seen
        self.seen = []
        self.holding = {}
        self.shaped = {}
        self.places = {}
        for tensor, last_resort in seen:
            self.add(tensor, last_resort=last_resort)

    def vector(self, dims: Shape) -> Tensor:
        if self.version != self.facts.equalities.version:
            self._reindex()
        dims = tuple(map(self.facts.resolve, dims))
        if dims not in self.holding:
            self.holding[dims] = self._build(dims)
        return self.holding[dims]

    def _build(self, dims: Shape) -> Tensor:
        if is_static(dims):
            return ops.assign_value([len(dims)], INT64, dims)
        if dims in self.shaped:
            return self.shape_of(self.shaped[dims])
        if len(dims) == 1 and isinstance(dims[0], Expr):
            return self._single(dims[0])
        parts: list[Shape] = []
        for constant, run in groupby(dims, lambda dim: isinstance(dim, int)):
            members = tuple(run)
            if constant:
                parts.append(members)
            else:
                parts += [(dim,) for dim in members]
        return ops.concat([self.vector(part) for part in parts])

    def _single(self, dim: Expr) -> Tensor:
        if dim in self.places:
            tensor, index, is_axis = self.places[dim]
            if is_axis:
                vector = self.shape_of(tensor)
            else:
                vector = tensor.astype(INT64).reshape([-1])
            if vector.size == 1:
                return vector
            return ops.strided_slice(vector, 0, index, index + 1, 1)
        if dim.atom:
            return self._atom(dim.atom)
        products = (
            prod((self.vector((of_atom(atom),)) for atom in monomial), start=factor)
            for monomial, factor in dim.terms.items()
        )
        return reduce(ops.add, products)

    def _atom(self, atom: Atom) -> Tensor:
        combine = {
            "floordiv": ops.floor_divide,
            "product": ops.multiply,
            "max": ops.maximum,
            "min": ops.minimum,
            "bcast": lambda a, b: ops.where(a == 1, b, a),
        }
        if atom.function not in combine:
            return self.from_outside(of_atom(atom))
        return reduce(combine[atom.function], (self.vector((arg,)) for arg in atom.args))
