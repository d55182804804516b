"""Finds attention by its structure: matrices of scores that products make, a softmax works on, and products use up.

    S = Q K'                    a member: a product that is cheap to repeat, and that writes scores
    m = max(S, -1)              members: they hold a matrix of scores, or one number for each of its rows
    P = exp(S - m) / sum(...)
    O = P V                     an exit: a product that uses scores, and whose result is needed whole

The search starts at the input of a softmax. It goes back to the products that make it, and forward to every user.
Between the products may stand any elementwise ops and sums along a row: scales, masks, biases, dropout, and the
gradients of all these. No names are matched, so the forward and the backward pass are found as one.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...dialects import pd
from ...dialects.shapes.dims import Shape, bounds
from ..graph.nodes import Compute, Load, Node, Product, Reduce, Store
from ..graph.views import Buffer, View
from .dependencies import Uses

MAX_DEPTH = 256  # of a product that is worth computing again, rather than keep its result
MIN_COLUMNS = 32


class NotAttention(Exception):
    """Something needs the scores whole."""


class Scores(NamedTuple):
    """A batch of score matrices in memory."""

    view: View
    writer: Node  # a product or a store


def softmax_inputs(nodes: Sequence[Node]) -> Iterator[Node]:
    """Each `x` in an `exp(x - max(x, -1))` that may have several rows, and long ones."""
    for node in nodes:
        match node:
            case Compute(op=pd.exp, operands=[Compute(op=pd.subtract, operands=[x, Reduce(op=pd.max, axes=(-1,))])]):
                _, most_columns = bounds(x.shape[-1])
                if len(x.shape) > 1 and x.shape[-2] != 1 and most_columns >= MIN_COLUMNS:
                    yield x


class Attention:
    """The nodes around one softmax that can work on a few rows at a time. Making one may raise `NotAttention`.

    The members make the scores or work on them, and the exits are the products that use them up.
    """

    def __init__(self, softmax_input: Node, uses: Uses, results: Sequence[View]):
        self.shape: Shape = softmax_input.shape  # of the scores
        self.members: dict[Node, None] = {}  # an ordered set
        self.scores: dict[Buffer, Scores] = {}
        self.exits: dict[Node, Product] = {}  # each maps to the same product, turned so that the scores are its `x`
        self._uses = uses
        self._results = {view.buffer for view in results}
        self._searched: set[Node] = set()
        self._search_back(softmax_input)
        if not self.exits or not (softmax_input in self.members or isinstance(softmax_input, Load)):
            raise NotAttention
        if any(view.buffer in self.scores for view in self._needed_whole()):
            raise NotAttention

    def _needed_whole(self) -> Iterator[View]:
        """The operands and results of its products, apart from the one of each that holds the scores."""
        for exit in self.exits.values():
            yield exit.y.view
            yield exit.out.view
        for member in self.members:
            if isinstance(member, Product):
                yield from member.reads

    def _search_back(self, node: Node) -> None:
        """Add the products that a value of the scores' shape is computed from, if they are cheap to repeat."""
        if node.shape != self.shape or node in self._searched or node in self.members:
            return
        self._searched.add(node)
        if isinstance(node, Compute):
            for operand in node.operands:
                self._search_back(operand)
        elif isinstance(node, Load) and node.view.buffer not in self.scores:
            match self._uses.writers[node.view.buffer]:
                case [Product() as product] if product.out.view == node.view and self._is_cheap_to_repeat(product):
                    self.members[product] = None
                    self._add_scores(Scores(node.view, product))

    def _is_cheap_to_repeat(self, product: Product) -> bool:
        if not _is_plain(product):
            return False
        x = product.x.view
        y = product.y.view
        _, deepest = bounds(x.shape[-1])
        makes_scores = (x.shape[-2], y.shape[-1]) == self.shape[-2:]
        return makes_scores and deepest <= MAX_DEPTH and self._fits_batch(x) and self._fits_batch(y)

    def _fits_batch(self, view: View) -> bool:
        """Whether each of its batch axes is that of the scores, or 1."""
        return all(size in (1, whole) for size, whole in zip(view.shape[:-2], self.shape[:-2], strict=False))

    def _add_scores(self, scores: Scores) -> None:
        """Add a buffer of scores, and all that reads it. Nothing else may write it, or view it in another way."""
        buffer = scores.view.buffer
        if buffer in self._results or self._uses.writers[buffer] != [scores.writer]:
            raise NotAttention
        self.scores[buffer] = scores
        for reader in self._uses.users[buffer]:
            if isinstance(reader, Product):
                self._add_exit(reader, scores.view)
            elif all(view == scores.view for view in reader.reads if view.buffer is buffer):
                self._add_member(reader)
            else:
                raise NotAttention

    def _add_exit(self, product: Product, scores: View) -> None:
        """Add a product that reads scores. `y @ scores` is recorded as its transpose, `scores' @ y'`."""
        if not _is_plain(product):
            raise NotAttention
        exit = product
        if product.y.view.buffer is scores.buffer:
            exit = product.mT
        x = exit.x.view
        y = exit.y.view
        out = exit.out.view
        if x not in (scores, scores.mT) or out.shape[-2:] != (x.shape[-2], y.shape[-1]):
            raise NotAttention
        if not (self._fits_batch(y) and self._fits_batch(out)):
            raise NotAttention
        self.exits[product] = exit

    def _add_member(self, node: Node) -> None:
        """Add a node that uses scores, and then its users, and the products behind its other operands."""
        if node in self.members:
            return
        self.members[node] = None
        if isinstance(node, Store) and not node.op and node.shape == self.shape:
            self._add_scores(Scores(node.view, node))
            return
        if not self._works_row_by_row(node):
            raise NotAttention
        for user in self._uses.users[node]:
            self._add_member(user)
        for operand in node.operands:
            self._search_back(operand)

    def _works_row_by_row(self, node: Node) -> bool:
        if isinstance(node, Reduce):
            return node.axes == (-1,) and node.operands[0].shape == self.shape
        return isinstance(node, Compute) and node.shape in (self.shape, (*self.shape[:-1], 1))


def _is_plain(product: Product) -> bool:
    """Whether it multiplies ordinary strided matrices, and not windows or grouped axes."""
    return not product.accumulates and all(operand.is_plain for operand in (product.x, product.y, product.out))
