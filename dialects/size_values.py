"""Turn symbolic dims back into IR values, from the earliest tensors that have them."""

from collections.abc import Container
from functools import reduce
from itertools import groupby
from math import prod
from typing import TYPE_CHECKING, Any

from xdsl.ir import OpResult

from . import pd
from .dims import Atom, Dim, Expr, Shape, is_static, of_atom, symbols
from .dtypes import INT64
from .errors import Error
from .tensor import Tensor

if TYPE_CHECKING:
    from .builder import Builder


class SizeValues:
    def __init__(self, builder: "Builder"):
        self.builder = builder
        self.seen: list[tuple[Tensor, bool]] = []
        self.resolved = 0
        self.holding: dict[Shape, Tensor] = {}  # int64 vectors, by their elements
        self.shaped: dict[Shape, Tensor] = {}  # tensors, by their shape
        self.places: dict[Dim, tuple[Tensor, int, bool]] = {}  # a tensor, an index, and whether that is an axis

    def add(self, tensor: Tensor, *, last_resort: bool = False) -> None:
        """A cotangent is a last resort, since a forward op must not come to depend on one."""
        shape, elements = tensor.shape, tensor.elements
        if elements is None and shape in self.shaped:
            return
        self.seen.append((tensor, last_resort))
        if not last_resort:
            self.shaped.setdefault(shape, tensor)
        for axis, dim in enumerate(shape):
            if not last_resort or symbols(dim) == {str(dim)}:
                self.places.setdefault(dim, (tensor, axis, True))
        if elements is not None:
            for index, dim in enumerate(elements.flat):
                # Only what cannot be computed is looked up, so that equal sizes are always built the same way.
                if isinstance(dim, Expr) and dim.atom and not dim.atom.args:
                    self.places.setdefault(dim, (tensor, index, False))
            if tensor.ndim == 1 and tensor.dtype == INT64:
                self.holding.setdefault(tuple(elements), tensor)

    def forget(self, unwanted: Container[Tensor]) -> None:
        """Take no size from these, and index the others again by their dims as they now stand."""
        self.resolved, seen = len(self.builder.facts.known), self.seen
        self.seen, self.holding, self.shaped, self.places = [], {}, {}, {}
        for tensor, last_resort in seen:
            if tensor not in unwanted:
                self.add(tensor, last_resort=last_resort)

    def vector(self, dims: Shape) -> Tensor:
        facts = self.builder.facts
        if self.resolved != len(facts.known):
            self.forget(())
        dims = tuple(map(facts.resolve, dims)) if facts.known else dims
        if dims not in self.holding:
            self.holding[dims] = self._build(dims)
        return self.holding[dims]

    def _build(self, dims: Shape) -> Tensor:
        if is_static(dims):
            return pd.assign_value([len(dims)], INT64, dims)
        if dims in self.shaped:
            return self._shape(self.shaped[dims])
        if len(dims) == 1:
            return self._single(dims[0])
        runs = [(static, tuple(run)) for static, run in groupby(dims, lambda dim: isinstance(dim, int))]
        return pd.concat([self.vector(part) for static, run in runs for part in ([run] if static else zip(run))])

    def _shape(self, tensor: Tensor) -> Tensor:
        """Taken where the tensor is defined, so that its buffer need not live until the shape is used."""
        builder, value = self.builder, tensor.value
        before = builder.before
        after: Any = value.op.next_op if isinstance(value, OpResult) else builder.block.first_op
        builder.before = after
        try:
            return pd.shape(tensor)
        finally:
            builder.before = before

    def _single(self, dim: Any) -> Tensor:
        if dim in self.places:
            tensor, index, is_axis = self.places[dim]
            vector = self._shape(tensor) if is_axis else tensor.astype(INT64).reshape([-1])
            return vector if vector.size == 1 else pd.narrow(vector, 0, index, 1)
        if dim.atom:
            return self._atom(dim.atom)
        products = (
            prod((self.vector((of_atom(atom),)) for atom in monomial), start=factor)
            for monomial, factor in dim.terms.items()
        )
        return reduce(pd.add, products)

    def _atom(self, atom: Atom) -> Tensor:
        combine = {
            "floordiv": pd.floor_divide,
            "max": pd.maximum,
            "min": pd.minimum,
            "bcast": lambda a, b: pd.where(a == 1, b, a),
        }
        if atom.function not in combine:
            raise Error(f"no value holds the size {atom.text}")
        return reduce(combine[atom.function], (self.vector((arg,)) for arg in atom.args))
