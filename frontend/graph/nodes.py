"""A graph of calls to Paddle's functions, and of arithmetic on sizes. It can be replayed eagerly or traced."""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false, reportCallIssue=false

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import paddle

Function = Callable[..., Any]
Values = dict["Ref", Any]  # tensors and numbers


class Unsupported(Exception):
    """A reason to run a part as Python."""

    def __init__(self, reason: str, node: "Node | None" = None):
        super().__init__(f"{node.line}: {reason}" if node else reason)
        self.node = node


class Mismatch(Exception):
    """The graph is not what the Python would do in this call."""


@dataclass(eq=False, slots=True)
class Ref:
    """A tensor or a number of a graph, with what it was in the recorded call."""

    index: int
    dtype: paddle.dtype | None = None  # None for a number
    shape: tuple[int, ...] = ()
    number: object = None
    needs_gradient: bool = False
    is_weight: bool = False  # an input whose sizes are fixed
    views_input: bool = False  # it shares an input's memory
    from_sizes: bool = False  # a tensor whose elements follow from sizes alone

    @property
    def is_tensor(self) -> bool:
        return self.dtype is not None


@dataclass(frozen=True)
class Method:
    """A method of a tensor, by name, since a traced tensor is of another class."""

    __name__: str

    def __call__(self, x: object, /, *args: object, **kwargs: object) -> object:
        if hasattr(x, self.__name__):
            return getattr(x, self.__name__)(*args, **kwargs)
        return getattr(paddle, self.__name__)(x, *args, **kwargs)


def size_of(x: paddle.Tensor, axis: int) -> int:
    return x.shape[axis]


def overwritten(x: paddle.Tensor, new: object) -> paddle.Tensor:
    """Return what `x` holds after `x.set_value(new)`."""
    if not isinstance(new, paddle.Tensor | paddle.pir.Value):
        return paddle.assign(np.asarray(new)).astype(x.dtype)
    return new.detach().astype(x.dtype).clone()


def mapped(change: Callable[[Any], object], tree: object) -> Any:
    """Apply `change` to the leaves of nested lists, tuples, dicts and slices."""
    if isinstance(tree, list):
        return [mapped(change, item) for item in tree]
    if isinstance(tree, tuple):
        return tuple(mapped(change, item) for item in tree)
    if isinstance(tree, dict):
        return {key: mapped(change, item) for key, item in tree.items()}
    if isinstance(tree, slice):
        return slice(*mapped(change, (tree.start, tree.stop, tree.step)))
    return change(tree)


def leaves(tree: object) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, tree)
    return found


@dataclass(eq=False)
class Node:
    function: Function
    args: tuple[object, ...]
    kwargs: dict[str, object]
    results: list[Ref | None] = field(default_factory=list)  # for each leaf of what it returns
    in_place: bool = False  # its one result is the first argument's new value
    echo: Ref | None = None  # the argument that it returned as it was
    with_gradient: bool = True
    line: str = ""
    layers: tuple[object, ...] = ()  # that were being called

    @cached_property
    def operands(self) -> list[Ref]:
        return [leaf for leaf in leaves((self.args, self.kwargs)) if type(leaf) is Ref]

    @cached_property
    def made(self) -> list[Ref]:
        return [ref for ref in self.results if ref]

    @property
    def is_number(self) -> bool:
        return bool(self.made) and not self.made[0].is_tensor

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", "")

    def bound(self, value_of: Callable[[Ref], object]) -> tuple[list[Any], dict[str, Any]]:
        return mapped(lambda leaf: value_of(leaf) if type(leaf) is Ref else leaf, (list(self.args), self.kwargs))

    def define(self, values: Values, returned: object) -> None:
        values.update((ref, leaf) for ref, leaf in zip(self.results, leaves(returned), strict=False) if ref)

    def replay(self, values: Values) -> None:
        """Call it in eager mode. It leaves its arguments as they are, apart from running statistics."""
        args, kwargs = self.bound(values.__getitem__)
        with paddle.set_grad_enabled(self.with_gradient and paddle.is_grad_enabled()):
            if self.in_place:
                args[0] = args[0].clone()
            returned = self.function(*args, **kwargs)
        if self.in_place:
            returned = args[0]
        if self.echo:
            if returned is not values[self.echo]:
                raise Mismatch
        elif len(leaves(returned)) != len(self.results):
            raise Mismatch
        self.define(values, returned)


class Branch(NamedTuple):
    """The Python read a tensor with `read`, such as `bool`, and went on as it does for `value`."""

    tensor: Ref
    read: Function
    value: object


@dataclass
class Graph:
    inputs: list[Ref] = field(default_factory=list)
    variables: list[Ref] = field(default_factory=list)  # numbers that each call supplies
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Ref] = field(default_factory=list)
    writes: dict[Ref, Ref] = field(default_factory=dict)  # the last value of each input that is changed in place
    assumed: set[Ref] = field(default_factory=set)  # numbers that must be what they were
    branches: list[Branch] = field(default_factory=list)

    def key(self) -> Hashable:
        """Return what two graphs share if one compilation can serve both."""

        made = [ref for node in self.nodes for ref in node.made]
        numbers = {ref: number for number, ref in enumerate([*self.inputs, *self.variables, *made])}

        def text(leaf: object) -> object:
            if type(leaf) is Ref:
                return "%", numbers[leaf]
            if isinstance(leaf, np.ndarray):
                return leaf.dtype.str, leaf.shape, leaf.tobytes()
            return leaf

        inputs = [(x.dtype, x.needs_gradient, x.shape if x.is_weight else len(x.shape)) for x in self.inputs]
        calls = [(node.args, node.kwargs, node.results, node.with_gradient) for node in self.nodes]
        assumed = [(ref, ref.number) for ref in numbers if ref in self.assumed]
        rest = (len(self.variables), self.outputs, list(self.writes.items()), self.branches)
        return tuple(node.function for node in self.nodes), repr(mapped(text, (inputs, calls, assumed, rest)))

    def check_assumed(self, refs: Iterable[Ref], values: Values) -> None:
        for ref in refs:
            if ref in self.assumed and values[ref] != ref.number:
                raise Mismatch

    def tensor_results(self) -> list[Ref]:
        """Return the tensors that a call must compute."""
        wanted = [*self.outputs, *self.writes.values(), *(branch.tensor for branch in self.branches)]
        return [ref for ref in dict.fromkeys(wanted) if ref.is_tensor]

    def following(self, sources: Iterable[Ref]) -> Iterator[Node]:
        """Yield the arithmetic on numbers that depends on these."""
        reached = set(sources)
        for node in self.nodes:
            if node.is_number and not reached.isdisjoint(node.operands):
                reached.update(node.made)
                yield node
