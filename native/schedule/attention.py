"""Finds attention by its structure: matrices of scores that products make, a softmax works on, and products use up.

Between those products may stand any elementwise ops and sums along a row: scales, masks, biases, dropout, and the
gradients of all these. No names are matched, so the forward and the backward pass are found as one region.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...dialects import pd
from ...dialects.shapes.dims import Shape, bounds
from ..graph.nodes import Compute, Load, Node, Product, Reduce, Store
from ..graph.views import Buffer, View

MAX_DEPTH = 256  # of a product that is worth computing again, rather than keep its result
MIN_COLUMNS = 32


class NotAttention(Exception):
    """Something needs the scores whole."""


class Uses:
    """The edges of a graph."""

    def __init__(self, nodes: Sequence[Node]):
        self.users: dict[Node | Buffer, list[Node]] = defaultdict(list)
        self.writers: dict[Buffer, list[Node]] = defaultdict(list)
        self.before: dict[Node, list[Node]] = {}  # what each node waits for
        for node in nodes:
            buffers = [view.buffer for view in node.reads]
            for source in (*node.operands, *buffers):
                self.users[source].append(node)
            self.before[node] = [x for x in node.operands if x in self.before]
            for buffer in (*buffers, *(view.buffer for view in node.writes)):
                self.before[node] += self.writers[buffer]
            for view in node.writes:
                self.writers[view.buffer].append(node)


def softmax_inputs(nodes: Sequence[Node]) -> Iterator[Node]:
    """Each `x` in an `exp(x - max(x, -1))` whose rows may be long."""
    for node in nodes:
        match node:
            case Compute(op=pd.exp, operands=[Compute(op=pd.subtract, operands=[x, Reduce(op=pd.max, axes=(-1,))])]):
                if len(x.shape) > 1 and x.shape[-2] != 1 and bounds(x.shape[-1])[1] >= MIN_COLUMNS:
                    yield x


class Region:
    """`members` are the nodes that hold scores or a number for each row, and the products that make scores.

    `exits` are the products that use scores. Each is given in a form in which the scores are its left operand.
    """

    def __init__(self, start: Node, uses: Uses, results: Sequence[View]):
        self.shape: Shape = start.shape
        self.uses = uses
        self.results = {view.buffer for view in results}
        self.members: dict[Node, None] = {}
        self.scores: dict[Buffer, tuple[View, Node]] = {}  # with what writes them
        self.exits: dict[Node, Product] = {}
        self._searched: set[Node] = set()
        self._find_makers(start)
        if not self.exits or not (start in self.members or isinstance(start, Load)):
            raise NotAttention
        for exit in self.exits.values():
            if exit.y.view.buffer in self.scores or exit.out.view.buffer in self.scores:
                raise NotAttention
        if any(view.buffer in self.scores for node in self.members if isinstance(node, Product) for view in node.reads):
            raise NotAttention

    def _find_makers(self, node: Node) -> None:
        if node.shape != self.shape or node in self._searched or node in self.members:
            return
        self._searched.add(node)
        if isinstance(node, Compute):
            for operand in node.operands:
                self._find_makers(operand)
        elif isinstance(node, Load) and node.view.buffer not in self.scores:
            match self.uses.writers[node.view.buffer]:
                case [Product() as maker] if maker.out.view == node.view and self._is_cheap_to_repeat(maker):
                    self.members[maker] = None
                    self._add_scores(node.view, maker)

    def _is_cheap_to_repeat(self, product: Product) -> bool:
        x = product.x.view.shape
        y = product.y.view.shape
        if not _is_plain(product) or (x[-2], y[-1]) != self.shape[-2:] or bounds(x[-1])[1] > MAX_DEPTH:
            return False
        return all(size in (1, whole) for shape in (x, y) for size, whole in zip(shape[:-2], self.shape, strict=False))

    def _add_scores(self, view: View, writer: Node) -> None:
        if view.buffer in self.results or self.uses.writers[view.buffer] != [writer]:
            raise NotAttention
        self.scores[view.buffer] = view, writer
        for reader in self.uses.users[view.buffer]:
            if isinstance(reader, Product):
                self._add_exit(reader, view)
            elif any(read != view for read in reader.reads if read.buffer is view.buffer):
                raise NotAttention
            else:
                self._add_member(reader)

    def _add_exit(self, product: Product, scores: View) -> None:
        turned = product
        if product.y.view.buffer is scores.buffer:
            turned = replace(product, x=product.y.mT, y=product.x.mT, out=product.out.mT)
        x = turned.x.view
        y = turned.y.view
        out = turned.out.view
        if not _is_plain(product) or x not in (scores, scores.mT) or out.shape[-2:] != (x.shape[-2], y.shape[-1]):
            raise NotAttention
        if any(
            size not in (1, whole)
            for view in (y, out)
            for size, whole in zip(view.shape, self.shape[:-2], strict=False)
        ):
            raise NotAttention
        self.exits[product] = turned

    def _add_member(self, node: Node) -> None:
        if node in self.members:
            return
        self.members[node] = None
        if isinstance(node, Store) and not node.op and node.shape == self.shape:
            return self._add_scores(node.view, node)
        along_rows = isinstance(node, Reduce) and node.axes == (-1,) and node.operands[0].shape == self.shape
        if not along_rows and not (isinstance(node, Compute) and node.shape in (self.shape, (*self.shape[:-1], 1))):
            raise NotAttention
        for user in self.uses.users[node]:
            self._add_member(user)
        for operand in node.operands:
            self._find_makers(operand)


def _is_plain(product: Product) -> bool:
    return not product.accumulates and all(operand.is_plain for operand in (product.x, product.y, product.out))
