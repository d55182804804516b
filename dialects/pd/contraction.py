"""Sums of products over named axes, as matrix products."""

import math
import re
from typing import NamedTuple

from ..core.op import op
from ..core.tensor import Tensor
from ..errors import need
from .constraints import broadcast_shape, common_dtype, require_equal, require_rank, require_shape
from .diagonals import diagonal
from .linalg import matmul
from .movement import expand

_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"


class _Factor(NamedTuple):
    """A tensor with a label for each axis. The axes of an ellipsis are labelled by their distance from its end."""

    tensor: Tensor
    labels: list[str]

    def arranged(self, labels: list[str]) -> Tensor:
        if labels == self.labels:
            return self.tensor
        return self.tensor.transpose(list(map(self.labels.index, labels)))

    def summed_to(self, kept: set[str]) -> "_Factor":
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        if axes:
            tensor = self.tensor.sum(axes).astype(self.tensor.dtype)
        else:
            tensor = self.tensor
        return _Factor(tensor, [label for label in self.labels if label in kept])


def _labels(term: str, hidden: int) -> list[str]:
    before, dots, after = term.partition("...")
    return [*before, *(str(distance) for distance in range(hidden if dots else 0, 0, -1)), *after]


def _labelled(x: Tensor, term: str) -> _Factor:
    """`x` with the labels of `term`. One that repeats takes the diagonal."""
    labels = _labels(term, x.ndim - len(term.replace("...", "")))
    need(len(labels) == x.ndim, f"the labels {term!r} do not fit {x}")
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            first, second, *_ = (axis for axis, other in enumerate(labels) if other == label)
            require_equal(x.shape[first], x.shape[second])
            x = diagonal(x, 0, first, second)
            labels = [*(other for axis, other in enumerate(labels) if axis not in (first, second)), label]
    return _Factor(x, labels)


def _contract(a: _Factor, b: _Factor, kept: set[str]) -> _Factor:
    """The product of two factors, summed over the labels that are not `kept`."""
    a = a.summed_to(kept | set(b.labels))
    b = b.summed_to(kept | set(a.labels))
    shared = [label for label in a.labels if label in b.labels]
    batch = [label for label in shared if label in kept]
    inner = [label for label in shared if label not in kept]
    rows, columns = ([label for label in side.labels if label not in shared] for side in (a, b))
    x = a.arranged(batch + rows + inner)
    y = b.arranged(batch + columns + inner)
    depth = broadcast_shape(x.shape[len(batch + rows) :], y.shape[len(batch + columns) :])

    def matrices(side: Tensor) -> Tensor:
        outer = side.shape[: side.ndim - len(inner)]
        flat = [*outer[: len(batch)], math.prod(outer[len(batch) :]), math.prod(depth)]
        return expand(side, outer + depth).reshape(flat)

    product = matmul(matrices(x), matrices(y), transpose_y=True)
    shape = [*product.shape[:-2], *x.shape[len(batch) :][: len(rows)], *y.shape[len(batch) :][: len(columns)]]
    return _Factor(product.reshape(shape), batch + rows + columns)


@op
def einsum(x: list[Tensor], equation: str) -> Tensor:
    """Einstein's summation, such as `"bij,bjk->bik"`. Sizes of one label broadcast between operands.

    Without `->`, the result has the axes of `...`, then in alphabetical order the labels that occur once.
    """
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    need(all(re.fullmatch(_TERM, term) for term in (*terms, right)), "each term must be letters and at most one `...`")
    need(len(terms) == len(x), f"the equation has {len(terms)} operands, and {len(x)} are given")
    common_dtype(*x)
    factors = list(map(_labelled, x, terms))
    known = {label for factor in factors for label in factor.labels}
    if not arrow:
        right = "..." + "".join(sorted(label for label in known if left.count(label) == 1))
    result = _labels(right, sum(map(str.isdigit, known)))
    need(len(known.intersection(result)) == len(result), "the result's labels must differ, and occur in an operand")
    product = factors.pop(0)
    while factors:
        # An operand with no label in common waits, for it would make an outer product.
        linked = (place for place, factor in enumerate(factors) if set(factor.labels) & set(product.labels))
        partner = factors.pop(next(linked, 0))
        product = _contract(product, partner, set(result).union(*(factor.labels for factor in factors)))
    return product.summed_to(set(result)).arranged(result)


@op
def bilinear(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`out[b, k] = x[b] @ weight[k] @ y[b] + bias[0, k]`."""
    require_rank(weight, 3)
    require_rank(x, 2)
    require_equal(x.shape[1], weight.shape[1])
    require_shape(y, (x.shape[0], weight.shape[2]))
    out = einsum([x, weight, y], "bi,kij,bj->bk")
    if bias is None:
        return out
    require_shape(bias, (1, weight.shape[0]))
    return out + bias
